"""Build the `trtllm-serve` command and its options file. An unknown key stops the server, so the version matters."""

import math
import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import yaml

from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.flags import arguments
from specdec_bench.engines.pasting import comments
from specdec_bench.engines.programs import find_program
from specdec_bench.engines.protocol import Invocation, Setup, Start, Validation
from specdec_bench.engines.trtllm.schedule import draft_len_schedule
from specdec_bench.engines.versions import is_since, python_of
from specdec_bench.results.settings import Adjusted

NEWEST = "1.4.0rc1"
AUTODEPLOY = "_autodeploy"
FAKES = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
DECODING_TYPES = {
    "mtp": "MTP",
    "eagle3": "Eagle3",
    "draft_model": "Draft_Target",
    "ngram": "NGram",
    "suffix": "SA",
    "pard": "PARD",
    "dflash": "DFlash",
    "dspark": "DSpark",
}
_OLD_TYPES = {"eagle3": "Eagle", "draft_model": "DraftTarget"}
_FIRST_WITH_NEW_NAMES = "1.3.0rc4"
# The first release with this key is unconfirmed, and a wrong guess would stop the start. A cell can set it earlier.
_FIRST_WITH_REQUEST_COUNTS = "1.4.0rc2"

_OPTIONS_FILE = "options.yaml"
_LAUNCHER = "trtllm-llmapi-launch"
_SERVER_FLAGS = (
    *("tokenizer", "log_level", "reasoning_parser", "tool_parser", "chat_template", "trust_remote_code"),
    *("custom_module_dirs", "middleware", "media_io_kwargs", "allow_request_chat_template", "video_pruning_rate"),
    *("num_input_processor_workers", "num_media_load_workers"),
)
# These are flags too, but in some versions our file's `kv_cache_config` would replace what they set.
CACHE_KEYS = {
    "free_gpu_memory_fraction": "free_gpu_memory_fraction",
    "kv_cache_free_gpu_memory_fraction": "free_gpu_memory_fraction",
    "kv_cache_dtype": "dtype",
}
# NVIDIA's image puts its libraries on the path in a file that only a shell reads.
_SHELL = ["bash", "-c", 'exec "$@"', "bash"]
_SIZES = ("max_batch_size", "max_num_tokens", "max_seq_len")
_QUIET = {"TRTLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}


def program(settings: EngineSettings) -> list[str]:
    return list(settings.command or ["trtllm-serve"])


def user_options(args: Mapping[str, Any]) -> dict[str, Any]:
    """Null stays: `cuda_graph_config: null` turns the graphs off."""
    return {key.lstrip("-").replace("-", "_"): value for key, value in args.items()}


def speculative_config(speculation: Speculation, version: str | None) -> dict[str, Any]:
    method, new = str(speculation.method), is_since(version, _FIRST_WITH_NEW_NAMES)
    config: dict[str, Any] = {
        "decoding_type": (DECODING_TYPES if new else DECODING_TYPES | _OLD_TYPES)[method],
        "max_draft_len": speculation.draft_length,
    }
    if method == "mtp":
        config["num_nextn_predict_layers"] = speculation.draft_length  # Some versions read only this, in silence.
    if speculation.draft_model:
        config["speculative_model" if new else "speculative_model_dir"] = speculation.draft_model
    if speculation.schedule:
        config["draft_len_schedule"] = draft_len_schedule(speculation, version)
    return config | speculation.args


def options_to_paste(speculation: Speculation, version: str | None, adjusted: Adjusted) -> str:
    """Each option gets a line of YAML, where the keys of a schedule stay numbers."""
    options = {"speculative_config": speculative_config(speculation, version)} | user_options(adjusted.engine_args)
    flags = {f"--{name}": options.pop(name) for name in ("backend", *_SERVER_FLAGS) if name in options}
    lines = comments({"the variables": adjusted.engine_env, "the flags": flags})
    for key, value in options.items():
        mapping = yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=math.inf)
        lines.append(mapping.strip()[1:-1])
    return "\n".join(["# In the file of --extra_llm_api_options:", *lines] if len(lines) > 1 else lines)


