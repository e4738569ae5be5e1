"""Check the goal and the budget that a command or a function was given."""

import contextlib
import math
import re
from collections.abc import Mapping

from specdec_bench.analysis.goals import OBJECTIVES, Budget
from specdec_bench.errors import BadInput, brief, suggest
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.schema import LATENCIES, STATISTICS

_LIMITABLE = [f"{latency}_{statistic}" for latency in LATENCIES for statistic in STATISTICS]


def checked_goal(
    objective: str | None,
    limits: Mapping[str, float | str] | None,
    gpu_price: float | None = None,
    option_prefix: str = "",
) -> CellGoal:
    """`option_prefix` is "--" for a command line."""
    name = None if objective is None else str(objective).replace("-", "_")
    if name is not None and name not in OBJECTIVES:
        remedy = suggest(name, OBJECTIVES)
        raise BadInput.at(f"{option_prefix}objective", f"there is no objective {brief(objective)}. {remedy}")
    if gpu_price is not None and not (isinstance(gpu_price, int | float) and 0 < gpu_price < math.inf):
        place = "--gpu-price" if option_prefix else "gpu_price"
        raise BadInput.at(place, f"{brief(gpu_price)} is not a price. Give the price of a GPU-hour, such as 3.50.")
    checked = {column: _limit(f"{option_prefix}limit {column}", column, ms) for column, ms in (limits or {}).items()}
    return CellGoal(name, None if limits is None else checked)


def _limit(place: str, column: str, written: float | str) -> float:
    if column not in _LIMITABLE:
        raise BadInput.at(place, f"there is no such latency. {suggest(str(column), _LIMITABLE)}")
    with contextlib.suppress(TypeError, ValueError):
        if 0 < float(written) < math.inf:
            return float(written)
    raise BadInput.at(place, f"{brief(written)} is not a valid limit. Give milliseconds above 0, as in {column}=500.")


def read_budget(written: int | str | None) -> Budget | None:
    if written is None:
        return None
    form = re.fullmatch(r"(\d{1,9})|(\d{0,9}\.?\d{1,9}) ?(?:gpu-?)?h(?:ours?)?", str(written).strip().lower(), re.ASCII)
    if not form or not float(form[1] or form[2]):
        remedy = "Give launches, as in 6, or GPU-hours, as in 2.5h."
        raise BadInput.at("--budget", f"{brief(written)} is no budget. {remedy}")
    return Budget(launches=int(form[1])) if form[1] else Budget(gpu_hours=float(form[2]))
