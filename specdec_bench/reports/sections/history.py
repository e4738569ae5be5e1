"""The report of `history`: whether the latest run has regressed, since when, and each job's trend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from specdec_bench.analysis.regress.history import Fault, TrendGate
from specdec_bench.analysis.regress.matches import GATED, MATCHED_BY, GateOutcome
from specdec_bench.analysis.regress.trends import Regression, Trend
from specdec_bench.reports.document import Block, Items, Line, Table
from specdec_bench.reports.frames import estimate_columns, frame
from specdec_bench.reports.sections.compare import METRIC_NAMES, change_in_words, label_of, passed
from specdec_bench.reports.text import counted

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS, _MOST_ROWS, _MOST_LINES = 30, 20, 8


@dataclass(frozen=True)
class History:
    runs: Sequence[str]
    """These are the folders or URLs, oldest first."""
    gate: TrendGate

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def outcome(self) -> GateOutcome:
        return self.gate.outcome

    @property
    def first_regression(self) -> str | None:
        return self.runs[self.gate.faults[0].since] if self.gate.faults else None

    @cached_property
    def trend(self) -> pd.DataFrame:
        """The table has a row for each job and run. A ratio is against the first run that has the job."""
        names, rows = (*MATCHED_BY, "method", "draft_length"), []
        for trend in self.gate.trends:
            own = {column: trend.choice.column(column) for column in (*names, "matrix")}
            rows.append(own | {"run": self.runs[trend.start]} | {f"{m}_ratio": 1.0 for m in GATED if trend.ratios(m)})
            for run, match in trend.matches.items():
                ratios = (estimate_columns(f"{metric}_ratio", ratio) for metric, ratio in match.ratios.items())
                rows.append(
                    own | {"run": self.runs[run]} | {key: value for each in ratios for key, value in each.items()}
                )
        return frame(
            rows, ["run", *names, *(f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high"))]
        )

    def _fault(self, fault: Fault) -> str:
        if fault.loss:
            return self._loss(fault.loss)
        if fault.change:
            return f"{label_of(fault.choice)}: {change_in_words(*fault.change)}, since {self.runs[fault.since]}."
        return f"{label_of(fault.choice)}: it has failed in every run that has it: {fault.choice.failed[0].error}"

    def _loss(self, loss: Regression) -> str:
        what = f"{label_of(loss.trend.choice)}: {METRIC_NAMES[loss.metric]}"
        what += ", after a gain," if loss.fit and loss.fit.reference > 1 + self.gate.threshold else ""
        if loss.fit and loss.fit.slides and loss.fit.onset < len(self.runs) - 1:
            began = f"from {self.runs[loss.fit.onset]} on, and passed the threshold in {self.runs[loss.first]}"
            return f"{what} slid by {1 - loss.ratio:.1%} {began}."
        return f"{what} fell by {1 - loss.ratio:.1%}, first in {self.runs[loss.first]}."

    def blocks(self) -> Iterator[Block]:
        over = f"{counted(len(self.runs), 'run')}, from {self.runs[0]} to {self.runs[-1]}"
        if self.gate.faults:
            yield Line(
                f"Failed: the first run that regressed is {self.first_regression}. The trend covers {over}.", "bad"
            )
            yield Items(
                _at_most([text for _, text in sorted((each.since, self._fault(each)) for each in self.gate.faults)])
            )
        elif self.gate.likely:
            remedy = "Further runs, or more repeats in each, would settle it."
            yield Line(
                f"Not proven: a loss beyond {self.gate.threshold * 100:g}% is likely over {over}. {remedy}", "doubt"
            )
            yield Items(_at_most([self._loss(each) for each in self.gate.likely]))
        else:
            few = "A trend needs five runs. With fewer, this detects no more than 'compare' does."
            yield from passed(self.gate.threshold, self.gate.unseen_loss, "" if self.gate.has_trend else few)
            yield Line(f"It covers {over}.", "faint")
        if recovered := [self._loss(each) for each in self.gate.losses if each.recovered]:
            yield from (Line("Regressed, and has recovered since", "doubt"), Items(_at_most(recovered)))
        shown = self.gate.worst_first[:_MOST_ROWS]
        rows = [[label_of(trend.choice), *self._trend(trend)] for trend in shown]
        yield Table(["job", "", "oldest to latest"], ["latest / first"], rows)
        if len(shown) < len(self.gate.worst_first):
            yield Line(f"The other {len(self.gate.worst_first) - len(shown):,} jobs lost less.", "faint")

    def _trend(self, trend: Trend) -> list[str]:
        """The bars span at least twice the threshold, so that noise looks small."""
        ratios = trend.ratios(metric := self.gate.metric_of(trend))
        high = max(ratios.values())
        span = max(high - min(ratios.values()), 2 * self.gate.threshold, 1e-9)
        steps = {run: round((1 - (high - ratio) / span) * (len(_BARS) - 1)) for run, ratio in ratios.items()}
        bars = "".join(_BARS[steps[run]] if run in steps else "·" for run in range(len(self.runs)))
        return [METRIC_NAMES[metric], bars[-_MOST_BARS:], f"{[*ratios.values()][-1]:.2f}×"]


def _at_most(texts: list[str]) -> list[str]:
    more = [f"And {len(texts) - _MOST_LINES:,} more."] if len(texts) > _MOST_LINES else []
    return texts[:_MOST_LINES] + more
