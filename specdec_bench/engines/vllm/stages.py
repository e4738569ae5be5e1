"""vLLM's own checks of a command, up to where it would load weights. Only `validating.py` runs this."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

from vllm import platforms


class _AnyGpu(platforms.Platform):  # type: ignore[misc]
    """Without a GPU, vLLM's own platform cannot even build its parser. This one objects to nothing."""

    _enum = platforms.PlatformEnum.UNSPECIFIED
    device_name = device_type = "cuda"

    @classmethod
    def support_static_graph_mode(cls) -> bool:
        return True

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return 80 * 2**30

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "any"

    @classmethod
    def device_count(cls) -> int:
        return 8


if not platforms.current_platform.is_cpu():
    platforms.current_platform = _AnyGpu()


def stages(arguments: list[str]) -> Iterator[str]:
    from vllm import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.model_executor.models import registry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    # It would import itself again for each architecture, in a process that lacks our platform.
    registry._run_in_subprocess = _call
    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    yield "flags"
    parsed = parser.parse_args(arguments)
    yield "parsers"
    serve.validate(parsed)
    _check_parsers(parsed)
    yield "config"
    parsed.model = parsed.model_tag
    AsyncEngineArgs.from_cli_args(parsed).create_engine_config(headless=False)


def _check_parsers(parsed: Any) -> None:
    """The server checks the names of tool and reasoning parsers, in a module that moves between versions."""
    if getattr(parsed, "tool_parser_plugin", None) or getattr(parsed, "reasoning_parser_plugin", None):
        return
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("vllm.entrypoints.")]
    if check := next(filter(None, (vars(each).get("validate_api_server_args") for each in modules)), None):
        parsed = copy.deepcopy(parsed)
        if name := getattr(parsed, "reasoning_parser", None):  # Its own flag reaches this config only after the check.
            parsed.structured_outputs_config.reasoning_parser = name
        try:
            check(parsed)
        except KeyError as error:
            raise SystemExit(str(error.args[0])) from None


def _call(function: Any) -> Any:
    return function()
