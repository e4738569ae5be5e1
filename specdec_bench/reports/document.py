"""The blocks that a report is made of. They hold plain text, which each format escapes in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "strong", "good", "settled", "doubt", "bad", "faint"]
TONES: dict[str, Tone] = {"use": "good", "keep": "settled", "off": "settled", "undecided": "doubt", "no answer": "bad"}
TONES |= {"passed": "good", "rejected": "bad"}


class Toned(str):
    """This is a table's cell in a colour."""

    tone: Tone

    def __new__(cls, text: str, tone: Tone) -> "Toned":
        cell = super().__new__(cls, text)
        cell.tone = tone
        return cell


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 3


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = "plain"
    wraps: bool = True
    """A line that ends in a command does not, so that it can be pasted."""


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Code is for copying, so it is never wrapped."""

    text: str


@dataclass(frozen=True)
class Table:
    labels: Sequence[str]
    figures: Sequence[str]
    """These titles follow the labels. A line break in one is only a hint."""
    rows: Sequence[Sequence[str]]


Block = Heading | Line | Items | Code | Table
