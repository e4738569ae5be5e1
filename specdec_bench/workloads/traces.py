"""Read a trace of times and lengths, as Mooncake, Azure and BurstGPT publish them, and fill it with real prompts."""

import bisect
import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from specdec_bench.errors import BadInput, brief
from specdec_bench.text_files import BLOCK_BYTES, opened
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.exports import plain_fields
from specdec_bench.workloads.formats.entry import (
    INPUT_LENGTH_KEYS,
    OUTPUT_LENGTH_KEYS,
    BadEntry,
    BadFile,
    IsTrace,
    MayBeGrouped,
)
from specdec_bench.workloads.formats.files import Expected, entries_in
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.stretches import Stretches, busiest_stretches
from specdec_bench.workloads.tally import EntryTally
from specdec_bench.workloads.times import Clock

MAX_ROWS = 1_000_000
BYTES_PER_TOKEN = 4
"""No tokenizer is at hand in a plan. This is usual for English and code."""
_NEARLY = 0.1
_MOST_TO_CHOOSE_FROM = 32
_BURSTGPTS = ("request_tokens", "response_tokens")
"""Only BurstGPT has these titles, and its times are in seconds."""


class Lengths(NamedTuple):
    prompt_tokens: int
    output_tokens: int


Arrival = tuple[float, Lengths]


@dataclass
class Trace:
    stretches: Stretches[Lengths] = field(init=False)
    tally: EntryTally = field(default_factory=EntryTally)
    time_source: str | None = None
    empty: int = 0
    """These rows have no input or no output, as failed requests do, and are left out."""
    has_prefixes: bool = False


def read_trace(path: Path, reading: ReadOptions, skip: int, count: int | None, lengths_s: Sequence[float]) -> Trace:
    """Take `count` rows after the first `skip`, and of those the busiest stretch of each length, or all."""
    if not (count or lengths_s) and _lines_in(path) > MAX_ROWS * 1.01:
        raise _too_long(path)
    traces: list[Trace] = []

    def read() -> Iterator[Arrival]:
        traces.append(trace := Trace())
        for number, arrival in enumerate(
            itertools.islice(_arrivals(path, reading, trace), skip, count and skip + count)
        ):
            if number == MAX_ROWS and not lengths_s:
                raise _too_long(path)
            yield arrival

    stretches = busiest_stretches(read, lengths_s or [math.inf])
    if not stretches.items:
        remedy = "Lower 'skip'" if skip else "Check 'where'" if traces[0].tally.unwanted else "Use another"
        raise BadInput.at(path, f"this trace holds no requests to send. {remedy}.")
    traces[0].stretches = stretches
    return traces[0]


def _lines_in(path: Path) -> int:
    """Counting lines is quick, where each is a row."""
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".jsonl"):
        return 0
    with opened(path) as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, BLOCK_BYTES), b""))


def _too_long(path: Path) -> BadInput:
    return BadInput.at(path, f"this trace has over {MAX_ROWS:,} rows. Set 'duration_s' to send its busiest stretch.")


def _arrivals(path: Path, reading: ReadOptions, trace: Trace) -> Iterator[Arrival]:
    clock, keys = Clock(reading.time_key, reading.time_unit), ("", "")
    try:
        for entry in entries_in(path, Expected(INPUT_LENGTH_KEYS, records=True)):
            line, value = entry.line, entry.value if isinstance(entry.value, dict) else {}
            fields = plain_fields(value)
            if not trace.tally.admits(reading, value, str(fields.get("model", ""))):
                continue
            if keys[0] not in fields or keys[1] not in fields:
                keys = _length_keys(fields)
                if keys == _BURSTGPTS and not clock.source and not clock.key:
                    clock.unit = clock.unit or "s"
            time_s = clock.seconds(value, fields)
            lengths = Lengths(_tokens(fields[keys[0]], keys[0]), _tokens(fields[keys[1]], keys[1]))
            trace.time_source, trace.has_prefixes = clock.source, trace.has_prefixes or bool(fields.get("hash_ids"))
            trace.tally.leave_unused(fields.keys() - clock.used - {*keys, "hash_ids", "model", "total_tokens", ""})
            if all(lengths):
                yield time_s, lengths
            else:
                trace.empty += 1
    except IsTrace:
        raise BadInput.at(path, "no header names a column of input tokens. Put it in the first line.", 1) from None
    except (BadEntry, BadFile) as fault:
        raise BadInput.at(path, str(fault), line) from None


def _length_keys(fields: Mapping[str, Any]) -> tuple[str, str]:
    kinds = (INPUT_LENGTH_KEYS, OUTPUT_LENGTH_KEYS)
    first, second = (next((key for key in known if key in fields), "") for known in kinds)
    lacking = ", ".join(kinds[bool(first)][:3])
    if not (first or second):
        raise BadEntry(
            f"this is not a row of a trace: it has none of {lacking}. For a log, write 'arrivals: recorded'."
        )
    if not (first and second):
        raise BadEntry(f"this row has no value under any of {lacking}. Fill it in, or remove the row.")
    return first, second


def _tokens(value: Any, key: str) -> int:
    text = str(value).strip()
    if text.isdecimal() and len(text) < 9:
        return int(text)
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([,.' \xa0\u202f]\d{3})+", text)
    if is_grouped and (isinstance(value, MayBeGrouped) or not re.fullmatch(r"\d+\.000", text)):
        text = re.sub(r"\D", "", text)
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text.replace(",", "."))) < 1e8 and number.is_integer():
            return int(number)
    raise BadEntry(f"'{key}' is {brief(value)}. Give a whole number of tokens.")


def estimated_tokens(conversation: Conversation) -> int:
    return conversation.known_tokens(BYTES_PER_TOKEN) or max(1, conversation.size_bytes // BYTES_PER_TOKEN)


def filled(arrivals: Sequence[Arrival], pool: Iterable[Conversation]) -> list[Conversation]:
    """Each arrival gets a first turn of the nearest length. Of those nearly as near, the least used is taken."""
    prompts = sorted((replace(each, turns=each.turns[:1]) for each in pool), key=estimated_tokens)
    lengths, found = [estimated_tokens(each) for each in prompts], []
    uses: Counter[int] = Counter()
    for arrival in arrivals:
        wanted = arrival[1].prompt_tokens
        middle = bisect.bisect(lengths, wanted)
        near = range(max(0, middle - _MOST_TO_CHOOSE_FROM), min(len(lengths), middle + _MOST_TO_CHOOSE_FROM))
        misses = {index: abs(lengths[index] - wanted) for index in near}
        allowed = min(misses.values()) + _NEARLY * min(wanted, lengths[-1])
        _, _, index = min((uses[index], miss, index) for index, miss in misses.items() if miss <= allowed)
        found.append(following(replace(prompts[index], lap=uses[index]), arrival))
        uses[index] += 1
    return found


def following(conversation: Conversation, arrival: Arrival) -> Conversation:
    time_s, (prompt_tokens, output_tokens) = arrival
    return replace(conversation, time_s=time_s, traced_tokens=(prompt_tokens, output_tokens))
