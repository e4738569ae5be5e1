"""Turn one point of a matrix into its jobs and their baselines."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import NO_SPECULATION, Sampling, Workload
from specdec_bench.engines.protocol import Engine, Remark, Setup
from specdec_bench.engines.registry import engine_names, get_engine
from specdec_bench.planning import identity, setups
from specdec_bench.planning.loads import loads, may_send_again, with_mean_rate
from specdec_bench.planning.model import Finding, Job
from specdec_bench.planning.prompts import PromptLibrary, Prompts
from specdec_bench.planning.recordings import Fields
from specdec_bench.planning.today import as_deployed
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.settings import Load
from specdec_bench.rules.conditions import Demands
from specdec_bench.workloads.arrivals import span_s

_EVERY_ENGINE_TAKES = {"messages", "prompt", "max_completion_tokens", "seed", "user", "chat_template_kwargs", "n"}
_EVERY_ENGINE_TAKES |= {"max_tokens", "temperature", "top_p", "top_k", "min_p", "repetition_penalty", "ignore_eos"}
_NOT_DEPLOYED = {"deployed": False, "current_command": None}


@dataclass(frozen=True)
class PlannedJob:
    job: Job
    baseline: Job | None
    """This is the same job without speculation, whether or not the cell wants it run."""
    prompts: Prompts
    plain_hash: str
    workload_index: int


def plan_point(point: Point, library: PromptLibrary, findings: list[Finding]) -> Iterator[PlannedJob]:
    cell = point.cell
    setup, remarks = setups.resolve(point)
    if tokenizer := cell.reference_tokenizer:
        tokenizer = setups.checkpoint(point, ("reference_tokenizer",), tokenizer, remarks)
        cell = cell.model_copy(update={"reference_tokenizer": tokenizer})
    if cell.repeats == "auto" and setup.speculation.enabled and not (setup.can_have_baseline and cell.baseline):
        cause = "'repeats: auto' starts a baseline in every round, which " + (
            "'engine.url'" if cell.baseline else "'baseline: false'"
        )
        point.mistake_log.add(("repeats",), f"{cause} prevents. Remove one of the two.")
    engine = get_engine(cell.engine.name) if cell.engine.name in engine_names() else None
    plain = _baseline_setup(point, setup, remarks)
    today = {"deployed": True, "current_command": cell.current_command}
    of_baseline = today if cell.current and (cell.engine.url or not cell.current.enabled) else _NOT_DEPLOYED
    text_matters = not cell.speculation.assume_acceptance
    checks_parity = text_matters if cell.parity is None else cell.parity
    checks_parity &= not plain.speculation.enabled
    for index, written in point.workloads:
        workload = written.model_copy(update={"name": written.label})
        for planned_load in loads(workload):
            prompts = library.choose(point, index, planned_load)
            load = with_mean_rate(planned_load, prompts.conversations)
            key = ("workloads", index, "dataset")
            notes = remarks + [Remark("warn", key, text, kind) for kind, text in prompts.warnings]
            notes = [note for note in notes if text_matters or note.kind != WarningKind.RANDOM_PROMPTS]
            if engine:
                notes += [*_queueing(engine, workload, index, load), *_replaying(workload, index, load, prompts)]
                notes += _running_out(engine, setup, workload, load, prompts)
                _refuse_what_would_fail(engine, point, index, setup, prompts)
            shared = [note for note in notes if note.key[0] != "speculation"]
            for note in notes:
                place = str(point.mistake_log.locate(note.key))
                findings.append(Finding("adjust" if note.level == "adjust" else "warn", place, note.message))
            job = Job(
                job_id="",
                name=point.name,
                launch_id="",
                matrix=point.axes,
                repeat=0,
                seed=cell.seed,
                setup=setup,
                sampling=_at_most(cell.sampling, prompts.fields) if workload.replay else cell.sampling,
                asks=_asks(prompts, workload.chat_template),
                workload=workload,
                load=load,
                limits=cell.limits,
                prompts_hash=prompts.hash,
                reference_tokenizer=cell.reference_tokenizer,
                parity_prompts=cell.parity_prompts if checks_parity else 0,
                least_scored=cell.parity_prompts if cell.parity or "parity_prompts" in cell.model_fields_set else 0,
                parity_asked=bool(cell.parity),
                text_matters=text_matters,
                unavailable=prompts.unavailable,
                sources=_sources(point, workload.dataset, prompts),
                **_remark_fields(notes),
            ).model_copy(update=today if point.deployed else {} if setup.speculation.enabled else of_baseline)
            own = {"name": point.baseline_name, "matrix": point.baseline_axes, "setup": plain, **_remark_fields(shared)}
            baseline = job.model_copy(update=own | of_baseline)
            plain_hash = identity.setup_hash(baseline.settings)
            count = cell.planned_repeats
            for first, second in zip(_repeats(job, count), _repeats(baseline, count), strict=True):
                yield PlannedJob(first, second if setup.speculation.enabled else None, prompts, plain_hash, index)


def _baseline_setup(point: Point, setup: Setup, remarks: list[Remark]) -> Setup:
    """Of two running servers, today's is the baseline, even if it speculates."""
    cell = point.cell
    if cell.current and cell.engine.url and cell.engine.baseline_url:
        today = setups.resolve(as_deployed(point))[0]
        if today.speculation.enabled:
            message = "parity is not checked, because both servers speculate."
            remarks += [Remark("warn", ("current",), message)] if cell.parity is not False else []
            return today
    return setup.model_copy(update={"speculation": NO_SPECULATION})


