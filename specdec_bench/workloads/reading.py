"""Read prompt files as a stream of conversations."""

import dataclasses
import itertools
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from specdec_bench.errors import BadInput, Mistake, Place
from specdec_bench.text_files import read_bytes
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.exports import entries_within
from specdec_bench.workloads.formats.entry import PROMPT_KEYS, BadEntry, BadFile, IsTrace
from specdec_bench.workloads.formats.files import Expected, entries_in
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.shapes import Located, Shaper
from specdec_bench.workloads.stretches import Extent, busiest_stretches
from specdec_bench.workloads.tally import EntryTally

MAX_HELD_MIB = 2048
"""No more than this is held in memory, of a pipe or of the prompts that are drawn."""
_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"
_KEPT_BYTES = 2**24
_BYTES_PER_CONVERSATION = 200
_MAX_MISTAKES = 10
_NAMED = 3
_USUAL = ReadOptions()
_Made = TypeVar("_Made")


@dataclasses.dataclass
class Skipped:
    count: int = 0
    first: list[Mistake] = dataclasses.field(default_factory=list)

    def add(self, mistake: Mistake) -> None:
        self.count += 1
        self.first += [mistake] if self.count <= _NAMED else []


@dataclasses.dataclass
class Dataset:
    conversations: Iterable[Conversation] = ()
    """A small dataset is a list. A large one is read from its files again at each iteration."""
    sizes: Counter[str] = dataclasses.field(default_factory=Counter)
    """Each category has this many conversations. The categories are in the order of the files."""
    placeholders: Counter[str] = dataclasses.field(default_factory=Counter)
    """In each category, this many are SPEED-Bench's stand-ins for a prompt."""
    size_bytes: int = 0
    without_user: int = 0
    """These recorded chats were left out because the user says nothing in them."""
    skipped: Skipped = dataclasses.field(default_factory=Skipped)
    tally: EntryTally = dataclasses.field(default_factory=EntryTally)
    time_source: str | None = None
    whole: Extent | None = None
    """If only stretches of a log were taken, this is the log."""
    starts_s: dict[float, float | None] = dataclasses.field(default_factory=dict)
    """These say when each of them begins."""


def is_placeholder(conversation: Conversation) -> bool:
    return any(turn.lstrip().startswith(_PLACEHOLDER) for turn in conversation.turns)


def read_dataset(files: Sequence[Path], reading: ReadOptions = _USUAL) -> Dataset:
    """Check and count every entry."""
    piped, walk = _piped(files), _Walk(reading)
    dataset, kept, hashes = _counted(walk.conversations(files, piped), walk, files[0], _KEPT_BYTES)
    ids = _Ids(hashes)
    dataset.conversations = (
        list(ids.made_unique(kept)) if len(kept) == len(hashes) else _Reread(files, piped, ids, reading)
    )
    return dataset


def read_stretches(
    files: Sequence[Path], reading: ReadOptions, lengths_s: Sequence[float], categories: Sequence[str] = ()
) -> Dataset:
    """Time every entry, but check and keep only those of the log's busiest stretch of each length."""
    piped, wanted = _piped(files), {name.casefold() for name in categories}
    walks: list[_Walk] = []

    def timed() -> Iterator[tuple[float, tuple[_Spot, Located]]]:
        walks.append(walk := _Walk(reading))
        for spot, located in walk.located(files, piped):
            if not wanted or located.category.casefold() in wanted:
                yield located.time_s or 0, (spot, located)

    found, walk = busiest_stretches(timed, lengths_s), walks[0]
    if wanted and not found.items:
        raise BadInput.at(files[0], f"no entry has the category {' or '.join(categories)}. Check 'categories'.")
    dataset, kept, hashes = _counted(walk.shaped(item for _, item in found.items), walk, files[0], math.inf)
    dataset.conversations = list(_Ids(hashes).made_unique(kept))
    dataset.whole, dataset.starts_s = found.whole, found.starts_s
    return dataset


def _piped(files: Sequence[Path]) -> dict[Path, bytes]:
    """A pipe can be read only once."""
    return {path: read_bytes(path, MAX_HELD_MIB) for path in files if not path.is_file()}


def _counted(
    conversations: Iterable[Conversation | None], walk: "_Walk", file: Path, kept_bytes: float
) -> tuple[Dataset, list[Conversation], "array[int]"]:
    dataset, kept, hashes = Dataset(skipped=walk.skipped, tally=walk.shaper.tally), [], array("q")
    for conversation in conversations:
        if conversation is None:
            dataset.without_user += 1
            continue
        hashes.append(hash(conversation.prompt_id))
        dataset.sizes[conversation.category] += 1
        if is_placeholder(conversation):
            dataset.placeholders[conversation.category] += 1
        dataset.size_bytes += _BYTES_PER_CONVERSATION + sum(
            map(len, (*conversation.turns, conversation.system or "", conversation.request or ""))
        )
        if dataset.size_bytes <= kept_bytes:
            kept.append(conversation)
    if not hashes:
        raise _nothing_in(file, dataset)
    dataset.time_source = walk.shaper.clock.source
    return dataset, kept, hashes


