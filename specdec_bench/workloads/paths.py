"""Find a value in an entry: by a key or a column's title, or by a JMESPath expression."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from specdec_bench.workloads.formats.entry import BadFile, plain_key

_PYTHONS = re.compile(r"\[*\{'")


def from_json(value: Any) -> Any:
    """Tables and loggers keep structures as JSON text, or as Python prints them. Some encode that text once more."""
    if isinstance(value, str) and value.startswith(('"[', '"{')):
        with suppress(ValueError):
            if not isinstance(inner := from_json(json.loads(value, strict=False)), str):
                return inner
    if isinstance(value, str) and (text := value.lstrip()).startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text) if _PYTHONS.match(text) else json.loads(text, strict=False)
    return value


class EntryPath:
    def __init__(self, setting: str, written: str) -> None:
        self._setting, self.written, self._key = setting, written, plain_key(written)
        try:
            self._expression = jmespath.compile(written)
        except JMESPathError:
            self._expression = None
        parts = _names(self._expression.parsed) if self._expression else ()
        self.names = frozenset({self._key, *map(plain_key, parts)})
        """The path reads these keys."""

    def find(self, entry: Mapping[str, Any]) -> Any:
        """A key may be spelled as the file has it, or in lower case with underscores."""
        named = {key: item for key, item in entry.items() if plain_key(key) in self.names}
        plain = {plain_key(key): item for key, item in named.items()}
        if self._key in plain:
            return from_json(plain[self._key])
        if self._expression is None:
            cause = (
                f"'{self._setting}' is {self.written!r}, which is neither a key of this file nor a JMESPath expression"
            )
            raise BadFile(f"{cause}. Write it like request.body, or like model == 'a' for 'where'.")
        try:
            return from_json(self._expression.search({**entry} | {k: from_json(v) for k, v in (plain | named).items()}))
        except (JMESPathError, TypeError) as error:
            cause = type(error).__name__
            raise BadFile(f"'{self._setting}' cannot be applied ({cause}). Check its functions and types.") from None


@cache
def entry_path(setting: str, written: str) -> EntryPath:
    return EntryPath(setting, written)


def _names(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == "field":
            yield node["value"]
        for child in node["children"]:
            yield from _names(child)
