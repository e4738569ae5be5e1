"""Give each speculative job a baseline of its own time and host, since a machine's speed drifts."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.settings import LOAD_SHAPE
from specdec_bench.sweeps.folder_state import FolderState, is_fresh


@dataclass
class OwnBaselines:
    planned: Sequence[Launch]
    local: bool
    launched: set[str] = field(default_factory=set)
    """This sweep has launched these jobs."""
    repeated: set[str] = field(default_factory=set)
    """These baselines had a result, and run again in this round."""

    def added_to(self, launches: list[Launch], state: FolderState, can_run: Callable[[Job], bool]) -> list[Launch]:
        """Return the launches, with the baselines that must run again, and with every job told which is its own."""
        jobs = [job for launch in launches for job in launch.jobs]
        due = {job.job_id for job in jobs}
        self.repeated = {job.baseline_id for job in jobs if job.baseline_id and self._is_outdated(job, state)} - due
        by_id = {launch.launch_id: launch for launch in launches}
        for launch in self.planned:
            if again := {job.job_id for job in launch.jobs if job.job_id in self.repeated and can_run(job)}:
                by_id[launch.launch_id] = launch.only([j for j in launch.jobs if j.job_id in due or j.job_id in again])
        due = {job.job_id for launch in by_id.values() for job in launch.jobs}
        self.repeated &= due
        self.launched |= due
        if self.repeated:
            places = {launch.launch_id: place for place, launch in enumerate(self.planned)}
            launches = sorted(by_id.values(), key=lambda launch: places[launch.launch_id])
        return [
            each.model_copy(update={"jobs": tuple(_told(job, state, due) for job in each.jobs)}) for each in launches
        ]

    def keep(self, baseline_ids: set[str], state: FolderState, continues: bool) -> bool:
        """Let these baselines serve further jobs, if this sweep measured them.

        A sweep that continues on Slurm did so in another process, and may have waited in the queue since.
        """
        if not baseline_ids <= state.done:
            return False
        if continues and all(is_fresh(state.good[each]) for each in baseline_ids):
            self.launched |= baseline_ids
        return baseline_ids <= self.launched

    def _is_outdated(self, job: Job, state: FolderState) -> bool:
        """A job that was asked for before, and was interrupted or failed, keeps its baseline while that is fresh."""
        baseline = state.good.get(str(job.baseline_id))
        if baseline is None or baseline.job_id in self.launched:
            return False
        is_new = job.job_id not in state.stored and job.job_id not in state.asked_before
        elsewhere = self.local and baseline.host != socket.gethostname()
        return is_new or not is_fresh(baseline) or elsewhere or baseline.fingerprint.get("load_shape") != LOAD_SHAPE


def _told(job: Job, state: FolderState, due: set[str]) -> Job:
    if job.baseline_id not in state.attempts:
        return job
    stored = list(state.attempts[job.baseline_id].parts.values())
    attempt = stored[-1].attempt + 1 if stored else 0
    if job.baseline_id in state.in_flight and stored:
        attempt -= 1  # Its launch may have stored it already.
    elif job.baseline_id in state.good and job.baseline_id not in due:
        attempt = state.good[job.baseline_id].attempt or 0
    return job.model_copy(update={"baseline_attempt": attempt})
