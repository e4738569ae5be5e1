"""Check the goal and the budget that a command or a function was given."""

import math
import re
from collections.abc import Mapping

from specdec_bench.analysis.goals import OBJECTIVES, Budget, Goal
from specdec_bench.errors import BadInput, brief, suggest
from specdec_bench.results.schema import LATENCIES, STATISTICS

_LIMITABLE = [f"{latency}_{statistic}" for latency in LATENCIES for statistic in STATISTICS]


def checked_goal(
    objective: str, limits: Mapping[str, float | str] | None, option_prefix: str = "", gpu_price: float | None = None
) -> Goal:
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
    if gpu_price is not None and not (isinstance(gpu_price, int | float) and 0 < gpu_price < math.inf):
        place = "--gpu-price" if option_prefix else "gpu_price"
        raise BadInput.at(place, f"{brief(gpu_price)} is no price. Give that of a GPU-hour, above 0, as in 3.50.")
    return Goal(name, checked, gpu_price)


def read_budget(written: int | str | None) -> Budget | None:
    if written is None:
        return None
    form = re.fullmatch(r"(\d{1,9})|(\d{0,9}\.?\d{1,9}) ?(?:gpu-?)?h(?:ours?)?", str(written).strip().lower(), re.ASCII)
    if not form or not float(form[1] or form[2]):
        remedy = "Give launches, as in 6, or GPU-hours, as in 2.5h."
        raise BadInput.at("--budget", f"{brief(written)} is no budget. {remedy}")
    return Budget(launches=int(form[1])) if form[1] else Budget(gpu_hours=float(form[2]))
