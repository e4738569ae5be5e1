"""Refuse text that a logger cut, masked or moved elsewhere. No model was sent that."""

import re
from collections.abc import Iterable

from specdec_bench.workloads.formats.entry import BadEntry

_LOGGERS_MARKS = (
    "litellm_truncated", "redacted-by-litellm", "truncated by litellm", "[base64_data truncated", "@@@langfuseMedia:",
    "<truncated due to size exceeding limit>", "<fully masked due to failed mask function>", "<helicone-asset-id",
)  # fmt: skip
_MASK = re.compile(
    r"(?i)[\[<(*_]+(redacted|masked|filtered|omitted|scrubbed|truncated)[\]>)*_]+|redacted|\*{3,}|\[object Object\]"
)
_CUT = re.compile(
    r"(?i)([\[(<]|\.\.\. ?|… ?)[^\[(<\n]{0,30}\b(truncated|more char(acter)?s)\b[^\n]{0,40}?[\])>.…]*\s*$"
)
_ENDS_IN_A_MARK = re.compile(r"(?i)([\])>]|truncated)[.…]*\s*$")
_TAIL = 100


def refuse_loggers_marks(text: str) -> None:
    for mark in _LOGGERS_MARKS:
        if mark in text:
            raise _altered(mark)


def refuse_stumps(texts: Iterable[str]) -> None:
    """These marks are no one logger's. A tool's output may have them by right, so only prompts are looked at."""
    for text in texts:
        tail = text[-_TAIL:]
        if found := _MASK.fullmatch(tail.strip()) or (_ENDS_IN_A_MARK.search(tail) and _CUT.search(tail)):
            raise _altered(found[0].strip())


def _altered(mark: str) -> BadEntry:
    return BadEntry(f"a logger has cut or masked this text ('{mark}'), so it is not what was sent. Log whole requests.")
