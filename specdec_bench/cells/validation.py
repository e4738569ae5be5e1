"""Check data against a schema, and word each failure as a mistake.

Bad values are then taken out and the rest is validated again, so that later checks (engine, prompt
files) can still run and the user hears of everything at once.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from specdec_bench.cells.nodes import KeyPath, dotted, is_unreadable
from specdec_bench.errors import BadInput, Mistake, Place, brief, closest

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "tuple_type": "should be a list, with '- ' before each item",
    "too_short": "should have at least one item",
    "string_type": "should be text",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "should be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "should be a number, such as 0.5"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "should be true or false"),
}


@dataclass
class MistakeLog:
    """The log of one document leaves out the mistakes that only follow from an earlier one."""

    locate: Callable[[KeyPath], Place]
    mistakes: list[Mistake]
    paths: list[KeyPath] = field(default_factory=list)

    def covers(self, path: KeyPath) -> bool:
        return any(path[: len(known)] == known for known in self.paths)

    def add(self, path: KeyPath, message: str) -> None:
        if not self.covers(path):
            self.mistakes.append(Mistake(self.locate(path), message))
        self.paths.append(path)


def validate(
    model: type[Model],
    data: dict[str, Any],
    mistake_log: MistakeLog,
    examples: Mapping[str, Any],
    other_keys: tuple[str, ...] = (),
) -> Model:
    """`examples` has a good value for each required key; `other_keys` are top-level keys handled earlier."""
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        before, data = data, copy.deepcopy(data)
        # Unknown keys go first: a misspelt required key is one mistake, not two.
        errors.sort(key=lambda error: error["type"] != "extra_forbidden")
        for error in errors:
            _report(error, model, mistake_log, examples, other_keys)
        for error in errors:
            removed = _mend(data, error, examples)
            if removed and (error["input"] is not None or removed != error["loc"]):
                mistake_log.paths.append(removed)
        if repr(data) == repr(before):  # Not `==`, which a NaN never satisfies.
            raise BadInput(*mistake_log.mistakes)


def _report(
    error: ErrorDetails,
    model: type[BaseModel],
    mistake_log: MistakeLog,
    examples: Mapping[str, Any],
    other_keys: tuple[str, ...],
) -> None:
    path, kind, value = error["loc"], error["type"], error["input"]
    key = str(path[-1])
    if kind == "extra_forbidden":
        remedy, meant = _intended_key(model, path, other_keys)
        mistake_log.add(path, f"unknown key '{dotted(path)}'. {remedy}")
        mistake_log.paths += [meant] if meant else []
    elif value is None or (kind != "missing" and is_unreadable(value)):
        # A null means "not set"; what was unreadable is already reported.
        mistake_log.paths += [path] if value else []
        if value is None and isinstance(path[-1], int):
            mistake_log.add(path, f"'{dotted(path)}' is empty. Remove this item.")
    elif kind == "missing":
        example = str(examples[key]).replace("'", "")
        mistake_log.add(path, f"the key '{dotted(path)}' is missing. Add it, such as '{key}: {example}'.")
    elif not (kind == "too_short" and value):
        expected = _EXPECTED.get(kind) or error["msg"].removeprefix("Input ").removeprefix("Value error, ")
        name = dotted(path[:-1] if isinstance(path[-1], int) else path)
        mistake_log.add(path, f"'{name}' {expected}, but is {brief(value)}.")


def _mend(data: dict[str, Any], error: ErrorDetails, examples: Mapping[str, Any]) -> KeyPath | None:
    """Supply an example for a missing key, or take out the innermost key around a bad value and return it."""
    if error["type"] == "too_short" and error["input"]:
        return None  # It only follows from a bad item, which is mended by itself.
    holder, depth = data, 0
    value: Any = data
    for index, step in enumerate(error["loc"]):
        if isinstance(value, dict) and step in value:
            holder, depth, value = value, index, value[step]
        elif isinstance(value, list) and isinstance(step, int):
            value = value[step]
        elif isinstance(value, dict) and isinstance(step, str) and step != "[key]":
            if error["type"] == "missing":
                value[step] = examples[str(step)]
            return None  # Otherwise an earlier error took it out.
        else:
            break
    del holder[str(error["loc"][depth])]
    return error["loc"][: depth + 1]


def _intended_key(model: type[BaseModel], path: KeyPath, other_keys: tuple[str, ...]) -> tuple[str, KeyPath | None]:
    """Return the remedy for an unknown key, and the key that it probably stands for."""
    key = str(path[-1])
    sections = dict(_sections(model, ()))
    here = tuple(step for step in path[:-1] if isinstance(step, str))
    section = sections.get(here) or sections[(*here[:-1], "*")]
    known = [*section.model_fields, *(() if here else other_keys)]
    homes = [home for home, other in sections.items() if key in other.model_fields and key != "name"]
    match = closest(key, known)
    if homes and not (match and match.startswith(key)):
        where = f"under '{dotted(homes[0])}'" if homes[0] else "at the top level"
        return f"It belongs {where}.", (*homes[0], key)
    if match:
        return f"Did you mean '{match}'?", (*path[:-1], match)
    passing = f" The engine's own settings go under '{dotted(here)}.args'." if "args" in known else ""
    return f"The keys here are: {', '.join(known)}.{passing}", None


def _sections(annotation: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], type[BaseModel]]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield path, annotation
        for name, info in annotation.model_fields.items():
            yield from _sections(info.annotation, (*path, name))
    else:
        keyed = getattr(annotation, "__origin__", None) is dict
        for inner in get_args(annotation):
            yield from _sections(inner, (*path, "*") if keyed else path)
