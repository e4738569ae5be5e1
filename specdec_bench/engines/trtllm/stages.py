"""TensorRT-LLM's own checks of a command and its options file. Only `validating.py` runs this."""

from collections.abc import Iterator
from pathlib import Path

import click
import yaml
from tensorrt_llm.commands.serve import serve
from tensorrt_llm.llmapi.llm_args import TorchLlmArgs, update_llm_args_with_extra_dict

_OF_THE_SERVER = {"internal_request_auth_key", "disagg_cluster", "build_config"}


def stages(arguments: list[str]) -> Iterator[str]:
    yield "flags"
    try:
        flags = serve.make_context("trtllm-serve", list(arguments)).params
    except click.UsageError as error:
        raise SystemExit(error.format_message()) from None
    yield "keys"
    if flags["backend"] != "pytorch":
        raise RuntimeError("AutoDeploy's options have a schema of their own")
    file = flags["extra_llm_api_options"]
    options = yaml.safe_load(Path(file).read_text()) if file else {}
    if unknown := sorted(options.keys() - TorchLlmArgs.model_fields.keys() - _OF_THE_SERVER):
        raise ValueError(f"this version has no option {', '.join(unknown)}")
    given = {key: value for key, value in flags.items() if key in TorchLlmArgs.model_fields and value is not None}
    settings = update_llm_args_with_extra_dict(given, {key: options[key] for key in options.keys() - _OF_THE_SERVER})
    yield "config"
    TorchLlmArgs(**settings)
