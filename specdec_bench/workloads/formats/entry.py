"""One entry of a prompt file, before its shape is known."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from specdec_bench.errors import BadInput

LONGEST_ENTRY = 64_000_000

# The keys and column titles under which prompts are found, in order of preference.
PROMPT_KEYS = ("turns", "messages", "conversations", "conversation", "prompt", "prompts", "question",
               "instruction", "text", "input", "query", "trajectory", "traj", "chat", "problem")  # fmt: skip
ID_KEYS = ("question_id", "prompt_id", "id", "custom_id", "request_id", "span_id", "spanid")
INPUT_LENGTH_KEYS = (
    "input_length",
    "contexttokens",
    "request_tokens",
    "context_tokens",
    "input_tokens",
    "prompt_tokens",
    "num_prefill_tokens",
)
OUTPUT_LENGTH_KEYS = ("output_length", "generatedtokens", "response_tokens", "generated_tokens", "output_tokens",
                      "completion_tokens", "num_decode_tokens")  # fmt: skip


class BadEntry(Exception):
    pass


class BadFile(Exception):
    """Every entry would have this mistake, so none is skipped for it."""


class NoModelCall(Exception):
    """A tracing tool also exports the steps around a model's calls."""


class IsTrace(BadEntry):
    def __str__(self) -> str:
        remedy = "Name it under 'arrivals', and give 'dataset' the real prompts that are to fill it."
        return f"this is a trace of times and lengths, with no text. {remedy}"


class MayBeGrouped(str):
    """A cell such as 1.233 between semicolons: spreadsheets that write those may mean 1233."""

    def refusal(self, key: str) -> BadEntry:
        either = f"{self.replace('.', '')} or {self}0"
        return BadEntry(f"'{key}' is {self}, which between semicolons can be read in two ways. Write {either}.")


class Entry(NamedTuple):
    line: int | None
    value: Any


@lru_cache(4096)
def plain_key(key: str) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def too_long(path: Path, line: int) -> BadInput:
    cause = f"the entry that starts here has over {LONGEST_ENTRY:,} characters"
    return BadInput.at(path, f"{cause}. Give each prompt a line of its own, or make the file one JSON array.", line)


def lines_of(blocks: Iterable[str], path: Path) -> Iterator[str]:
    """Only a line feed ends a line, and the line keeps it."""
    rest, count = "", 0
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        yield from (line + "\n" for line in lines)
        count += len(lines)
        if len(rest) > LONGEST_ENTRY:
            raise too_long(path, count + 1)
    if rest:
        yield rest