def _sources(point: Point, dataset: str, prompts: Prompts) -> tuple[str, ...]:
    """A file in the hub's cache has the cache's mode, which says nothing about the data."""
    files = () if dataset.startswith("hf://") else prompts.source.files
    return tuple(os.path.abspath(each) for each in (point.root.place.source, *files))


def _repeats(job: Job, count: int) -> Iterator[Job]:
    settings = job.settings
    setup, traffic = identity.setup_hash(settings), identity.traffic_hash(settings)
    for repeat in range(count):
        # Two running servers take turns job by job, since neither has to start.
        launch = setup + traffic if job.setup.engine.baseline_url else setup
        ids = {"job_id": identity.job_id(setup, traffic, repeat), "launch_id": identity.launch_id(launch, repeat)}
        yield job.model_copy(update={**ids, "repeat": repeat})


def _remark_fields(remarks: list[Remark]) -> dict[str, Any]:
    return {
        "warnings": tuple(remark.message for remark in remarks if remark.level == "warn"),
        "warning_kinds": tuple(remark.kind for remark in remarks if remark.level == "warn"),
        "adjustments": tuple(remark.message for remark in remarks if remark.level == "adjust"),
    }


def _at_most(sampling: Sampling, fields: Fields) -> Sampling:
    """Rules and estimates see a log as its hottest and longest request."""
    most = {"temperature": fields.temperature, "max_tokens": fields.max_tokens or sampling.max_tokens}
    return sampling.model_copy(update=most | fields.sampling)


def _asks(prompts: Prompts, chat_template: bool) -> Demands:
    fields, is_random = prompts.fields, any(each.random_tokens for each in prompts.conversations)
    return Demands(
        tools=bool(fields.tool_choices),
        schemas=fields.schemas,
        images=bool(fields.names["images"]),
        raw_prompts=is_random or not chat_template or bool(fields.names["prompt"]),
    )


