"""The most load that each choice carries within the limits, and what that costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.goals import Goal, GoalOf
from specdec_bench.analysis.notes import Note, cannot_win
from specdec_bench.analysis.ranking import best_choice, tokens_per_s_at
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import Verdict, judge
from specdec_bench.capacity.estimate import load_result
from specdec_bench.grouping import grouped

_LONG_RAMP = 0.15


@dataclass(frozen=True)
class CapacityRow:
    choice: Choice
    capacity: Estimate | None
    """It is None if no load kept the limits."""
    gain: Estimate | None
    tokens_per_s: float | None
    cost: float | None
    over_today: Estimate | None = None

    @property
    def state(self) -> str:
        if not self.capacity:
            return "none" if self.choice.has_no_capacity else "quota" if self.choice.bound == "quota" else "unknown"
        return "ceiling" if math.isinf(self.capacity.above) else "found"

    @property
    def per_gpu(self) -> float | None:
        return self.tokens_per_s and self.tokens_per_s / self.choice.gpus


@dataclass(frozen=True)
class CapacityAnswer:
    sweep: LoadSweep
    """This is the search, or the list of loads that was read as one."""
    experiment: Experiment
    goal: Goal
    verdict: Verdict | None
    rows: Sequence[CapacityRow]
    best: CapacityRow | None

    @property
    def is_concurrency(self) -> bool:
        return self.experiment.load.searched == "concurrency"

    @property
    def searched(self) -> bool:
        return self.sweep.experiments[0] is self.experiment

    @property
    def is_proven(self) -> bool:
        return bool(self.verdict and self.verdict.speculates and self.verdict.best in self.verdict.deployable)

    @property
    def limits_decide_nothing(self) -> bool:
        """Every choice met `--limit` at every listed load, and nobody asked for a capacity or its cost."""
        is_asked = self.searched or self.experiment.limits or self.goal.metric == "capacity" or self.goal.gpu_price
        return not is_asked and all(row.state == "ceiling" for row in self.rows)

    @property
    def today(self) -> CapacityRow | None:
        return next((row for row in self.rows if row.choice is self.experiment.today), None)

    def notes(self) -> Iterator[Note]:
        load, limits = self.experiment.load, self.experiment.limits
        for (state, size), rows in grouped(self.rows, _end_reached).items():
            choices = [row.choice for row in rows]
            if state == "none":
                lighter = None if self.is_concurrency and size == 1 else "search" if self.searched else "list"
                yield Note("no load kept", choices, {"load": size, "lighter": lighter}, lighter)
            elif state == "quota":
                refused = (job for choice in choices for job in choice.rows if job.rate_limited_requests)
                yield Note("quota", choices, {"load": min(job.settings.load.size for job in refused)})
            elif state == "ceiling":
                yield Note("search ceiling" if self.searched else "list ceiling", choices, {"load": size})
        if cut_short := [row.choice for row in self.rows if row.choice.ran_out_of_probes]:
            yield Note("few probes", cut_short)
        if not self.searched:
            yield Note("listed loads", values={"key": load.searched})
        kept = {job: row.choice for row in self.rows for job in row.choice.at_capacity}
        ramp = max((load_result(job).ramp for job in kept), default=0)
        if self.searched and load.duration_s and ramp > _LONG_RAMP:
            yield Note("short probes", values={"share": ramp, "enough_s": math.ceil(10 * ramp * load.duration_s)})
        fewest = min((job.requests or 0 for job in kept), default=None)
        if limits and fewest and limits.attainment < 1 and not limits.misses_allowed(fewest):
            values = {"requests": fewest, "percent": limits.attainment * 100, "is_timed": bool(load.duration_s)}
            yield Note("few requests", [next(kept[job] for job in kept if job.requests == fewest)], values)
        if self.verdict and not self.searched and self.goal.metric != "capacity":
            out = self.verdict.disqualified.items()
            yield from cannot_win({c: why for c, why in out if why.kind not in ("no capacity", "not run")})


def find_capacities(study: Study, verdicts: Mapping[Experiment, Verdict], goal_of: GoalOf) -> Iterator[CapacityAnswer]:
    """A list of loads has no verdict by capacity among the `verdicts`, unless that is the objective."""
    for sweep in study.sweeps:
        for experiment in (each for each in study.brackets.get(sweep, sweep).experiments if each.is_search):
            goal = goal_of(experiment)
            verdict = verdicts.get(experiment) or judge(study, experiment, goal)
            if rows := [
                _row(study, experiment, c, goal) for c in (experiment.off, *experiment.drafting) if c and c.done
            ]:
                best = best_choice(study, experiment, verdict, experiment.drafting, "capacity")
                yield CapacityAnswer(sweep, experiment, goal, verdict, rows, _best_row(rows, best, verdict))


def _best_row(rows: Sequence[CapacityRow], best: Choice | None, verdict: Verdict | None) -> CapacityRow | None:
    """A list of loads may give several choices one capacity. Unless one has won, that with the most tokens leads."""
    # A capacity stands even if the baseline's is unknown, and the gain therefore not measured.
    out = [choice for choice, why in verdict.disqualified.items() if why.kind != "not measured"] if verdict else []
    sizes = {row.choice: row.capacity.value for row in rows if row.capacity and row.choice not in out}
    rivals = (
        [best]
        if verdict and (verdict.speculates or verdict.chosen)
        else [c for c in sizes if best in sizes and sizes[c] == sizes[best]]
    )
    return max((row for row in rows if row.choice in rivals), key=lambda row: row.per_gpu or 0, default=None)


def _row(study: Study, experiment: Experiment, choice: Choice, goal: Goal) -> CapacityRow:
    if choice.has_no_capacity or not (capacity := study.compare.as_measured(choice, "capacity")):
        return CapacityRow(choice, None, None, None, None)
    if experiment.load.searched == "concurrency" and 0 < capacity.low < 1:
        capacity = replace(capacity, below=capacity.below + math.log(capacity.low))
    off, is_paired = experiment.off, choice.baselines or choice.is_baseline
    gain = study.compare.ratio(choice, off, "capacity") if off and is_paired and not off.has_no_capacity else None
    tokens_per_s = tokens_per_s_at(choice, capacity.value)
    cost, today = goal.cost_per_million_tokens(tokens_per_s and tokens_per_s / choice.gpus), experiment.today
    has_today = today and today.done and is_paired and not today.has_no_capacity
    return CapacityRow(
        choice,
        capacity,
        gain,
        tokens_per_s,
        cost,
        study.compare.ratio(choice, today, "capacity") if has_today else None,
    )


def _end_reached(row: CapacityRow) -> tuple[str, float]:
    loads = [each.value for each in row.choice.capacities if each.state == row.state]
    return row.state, loads[0] if loads and row.state != "found" else 0
