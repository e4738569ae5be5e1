"""Find which jobs of a plan a results folder holds already, and which of those have gone stale."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from specdec_bench.errors import BadInput
from specdec_bench.measure.probes import probe_id
from specdec_bench.planning.model import Job, Plan
from specdec_bench.results.attempts import Attempts
from specdec_bench.results.files import remove_leftovers
from specdec_bench.results.lock import taking_turns
from specdec_bench.results.parts import list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import LOAD_SHAPE, differences
from specdec_bench.results.state import read_planned_jobs
from specdec_bench.runners.protocol import Notify, Runner
from specdec_bench.runners.registry import every_runner

_FRESH = timedelta(minutes=15)


@dataclass
class FolderState:
    stored: set[str] = field(default_factory=set)
    done: set[str] = field(default_factory=set)
    stale: dict[str, Mapping[str, tuple[object, object]]] = field(default_factory=dict)
    """Each stale job maps to what has changed since it ran."""
    in_flight: set[str] = field(default_factory=set)
    """An earlier command submitted these jobs, and a scheduler still has them."""
    asked_before: set[str] = field(default_factory=set)
    attempts: dict[str, Attempts] = field(default_factory=dict)
    good: dict[str, JobRecord] = field(default_factory=dict)
    """Each job maps to its last result that is not stale. It is `done` too, unless something is left to check."""


def settle_earlier_runs(folder: Path, notify: Notify) -> set[str]:
    """Return the jobs that are still in flight. The caller must hold the folder."""
    in_flight = {job_id for runner in every_runner(notify) for job_id in runner.settle(folder, holding_folder=True)}
    if not in_flight:
        with taking_turns(folder):
            remove_leftovers(folder)
    return in_flight


def read_folder_state(plan: Plan, runner: Runner, folder: Path, skipped: Iterable[str], notify: Notify) -> FolderState:
    """Also mark stale results, so that no report sets them beside newer ones."""
    if (in_flight := settle_earlier_runs(folder, notify)) and not runner.detaches:
        remedy = "Follow it with --runner slurm, stop it with 'cancel', or choose another --out."
        raise BadInput.at(folder, f"Slurm is still running a sweep into this folder. {remedy}")
    parts, left_alone = list_parts(folder), {*plan.obstacles, *in_flight, *skipped}
    state = FolderState(set(parts), in_flight=in_flight)
    state.asked_before = {
        job["job_id"] for roster in read_planned_jobs(folder) for job in roster.jobs if job["status"] == "pending"
    }
    for launch in plan.launches:
        fingerprint = cache(partial(runner.fingerprint, launch))
        for job_id in (job.job_id for job in launch.jobs):
            state.attempts[job_id] = attempts = Attempts(parts.get(job_id, []))
            for job in attempts.done if job_id not in left_alone else []:
                changes = differences(job.fingerprint, fingerprint())
                attempts.parts[job].mark(stale=bool(changes))
                if changes:
                    state.stale[job_id] = changes
                else:
                    state.good[job_id] = job
    state.stale = {job_id: changes for job_id, changes in state.stale.items() if job_id not in state.good}
    state.done = {job_id for job_id, job in state.good.items() if not (job.parity_pass and job.parity_pass.error)}
    state.done -= {job_id for job_id, job in state.good.items() if not _has_every_probe(job, parts)}
    for planned in plan.jobs:
        _reopen_if_unpaired(state, planned)
    return state


def _has_every_probe(last: JobRecord, stored: Container[str]) -> bool:
    return all(probe_id(str(last.search_id), number) in stored for number in range(1, last.probe or 0))


def _reopen_if_unpaired(state: FolderState, planned: Job) -> None:
    job, baselines = state.good.get(planned.job_id), state.attempts.get(planned.baseline_id or "")
    if not (job and baselines) or baselines.serving(job):
        return
    if changes := differences(job.fingerprint, {"load_shape": LOAD_SHAPE}):  # No baseline can be measured that way now.
        state.done.discard(job.job_id)
        state.stale[job.job_id] = changes
    elif all((each.attempt or 0) < (job.baseline_attempt or 0) for each in baselines.done):
        state.done -= {planned.baseline_id} if is_fresh(job) else {planned.baseline_id, job.job_id}


def is_fresh(job: JobRecord) -> bool:
    """What runs now is as close to a fresh job as the launches of one sweep are to each other."""
    return job.finished_at is not None and datetime.now(UTC) - job.finished_at < _FRESH
