"""Assemble one tree from a file, the files that it extends, `--set` options and its engine's entry in `engines`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from specdec_bench.cells.nodes import Node
from specdec_bench.cells.schema import SHORT_FORMS
from specdec_bench.cells.templates import is_template
from specdec_bench.cells.yaml12 import parse_yaml, read_yaml
from specdec_bench.errors import BadInput, Mistake, Place

_MAX_CHAIN = 20
_DEFAULT_ENGINE = "transformers"


def read_mapping(path: Path, mistakes: list[Mistake], children: tuple[Path, ...] = ()) -> Node:
    root = read_yaml(path, mistakes)
    if not isinstance(root.value, dict):
        cause = "this file is empty" if root.value is None else "this file is not a YAML mapping"
        raise BadInput.at(path, f"{cause}. Write one 'key: value' on each line.", root.place.line or 1)
    entries = dict(root.value)
    extends = entries.pop("extends", None)
    own = Node(entries, root.place)
    if extends is None or extends.value is None:
        return own
    if not isinstance(extends.value, str):
        raise BadInput(Mistake(extends.place, "'extends' takes one path, relative to this file."))
    parent = path.parent / os.path.expanduser(extends.value)
    if not os.path.isfile(parent):
        raise BadInput(Mistake(extends.place, f"'extends' names {parent}, which is not a file. Check the path."))
    chain = (*children, path.resolve())
    if parent.resolve() in chain or len(chain) > _MAX_CHAIN:
        cause = f"'extends' goes in a circle, or through more than {_MAX_CHAIN} files, at {parent}"
        raise BadInput(Mistake(extends.place, f"{cause}. Remove one 'extends'."))
    extended = [key for key, node in entries.items() if isinstance(node.value, dict)]
    return _in_long_form(read_mapping(parent, mistakes, chain), extended).overlaid(own)


def apply_overrides(root: Node, overrides: Sequence[str], mistakes: list[Mistake]) -> Node:
    for override in overrides:
        key, equals, text = override.partition("=")
        steps = key.strip().split(".")
        # The value stays out of the place: it may be a secret.
        place = Place(f"--set {key.strip()}")
        try:
            if not equals or not all(steps):
                raise BadInput(Mistake(place, "expected KEY=VALUE, such as workloads.0.requests=8."))
            value = Node(parse_yaml(text, place.source, mistakes).value, place)
            root = _in_long_form(root, steps[:-1][:1])
            section = root.nearest(tuple(steps[:-1]))
            short_form = section.nearest((SHORT_FORMS.get(steps[0], ""),))
            if value.value is None and len(steps) == 2 and is_template(short_form.value):
                # The template may give the whole section, whose key is then not here to be removed.
                value, steps = section.overlaid(Node({steps[-1]: value}, section.place)), steps[:-1]
            root = _set(root, steps, value)
        except BadInput as error:
            mistakes += error.mistakes
    return root


def _in_long_form(root: Node, sections: Sequence[str]) -> Node:
    short = {key: node for key, node in root.entries.items() if key in sections and isinstance(node.value, str)}
    words = {key: Node({SHORT_FORMS[key]: node}, node.place) for key, node in short.items() if key in SHORT_FORMS}
    return Node(root.entries | words, root.place)


def _set(node: Node, steps: list[str], value: Node) -> Node:
    step, rest = steps[0], steps[1:]
    removing = value.value is None
    if isinstance(node.value, list):
        items = list(node.value)
        appending = step == str(len(items)) and not rest and not removing
        if not appending and step not in map(str, range(len(items))):
            cause = f"the list at {node.place} has {len(items)} item(s), and no item '{step}'"
            raise BadInput(Mistake(value.place, f"{cause}. Items are numbered from 0."))
        index = int(step)
        items[index : index + 1] = [_set(items[index], rest, value)] if rest else [] if removing else [value]
        return Node(items, node.place)
    if not isinstance(node.value, dict | None):
        cause = f"the value at {node.place} is not a mapping, so it has no key '{step}'"
        raise BadInput(Mistake(value.place, f"{cause}. Set that value as a whole."))
    entries = dict(node.entries)
    # Engines take `max-num-seqs` and `max_num_seqs` alike, so either spelling replaces the other.
    step = next((key for key in entries if key.replace("-", "_") == step.replace("-", "_")), step)
    if removing and (not rest or step not in entries):
        entries.pop(step, None)
    else:
        entries[step] = _set(entries.get(step, Node(None, value.place)), rest, value) if rest else value
    return Node(entries, node.place)


def for_engine(root: Node, render: Callable[[Node], Any], mistakes: list[Mistake]) -> Node:
    """Lay the engine's entry over `engine`, and that entry's `speculation` and `current` over the cell's."""
    for key, word in SHORT_FORMS.items():
        if (section := root.entries.get(key)) and word in section.entries:
            root = Node(root.entries | {key: _as_mapping(section, word, render)}, root.place)
    table = root.entries.get("engines")
    if table is None or table.value is None:
        return root
    if not isinstance(table.value, dict) or not all(isinstance(e.value, dict | None) for e in table.entries.values()):
        mistakes.append(Mistake(table.place, "'engines' maps names to settings, such as 'vllm: {args: {…}}'."))
        return root
    engine = root.entries.get("engine", Node({}, table.place))
    name = render(engine)
    name = str((name.get("name") if isinstance(name, dict) else name) or _DEFAULT_ENGINE).strip().lower()
    entry = next((entry for key, entry in table.entries.items() if key.lower() == name), None)
    if entry is None:
        return root
    own = dict(entry.entries)
    sections = {}
    for key in ("speculation", "current"):
        if (top := own.pop(key, None)) is not None:
            sections[key] = _as_mapping(root.entries.get(key, Node({}, table.place)), "method", render).overlaid(top)
    sections["engine"] = _as_mapping(engine, "name", render).overlaid(Node(own, engine.place))
    return Node(root.entries | sections, root.place)


def _as_mapping(node: Node, shorthand: str, render: Callable[[Node], Any]) -> Node:
    """A section may be a word, or a template that gives a mapping, over which further keys may have been laid."""
    rest = dict(node.entries)
    word = node if isinstance(node.value, str) else rest.pop(shorthand, None)
    if word is None or not (is_template(word.value) and isinstance(value := render(word), dict)):
        return Node({shorthand: node}, node.place) if word is node else node

    def located(item: Any) -> Node:
        if isinstance(item, dict):
            return Node({key: located(inner) for key, inner in item.items()}, node.place)
        return Node([located(inner) for inner in item] if isinstance(item, list) else item, node.place)

    return located(value).overlaid(Node(rest, node.place))
