"""What the user wants of a deployment, and what the answer may cost."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from specdec_bench.analysis.experiments import Experiment
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.records import JobRecord

OBJECTIVES = {"per_user": "decode", "throughput": "throughput", "energy": "energy", "capacity": "capacity"}
"""Each objective is judged by one metric."""
_ENOUGH_TO_PROVE = 10
"""These launches allow five rounds of a single setting."""


@dataclass(frozen=True)
class Goal:
    objective: str = "per_user"
    limits: Mapping[str, float] = field(default_factory=dict)
    """A limit is the most milliseconds allowed in a latency column of the jobs table."""
    gpu_price: float | None = None
    is_stored: bool = False
    """Some of it is the cell's, and not from this command."""

    @classmethod
    def for_job(cls, given: CellGoal, job: JobRecord, gpu_price: float | None = None) -> "Goal":
        """What the command leaves open is as the job's cell was last run."""
        own, plain = ((each.objective or "per_user", each.limits or {}) for each in (given.over(job.goal), given))
        return cls(*own, gpu_price, is_stored=own != plain)

    def of(self, is_search: bool) -> "Goal":
        """A search measures its choices at different loads, so only their capacities can be compared."""
        return replace(self, objective="capacity") if is_search else self

    @property
    def metric(self) -> str:
        return OBJECTIVES[self.objective]

    def cost_per_million_tokens(self, tokens_per_s_per_gpu: float | None) -> float | None:
        return self.gpu_price / (3600 * tokens_per_s_per_gpu) * 1e6 if self.gpu_price and tokens_per_s_per_gpu else None


GoalOf = Callable[[Experiment], Goal]


@dataclass(frozen=True)
class Budget:
    launches: float = math.inf
    gpu_hours: float = math.inf
    reserve: int = 0
    """This many of the launches are only for proving a gain."""


def default_budget(one_pass: int) -> Budget:
    """Return half the launches of a grid with five repeats."""
    return Budget(launches=max(_ENOUGH_TO_PROVE, one_pass * 5 // 2))


def search_budget(grid: int) -> Budget:
    """A search costs no more than the grid that it replaces, unless that is too small to prove a modest gain."""
    return Budget(launches=max(grid, _ENOUGH_TO_PROVE), reserve=max(0, _ENOUGH_TO_PROVE - grid))
