"""Read prompt files as a stream of conversations."""

import dataclasses
import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from specdec_bench.errors import BadInput, Mistake, Place
from specdec_bench.text_files import read_bytes
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.formats.entry import BadEntry, IsTrace
from specdec_bench.workloads.formats.files import entries_in
from specdec_bench.workloads.shapes import ReadOptions, Shaper

MAX_HELD_MIB = 2048
"""No more than this is held in memory, of a pipe or of the prompts that are drawn."""
_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"
_KEPT_BYTES = 2**24
_BYTES_PER_CONVERSATION = 200
_MAX_MISTAKES = 10
_NAMED = 3
_USUAL = ReadOptions()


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
    """A small data set is a list. A large one is read from its files again at each iteration."""
    sizes: Counter[str] = dataclasses.field(default_factory=Counter)
    """Each category has this many conversations. The categories are in the order of the files."""
    placeholders: Counter[str] = dataclasses.field(default_factory=Counter)
    """In each category, this many are SPEED-Bench's stand-ins for a prompt."""
    size_bytes: int = 0
    without_user: int = 0
    """These recorded chats were left out because the user says nothing in them."""
    skipped: Skipped = dataclasses.field(default_factory=Skipped)
    unused: Counter[str] = dataclasses.field(default_factory=Counter)
    """Each field that is not sent maps to how many entries have it."""


def is_placeholder(conversation: Conversation) -> bool:
    return any(turn.lstrip().startswith(_PLACEHOLDER) for turn in conversation.turns)


def read_dataset(files: Sequence[Path], reading: ReadOptions = _USUAL) -> Dataset:
    """Check and count every entry."""
    piped = {path: read_bytes(path, MAX_HELD_MIB) for path in files if not path.is_file()}  # A pipe is read only once.
    dataset, kept, hashes = Dataset(), [], array("q")
    for conversation in _conversations(files, piped, Shaper(reading, dataset.unused), dataset.skipped):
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
        if dataset.size_bytes <= _KEPT_BYTES:
            kept.append(conversation)
    if not hashes and dataset.skipped.count:
        raise BadInput(*dataset.skipped.first, Mistake(Place(files[0]), "no entry can be used. Correct them."))
    if not hashes:
        raise BadInput.at(files[0], 'this file holds no prompts. Add lines such as {"turns": ["Hello"]}.')
    ids = _Ids(hashes)
    dataset.conversations = (
        list(ids.made_unique(kept)) if len(kept) == len(hashes) else _Reread(files, piped, ids, reading)
    )
    return dataset


class _Ids:
    """The ids of a data set, as hashes of 8 bytes each."""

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
        again = _conversations(self.files, self.piped, Shaper(self.reading), Skipped())
        counted = itertools.islice(filter(None, again), self.ids.count)
        return self.ids.made_unique(counted)


def _conversations(
    files: Sequence[Path], piped: Mapping[Path, bytes], shaper: Shaper, skipped: Skipped
) -> Iterator[Conversation | None]:
    mistakes: list[Mistake] = []
    count, skips = 0, shaper.reading.skip_unusable
    for path in files:
        try:
            for number, entry in enumerate(entries_in(path, piped.get(path), lenient=skips), start=1):
                count += 1
                try:
                    yield shaper.conversation(entry.value, count)
                except BadEntry as fault:
                    if isinstance(fault, IsTrace) and count == 1 and not skips:
                        raise
                    mistake = Mistake(Place(path, entry.line), f"{'' if entry.line else f'row {number}: '}{fault}")
                    (skipped.add if skips else mistakes.append)(mistake)
                if len(mistakes) >= _MAX_MISTAKES:
                    raise BadInput.at(path, f"reading stopped after {_MAX_MISTAKES} mistakes. Correct them first.")
        except IsTrace as fault:
            raise BadInput.at(path, str(fault)) from None
        except BadInput as error:
            raise BadInput(*_with_way_out(mistakes), *error.mistakes) from None
    if mistakes:
        raise BadInput(*_with_way_out(mistakes))


def _with_way_out(mistakes: list[Mistake]) -> list[Mistake]:
    way_out = "'skip_unusable: true' in the workload leaves out such entries."
    return [*mistakes[:-1], *(Mistake(last.place, f"{last.message} {way_out}") for last in mistakes[-1:])]
