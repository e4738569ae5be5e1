"""Turn one point of a matrix into its jobs and their baselines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import NO_SPECULATION
from specdec_bench.engines.protocol import Remark
from specdec_bench.engines.registry import engine_names, get_engine
from specdec_bench.planning import identity, setups
from specdec_bench.planning.model import Finding, Job
from specdec_bench.planning.prompts import PromptLibrary, Prompts, loads, workload_name
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.settings import Load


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
    if cell.repeats == "auto" and setup.speculation.enabled and (cell.engine.url or not cell.baseline):
        cause = "'repeats: auto' starts a baseline in every round, which " + (
            "'engine.url'" if cell.engine.url else "'baseline: false'"
        )
        point.mistake_log.add(("repeats",), f"{cause} prevents. Remove one of the two.")
    plain = setup.model_copy(update={"speculation": NO_SPECULATION})
    text_matters = not cell.speculation.assume_acceptance
    checks_parity = text_matters and cell.parity is not False and not cell.sampling.temperature
    for index, written in enumerate(cell.workloads):
        workload = written.model_copy(update={"name": workload_name(written)})
        for load in loads(workload):
            prompts = library.choose(point, index, load)
            key = ("workloads", index, "dataset")
            notes = remarks + [Remark("warn", key, text, kind) for kind, text in prompts.warnings]
            notes = [note for note in notes if text_matters or note.kind != WarningKind.RANDOM_PROMPTS]
            notes += _queueing(point, index, load)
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
                sampling=cell.sampling,
                workload=workload,
                load=load,
                limits=cell.limits,
                prompts_hash=prompts.hash,
                reference_tokenizer=cell.reference_tokenizer,
                parity_prompts=cell.parity_prompts if checks_parity else 0,
                text_matters=text_matters,
                unavailable=prompts.unavailable,
                **_remark_fields(notes),
            )
            own = {"name": point.baseline_name, "matrix": point.baseline_axes, "setup": plain, **_remark_fields(shared)}
            baseline = job.model_copy(update=own)
            plain_hash = identity.setup_hash(baseline.settings)
            count = cell.planned_repeats
            for first, second in zip(_repeats(job, count), _repeats(baseline, count), strict=True):
                yield PlannedJob(first, second if setup.speculation.enabled else None, prompts, plain_hash, index)


def _repeats(job: Job, count: int) -> Iterator[Job]:
    settings = job.settings
    setup, traffic = identity.setup_hash(settings), identity.traffic_hash(settings)
    for repeat in range(count):
        ids = {"job_id": identity.job_id(setup, traffic, repeat), "launch_id": identity.launch_id(setup, repeat)}
        yield job.model_copy(update={**ids, "repeat": repeat})


def _remark_fields(remarks: list[Remark]) -> dict[str, Any]:
    return {
        "warnings": tuple(remark.message for remark in remarks if remark.level == "warn"),
        "warning_kinds": tuple(remark.kind for remark in remarks if remark.level == "warn"),
        "adjustments": tuple(remark.message for remark in remarks if remark.level == "adjust"),
    }


def _queueing(point: Point, index: int, load: Load) -> list[Remark]:
    name = point.cell.engine.name
    most = get_engine(name).max_concurrency if name in engine_names() else None
    if most is None or (load.concurrency or math.inf) <= most:
        return []
    key = point.cell.workloads[index].load_key
    cause = f"{name} serves {'one request' if most == 1 else f'{most} requests'} at a time"
    where = "in a search" if load.searched else f"at {key} {load.concurrency or load.request_rate}"
    effect = f"{where} the others wait in line, which only adds to TTFT"
    kind, text = WarningKind.QUEUED.warning(f"{cause}; {effect}. Use vllm to measure load.")
    return [Remark("warn", ("workloads", index, key), text, kind)]