def invocation(setup: Setup, start: Start) -> Invocation:
    """Each setting is a flag or in the file, never both: versions differ in which wins."""
    settings, options = setup.engine, user_options(setup.engine.args)
    backend = options.pop("backend", None) or "pytorch"
    version = start.version or settings.version or NEWEST
    if settings.max_seq_len:
        options["max_seq_len"] = settings.max_seq_len
    flags = {"host": "127.0.0.1", "port": start.port, "backend": backend}
    flags |= {name: options.pop(name, None) for name in _SERVER_FLAGS}
    if backend == AUTODEPLOY:
        options["world_size"] = settings.tensor_parallel
    else:
        sizes = {"tp": settings.tensor_parallel, "pp": settings.pipeline_parallel, "ep": settings.expert_parallel}
        flags |= {f"{name}_size": size for name, size in sizes.items() if size > 1}
        flags |= {name: options.pop(name, None) for name in _SIZES}
        flags["gpus_per_node"] = setup.gpus // start.nodes if start.nodes > 1 else None
    # The baseline gets it too, as it may cost speed. `return_perf_metrics` costs each step time, so it stays off.
    if is_since(version, _FIRST_WITH_REQUEST_COUNTS):
        options = {"per_request_spec_decode_stats": True} | options
    cache = {key: value for name, key in CACHE_KEYS.items() if (value := options.pop(name, None)) is not None}
    cache["enable_block_reuse"] = settings.prefix_cache
    options["kv_cache_config"] = cache | (options.get("kv_cache_config") or {})
    if setup.speculation.enabled:
        options["speculative_config"] = speculative_config(setup.speculation, version)
    flags["extra_llm_api_options"] = f"{start.folder}/{_OPTIONS_FILE}"
    files = {_OPTIONS_FILE: yaml.safe_dump(options, sort_keys=False)}
    rates = setup.speculation.assume_acceptance
    env = _QUIET | settings.env | ({FAKES: f"{sum(rates):g}"} if rates else {})
    command = [*program(settings), setup.model, *_words(flags)]
    if not (start.on_slurm or start.nodes > 1):
        return Invocation([*_SHELL, *command] if settings.container else command, env, files)
    # Without this it only clears the CPU mask that Slurm gave it. With it, a rank dies if its GPU's cores are not ours.
    if start.on_every_numa_node:
        env = {"TLLM_NUMA_AWARE_WORKER_AFFINITY": "1"} | env
    # Its own MPI spawn fails in a Slurm job, and bare tasks would each bind the port. The launcher serves in the first
    # task only, and makes workers of all. It runs the first `python3` on the PATH, which must be the engine's.
    if not settings.container and (found := find_program(command[0], settings.env)):
        env["PATH"] = f"{PurePath(found).parent}:{env.get('PATH') or os.environ.get('PATH', os.defpath)}"
    return Invocation([str(PurePath(command[0]).with_name(_LAUNCHER)), *command], env, files, per_gpu=True)


def validation(setup: Setup, start: Start) -> Validation:
    settings, command = setup.engine, invocation(setup, start).command
    python = (
        [*_SHELL, "python3"] if settings.container else python_of(program(settings)[:1], "tensorrt_llm", settings.env)
    )
    plain = [setup.model, *_words({"trust_remote_code": user_options(settings.args).get("trust_remote_code")})]
    return Validation(python, command[command.index("--host") - 1 :], plain)


def _words(flags: Mapping[str, Any]) -> list[str]:
    """A flag is repeated for each item of a list."""
    pairs = ((name, item) for name, value in flags.items() for item in (value if isinstance(value, list) else [value]))
    return [word for name, item in pairs for word in arguments({name: item})]
