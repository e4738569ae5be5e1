"""Names for jobs whose cell gives none, and for automatic baselines."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from specdec_bench.cells.nodes import Node

# A word of a name, with the separator before it. A template expression is never split.
_WORD = re.compile(r"[-_ /]*(?:\{\{.*?\}\}|[^-_ /])+")


def default_name(stem: str, axes: Mapping[str, Any]) -> str:
    return "_".join([stem, *(f"{axis}={_short(value)}" for axis, value in axes.items())])


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return _short(value.get("name", list(value.values())))
    return "-".join(map(_short, value)) if isinstance(value, list) else " ".join(str(value).split())


def without_words(name: Node, unwanted: Callable[[Node], bool]) -> Node:
    """`qwen_t{{ t }}_d{{ k }}` becomes `qwen_t{{ t }}` when words that use `k` are unwanted."""
    if not isinstance(name.value, str) or "{%" in name.value:
        return name
    words = [word for word in _WORD.findall(name.value) if not unwanted(Node(word, name.place))]
    return Node("".join(words).lstrip("-_ /"), name.place)
