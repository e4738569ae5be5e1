"""Whether the latest of many runs has regressed, and since when."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.regress.matches import GATED, Change, GateOutcome, Match
from specdec_bench.analysis.regress.trends import Regression, Trend, find_losses, find_trends
from specdec_bench.analysis.study import Study


@dataclass(frozen=True)
class Fault:
    """It is wrong in the latest run: a loss, a change that fails `compare`, or else a job that has never worked."""

    since: int
    choice: Choice
    loss: Regression | None = None
    change: tuple[Change, Match] | None = None


class TrendGate:
    def __init__(self, studies: Sequence[Study], threshold: float) -> None:
        """The oldest study comes first."""
        self.threshold, self.latest = threshold, len(studies) - 1
        self.trends = find_trends(studies, threshold)
        self.losses = list(find_losses(self.trends, threshold))
        found = sorted(self._faults(studies[-1]), key=lambda fault: fault.since)
        self.faults = [fault for fault in found if not (fault.loss and fault.loss.likely)]
        self.likely = [fault.loss for fault in found if fault.loss and fault.loss.likely]

    @property
    def outcome(self) -> GateOutcome:
        return "failed" if self.faults else "likely" if self.likely else "passed"

    def _faults(self, latest: Study) -> Iterator[Fault]:
        # A job that left the cell before the latest run is of no more concern.
        last_two = (self.latest - 1, self.latest)
        current = [
            t
            for t in self.trends
            if any(run == t.start or (run in t.matches and t.matches[run].new) for run in last_two)
        ]
        yield from (
            Fault(each.first, each.trend.choice, each)
            for each in self.losses
            if not each.recovered and each.trend in current
        )
        followed = {match.new for trend in self.trends for match in trend.matches.values()}
        yield from (Fault(self.latest, c) for c in latest.latest if c.failed and not c.done and c not in followed)
        for trend in (trend for trend in current if self.latest in trend.matches):
            match, since = trend.matches[self.latest], self.latest
            while since - 1 in trend.matches and trend.matches[since - 1].faults:
                since -= 1
            yield from (Fault(since, trend.choice, change=(change, match)) for change in match.faults)

    @cached_property
    def worst_first(self) -> list[Trend]:
        measured = (trend for trend in self.trends if trend.ratios(self.metric_of(trend)))
        return sorted(measured, key=lambda trend: [*trend.ratios(self.metric_of(trend)).values()][-1])

    def metric_of(self, trend: Trend) -> str:
        """Return the metric to show: one that regressed, or else the first that was measured."""
        lost = (each.metric for each in self.losses if each.trend is trend)
        return next(lost, None) or next(filter(trend.ratios, GATED), GATED[0])

    @property
    def has_trend(self) -> bool:
        return any(trend.fits[self.metric_of(trend)] for trend in self.worst_first)

    @property
    def unseen_loss(self) -> float | None:
        """Return the loss that the noisiest job could have hidden. Without a trend, the latest comparison tells."""
        if not self.has_trend:
            latest = (trend.matches[self.latest] for trend in self.trends if self.latest in trend.matches)
            return max(filter(None, (match.unseen_loss(self.threshold) for match in latest)), default=None)
        fits = filter(None, (trend.fits[self.metric_of(trend)] for trend in self.worst_first))
        margin = max((fit.change.high / fit.change.value for fit in fits), default=None)
        return margin and 1 - (1 - self.threshold) / margin