def _nothing_in(file: Path, dataset: Dataset) -> BadInput:
    if dataset.skipped.count:
        return BadInput(*dataset.skipped.first, Mistake(Place(file), "no entry can be used. Correct them."))
    if count := dataset.tally.unwanted:
        remedy = "Put text in single quotes, as in model == 'a', or plan without it to see the models."
        return BadInput.at(file, f"'where' holds for none of these {count:,} entries. {remedy}")
    if count := dataset.tally.no_calls:
        return BadInput.at(file, f"none of these {count:,} spans is a call of a model. Export those too.")
    return BadInput.at(file, 'this file holds no prompts. Add lines such as {"turns": ["Hello"]}.')


class _Ids:
    """The ids of a dataset, as hashes of 8 bytes each."""

    def __init__(self, hashes: "array[int]") -> None:
        self.count = len(hashes)
        self._sorted = np.frombuffer(hashes, np.int64)
        self._sorted.sort()
        self._repeated = set(np.unique(self._sorted[1:][self._sorted[1:] == self._sorted[:-1]]).tolist())

    def __contains__(self, name: str) -> bool:
        place = int(self._sorted.searchsorted(hash(name)))
        return place < self.count and self._sorted[place] == hash(name)

    def made_unique(self, conversations: Iterable[Conversation]) -> Iterator[Conversation]:
        """Requests are paired across jobs by id, so a repeated one gets a suffix."""
        seen: Counter[str] = Counter()
        for conversation in conversations:
            if hash(name := conversation.prompt_id) in self._repeated:
                seen[name] += 1
            if seen[name] > 1:
                while f"{name}#{seen[name]}" in self:
                    seen[name] += 1
                conversation = dataclasses.replace(conversation, prompt_id=f"{name}#{seen[name]}")
            yield conversation


@dataclasses.dataclass(frozen=True)
class _Reread:
    files: Sequence[Path]
    piped: Mapping[Path, bytes]
    ids: _Ids
    reading: ReadOptions

    def __iter__(self) -> Iterator[Conversation]:
        # A log may have grown since it was counted.
        again = _Walk(self.reading).conversations(self.files, self.piped)
        counted = itertools.islice(filter(None, again), self.ids.count)
        return self.ids.made_unique(counted)


class _Spot(NamedTuple):
    path: Path
    line: int | None
    row: int | None
    """Parquet has no lines, and one line of JSON may hold many entries."""

    def mistake(self, fault: Exception) -> Mistake:
        return Mistake(Place(self.path, self.line), f"{f'row {self.row}: ' if self.row else ''}{fault}")


class _Walk:
    """A walk goes through the files once, and skips or gathers the mistakes of their entries."""

    def __init__(self, reading: ReadOptions) -> None:
        self.shaper, self.skipped, self._reading = Shaper(reading), Skipped(), reading
        self._mistakes: list[Mistake] = []

    def conversations(self, files: Sequence[Path], piped: Mapping[Path, bytes]) -> Iterator[Conversation | None]:
        return self.shaped(self.located(files, piped))

    def located(self, files: Sequence[Path], piped: Mapping[Path, bytes]) -> Iterator[tuple[_Spot, Located]]:
        entries = (each for path in files for each in self._entries(path, piped.get(path)))
        for number, (spot, value) in enumerate(entries, start=1):
            if located := self._tried(spot, number == 1, self.shaper.locate, value, number):
                yield spot, located

    def shaped(self, entries: Iterable[tuple[_Spot, Located]]) -> Iterator[Conversation | None]:
        for spot, located in entries:
            faults = self.skipped.count + len(self._mistakes)
            conversation = self._tried(spot, False, self.shaper.conversation, located)
            if faults == self.skipped.count + len(self._mistakes):
                yield conversation
        if self._mistakes:
            raise BadInput(*_with_way_out(self._mistakes))

    def _entries(self, path: Path, piped: bytes | None) -> Iterator[tuple[_Spot, Any]]:
        reading, within = self._reading, self._reading.path("entries_key")
        titles = sorted(named.names) if (named := reading.path("request_key")) else PROMPT_KEYS
        expected = Expected(titles, reading.skip_unusable, records=reading.replay or reading.timed)
        try:
            for row, entry in enumerate(entries_in(path, expected, piped), start=1):
                values = entries_within(entry.value, within)
                for inner, value in enumerate(values, start=1):
                    yield _Spot(path, entry.line, inner if len(values) > 1 else None if entry.line else row), value
        except (IsTrace, BadFile) as fault:
            raise BadInput.at(path, str(fault)) from None
        except BadInput as error:
            raise BadInput(*_with_way_out(self._mistakes), *error.mistakes) from None

    def _tried(self, spot: _Spot, is_first: bool, step: Callable[..., _Made], *arguments: Any) -> _Made | None:
        try:
            return step(*arguments)
        except BadFile as fault:
            raise BadInput(spot.mistake(fault)) from None
        except BadEntry as fault:
            if self._reading.skip_unusable:
                self.skipped.add(spot.mistake(fault))
                return None
            if isinstance(fault, IsTrace) and is_first:
                raise BadInput.at(spot.path, str(fault)) from None
            self._mistakes.append(spot.mistake(fault))
        if len(self._mistakes) >= _MAX_MISTAKES:
            stopped = Mistake(Place(spot.path), f"reading stopped after {_MAX_MISTAKES} mistakes. Correct them first.")
            raise BadInput(*_with_way_out(self._mistakes), stopped)
        return None


def _with_way_out(mistakes: list[Mistake]) -> list[Mistake]:
    way_out = "'skip_unusable: true' in the workload leaves out such entries."
    return [*mistakes[:-1], *(Mistake(last.place, f"{last.message} {way_out}") for last in mistakes[-1:])]
