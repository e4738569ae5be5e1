"""The answers that a dataset gives as right, for a workload with `score`."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry

REFERENCE_KEYS = ("answer", "answers", "reference", "solution")
_LETTER = re.compile(r"\(?([A-Ja-j])[).]?")
_GROUPING_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}\b)")
_EXPONENT = re.compile(r"-?\d+(\.\d+)?[eE][-+]?\d{1,3}")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,(\d\d?|\d{4,})")
"""This may also be two numbers."""


def references_in(fields: dict[str, Any], turns: int, score: str) -> tuple[tuple[str, ...], ...]:
    """A list has an entry for each turn, or for a single turn its alternatives. Any other value is the last turn's."""
    key = next((key for key in REFERENCE_KEYS if fields.get(key) not in (None, "", [])), None)
    if key is None:
        return ()
    written = fields[key]
    if not isinstance(written, list) or turns == 1:
        written = [*[None] * (turns - 1), written]
    if len(written) > turns:
        raise BadEntry(f"'{key}' has {len(written)} answers for {turns} turns. Give one for each turn.")
    found = tuple(tuple(filter(None, (_read(text, score) for text in _texts(each, key)))) for each in written)
    return found + ((),) * (turns - len(found)) if any(found) else ()


def _texts(value: Any, key: str) -> list[str]:
    """pandas writes the answer 18 as 18.0, and a missing one as NaN."""
    if isinstance(value, list):
        return [text for each in value for text in _texts(each, key)]
    if isinstance(value, dict):
        raise BadEntry(f"'{key}' should be text, a number or a list of them, but has {brief(value)}. Convert it.")
    if isinstance(value, float):
        value = int(value) if value.is_integer() else None if value != value else value
    return [text] if value is not None and (text := str(value).encode(errors="replace").decode().strip()) else []


def _read(text: str, score: str) -> str | None:
    """Return None if the reference is not of that kind, as happens in a dataset of several tasks.

    GSM8K puts its final answer after four hashes. A function of the user's gets the whole text.
    """
    final = text.rpartition("####")[2].strip()
    if score == "choice":
        return letter[1].upper() if (letter := _LETTER.fullmatch(final)) else None
    if score != "number":
        return final if score == "exact" else text
    final = _GROUPING_SPACE.sub("", unicodedata.normalize("NFKC", final) if final.isdecimal() else final)
    if _EXPONENT.fullmatch(final):
        return f"{Decimal(final):f}"
    return final if re.search(r"\d|\\[a-z]", final) and not _DECIMAL_COMMA.fullmatch(final) else None
