"""Choose each job's prompts. A prompt file is checked once, however many jobs use it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import AUTO, MAX_TIMED_REQUESTS, RECORDED, Cell, Workload
from specdec_bench.digests import digest
from specdec_bench.errors import BadInput, Mistake, suggest
from specdec_bench.planning import oddities, prompt_lengths, recordings, timing
from specdec_bench.planning.loads import prompts_asked
from specdec_bench.planning.timing import Drawn
from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.results.settings import Load
from specdec_bench.workloads import sources, traces
from specdec_bench.workloads.arrivals import count_within, span_s
from specdec_bench.workloads.conversation import Conversation, random_conversations
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.reading import MAX_HELD_MIB, Dataset, is_placeholder, read_dataset, read_stretches
from specdec_bench.workloads.references import REFERENCE_KEYS
from specdec_bench.workloads.sampling import draw

MAX_RANDOM_PROMPTS = 1_000_000
_READING = {"replay", "skip_unusable", "entries_key", "request_key", "where", "time_key", "time_unit", "keep_fields"}
_READING |= {"score"}
_CHOOSING = {"categories", "prompt_tokens", "draw", "skip", "arrivals", "chat_template", "chat_template_args",
             "store_text", *_READING}  # fmt: skip
_RANDOM = WarningKind.RANDOM_PROMPTS.warning(
    "their acceptance means nothing. Use real prompts to choose a draft length."
)


@dataclass(frozen=True)
class Prompts:
    hash: str
    conversations: tuple[Conversation, ...] = ()
    warnings: tuple[JobWarning, ...] = ()
    unavailable: str | None = None
    fields: recordings.Fields = field(default_factory=recordings.Fields)
    source: recordings.Source = field(default_factory=recordings.Source)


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
            *([c.stretch_s] if c.stretch_s else ()),
            *([c.references] if c.references else ()),
            *([c.to_cut] if c.to_cut else ()),
        )

    return digest(list(map(facts, conversations)))


class PromptLibrary:
    def __init__(self, mistakes: list[Mistake]) -> None:
        self._mistakes = mistakes
        self._datasets: dict[object, tuple[Dataset, list[Path]] | Exception] = {}
        self._read_trace = cache(traces.read_trace)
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
            timing.stretch_s(workload, load) or bool(load.duration_s),
            "chat_template" in workload.model_fields_set,
            workload.model_dump_json(include=_CHOOSING),
            asked or "",
            workload.requests == AUTO,
        )
        if key not in self._chosen:
            try:
                self._chosen[key] = self._prompts(source, trace, workload, count, cell, load)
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
        self, source: str | Path, trace: Path | None, workload: Workload, count: int | None, cell: Cell, load: Load
    ) -> Prompts:
        length_s = timing.stretch_s(workload, load)
        if trace:
            drawn = self._fill(source, trace, workload, count, cell.seed, length_s)
        elif length_s and not (count or workload.skip):
            drawn = self._cut(source, workload, length_s)
        else:
            drawn = self._draw(source, workload, count, cell.seed, bool(load.duration_s))
            drawn = timing.busiest_of(drawn, length_s) if workload.arrivals else drawn
        if drawn.source.extent and not drawn.source.extent.span_s:
            raise _Refused("arrivals", "all these requests have the same time. Take more, or use 'concurrency'.")
        drawn = timing.with_times(drawn, length_s) if workload.arrivals else drawn
        sent = tuple(recordings.with_defaults(each, cell.sampling, workload) for each in drawn.conversations)
        fields, warnings = recordings.fields_of(sent, cell.sampling), drawn.warnings
        warnings += recordings.replay_warnings(sent, fields) if workload.replay else []
        warnings += _unmarked_warnings(sent, workload.score) if workload.score else []
        if drawn.source.files and not sent[0].random_tokens:
            warnings += _template_warnings(sent, workload)
            warnings += oddities.odd_prompts([each for each in sent if not each.lap])
        if workload.prompt_tokens and not (sent[0].random_tokens or workload.replay):
            dataset = self._dataset(source, _reading(workload))[0]
            wanted = _in_categories(dataset.sizes, workload.categories)
            pool = (each for each in dataset.conversations if each.category in wanted)
            try:
                sent, more = prompt_lengths.at_length(sent, pool, workload.prompt_tokens, cell.seed)
            except prompt_lengths.WrongLength as error:
                raise _Refused("prompt_tokens", str(error)) from None
            warnings += more
        # A job that may stop early does not measure the same as one that sends all these prompts.
        key = digest([prompts_hash(sent), AUTO]) if workload.requests == AUTO else prompts_hash(sent)
        return Prompts(key, sent, tuple(warnings), fields=fields, source=drawn.source)

    def _cut(self, source: str | Path, workload: Workload, length_s: float) -> Drawn:
        """One pass over the log serves all the workload's speeds."""
        dataset, files = self._dataset(
            source, _reading(workload), timing.stretches_s(workload, length_s), workload.categories or ()
        )
        start_s = dataset.starts_s[length_s]
        drawn = [each for each in dataset.conversations if timing.is_within(each.time_s or 0, start_s, length_s)]
        if not drawn:
            raise _Refused("duration_s", "no entry of the log's busiest stretch can be used. Pick some with 'where'.")
        if dataset.size_bytes > MAX_HELD_MIB * 2**20:
            cause = f"the stretches to send take over {MAX_HELD_MIB:,} MiB"
            raise _Refused("duration_s", f"{cause}. Lower 'duration_s', 'speed' or 'search_max'.")
        found = replace(_source(dataset, files), extent=dataset.whole)
        return Drawn(drawn, list(recordings.reading_warnings(dataset, workload)), found, start_s is not None)

    def _fill(
        self, source: str | Path, path: Path, workload: Workload, count: int | None, seed: int, length_s: float | None
    ) -> Drawn:
        """`requests`, `skip` and `where` choose the trace's rows, and every prompt may serve."""
        trace = self._read_trace(path, _reading(workload), workload.skip, count, timing.stretches_s(workload, length_s))
        start_s = trace.stretches.starts_s.get(length_s or 0)
        arrivals = [each for each in trace.stretches.items if timing.is_within(each[0], start_s, length_s or 0)]
        if str(source).lower() == "random":
            made = (
                replace(c, random_tokens=lengths.prompt_tokens)
                for c, (_, lengths) in zip(random_conversations(len(arrivals), 1), arrivals, strict=True)
            )
            filled, pool = list(map(traces.following, made, arrivals)), Drawn([], [_RANDOM], recordings.Source())
        else:
            pool = self._draw(source, workload.model_copy(update={"skip": 0, "where": None}), None, seed, is_timed=True)
            filled = traces.filled(arrivals, pool.conversations)
        found = pool.source.with_tally(trace.tally)
        found = replace(found, files=(*found.files, path), time_source=trace.time_source, extent=trace.stretches.whole)
        warnings = [*pool.warnings, *recordings.tally_warnings(trace.tally), recordings.trace_warning(trace, filled)]
        return Drawn(filled, warnings, found, start_s is not None)

    def _draw(self, source: str | Path, workload: Workload, count: int | None, seed: int, is_timed: bool) -> Drawn:
        warnings, skip = [], workload.skip
        count = count and count + skip
        if is_random := isinstance(source, str) and source.lower() == "random":
            if (count or 0) > MAX_RANDOM_PROMPTS:
                raise _Refused("requests", f"the limit is {MAX_RANDOM_PROMPTS:,} random prompts. Ask for fewer.")
            made = random_conversations(count or 0, workload.prompt_tokens or 1)
            dataset, files = Dataset(made, Counter(conversation.category for conversation in made)), list[Path]()
            warnings.append(_RANDOM)
        else:
            dataset, files = self._dataset(source, _reading(workload))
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
        if count and count > available and not is_timed and workload.requests != AUTO:
            cause = f"{count} conversations are asked for, but only {available} exist and none is sent twice"
            warnings.append(WarningKind.TOO_FEW_PROMPTS.warning(f"{cause}. Use a larger dataset."))

        def first(number: int | None) -> Iterable[Conversation]:
            pool = (conversation for conversation in dataset.conversations if conversation.category in sizes)
            if workload.arrivals == RECORDED:
                return recordings.earliest(pool, number)
            in_order = is_random or workload.draw == "first"
            return itertools.islice(pool, number) if in_order else draw(pool, number, seed, sizes)

        skipped = {conversation.prompt_id for conversation in first(skip)} if skip else set()
        drawn = tuple(conversation for conversation in first(count) if conversation.prompt_id not in skipped)
        return Drawn(drawn, warnings, _source(dataset, files))

    def _dataset(
        self, source: str | Path, reading: ReadOptions, lengths_s: Sequence[float] = (), categories: Sequence[str] = ()
    ) -> tuple[Dataset, list[Path]]:
        """Built-in files are not returned, since nothing needs saying of them."""
        if (key := (source, reading, lengths_s, categories)) not in self._datasets:
            try:
                if isinstance(source, Path):
                    path = source
                elif source.startswith("hf://"):
                    path = sources.fetch(source)
                else:
                    path = sources.builtin_file(source.removeprefix("builtin:"))
                files = sources.files_at(path)
                read = (
                    read_stretches(files, reading, lengths_s, categories) if lengths_s else read_dataset(files, reading)
                )
                self._datasets[key] = read, [] if str(source).startswith("builtin:") else files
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


