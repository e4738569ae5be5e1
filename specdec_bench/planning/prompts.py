"""Choose each job's prompts. A prompt file is checked once, however many jobs use it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import MAX_TIMED_REQUESTS, RECORDED, Cell, Workload
from specdec_bench.digests import digest
from specdec_bench.errors import BadInput, Mistake, suggest
from specdec_bench.planning import recordings
from specdec_bench.planning.loads import prompts_asked
from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.results.settings import Load
from specdec_bench.workloads import sources, traces
from specdec_bench.workloads.arrivals import count_within, span_s
from specdec_bench.workloads.conversation import Conversation, random_conversations
from specdec_bench.workloads.reading import MAX_HELD_MIB, Dataset, is_placeholder, read_dataset
from specdec_bench.workloads.sampling import draw
from specdec_bench.workloads.shapes import ReadOptions

MAX_RANDOM_PROMPTS = 1_000_000
_CHOOSING = {"categories", "prompt_tokens", "draw", "skip", "replay", "arrivals", "skip_unusable", "chat_template_args",
             "store_text"}  # fmt: skip
_RANDOM = WarningKind.RANDOM_PROMPTS.warning(
    "their acceptance means nothing. Use real prompts to choose a draft length."
)
_Drawn = tuple[tuple[Conversation, ...], list[JobWarning]]


@dataclass(frozen=True)
class Prompts:
    hash: str
    conversations: tuple[Conversation, ...] = ()
    warnings: tuple[JobWarning, ...] = ()
    unavailable: str | None = None
    fields: recordings.Fields = field(default_factory=recordings.Fields)


class _Refused(Exception):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def prompts_hash(conversations: Iterable[Conversation]) -> str:
    def facts(c: Conversation) -> tuple[object, ...]:
        recorded = (c.request and digest(c.request), c.time_s, c.traced_tokens)
        return (
            c.prompt_id,
            c.category,
            c.turns,
            c.system,
            c.random_tokens,
            *(recorded if recorded != (None,) * 3 else ()),
        )

    return digest(list(map(facts, conversations)))


def workload_name(workload: Workload) -> str:
    return workload.name or PurePath(workload.dataset.removeprefix("builtin:")).stem or workload.dataset


class PromptLibrary:
    def __init__(self, mistakes: list[Mistake]) -> None:
        self._mistakes = mistakes
        self._datasets: dict[tuple[str | Path, ReadOptions], Dataset | Exception] = {}
        self._chosen: dict[object, Prompts | _Refused] = {}

    def choose(self, point: Point, index: int, load: Load) -> Prompts:
        if point.mistake_log.covers(("workloads", index, "dataset")):
            return Prompts("")
        chosen = self._chosen_for(point, index, point.cell.workloads[index], load)
        if isinstance(chosen, Prompts) and load.duration_s and span_s(chosen.conversations):
            speed = load.speed or point.cell.workloads[index].search_range[1]
            if (count := count_within(chosen.conversations, speed * load.duration_s)) > MAX_TIMED_REQUESTS:
                cause = (
                    f"at speed {speed:g} a job sends {count:,} conversations, and the limit is {MAX_TIMED_REQUESTS:,}"
                )
                chosen = _Refused("duration_s", f"{cause}. Lower 'duration_s', 'speed' or 'search_max'.")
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
        cell, arrivals = point.cell, workload.arrivals
        trace = point.find(("workloads", index, "arrivals"), arrivals) if arrivals and arrivals != RECORDED else None
        # Requests that were logged together share prefixes, so a replay keeps their order unless it is told otherwise.
        if workload.replay and "draw" not in workload.model_fields_set:
            workload = workload.model_copy(update={"draw": "first"})
        asked = (workload.replay or cell.sampling.extra_body) and cell.sampling.model_dump_json(exclude_unset=True)
        key = (
            source,
            trace,
            count,
            cell.seed,
            bool(load.duration_s),
            workload.model_dump_json(include=_CHOOSING),
            asked or "",
        )
        if key not in self._chosen:
            try:
                self._chosen[key] = self._prompts(source, trace, workload, count, cell, bool(load.duration_s))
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

    def _prompts(
        self, source: str | Path, trace: Path | None, workload: Workload, count: int | None, cell: Cell, is_timed: bool
    ) -> Prompts:
        if trace:
            drawn, warnings = self._fill(source, trace, workload, count, cell.seed)
        else:
            drawn, warnings = self._draw(source, workload, count, cell.seed, is_timed)
        if workload.arrivals and not span_s(drawn):
            raise _Refused("arrivals", "all these requests have the same time. Take more, or use 'concurrency'.")
        drawn = tuple(recordings.with_defaults(each, cell.sampling, workload) for each in drawn)
        fields = recordings.fields_of(drawn, cell.sampling)
        warnings += recordings.timing_warnings(drawn) if workload.arrivals == RECORDED else []
        warnings += recordings.replay_warnings(drawn, fields) if workload.replay else []
        return Prompts(prompts_hash(drawn), drawn, tuple(warnings), fields=fields)

    def _fill(self, source: str | Path, path: Path, workload: Workload, count: int | None, seed: int) -> _Drawn:
        """`requests` and `skip` count the trace's rows, and every prompt may serve."""
        trace = traces.read_trace(path, count and count + workload.skip)
        if not (arrivals := trace.arrivals[workload.skip :]):
            raise _Refused(
                "skip", f"{path} has only {len(trace.arrivals)} requests, so none would be left. Lower 'skip'."
            )
        if str(source).lower() == "random":
            made = (
                replace(c, random_tokens=a.prompt_tokens)
                for c, a in zip(random_conversations(len(arrivals), 1), arrivals, strict=True)
            )
            filled, warnings = list(map(traces.following, made, arrivals)), [_RANDOM]
        else:
            pool, warnings = self._draw(source, workload.model_copy(update={"skip": 0}), None, seed, is_timed=True)
            filled = traces.filled(arrivals, pool)
        return tuple(filled), [*warnings, recordings.trace_warning(trace, filled)]

    def _draw(self, source: str | Path, workload: Workload, count: int | None, seed: int, is_timed: bool) -> _Drawn:
        warnings, skip = [], workload.skip
        count = count and count + skip
        if is_random := isinstance(source, str) and source.lower() == "random":
            if (count or 0) > MAX_RANDOM_PROMPTS:
                raise _Refused("requests", f"the limit is {MAX_RANDOM_PROMPTS:,} random prompts. Ask for fewer.")
            made = random_conversations(count or 0, workload.prompt_tokens or 1)
            dataset = Dataset(made, Counter(conversation.category for conversation in made))
            warnings.append(_RANDOM)
        else:
            dataset = self._dataset(
                source, ReadOptions(workload.replay, workload.arrivals == RECORDED, workload.skip_unusable)
            )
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
        warnings += recordings.reading_warnings(dataset, workload)
        if count and count > available and not is_timed:
            cause = f"{count} conversations are asked for, but only {available} exist and none is sent twice"
            warnings.append(WarningKind.TOO_FEW_PROMPTS.warning(f"{cause}. Use a larger data set."))

        def first(number: int | None) -> Iterable[Conversation]:
            pool = (conversation for conversation in dataset.conversations if conversation.category in sizes)
            if workload.arrivals == RECORDED:
                return recordings.earliest(pool, number)
            in_order = is_random or workload.draw == "first"
            return itertools.islice(pool, number) if in_order else draw(pool, number, seed, sizes)

        skipped = {conversation.prompt_id for conversation in first(skip)} if skip else set()
        drawn = tuple(conversation for conversation in first(count) if conversation.prompt_id not in skipped)
        return drawn, warnings

    def _dataset(self, source: str | Path, reading: ReadOptions) -> Dataset:
        if (key := (source, reading)) not in self._datasets:
            try:
                if isinstance(source, Path):
                    path = source
                elif source.startswith("hf://"):
                    path = sources.fetch(source)
                else:
                    path = sources.builtin_file(source.removeprefix("builtin:"))
                self._datasets[key] = read_dataset(sources.files_at(path), reading)
            except (sources.Unavailable, sources.NoSuchDataset, BadInput) as error:
                self._datasets[key] = error
        dataset = self._datasets[key]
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
