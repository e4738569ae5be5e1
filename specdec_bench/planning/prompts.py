"""Choose each job's load and prompts. A prompt file is checked once, however many jobs use it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import SEARCH_DURATION_S, Workload
from specdec_bench.digests import digest
from specdec_bench.errors import BadInput, Mistake, suggest
from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.results.settings import Load
from specdec_bench.workloads import sources
from specdec_bench.workloads.conversation import Conversation, random_conversations
from specdec_bench.workloads.reading import MAX_HELD_MIB, Dataset, is_placeholder, read_dataset
from specdec_bench.workloads.sampling import draw

MAX_RANDOM_PROMPTS = 1_000_000
_RANDOM_PROMPTS = 100


@dataclass(frozen=True)
class Prompts:
    hash: str
    conversations: tuple[Conversation, ...] = ()
    warnings: tuple[JobWarning, ...] = ()
    unavailable: str | None = None


class _Refused(Exception):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def loads(workload: Workload) -> list[Load]:
    if not workload.sizes:
        duration_s = workload.duration_s or SEARCH_DURATION_S
        return [Load(warmup=0, duration_s=duration_s, searched=workload.load_key, search_warmup=workload.warmup)]
    return [load_at(workload, size, Load(warmup=0, duration_s=workload.duration_s)) for size in workload.sizes]


def load_at(workload: Workload, size: float, like: Load) -> Load:
    """By default, warm-up fills every slot once, so that the engine has seen the batch size."""
    warmup = max(2, min(math.ceil(size), 4096)) if workload.warmup is None else workload.warmup
    return Load.model_validate(vars(like) | {workload.load_key: size, "warmup": warmup})


def prompts_asked(workload: Workload, load: Load) -> int | None:
    """Return how many conversations a job draws after those that it skips, or None for all that there are."""
    sized = math.ceil(min((workload.requests_per_slot or 0) * (load.size or 1), 2**31))
    return max(sized, workload.requests or 0) or (_RANDOM_PROMPTS if workload.dataset.lower() == "random" else None)


def prompts_hash(conversations: Iterable[Conversation]) -> str:
    return digest([(c.prompt_id, c.category, c.turns, c.system, c.random_tokens) for c in conversations])


def workload_name(workload: Workload) -> str:
    return workload.name or PurePath(workload.dataset.removeprefix("builtin:")).stem or workload.dataset


class PromptLibrary:
    def __init__(self, mistakes: list[Mistake]) -> None:
        self._mistakes = mistakes
        self._datasets: dict[str | Path, Dataset | Exception] = {}
        self._chosen: dict[object, Prompts | _Refused] = {}

    def choose(self, point: Point, index: int, load: Load) -> Prompts:
        if point.mistake_log.covers(("workloads", index, "dataset")):
            return Prompts("")
        chosen = self._chosen_for(point, index, point.cell.workloads[index], load)
        if isinstance(chosen, _Refused):
            point.mistake_log.add(("workloads", index, chosen.key), str(chosen))
            return Prompts("")
        return chosen

    def further(self, point: Point, index: int, workload: Workload, load: Load) -> tuple[Conversation, ...]:
        """Return what a workload would draw in place of the point's own, or nothing if there is no more to draw."""
        chosen = self._chosen_for(point, index, workload, load)
        return () if isinstance(chosen, _Refused) else chosen.conversations

    def _chosen_for(self, point: Point, index: int, workload: Workload, load: Load) -> Prompts | _Refused:
        written = workload.dataset
        named = written.lower() == "random" or written.startswith(("builtin:", "hf://"))
        source = written if named else point.find(("workloads", index, "dataset"), written)
        count = prompts_asked(workload, load)
        key = (
            source,
            workload.categories,
            workload.prompt_tokens,
            count,
            point.cell.seed,
            workload.draw,
            workload.skip,
            bool(load.duration_s),
        )
        if key not in self._chosen:
            try:
                self._chosen[key] = self._draw(source, workload, count, point.cell.seed, bool(load.duration_s))
            except sources.Unavailable as error:
                self._chosen[key] = Prompts(f"provisional-{digest(key)}", unavailable=str(error))
            except sources.NoSuchDataset as error:
                self._chosen[key] = _Refused("dataset", str(error))
            except MemoryError:
                cause = f"there is not enough memory for the prompts of {source}"
                self._chosen[key] = _Refused("dataset", f"{cause}. Set 'requests' to draw fewer, or allow more memory.")
            except _Refused as refusal:
                self._chosen[key] = refusal
            except BadInput as error:
                self._mistakes += error.mistakes
                self._chosen[key] = Prompts("")
        return self._chosen[key]

    def _draw(self, source: str | Path, workload: Workload, count: int | None, seed: int, is_timed: bool) -> Prompts:
        warnings, skip = [], workload.skip
        count = count and count + skip
        if is_random := isinstance(source, str) and source.lower() == "random":
            if (count or 0) > MAX_RANDOM_PROMPTS:
                raise _Refused("requests", f"the limit is {MAX_RANDOM_PROMPTS:,} random prompts. Ask for fewer.")
            made = random_conversations(count or 0, workload.prompt_tokens or 1)
            dataset = Dataset(made, Counter(conversation.category for conversation in made))
            detail = "their acceptance means nothing. Use real prompts to choose a draft length."
            warnings.append(WarningKind.RANDOM_PROMPTS.warning(detail))
        else:
            dataset = self._dataset(source)
        sizes = _in_categories(dataset.sizes, workload.categories)
        available = sum(sizes.values())
        if skip >= available:
            raise _Refused("skip", f"{source} has only {available} conversations, so none would be left. Lower 'skip'.")
        _refuse_placeholders(dataset, sizes, source)
        if (
            mib := dataset.size_bytes * min(count or available, available) / dataset.sizes.total() / 2**20
        ) > MAX_HELD_MIB:
            cause = f"the prompts to draw from {source} take about {mib:,.0f} MiB, and the limit is {MAX_HELD_MIB:,}"
            raise _Refused("dataset", f"{cause}. Set 'requests' to draw fewer.")
        if dataset.without_user:
            detail = f"{dataset.without_user} without a user's message are left out."
            warnings.append(WarningKind.EMPTY_CHATS.warning(detail))
        if count and count > available and not is_timed:
            cause = f"{count} conversations are asked for, but only {available} exist and none is sent twice"
            warnings.append(WarningKind.TOO_FEW_PROMPTS.warning(f"{cause}. Use a larger data set."))

        def first(number: int | None) -> Iterable[Conversation]:
            pool = (conversation for conversation in dataset.conversations if conversation.category in sizes)
            in_order = is_random or workload.draw == "first"
            return itertools.islice(pool, number) if in_order else draw(pool, number, seed, sizes)

        skipped = {conversation.prompt_id for conversation in first(skip)} if skip else set()
        drawn = tuple(conversation for conversation in first(count) if conversation.prompt_id not in skipped)
        return Prompts(prompts_hash(drawn), drawn, tuple(warnings))

    def _dataset(self, source: str | Path) -> Dataset:
        if source not in self._datasets:
            try:
                if isinstance(source, Path):
                    path = source
                elif source.startswith("hf://"):
                    path = sources.fetch(source)
                else:
                    path = sources.builtin_file(source.removeprefix("builtin:"))
                self._datasets[source] = read_dataset(sources.files_at(path))
            except (sources.Unavailable, sources.NoSuchDataset, BadInput) as error:
                self._datasets[source] = error
        dataset = self._datasets[source]
        if isinstance(dataset, Exception):
            raise dataset
        return dataset


