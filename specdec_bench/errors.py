"""Mistakes in a user's input: each has a place, a cause and a way out."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Place:
    source: Path | str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else str(self.source)


@dataclass(frozen=True, slots=True)
class Mistake:
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class BadInput(Exception):
    """The error holds every mistake that was found. Nothing has run."""

    def __init__(self, *mistakes: Mistake) -> None:
        self.mistakes = sorted(dict.fromkeys(mistakes), key=lambda m: (str(m.place.source), m.place.line or 0))
        super().__init__("\n".join(map(str, self.mistakes)))

    @classmethod
    def at(cls, source: Path | str, message: str, line: int | None = None) -> "BadInput":
        return cls(Mistake(Place(source, line), message))


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold().replace("-", "_"), by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Offer the closest choice in a sentence, or else all of them."""
    known = list(choices)
    if match := closest(word, known):
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none to choose from."


def brief(value: object, width: int = 60) -> str:
    text = repr(value)
    return text if len(text) <= width else text[: width - 1] + "…"
