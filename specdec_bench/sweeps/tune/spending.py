"""What the rounds of a sweep have spent, and what its budget has left."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from specdec_bench.analysis.goals import Budget
from specdec_bench.analysis.gpu_time import Durations, gpu_hours
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.planning.model import Launch
from specdec_bench.results.records import JobRecord
from specdec_bench.results.state import Curve, Tuning
from specdec_bench.sweeps.tune.candidates import Candidates
from specdec_bench.sweeps.tune.load_states import LoadState
from specdec_bench.sweeps.tune.next_round import NextRound


class Spending:
    """The budget counts from the round that first measured the newest load, since a new load is a new question."""

    def __init__(self, study: Study, first_of: Mapping[str, str], loads: Collection[str], budget: Budget) -> None:
        """`first_of` maps the id of each job to that in the first round, where the `loads` are the baselines' ids."""
        ran = (job for job in study.jobs if job.attempt is not None)
        by_first = grouped(ran, lambda job: first_of.get(job.planned_id))
        self._ran = [job for first, same in by_first.items() if first for job in same]
        since = max(
            (min((job.repeat for job in by_first.get(load, [])), default=math.inf) for load in loads), default=0
        )
        counted = [job for job in self._ran if job.repeat >= since]
        self.launches = _launches(self._ran)
        self._left = Budget(budget.launches - _launches(counted), budget.gpu_hours - gpu_hours(counted))

    @property
    def room(self) -> float:
        """Return the launches that are left. Each is taken to last as long as those of the last round."""
        last = [job for job in self._ran if job.repeat == max(each.repeat for each in self._ran)]
        each = gpu_hours(last) / len({job.launch_id for job in last}) if last else 0
        by_time = self._left.gpu_hours / each if each else math.inf
        return max(0.0, min(self._left.launches, by_time))

    def allows(self, launches: Sequence[Launch]) -> bool:
        durations = Durations(self._ran)
        seconds = sum((durations.of_launch(launch.turns()) or 0) * launch.setup.gpus for launch in launches)
        return seconds / 3600 <= self._left.gpu_hours

    def record(self, candidates: Candidates, states: Sequence[LoadState], end: NextRound) -> Tuning:
        curves, contradictions = [], []
        for state in states if candidates.searches else []:
            for family, posterior in state.by_family.items():
                contradictions.append(posterior.contradiction)
                job_ids = [state.tried[job].first.job_id for job in state.families[family] if job in state.measured]
                speedups = {length: float(np.median(draws)) for length, draws in posterior.speedups.items()}
                curves += [Curve(job_ids, speedups)] if posterior.contradiction in (None, "step cost") else []
        is_decided = candidates.searches and not end.over_budget
        return Tuning(
            objective=states[0].goal.objective if states else "per_user",
            job_ids=[job.job_id for job in self._ran if job.done],
            launches=self.launches,
            grid_launches=candidates.grid_launches,
            gpu_hours=gpu_hours(self._ran),
            curves=curves,
            contradictions=list(dict.fromkeys(filter(None, contradictions))),
            over_budget=end.over_budget,
            searched=candidates.searches,
            rounds=len({job.repeat for job in self._ran}),
            out_of_prompts=end.out_of_prompts,
            ruled_out=[job.job_id for state in states for job in state.ruled_out] if is_decided else [],
        )


def _launches(jobs: Sequence[JobRecord]) -> int:
    return len({(job.launch_id, job.earlier_baseline and job.attempt) for job in jobs if not job.is_earlier_probe})
