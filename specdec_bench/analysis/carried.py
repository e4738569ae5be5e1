"""The most load that each choice carries within the limits, and what that costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from specdec_bench.analysis import capacities
from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import Recommendation, recommend
from specdec_bench.analysis.study import Study


@dataclass(frozen=True)
class Carried:
    choice: Choice
    capacity: Estimate | None
    """It is None if no load kept the limits."""
    gain: Estimate | None
    tokens_per_s: float | None
    cost: float | None

    @property
    def state(self) -> str:
        if not self.capacity:
            return "none" if capacities.has_no_capacity(self.choice.done) else "unknown"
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
    answer: Recommendation | None
    rows: Sequence[Carried]

    @property
    def is_concurrency(self) -> bool:
        return self.experiment.anchor.settings.load.searched == "concurrency"

    @property
    def searched(self) -> bool:
        return self.sweep.experiments[0] is self.experiment


def find_capacities(study: Study, goal: Goal) -> list[CapacityAnswer]:
    found = []
    for sweep in study.sweeps:
        for experiment in (each for each in study.brackets.get(sweep, sweep).experiments if each.is_search):
            current = [
                c for c in experiment.choices if c.done and c.first.current and (c.draft_length or c is experiment.off)
            ]
            rows = [_carried(study, experiment, choice, goal) for choice in current]
            found += [CapacityAnswer(sweep, experiment, goal, recommend(study, experiment, goal), rows)] if rows else []
    return found


def _carried(study: Study, experiment: Experiment, choice: Choice, goal: Goal) -> Carried:
    if capacities.has_no_capacity(choice.done) or not (capacity := study.level(choice, "capacity")):
        return Carried(choice, None, None, None, None)
    if experiment.anchor.settings.load.searched == "concurrency" and capacity.low < 1:
        capacity = replace(capacity, below=capacity.below + math.log(capacity.low)) if capacity.low else capacity
    gain = study.speedups(choice).estimates.get("capacity") if choice.draft_length else Estimate(1.0, 0.0, math.inf)
    gain = None if experiment.off and capacities.has_no_capacity(experiment.off.done) else gain
    tokens_per_s = capacities.tokens_per_s_at(choice.done, capacity.value)
    cost = capacities.cost_per_million_tokens(tokens_per_s and tokens_per_s / choice.gpus, goal.gpu_price)
    return Carried(choice, capacity, gain, tokens_per_s, cost)