@dataclass(frozen=True)
class Origin:
    """A job comes from this workload of this point."""

    point: Point
    index: int
    library: PromptLibrary


def _in_categories(sizes: Mapping[str, int], wanted: tuple[str, ...] | None) -> Mapping[str, int]:
    if not wanted:
        return sizes
    present = {category.casefold(): category for category in sizes}
    for name in wanted:
        if name.casefold() not in present:
            raise _Refused("categories", f"no prompt has the category '{name}'. {suggest(name, present.values())}")
    folded = {name.casefold() for name in wanted}
    return {category: size for category, size in sizes.items() if category.casefold() in folded}


def _refuse_placeholders(dataset: Dataset, sizes: Mapping[str, int], source: str | Path) -> None:
    if not (unfilled := sum(dataset.placeholders[category] for category in sizes)):
        return
    first = next(c.prompt_id for c in dataset.conversations if c.category in sizes and is_placeholder(c))
    message = (
        f"{unfilled} of {sum(sizes.values())} conversations in {source} are SPEED-Bench placeholders (the first is "
        f"'{first}'). Fill them in with prepare_data.py from NVIDIA's specdec_bench, and point 'dataset' "
        "at its output."
    )
    raise _Refused("dataset", message) if isinstance(source, Path) else sources.Unavailable(message)
