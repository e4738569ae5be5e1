"""Build SGLang's launch command."""

import json
from pathlib import Path
from typing import Any

from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.flags import arguments, normal_flags
from specdec_bench.engines.methods import PLUGIN
from specdec_bench.engines.programs import find_program
from specdec_bench.engines.protocol import Invocation, Setup, Start, Validation
from specdec_bench.engines.versions import interpreter_of, python_of

FAKES = "SGLANG_SIMULATE_ACC_LEN"
ALGORITHMS = {
    "mtp": "NEXTN",
    "eagle": "EAGLE",
    "eagle3": "EAGLE3",
    "draft_model": "STANDALONE",
    "ngram": "NGRAM",
    "dflash": "DFLASH",
    "dspark": "DSPARK",
    "dfly": "DFLY",
    "uno": "UNO",
}
_SCHEDULE_FILE = "draft-schedule.json"
_ONE_NODE = {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def program(settings: EngineSettings) -> list[str]:
    if settings.command:
        return list(settings.command)
    script = None if settings.container else find_program("sglang", settings.env)
    return [(script and interpreter_of(Path(script), "sglang")) or "python3", "-m", "sglang.launch_server"]


def speculation_args(speculation: Speculation) -> dict[str, Any]:
    """A cell may leave out the prefix that all these flags have, but for UNO's."""
    flags = normal_flags(speculation.args).items()
    return {
        name if name.startswith(("speculative-", "uno-")) else f"speculative-{name}": value for name, value in flags
    }


def length_flag(speculation: Speculation) -> tuple[str, int]:
    """SGLang's "draft tokens" are the verified window, which is one more than the drafts."""
    length = speculation.draft_length or 0
    if speculation.method in ("ngram", "dflash", "dfly", "uno"):
        return "speculative-num-draft-tokens", length + 1
    return "speculative-dspark-block-size" if speculation.method == "dspark" else "speculative-num-steps", length


def files(speculation: Speculation) -> dict[str, str]:
    """A schedule is an adaptive config with one candidate for each tier, under the tier's first batch size."""
    slots = {first: {"candidate_steps": [length]} for first, _, length in speculation.tiers}
    return {_SCHEDULE_FILE: json.dumps(slots)} if slots else {}


def speculation_flags(speculation: Speculation, folder: str | None) -> dict[str, Any]:
    """The speculation's `files` lie in `folder`."""
    name, value = length_flag(speculation)
    method = str(speculation.method)
    flags = {
        "speculative-algorithm": ALGORITHMS.get(method, method.removeprefix(PLUGIN).upper()),
        "uno-lora-path" if method == "uno" else "speculative-draft-model-path": speculation.draft_model,
        name: value,
    }
    # By default these would draft trees.
    if name == "speculative-num-steps":
        flags |= {"speculative-eagle-topk": 1, "speculative-num-draft-tokens": value + 1}
    elif speculation.method == "ngram":
        flags["speculative-ngram-max-bfs-breadth"] = 1
    if speculation.schedule:
        flags |= {"speculative-adaptive": True, "speculative-adaptive-config": f"{folder}/{_SCHEDULE_FILE}"}
    return flags | speculation_args(speculation)


def invocation(setup: Setup, start: Start) -> Invocation:
    settings = setup.engine
    sizes = {
        "tp-size": settings.tensor_parallel,
        "pp-size": settings.pipeline_parallel,
        "dp-size": settings.data_parallel,
        "ep-size": settings.expert_parallel,
    }
    flags: dict[str, Any] = {
        "model-path": setup.model,
        "host": "127.0.0.1",
        "port": start.port,
        "served-model-name": start.served_name,
        **{name: size for name, size in sizes.items() if size > 1},
        "context-length": settings.max_seq_len,
        "disable-radix-cache": not settings.prefix_cache,
        "enable-cache-report": settings.prefix_cache,
        "enable-metrics": True,
    }
    if start.nodes > 1:
        flags |= {"nnodes": start.nodes, "node-rank": start.node_rank}
        flags["dist-init-addr"] = f"{start.head_host}:{start.head_port}"
    flags |= normal_flags(settings.args)
    if setup.speculation.enabled:
        flags |= speculation_flags(setup.speculation, start.folder)
    env = {"PYTHONUNBUFFERED": "1"} | (_ONE_NODE if start.nodes == 1 else {}) | settings.env
    if rates := setup.speculation.assume_acceptance:
        # By default every token would be the same one, and an MoE would load too few experts.
        env = {"SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token"} | env
        env |= {FAKES: f"{1 + sum(rates):g}", "SGLANG_SIMULATE_ACC_METHOD": "match-expected"}
    return Invocation([*program(settings), *arguments(flags)], env, files(setup.speculation))


def validation(setup: Setup, start: Start) -> Validation:
    settings, own = setup.engine, program(setup.engine)
    python = python_of(own if "-m" in own else own[:1], "sglang", settings.env)
    to_read_it = {name: normal_flags(settings.args).get(name) for name in ("trust-remote-code", "revision", "device")}
    plain = arguments({"model-path": setup.model} | to_read_it)
    return Validation(
        python or ["python3"] * bool(settings.container), invocation(setup, start).command[len(own) :], plain
    )