def _replaying(workload: Workload, index: int, load: Load, prompts: Prompts) -> Iterator[Remark]:
    if workload.replay and workload.store_text:
        stored = "with 'store_text: true', the results folder and any upload will hold these requests and their replies"
        yield Remark("adjust", ("workloads", index, "store_text"), f"{stored}.")
    if workload.warm_cache:
        hits = "with 'warm_cache', a prompt that is sent again may hit the prefix cache, which lowers TTFT"
        yield Remark("adjust", ("workloads", index, "warm_cache"), f"{hits}.")
    log, slowest = prompts.source.extent, load.speed or workload.search_range[0]
    if log and load.duration_s and log.span_s > slowest * load.duration_s:
        part = f"a job that cannot send the whole log in {load.duration_s:g} s sends its busiest part"
        yield Remark("adjust", ("workloads", index, "duration_s"), f"{part}.")
    if (
        workload.arrivals
        and not load.duration_s
        and (hours := span_s(prompts.conversations) / (load.speed or 1) / 3600) > 1
    ):
        cause = f"at speed {load.speed or 1:g}, each job takes {hours:,.1f} hours"
        yield Remark("warn", ("workloads", index, "arrivals"), f"{cause}. Set 'requests' or 'duration_s' for a part.")


def _refuse_what_would_fail(engine: Engine, point: Point, index: int, setup: Setup, prompts: Prompts) -> None:
    fields, sampling = prompts.fields, point.cell.sampling
    is_replay = point.cell.workloads[index].replay
    key = ("workloads", index, "replay") if is_replay else ("sampling", "extra_body")
    if is_replay and not engine.sends_any_field and (lost := sorted(fields.names.keys() - _EVERY_ENGINE_TAKES)):
        cause = f"{engine.name} cannot be sent {', '.join(lost)}, which these requests have"
        point.mistake_log.add(key, f"{cause}. Use another engine, or remove 'replay'.")
    if fields.sampling:
        known = set(engine.review(setup.engine, setup.speculation, sampling))
        for remark in engine.review(setup.engine, setup.speculation, sampling.model_copy(update=fields.sampling)):
            if remark.level == "refuse" and remark not in known:
                point.mistake_log.add(key, f"{remark.message} A null under 'sampling.extra_body' does that.")
    if is_replay and setup.engine.max_seq_len and fields.max_tokens >= setup.engine.max_seq_len:
        cause = f"a request asks for {fields.max_tokens:,} tokens, and the context has {setup.engine.max_seq_len:,}"
        remedy = "Raise 'engine.max_seq_len', remove it, or drop the limits with a null under 'sampling.extra_body'."
        point.mistake_log.add(key, f"{cause}. {remedy}")
    fresh = next((place for place, each in enumerate(prompts.conversations) if each.lap), None)
    if fresh and not may_send_again(engine, setup, point.cell.workloads[index]):
        cause = f"from row {fresh + 1:,} on, this trace needs prompts again, and the engine would have them cached"
        remedy = f"Use a dataset with more prompts of these lengths, or set 'requests' to {fresh:,}."
        point.mistake_log.add(("workloads", index, "arrivals"), f"{cause}. {remedy}")


def _running_out(engine: Engine, setup: Setup, workload: Workload, load: Load, prompts: Prompts) -> Iterator[Remark]:
    count = len(prompts.conversations)
    if not (load.duration_s and count) or prompts.conversations[0].random_tokens:
        return
    if (load.request_rate or math.inf) * load.duration_s > count and not may_send_again(engine, setup, workload):
        cause = "this engine would remember a prompt, so none is sent twice"
        effect = f"A job ends early if it uses up all {count:,} prompts in under {load.duration_s:g} s"
        if load.searched:
            effect = f"The search fails if a passing probe uses up all {count:,} in under {load.duration_s / 2:g} s"
        yield Remark("warn", ("speculation", "method"), f"{cause}. {effect}. More prompts prevent that.")


def _queueing(engine: Engine, workload: Workload, index: int, load: Load) -> list[Remark]:
    most, key = engine.max_concurrency, workload.load_key
    if most is None or (load.concurrency or math.inf) <= most:
        return []
    cause = f"{engine.name} serves {'one request' if most == 1 else f'{most} requests'} at a time"
    where = "in a search" if load.searched else f"at {key} {load.concurrency or load.speed or load.request_rate}"
    effect = f"{where} the others wait in line, which only adds to TTFT"
    kind, text = WarningKind.QUEUED.warning(f"{cause}; {effect}. Use vllm to measure load.")
    return [Remark("warn", ("workloads", index, key), text, kind)]
