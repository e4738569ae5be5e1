"""The regression gates: of two runs, and of many."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from specdec_bench.analysis.regressions import DEFAULT_THRESHOLD, find_regressions
from specdec_bench.analysis.trends import find_losses, follow
from specdec_bench.api.results import Folders, Results
from specdec_bench.errors import BadInput, brief
from specdec_bench.reports.comparisons import ComparedJob, comparison_table, in_words
from specdec_bench.reports.trends import History


@dataclass(frozen=True)
class Comparison:
    matches: list[ComparedJob]
    threshold: float

    @property
    def passed(self) -> bool:
        return not any(match.faults for match in self.matches)

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """The table has a row for each job of either run, with repeats pooled. A ratio is new over old."""
        return comparison_table(self.matches, self.threshold)


def compare(old: str | Path | Results, new: str | Path | Results, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    """Match jobs by name, workload and load. `threshold` is the share of speed or acceptance that may be lost."""
    _check(threshold)
    before, after = (side if isinstance(side, Results) else Results(side) for side in (old, new))
    if not (before.jobs["status"] == "done").any():
        raise BadInput.at(before.folder, "this folder has no finished job to compare with. Run its cells first.")
    return Comparison(in_words(find_regressions(before.study, after.study, threshold)), threshold)


def history(
    runs: Folders | Iterable[Results], *more: str | Path | Results, threshold: float = DEFAULT_THRESHOLD
) -> History:
    """Follow each job over folders or URLs, in the order in which they were measured."""
    _check(threshold)
    named = [runs, *more] if isinstance(runs, str | Path | Results) else [*runs, *more]
    opened = {str(each.names[0]): each for each in (r if isinstance(r, Results) else Results(r) for r in named)}
    if len(opened) < 2:
        raise BadInput.at("history", "a trend takes two runs or more. Name each one's folder, as in nightly/*.")
    ends = {
        name: max(filter(None, (j.finished_at for j in each.records)), default=None) for name, each in opened.items()
    }
    # A run without a finished job has no time. The order that was given then stands.
    names = sorted(opened, key=lambda name: ends[name] or 0) if all(ends.values()) else list(opened)
    if not (series := follow([opened[name].study for name in names], threshold)):
        raise BadInput.at("history", "none of these folders has a finished job. Run their cells first.")
    return History(names, threshold, series, list(find_losses(series, threshold)))


def _check(threshold: float) -> None:
    if not (isinstance(threshold, int | float) and 0 <= threshold < 1):
        raise BadInput.at("threshold", f"{brief(threshold)} is no share. Give one from 0 to below 1: 0.05 is 5%.")
