"""Build the `vllm serve` command.

Settings are plain flags, since the reader of `--config` drops every `false` in silence. Only a launch's own API key is
in such a file: some versions hash VLLM_API_KEY into their compile cache's key, and would start cold every time.
"""

from collections.abc import Mapping
from typing import Any

from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.flags import arguments, normal_flags
from specdec_bench.engines.methods import PLUGIN
from specdec_bench.engines.protocol import Invocation, Setup, Start, Validation
from specdec_bench.engines.versions import python_of, release

NEWEST = "0.36.0"
SUFFIX_MEMORY = "suffix_decoding_max_cached_requests"
SCHEDULE = "num_speculative_tokens_per_batch_size"
_FIRST_WITH_REQUEST_COUNTS = (0, 29)
_KEY_FILE = ".api-key.yaml"

# Switches that have no `--no-` form. Off is their default.
_ONE_WAY = {"headless", "grpc", "disable-log-stats", "aggregate-engine-logging", "data-parallel-multi-port-external-lb"}
# Any user of a machine can read a command line, so these go by variable.
_BY_VARIABLE = {"api-key": "VLLM_API_KEY", "hf-token": "HF_TOKEN"}
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
_ONE_NODE = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def variables(settings: EngineSettings) -> dict[str, str]:
    flags = normal_flags(settings.args)
    moved = {}
    for flag, name in _BY_VARIABLE.items():
        # `hf-token: true` only asks for the saved token, which vLLM uses anyway.
        if (value := flags.get(flag)) and value is not True:
            moved[name] = str(value[0] if isinstance(value, list) else value)
    return _QUIET | moved | settings.env


def program(settings: EngineSettings) -> list[str]:
    return list(settings.command or ["vllm"])


def speculative_config(speculation: Speculation) -> dict[str, Any]:
    method = str(speculation.method).removeprefix(PLUGIN)
    config: dict[str, Any] = {"method": method, "num_speculative_tokens": speculation.draft_length}
    if speculation.draft_model:
        config["model"] = speculation.draft_model
    if speculation.method == "suffix":
        config[SUFFIX_MEMORY] = 0
    if speculation.schedule:
        config[SCHEDULE] = [list(tier) for tier in speculation.tiers]
    if speculation.assume_acceptance:
        config |= {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": speculation.assume_acceptance}
    return config | speculation.args


def words(flags: Mapping[str, Any]) -> list[str]:
    return arguments(flags, lambda name: name not in _ONE_WAY)


def own_flags(args: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in normal_flags(args).items() if name not in _BY_VARIABLE}


def invocation(setup: Setup, start: Start) -> Invocation:
    settings = setup.engine
    flags: dict[str, Any] = {
        "host": "127.0.0.1",
        "port": start.port,
        "served-model-name": start.served_name,
        "tensor-parallel-size": settings.tensor_parallel if settings.tensor_parallel > 1 else None,
        "pipeline-parallel-size": settings.pipeline_parallel if settings.pipeline_parallel > 1 else None,
        "data-parallel-size": settings.data_parallel if settings.data_parallel > 1 else None,
        "enable-expert-parallel": settings.expert_parallel > 1 or None,
        "max-model-len": settings.max_seq_len,
        "enable-prefix-caching": settings.prefix_cache,
        "enable-prompt-tokens-details": settings.prefix_cache or None,
        "generation-config": "vllm",
    }
    if start.nodes > 1:
        flags |= {"nnodes": start.nodes, "node-rank": start.node_rank, "headless": start.node_rank > 0}
        flags |= {"master-addr": start.head_host, "master-port": start.head_port}
    flags |= own_flags(settings.args)
    # With speculation off this flag stops the start, even if the cell gives it.
    request_counts = flags.pop("per-request-spec-decode-metrics", None)
    if setup.speculation.enabled:
        flags["speculative-config"] = speculative_config(setup.speculation)
        if request_counts is None and release(start.version or setup.engine.version) >= _FIRST_WITH_REQUEST_COUNTS:
            request_counts = "detailed"
        flags["per-request-spec-decode-metrics"] = None if request_counts in ("none", False) else request_counts
    env = (_ONE_NODE if start.nodes == 1 else {}) | variables(settings)
    private = {_KEY_FILE: f'api-key: ["{start.api_key}"]\n'} if start.api_key and not start.node_rank else {}
    flags |= {"config": f"{start.folder}/{_KEY_FILE}"} if private else {}
    return Invocation([*program(settings), "serve", setup.model, *words(flags)], env, private_files=private)


def validation(setup: Setup, start: Start) -> Validation:
    settings = setup.engine
    python = ["python3"] if settings.container else python_of(program(settings), "vllm", settings.env)
    to_read_it = {name: normal_flags(settings.args).get(name) for name in ("trust-remote-code", "revision")}
    own = invocation(setup, start).command[len(program(settings)) :]
    return Validation(python, own, ["serve", setup.model, *words(to_read_it)])
