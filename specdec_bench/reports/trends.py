"""The report of `history`: whether the latest run has regressed, since when, and each job's trend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.levels import find_levels, fit_latest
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
    trends: Sequence[Trend]
    losses: Sequence[Regression]
    never_finished: Sequence[Choice] = ()

    @cached_property
    def faults(self) -> list[tuple[int, str]]:
        """Return what is wrong in the latest run, each with the run in which it began."""
        found = [
            (each.first, self._loss(each))
            for each in self.losses
            if not each.recovered and self._is_current(each.trend)
        ]
        latest = len(self.runs) - 1
        found += [
            (latest, f"{label_of(c)}: it has failed in every run that has it: {c.failed[0].error}")
            for c in self.never_finished
        ]
        return sorted([*found, *(fault for trend in self.trends for fault in self._other_faults(trend))])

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
        for trend in self.trends:
            own = {column: getattr(trend.choice.first, column) for column in (*names, "matrix")}
            rows.append(own | {"run": self.runs[trend.start]} | {f"{m}_ratio": 1.0 for m in GATED if trend.ratios(m)})
            for run, match in trend.matches.items():
                ratios = (estimate_columns(f"{metric}_ratio", ratio) for metric, ratio in match.ratios.items())
                rows.append(
                    own | {"run": self.runs[run]} | {key: value for each in ratios for key, value in each.items()}
                )
        return frame(
            rows, ["run", *names, *(f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high"))]
        )

    def _is_current(self, trend: Trend) -> bool:
        """A job that left the cell before the latest run is of no more concern."""
        latest = len(self.runs) - 1
        return any(
            run == trend.start or (run in trend.matches and trend.matches[run].new) for run in (latest - 1, latest)
        )

    def _other_faults(self, trend: Trend) -> Iterator[tuple[int, str]]:
        faults = {run: in_words([match], with_losses=False)[0].faults for run, match in trend.matches.items()}
        if (latest := faults.get(first := len(self.runs) - 1)) and self._is_current(trend):
            while faults.get(first - 1):
                first -= 1
            yield from ((first, f"{label_of(trend.choice)}: {fault}, since {self.runs[first]}.") for fault in latest)

    def _loss(self, loss: Regression) -> str:
        what = f"{label_of(loss.trend.choice)}: {METRIC_NAMES[loss.metric]}"
        what += ", after a gain," if loss.fit and loss.fit.reference > 1 + self.threshold else ""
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
            yield Line(self._unseen(), "faint")
        if recovered := [self._loss(each) for each in self.losses if each.recovered]:
            yield from (Line("Regressed, and has recovered since", "doubt"), Items(_at_most(recovered)))
        shown = self.worst_first[:_MOST_ROWS]
        rows = [[label_of(trend.choice), *self._trend(trend)] for trend in shown]
        yield Table(["job", "", "oldest to latest"], ["latest / first"], rows)
        if len(shown) < len(self.worst_first):
            yield Line(f"The other {len(self.worst_first) - len(shown):,} jobs lost less.", "faint")

    def _unseen(self) -> str:
        fits = (fit_latest(find_levels(trend.ratios(self.metric_of(trend)))) for trend in self.worst_first)
        if not (margins := [fit.change.high / fit.change.value for fit in fits if fit]):
            return "With so few runs, it sees no more than 'compare' does. A trend takes five."
        unseen = 1 - (1 - self.threshold) / max(margins)
        return f"In its noisiest job, it could not have detected a loss below {unseen:.0%}."

    @cached_property
    def worst_first(self) -> list[Trend]:
        measured = (trend for trend in self.trends if trend.ratios(self.metric_of(trend)))
        return sorted(measured, key=lambda trend: [*trend.ratios(self.metric_of(trend)).values()][-1])

    def metric_of(self, trend: Trend) -> str:
        """Return the metric to draw: one that regressed, or else the first that was measured."""
        lost = grouped(self.losses, lambda each: each.trend).get(trend, [])
        return next((each.metric for each in lost), None) or next(filter(trend.ratios, GATED), GATED[0])

    def _trend(self, trend: Trend) -> list[str]:
        """The bars span at least twice the threshold, so that noise looks small."""
        ratios = trend.ratios(metric := self.metric_of(trend))
        high = max(ratios.values())
        span = max(high - min(ratios.values()), 2 * self.threshold, 1e-9)
        steps = {run: round((1 - (high - ratio) / span) * (len(_BARS) - 1)) for run, ratio in ratios.items()}
        bars = "".join(_BARS[steps[run]] if run in steps else "·" for run in range(len(self.runs)))
        return [METRIC_NAMES[metric], bars[-_MOST_BARS:], f"{[*ratios.values()][-1]:.2f}×"]


def _at_most(texts: list[str]) -> list[str]:
    more = [f"And {len(texts) - _MOST_LINES:,} more."] if len(texts) > _MOST_LINES else []
    return texts[:_MOST_LINES] + more
