"""A tree of values in which each remembers where it was written."""

from dataclasses import dataclass
from typing import Any

from specdec_bench.errors import Place

KeyPath = tuple[str | int, ...]
Scalar = str | int | float | bool | None

# Stands for a value whose mistake is already reported, so that nothing complains of it again.
UNREADABLE = "\0unreadable"


@dataclass(frozen=True, slots=True)
class Node:
    value: "dict[str, Node] | list[Node] | Scalar"
    place: Place

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def nearest(self, path: KeyPath) -> "Node":
        node = self
        for step in path:
            if isinstance(step, str) and step in node.entries:
                node = node.entries[step]
            elif isinstance(step, int) and isinstance(node.value, list) and step < len(node.value):
                node = node.value[step]
            else:
                break
        return node

    def place_of(self, path: KeyPath) -> Place:
        return self.nearest(path).place

    def overlaid(self, top: "Node") -> "Node":
        if not (isinstance(self.value, dict) and isinstance(top.value, dict)):
            return top
        merged = dict(self.value)
        for key, child in top.value.items():
            merged[key] = merged[key].overlaid(child) if key in merged else child
        return Node(merged, top.place)


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def is_unreadable(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(is_unreadable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value == UNREADABLE
