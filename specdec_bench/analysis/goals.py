"""What the user wants of a deployment, and what the answer may cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
    """Some of it comes from the results folder, and not from this command."""

    def of(self, is_search: bool) -> "Goal":
        """A search measures its choices at different loads, so only their capacities can be compared."""
        return replace(self, objective="capacity") if is_search else self

    @property
    def metric(self) -> str:
        return OBJECTIVES[self.objective]

    def cost_per_million_tokens(self, tokens_per_s_per_gpu: float | None) -> float | None:
        return self.gpu_price / (3600 * tokens_per_s_per_gpu) * 1e6 if self.gpu_price and tokens_per_s_per_gpu else None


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
