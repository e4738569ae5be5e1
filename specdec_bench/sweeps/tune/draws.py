"""Choose the prompts of a round."""

import math
from collections.abc import Mapping, Sequence

from specdec_bench.grouping import grouped
from specdec_bench.planning.later_rounds import RoundPlanner
from specdec_bench.planning.model import Job
from specdec_bench.results.state import RoundJob
from specdec_bench.sweeps.tune.load_states import LoadState
from specdec_bench.sweeps.tune.next_round import NextRound

_MOST_PROMPTS = 16
"""A round has at most this many times the prompts of the first."""


class Draws:
    """The loads of a workload with `requests: auto` share their draws, under the baseline of the highest load."""

    def __init__(
        self, planner: RoundPlanner, firsts: Mapping[str, Job], entries: Sequence[RoundJob], has_limits: bool
    ) -> None:
        self._planner, self._has_limits = planner, has_limits
        self._highest = {
            job.job_id: max(same, key=lambda each: each.load.size)
            for same in grouped(firsts.values(), _acceptance_key).values()
            for job in same
        }
        self._owner = {str(job.baseline_id): str(self._highest[key].baseline_id) for key, job in firsts.items()}
        self._last = {
            self._owner[str(firsts[each.first_id].baseline_id)]: (each.skip, each.requests)
            for each in sorted(entries, key=lambda each: each.skip)
        }

    def further(self, baseline_id: str, growth: float) -> tuple[int, int] | None:
        """Return a draw that no round has had, unless it would have fewer prompts than the first."""
        owner = self._owner[baseline_id]
        if not (first := self._planner.prompts_used(owner)):
            return None
        start, count = first
        used = sum(self._last.get(owner, ())) or start + count
        requests = min(max(math.ceil((used - start) * growth), 2 * count), _MOST_PROMPTS * count)
        return (used, requests) if len(self._planner.further(owner, used, requests)[1]) >= count else None

    def entries(self, found: NextRound, states: Sequence[LoadState], repeat: int, grow: bool) -> list[RoundJob]:
        """A length that is new gets the first prompts, which all the others have had."""
        entries = []
        for owner, loads in grouped(states, lambda state: self._owner[state.baseline_id]).items():
            jobs = [(job, state) for state in loads for job in state.planned if job in found.jobs]
            draw = self._last.get(owner, (0, 0)) if all(job in state.tried for job, state in jobs) else (0, 0)
            if grow and (growth := max(found.growth.get(state.baseline_id, 0) for state in loads)):
                draw = self.further(owner, growth) or draw
            wanted = [job.job_id for job, _ in jobs]
            entries += [RoundJob(job_id, repeat, *draw) for job_id in self._with_highest(wanted, loads)]
        return entries

    def _with_highest(self, job_ids: Sequence[str], loads: Sequence[LoadState]) -> list[str]:
        """A lighter load can stop early only after the highest, which gets through the same prompts much faster."""
        working = {job.job_id for state in loads if not self._has_limits for job in state.measured}
        highest = (self._highest[job_id] for job_id in job_ids)
        helpful = [job.job_id for job in highest if job.job_id in working and not job.limits]
        return list(dict.fromkeys([*helpful, *job_ids]))


def _acceptance_key(job: Job) -> tuple[str, ...]:
    if not (job.is_auto and job.load.concurrency):
        return (job.job_id,)
    return job.launch_id, job.prompts_hash, job.workload.model_dump_json(), job.sampling.model_dump_json()
