"""Prompts as JSON: one value on each line, one array, or values printed over several lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specdec_bench.errors import BadInput
from specdec_bench.workloads.formats.entry import LONGEST_ENTRY, BadEntry, Entry, too_long

_START = re.compile(r"""\s*(\{\s*["']|\[\s*(\{|\]\s*$|"(?:[^"\\]|\\.)*+"\s*[,\]]))""")
_BETWEEN = re.compile(r"(?:[\s,]+|(?:#|//)[^\n]*)*+")
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_TOKEN = 16
"""This close to the end of a block, a number, a word or an escape may go on in the next."""


def recognises(text: str) -> bool:
    return bool(_START.match(text))


def entries(blocks: Iterator[str], path: Path, lenient: bool = False) -> Iterator[Entry]:
    window = _Window(blocks, path)
    window.skip_gap()
    # An array's items are read one by one, so that each has its line.
    head = window.text[window.position :][:100_000]
    if in_array := head.startswith("[") and not re.search(r"\]\s*\n\s*\[", head):
        window.position += 1
    line = 1
    while window.skip_gap():
        line = window.line()
        if in_array and window.text[window.position] == "]":
            in_array, window.position = False, window.position + 1
        else:
            try:
                value = window.take_value()
            except BadInput as error:
                if in_array or not lenient:
                    raise
                value = BadEntry(error.mistakes[0].message)
                window.skip_line()
            yield Entry(line, value)
    if in_array:
        raise BadInput.at(path, "the JSON array never ends: the file was cut short. Copy it again.", line)


class _Window:
    """The window slides over the text, and grows only as far as one entry needs."""

    def __init__(self, blocks: Iterator[str], path: Path) -> None:
        self._blocks, self._path = blocks, path
        self.text, self.position = "", 0
        self._line, self._counted, self._columns_before = 1, 0, 0

    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def skip_gap(self) -> bool:
        """Return whether anything follows."""
        while True:
            gap = _BETWEEN.match(self.text, self.position)
            end = gap.end() if gap else self.position
            if not (self._is_near_edge(end) and self._extend()):
                self.position = end
                return end < len(self.text)

    def take_value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                if not ((self._is_near_edge(error.pos) or error.msg.startswith("Unterminated")) and self._extend()):
                    raise self._mistake(error) from None
            except (RecursionError, ValueError):
                cause = "this entry is nested too deeply, or has a huge number."
                raise BadInput.at(self._path, cause, self.line()) from None
            else:
                if not (self._is_near_edge(end) and self._extend()):
                    self.position = end
                    return value

    def skip_line(self) -> None:
        while (end := self.text.find("\n", self.position)) < 0 and self._extend():
            pass
        self.position = len(self.text) if end < 0 else end

    def _is_near_edge(self, position: int) -> bool:
        return len(self.text) - position < _LONGEST_TOKEN

    def _extend(self) -> bool:
        """Drop what has been read, and at least double the rest. Return False at the end of the file."""
        left, more = len(self.text) - self.position, ""
        if left > LONGEST_ENTRY:
            raise too_long(self._path, self.line())
        for block in self._blocks:
            if len(more := more + block) > min(left, LONGEST_ENTRY - left):
                break
        if more:
            self.line()
            line_start = self.text.rfind("\n", 0, self.position) + 1
            self._columns_before = self.position - line_start + (0 if line_start else self._columns_before)
            self.text, self.position, self._counted = self.text[self.position :] + more, 0, 0
        return bool(more)

    def _mistake(self, error: json.JSONDecodeError) -> BadInput:
        line = self.line() + self.text.count("\n", self.position, error.pos)
        column = error.colno + (self._columns_before if error.lineno == 1 else 0)
        cause = f"{error.msg.removesuffix(' at')} at line {line}, column {column}"
        remedy = "Check the double quotes, commas and brackets of the entry that starts here."
        return BadInput.at(self._path, f"not valid JSON: {cause}. {remedy}", self.line())
