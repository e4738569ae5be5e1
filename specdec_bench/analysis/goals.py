"""What the user wants of a deployment: an objective, and limits on latency."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from specdec_bench.errors import BadInput, brief, suggest
from specdec_bench.results.schema import LATENCIES, STATISTICS

OBJECTIVES = {"per_user": "decode", "throughput": "throughput", "energy": "energy"}
"""Each with its metric."""
_LIMITABLE = [f"{latency}_{statistic}" for latency in LATENCIES for statistic in STATISTICS]


@dataclass(frozen=True)
class Goal:
    objective: str = "per_user"
    limits: Mapping[str, float] = field(default_factory=dict)
    """By latency column of the jobs table: the most milliseconds allowed."""

    @property
    def metric(self) -> str:
        return OBJECTIVES[self.objective]


def checked_goal(objective: str, limits: Mapping[str, float | str] | None, option_prefix: str = "") -> Goal:
    """`option_prefix` is "--" where the two came from a command line."""
    name = str(objective).replace("-", "_")
    if name not in OBJECTIVES:
        remedy = suggest(name, OBJECTIVES)
        raise BadInput.at(f"{option_prefix}objective", f"there is no objective {brief(objective)}. {remedy}")
    checked = {}
    for column, written in (limits or {}).items():
        place = f"{option_prefix}limit {column}"
        if column not in _LIMITABLE:
            raise BadInput.at(place, f"there is no such latency. {suggest(str(column), _LIMITABLE)}")
        try:
            checked[column] = float(written)
        except (TypeError, ValueError):
            checked[column] = math.nan
        if not 0 < checked[column] < math.inf:
            raise BadInput.at(place, f"{brief(written)} is no limit. Give milliseconds above 0, as in {column}=500.")
    return Goal(name, checked)
