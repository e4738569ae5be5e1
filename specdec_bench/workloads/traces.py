"""Read a trace of times and lengths, as Mooncake, Azure and BurstGPT publish them, and fill it with real prompts."""

import bisect
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from specdec_bench.errors import BadInput, brief
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.formats.entry import INPUT_LENGTH_KEYS, OUTPUT_LENGTH_KEYS, BadEntry, plain_key
from specdec_bench.workloads.formats.files import entries_in
from specdec_bench.workloads.times import TIME_KEYS, seconds

MAX_ROWS = 1_000_000
BYTES_PER_TOKEN = 4
"""No tokenizer is at hand in a plan. This is usual for English and code."""
_NEARLY = 0.1
_MOST_TO_CHOOSE_FROM = 32


@dataclass(frozen=True, slots=True)
class Arrival:
    time_s: float
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Trace:
    arrivals: list[Arrival]
    empty: int
    """These rows have no input or no output, as failed requests do, and are left out."""
    has_prefixes: bool


def read_trace(path: Path, count: int | None) -> Trace:
    """Read the first `count` requests, and put them in the order of their times."""
    arrivals: list[Arrival] = []
    empty, has_prefixes = 0, False
    for entry in entries_in(path, titles=INPUT_LENGTH_KEYS):
        if len(arrivals) == count:
            break
        if len(arrivals) == MAX_ROWS:
            raise BadInput.at(path, f"this trace has over {MAX_ROWS:,} requests. Set 'requests' to take the first.")
        try:
            fields = (
                {plain_key(key): item for key, item in entry.value.items()} if isinstance(entry.value, dict) else {}
            )
            arrival = _arrival(fields)
        except BadEntry as fault:
            raise BadInput.at(path, str(fault), entry.line) from None
        has_prefixes |= bool(fields.get("hash_ids"))
        arrivals += [arrival] if arrival.prompt_tokens and arrival.output_tokens else []
        empty += not (arrival.prompt_tokens and arrival.output_tokens)
    if not arrivals:
        raise BadInput.at(path, "this trace holds no requests. Use another.")
    return Trace(sorted(arrivals, key=lambda each: each.time_s), empty, has_prefixes)


def _arrival(fields: Mapping[str, Any]) -> Arrival:
    kinds = (TIME_KEYS, INPUT_LENGTH_KEYS, OUTPUT_LENGTH_KEYS)
    keys = [next((key for key in known if fields.get(key) is not None), "") for known in kinds]
    if not all(keys):
        lacking = ", ".join(kinds[keys.index("")][:3])
        if all(keys[1:]) or (keys[0] and any(keys[1:])):
            raise BadEntry(f"this row has no value under any of {lacking}. Fill it in, or remove the row.")
        raise BadEntry(f"this is no row of a trace: it has none of {lacking}. For a log, write 'arrivals: recorded'.")
    time_key, *length_keys = keys
    is_mooncake = length_keys[0] == "input_length"
    return Arrival(seconds(fields[time_key], time_key, is_mooncake), *(_tokens(fields[k], k) for k in length_keys))


def _tokens(value: Any, key: str) -> int:
    text = str(value).strip()
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.' \xa0\u202f]\d{3})+", text)
    whole = re.fullmatch(r"(\d{1,8})([.,]0+)?", re.sub(r"\D", "", text) if grouped else text)
    if not whole:
        raise BadEntry(f"'{key}' is {brief(value)}. Give a whole number of tokens.")
    return int(whole[1])


def estimated_tokens(conversation: Conversation) -> int:
    return conversation.random_tokens or max(1, conversation.size_bytes // BYTES_PER_TOKEN)


def filled(arrivals: Sequence[Arrival], pool: Iterable[Conversation]) -> list[Conversation]:
    """Each arrival gets a first turn of the nearest length. Of those nearly as near, the least used is taken."""
    prompts = sorted((replace(each, turns=each.turns[:1]) for each in pool), key=estimated_tokens)
    lengths, found = [estimated_tokens(each) for each in prompts], []
    uses: Counter[int] = Counter()
    for arrival in arrivals:
        wanted = arrival.prompt_tokens
        middle = bisect.bisect(lengths, wanted)
        near = range(max(0, middle - _MOST_TO_CHOOSE_FROM), min(len(lengths), middle + _MOST_TO_CHOOSE_FROM))
        misses = {index: abs(lengths[index] - wanted) for index in near}
        allowed = min(misses.values()) + _NEARLY * min(wanted, lengths[-1])
        _, _, index = min((uses[index], miss, index) for index, miss in misses.items() if miss <= allowed)
        found.append(following(replace(prompts[index], lap=uses[index]), arrival))
        uses[index] += 1
    return found


def following(conversation: Conversation, arrival: Arrival) -> Conversation:
    lengths = (arrival.prompt_tokens, arrival.output_tokens)
    return replace(conversation, time_s=arrival.time_s, traced_tokens=lengths)
