"""The report of `history`: whether the latest run has regressed, since when, and each job's trend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from specdec_bench.analysis.regressions import GATED, MATCHED_BY
from specdec_bench.analysis.trends import Regression, Trend
from specdec_bench.grouping import grouped
from specdec_bench.reports.comparisons import METRIC_NAMES, in_words, label_of
from specdec_bench.reports.document import Block, Items, Line, Table
from specdec_bench.reports.tables import estimate_columns, frame
from specdec_bench.reports.text import counted

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS, _MOST_ROWS, _MOST_LINES = 30, 20, 8


@dataclass(frozen=True)
class History:
    runs: Sequence[str]
    """These are the folders or URLs, oldest first."""
    threshold: float
    series: Sequence[Trend]
    losses: Sequence[Regression]

    @cached_property
    def faults(self) -> list[tuple[int, str]]:
        """Return what is wrong in the latest run, each with the run in which it began."""
        found = [
            (each.first, self._loss(each)) for each in self.losses if not each.recovered and self._is_run(each.series)
        ]
        return sorted([*found, *(fault for series in self.series for fault in self._other_faults(series))])

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def first_regression(self) -> str | None:
        return self.runs[self.faults[0][0]] if self.faults else None

    @cached_property
    def trend(self) -> pd.DataFrame:
        """The table has a row for each job and run. A ratio is against the first run that has the job."""
        names, rows = (*MATCHED_BY, "method", "draft_length"), []
        for series in self.series:
            own = {column: getattr(series.choice.first, column) for column in (*names, "matrix")}
            rows.append(own | {"run": self.runs[series.start]} | {f"{m}_ratio": 1.0 for m in GATED if series.ratios(m)})
            for run, match in series.matches.items():
                ratios = (estimate_columns(f"{metric}_ratio", ratio) for metric, ratio in match.ratios.items())
                rows.append(
                    own | {"run": self.runs[run]} | {key: value for each in ratios for key, value in each.items()}
                )
        return frame(
            rows, ["run", *names, *(f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high"))]
        )

    def _is_run(self, series: Trend) -> bool:
        """A job that left the cell before the latest run is of no more concern."""
        latest = len(self.runs) - 1
        return any(
            run == series.start or (run in series.matches and series.matches[run].new) for run in (latest - 1, latest)
        )

    def _other_faults(self, series: Trend) -> Iterator[tuple[int, str]]:
        faults = {run: in_words([match], with_losses=False)[0].faults for run, match in series.matches.items()}
        if (latest := faults.get(first := len(self.runs) - 1)) and self._is_run(series):
            while faults.get(first - 1):
                first -= 1
            yield from ((first, f"{label_of(series.choice)}: {fault}, since {self.runs[first]}.") for fault in latest)

    def _loss(self, loss: Regression) -> str:
        what = f"{label_of(loss.series.choice)}: {METRIC_NAMES[loss.metric]}"
        if loss.fit and loss.fit.slides and loss.fit.onset < len(self.runs) - 1:
            began = f"from {self.runs[loss.fit.onset]} on, and passed the threshold in {self.runs[loss.first]}"
            return f"{what} slid by {1 - loss.ratio:.1%} {began}."
        return f"{what} fell by {1 - loss.ratio:.1%}, first in {self.runs[loss.first]}."

    def blocks(self) -> Iterator[Block]:
        over = f"{counted(len(self.runs), 'run')}, from {self.runs[0]} to {self.runs[-1]}"
        if self.faults:
            yield Line(f"Failed: the first run that regressed is {self.first_regression}. These are {over}.", "bad")
            yield Items(_at_most([text for _, text in self.faults]))
        else:
            yield Line(f"Passed: no significant loss beyond {self.threshold * 100:g}% over {over}.", "good")
        if recovered := [self._loss(each) for each in self.losses if each.recovered]:
            yield from (Line("Regressed, and has recovered since", "doubt"), Items(_at_most(recovered)))
        shown = self.worst_first[:_MOST_ROWS]
        rows = [[label_of(series.choice), *self._trend(series)] for series in shown]
        yield Table(["job", "", "oldest to latest"], ["latest / first"], rows)
        if len(shown) < len(self.worst_first):
            yield Line(f"The other {len(self.worst_first) - len(shown):,} jobs lost less.", "faint")

    @cached_property
    def worst_first(self) -> list[Trend]:
        measured = (series for series in self.series if series.ratios(self.metric_of(series)))
        return sorted(measured, key=lambda series: [*series.ratios(self.metric_of(series)).values()][-1])

    def metric_of(self, series: Trend) -> str:
        """Return the metric to draw: one that regressed, or else the first that was measured."""
        lost = grouped(self.losses, lambda each: each.series).get(series, [])
        return next((each.metric for each in lost), None) or next(filter(series.ratios, GATED), GATED[0])

    def _trend(self, series: Trend) -> list[str]:
        """The bars span at least twice the threshold, so that noise looks small."""
        ratios = series.ratios(metric := self.metric_of(series))
        high = max(ratios.values())
        span = max(high - min(ratios.values()), 2 * self.threshold, 1e-9)
        steps = {run: round((1 - (high - ratio) / span) * (len(_BARS) - 1)) for run, ratio in ratios.items()}
        bars = "".join(_BARS[steps[run]] if run in steps else "·" for run in range(len(self.runs)))
        return [METRIC_NAMES[metric], bars[-_MOST_BARS:], f"{[*ratios.values()][-1]:.2f}×"]


def _at_most(texts: list[str]) -> list[str]:
    more = [f"And {len(texts) - _MOST_LINES:,} more."] if len(texts) > _MOST_LINES else []
    return texts[:_MOST_LINES] + more
