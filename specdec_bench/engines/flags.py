"""Pass-through settings as command-line flags."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from specdec_bench.cells.nodes import KeyPath
from specdec_bench.cells.schema import EngineSettings
from specdec_bench.engines.protocol import Remark

SET_BY_HARNESS = "specdec-bench sets it; remove it."
BASELINE_WOULD_SPECULATE = "The baseline would speculate too; use 'speculation' and its 'args'."


def normal_flag(key: str, value: Any) -> tuple[str, Any]:
    """Each setting gets one spelling: `no_enable_x: "true"` is `enable-x: false`."""
    head, dot, nested = key.lstrip("-").partition(".")
    name = head.replace("_", "-") + dot + nested
    if isinstance(value, str) and value.lower() in ("true", "false"):
        value = value.lower() == "true"
    return (name[3:], not value) if name.startswith("no-") and isinstance(value, bool) else (name, value)


def normal_flags(args: Mapping[str, Any]) -> dict[str, Any]:
    return dict(normal_flag(key, value) for key, value in args.items() if value is not None)


def arguments(flags: Mapping[str, Any], has_negation: Callable[[str], bool] = lambda name: False) -> list[str]:
    """A switch that has no `--no-` form is off by default."""
    words = []
    for name, value in flags.items():
        if value is None or value == [] or (value is False and not has_negation(name)):
            continue
        if isinstance(value, bool) and "." not in name:
            words.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, list) and "." not in name:
            words += [f"--{name}", *map(_text, value)]
        elif _text(value).startswith("-"):
            words.append(f"--{name}={_text(value)}")
        else:
            words += [f"--{name}", _text(value)]
    return words


def review_args(section: str, args: Mapping[str, Any], reserved: Mapping[str, str]) -> Iterator[Remark]:
    """`reserved` has a remedy for each flag that a cell must not pass."""
    seen: dict[str, str] = {}
    for key, written in args.items():
        name, value = normal_flag(key, written)
        path: KeyPath = (section, "args", key)
        if value is None:
            continue
        if remedy := reserved.get(name.partition(".")[0]):
            if value is not False:
                yield Remark("refuse", path, f"'{key}' cannot be passed through. {remedy}")
        elif seen.setdefault(name, key) != key:
            yield Remark("refuse", path, f"'{key}' and '{seen[name]}' are the same setting. Keep one.")
        elif not name or " " in name or "=" in name:
            yield Remark("refuse", path, f"'{key}' is not a flag's name. Write 'name: value'.")


def review_cache_flag(settings: EngineSettings, flag: str) -> Iterator[Remark]:
    if settings.prefix_cache and flag in normal_flags(settings.args):
        yield Remark(
            "refuse", ("engine", "prefix_cache"), f"'engine.prefix_cache' sets '{flag}'. Remove it from 'args'."
        )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
