"""Mark replies against their dataset's references."""

import asyncio
import logging
import pkgutil
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec

from specdec_bench.cells.schema import SCORES
from specdec_bench.measure.timed_replies import Exchange
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.dialogue import without_reasoning

Marker = Callable[[str, str], object]
"""A marker says whether a reply, which comes first, agrees with a reference."""
_CHOICES = [
    re.compile(
        r"(?:(?i:answer(?:\W+(?:is|option|choice))*|(?:correct|best|right) (?:option|choice) is)\W*"
        r"|\\boxed\{(?:\\text\{)?\W*)\b(I(?!['\u2019]| [a-z])|[A-HJ]|[a-j](?=\)|\W*\Z))\b"
    ),
    re.compile(r"\A\W*([A-J](?=[).:*\n]| is\b|\s*\Z)|[a-j](?=\)|\W*\Z))"),
    re.compile(r"\(([A-J])\)"),
    re.compile(r"\b([B-HJ]|[AI](?!['\u2019]| [a-z]))\b", re.ASCII),
]
"""The first pattern that matches decides, with its last match. "A" and "I" are also words."""
_BOLD = re.compile(r"(?<!\d)\*\*|\*\*(?!\d)")
_FORMULA = re.compile(r"\\|\A(?!.*[A-Za-z]{3}).*(?:[(\[^]|\d[a-z]|[a-z] ?[-+/])")
"""MATH writes its answers in LaTeX without dollars, and many of them have no command, such as (3, 4) or 6 - 5i."""


class NoMarker(Exception):
    pass


class MarkerFailed(Exception):
    pass


def missing_marker(score: str) -> str | None:
    """Nothing of the user's is imported here, since a plan executes nothing."""
    if score == "number" and not find_spec("math_verify"):
        return "needs a package for 'score: number'. Run: pip install 'specdec-bench[math]'"
    if score not in SCORES and not find_spec(package := re.split("[.:]", score)[0]):
        return f"needs the module '{package}' for 'score'. Install it, or add its folder to PYTHONPATH."
    return None


@cache
def load_marker(score: str) -> Marker:
    try:
        marker = {"choice": _is_choice, "exact": _is_exact}.get(score) or (
            _number_marker() if score == "number" else pkgutil.resolve_name(score)
        )
    except Exception as error:  # A module of the user's may raise anything.
        raise NoMarker(f"'score: {score}' cannot be loaded ({error!r}). Correct it, or set PYTHONPATH.") from None
    if not callable(marker):
        raise NoMarker(f"'score: {score}' is not a function. Name one that takes a reply and a reference.")
    return marker


async def mark_replies(job: JobRecord, score: str, found: Sequence[Exchange]) -> dict[str, bool | None]:
    """A prompt that is sent again is no further question, so only the first lap is marked."""
    marks: dict[str, bool | None] = {}
    for each in found:
        reply, references = each.reply, each.conversation.references
        if reply.lap or not (references and references[reply.turn]):
            continue
        if reply.finish_reason != "length":
            text = without_reasoning(reply.text.decode())
            reply.correct = any(_marked(score, text, right, reply.prompt_id) for right in references[reply.turn])
        await asyncio.sleep(0)  # A function may be slow, and the worker must show that it lives.
        marks[f"{reply.prompt_id}/{reply.turn}"] = reply.correct
    whole = [mark for mark in marks.values() if mark is not None]
    job.accuracy = sum(whole) / len(whole) if whole else None
    return marks


def _marked(score: str, text: str, reference: str, prompt_id: str) -> bool:
    """An error's own text may quote the reply, so only its type is kept."""
    try:
        mark = load_marker(score)(text, reference)
        if mark in (True, False):
            return bool(mark)
        cause = f"returned a {type(mark).__name__}"
    except Exception as error:
        cause = f"raised {type(error).__name__}"
    raise MarkerFailed(f"'score: {score}' {cause} for prompt '{prompt_id}'. Make it return True or False")


def _number_marker() -> Marker:
    from math_verify import parse, verify

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # Its warnings quote the reply.

    def is_number(text: str, reference: str) -> bool:
        is_bare = "$" not in reference and "\\boxed" not in reference and _FORMULA.search(reference)
        plain = _BOLD.sub("", text).replace("\u2212", "-")
        return bool(verify(parse(f"${reference}$" if is_bare else reference), parse(plain)))

    return is_number


def _is_choice(text: str, reference: str) -> bool:
    return next((found[-1].upper() for pattern in _CHOICES if (found := pattern.findall(text))), None) == reference


def _is_exact(text: str, reference: str) -> bool:
    own, right = (unicodedata.normalize("NFC", each).casefold().strip().rstrip(".") for each in (text, reference))
    return own.split() == right.split()
