"""Build the `llama-server` command."""

import os
from typing import Any

from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.flags import arguments, normal_flags
from specdec_bench.engines.protocol import Invocation, Setup, Start

CONTEXT = 4096
SLOTS = 4
LOOKUP_TYPES = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")
_DRAFT_TYPES = {"draft_model": "draft-simple", "mtp": "draft-mtp"}
# llama.cpp's own default, 12, is meant for drafts of 48 tokens.
_MATCH_LENGTH = 2
# These switches have no `--no-` form. Off is their default.
_ONE_WAY = {"mlock", "swa-full", "cpu-moe", "check-tensors", "offline", "verbose", "special", "spec-draft-cpu-moe"}


def program(settings: EngineSettings) -> list[str]:
    """The project's own images keep the server off the PATH."""
    return list(settings.command or ["/app/llama-server" if settings.container else "llama-server"])


def is_hub_name(model: str) -> bool:
    return not model.startswith("/")


def slots(settings: EngineSettings) -> Any:
    return normal_flags(settings.args).get("parallel", SLOTS)


def speculation_args(speculation: Speculation) -> dict[str, Any]:
    """A cell may leave out the prefix that all these flags have."""
    return {f"spec-{name.removeprefix('spec-')}": value for name, value in normal_flags(speculation.args).items()}


def speculation_type(speculation: Speculation) -> str:
    chosen = str(speculation_args(speculation).get("spec-type", LOOKUP_TYPES[0])).replace("_", "-")
    return _DRAFT_TYPES.get(str(speculation.method), chosen)


def flag_families(kind: str) -> list[str]:
    """In build 9222, ngram-map-k4v ignores its own flags and reads those of ngram-map-k."""
    return [kind, "ngram-map-k"] if kind == "ngram-map-k4v" else [kind]


def speculation_flags(speculation: Speculation) -> dict[str, Any]:
    kind, length, drafter = speculation_type(speculation), speculation.draft_length or 0, speculation.draft_model
    flags: dict[str, Any] = {"spec-type": kind}
    if drafter:
        flags["spec-draft-hf" if is_hub_name(drafter) else "spec-draft-model"] = drafter
    if kind in _DRAFT_TYPES.values():
        # By default a draft ends at the first token that the drafter is unsure of.
        flags |= {"spec-draft-n-max": length, "spec-draft-p-min": 0}
    elif kind == "ngram-mod":
        flags |= {f"spec-{kind}-n-max": length, f"spec-{kind}-n-min": 1, f"spec-{kind}-n-match": _MATCH_LENGTH}
    elif kind != "ngram-cache":
        # ngram-simple drafts nothing if its match is longer than its draft.
        for each in flag_families(kind):
            flags |= {f"spec-{each}-size-m": length, f"spec-{each}-size-n": min(_MATCH_LENGTH, length)}
    return flags | speculation_args(speculation) | {"spec-type": kind}


def words(flags: dict[str, Any]) -> list[str]:
    """llama.cpp takes no `--name=value`, separates a list by commas, and spells some switches' values on and off."""
    found = []
    for name, value in flags.items():
        if name in ("flash-attn", "fit", "reasoning") and isinstance(value, bool):
            value = "on" if value else "off"
        elif isinstance(value, list):
            value = ",".join(map(str, value)) or None
        written = arguments({name: value}, lambda switch: switch not in _ONE_WAY)
        found += written[0].split("=", 1) if len(written) == 1 else written
    return found


def invocation(setup: Setup, start: Start) -> Invocation:
    settings, own = setup.engine, normal_flags(setup.engine.args)
    env = {**os.environ, **settings.env}
    flags: dict[str, Any] = {
        "hf-repo" if is_hub_name(setup.model) else "model": setup.model,
        "host": "127.0.0.1",
        "port": start.port,
        "alias": start.served_name,
        "parallel": slots(settings),
        # The slots share this context.
        "ctx-size": int(slots(settings)) * (settings.max_seq_len or CONTEXT),
        # Fitting would leave fewer of the target's layers on the GPU beside a drafter than in the baseline.
        "fit": "off",
        "cache-prompt": settings.prefix_cache,
        "cache-ram": 0,
        "metrics": True,
        "offline": env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"),
    }
    if is_hub_name(setup.model):
        flags["mmproj"] = False
    flags |= own
    if setup.speculation.enabled:
        flags |= speculation_flags(setup.speculation)
    return Invocation([*program(settings), *words(flags)], dict(settings.env))