def _reading(workload: Workload) -> ReadOptions:
    return ReadOptions(timed=workload.arrivals == RECORDED, **workload.model_dump(include=_READING))


def _source(dataset: Dataset, files: Sequence[Path]) -> recordings.Source:
    found = recordings.Source(tuple(files), dataset.sizes.total(), skipped=dataset.skipped.first)
    return replace(found.with_tally(dataset.tally), time_source=dataset.time_source)


def _template_warnings(conversations: Sequence[Conversation], workload: Workload) -> list[JobWarning]:
    if not (workload.chat_template and (count := oddities.templated(conversations))):
        return []
    cause = f"{count:,} of {len(conversations):,} prompts begin with a chat template, and would be wrapped in another"
    if workload.replay:
        return [WarningKind.UNUSUAL.warning(f"{cause}. Only a 'prompt' is completed as it is: see 'request_key'.")]
    remedy = "'chat_template: false' sends them as they are"
    if count > len(conversations) / 2 and "chat_template" not in workload.model_fields_set:
        raise _Refused("dataset", f"{cause}. {remedy}, and 'true' applies the template anyway.")
    return [WarningKind.UNUSUAL.warning(f"{cause}. {remedy}.")]


def _unmarked_warnings(conversations: Sequence[Conversation], score: str) -> list[JobWarning]:
    if not (unmarked := [each.prompt_id for each in conversations if not each.references]):
        return []
    kind = {"number": "number (with a point for decimals)", "choice": "letter from A to J"}.get(score, "text")
    cause = f"{len(unmarked):,} of {len(conversations):,} prompts, such as '{unmarked[0]}', have no {kind}"
    cause += f" under {' or '.join(map(repr, REFERENCE_KEYS))}"
    if len(unmarked) == len(conversations):
        raise _Refused("score", f"{cause}. Add these references, or change 'score'.")
    return [WarningKind.UNMARKED.warning(f"{cause}, so accuracy leaves them out. 'categories' picks the others.")]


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
