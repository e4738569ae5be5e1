"""The regression gates: of two runs, and of many."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from specdec_bench.analysis.regress.history import TrendGate
from specdec_bench.analysis.regress.matches import Gate, GateOutcome, find_regressions
from specdec_bench.analysis.stats import decide
from specdec_bench.api.results import Folders, Results
from specdec_bench.errors import BadInput, brief
from specdec_bench.reports.sections.compare import comparison_table
from specdec_bench.reports.sections.history import History
from specdec_bench.results.storage import is_url


@dataclass(frozen=True)
class Comparison:
    gate: Gate

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def outcome(self) -> GateOutcome:
        """`likely` means that a loss beyond the threshold is likely, but not proven."""
        return self.gate.outcome

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """The table has a row for each job of either run, with repeats pooled. A ratio is new over old."""
        return comparison_table(self.gate.matches, self.gate.threshold)


def compare(old: str | Path | Results, new: str | Path | Results, threshold: float = decide.ALLOWED_LOSS) -> Comparison:
    """Match jobs by name, workload and load. `threshold` is the share of speed or acceptance that may be lost."""
    _check(threshold)
    before, after = (side if isinstance(side, Results) else Results(side) for side in (old, new))
    if not (before.jobs["status"] == "done").any():
        raise BadInput.at(before.folder, "this folder has no finished job to compare with. Run its cells first.")
    return Comparison(find_regressions(before.study, after.study, threshold))


def history(
    runs: Folders | Iterable[Results], *more: str | Path | Results, threshold: float = decide.ALLOWED_LOSS
) -> History:
    """Follow each job over folders or URLs, in the order in which they were measured."""
    _check(threshold)
    named = [runs, *more] if isinstance(runs, str | Path | Results) else [*runs, *more]
    results = (each if isinstance(each, Results) else Results(each) for each in named)
    opened = [*{each.names[0] if is_url(each.names[0]) else each.folder.resolve(): each for each in results}.values()]
    if len(opened) < 2:
        raise BadInput.at("history", "a trend needs at least two runs. Name each one's folder, as in nightly/*.")
    opened = _oldest_first(opened)
    if not (gate := TrendGate([each.study for each in opened], threshold)).trends:
        raise BadInput.at("history", "none of these folders has a finished job. Run their cells first.")
    return History([each.names[0] for each in opened], gate)


def _oldest_first(runs: list[Results]) -> list[Results]:
    """A run without a finished job has no time, so only the order that was given can place it."""
    ends = {run: max(times) for run in runs if (times := [j.finished_at for j in run.records if j.finished_at])}
    in_order = sorted(ends, key=ends.__getitem__)
    if in_order == list(ends):
        return runs
    if undated := [run for run in runs if run not in ends]:
        cause = "no job of this run finished, so it has no time, and the other runs are not in order"
        raise BadInput.at(undated[0].names[0], f"{cause}. Name the runs oldest first, or leave it out.")
    return in_order


def _check(threshold: float) -> None:
    if not (isinstance(threshold, int | float) and 0 <= threshold < 1):
        raise BadInput.at("threshold", f"{brief(threshold)} is not a fraction from 0 to below 1. For 5%, give 0.05.")
