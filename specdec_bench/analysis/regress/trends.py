"""Follow each job over many runs, and find a loss that came at once or by degrees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.regress.levels import Fit, find_levels, fit_latest, height
from specdec_bench.analysis.regress.matches import GATED, Match, find_regressions
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.study import Study


@dataclass(eq=False)
class Trend:
    choice: Choice
    start: int
    """The job first has a result in the run of this number, and every later one is set beside that."""
    matches: dict[int, Match] = field(default_factory=dict)

    def ratios(self, metric: str) -> dict[int, float]:
        found = {run: match.ratios[metric].value for run, match in self.matches.items() if metric in match.ratios}
        return {self.start: 1.0} | found if found else {}

    @cached_property
    def fits(self) -> dict[str, Fit | None]:
        return {metric: fit_latest(find_levels(self.ratios(metric))) for metric in GATED}


@dataclass(frozen=True)
class Regression:
    trend: Trend
    metric: str
    first: int
    """This is the first run that is beyond the threshold."""
    ratio: float
    fit: Fit | None = None
    recovered: bool = False


def find_trends(studies: Sequence[Study], threshold: float) -> list[Trend]:
    found: list[Trend] = []
    known: set[Choice] = set()
    for start, study in enumerate(studies):
        if not any(choice.done and choice not in known for choice in study.latest):
            continue
        fresh = {choice: Trend(choice, start) for choice in study.latest if choice.done and choice not in known}
        for run, later in enumerate(studies[start + 1 :], start + 1):
            for match in find_regressions(study, later, threshold):
                if match.old in fresh:
                    fresh[match.old].matches[run] = match
                    known.update(filter(None, [match.new]))
        found += fresh.values()
    return found


def find_losses(trends: Sequence[Trend], threshold: float) -> Iterator[Regression]:
    """A loss is proven by a run's own interval, or by the fit, allowing for every shape and job that was tried."""
    fits = {(trend, metric): fit for trend in trends for metric, fit in trend.fits.items()}
    tried = sum(fit.shapes_tried for fit in fits.values() if fit)
    for (trend, metric), fit in fits.items():
        ratios, least = trend.ratios(metric), 1 - threshold
        proven = [run for run, match in trend.matches.items() if match.losses.get(metric)]
        is_beyond = fit and decide.is_below(fit.change, least, decide.TREND_ALPHA / tried)
        if fit and is_beyond and min([*ratios.values()][-2:]) < fit.reference * least:
            first = next(run for run, figure in fit.fitted.items() if figure < fit.reference * least)
            between = [run for run in _lasting(ratios, fit.reference * least) if run not in fit.fitted]
            yield Regression(trend, metric, min([first, *between]), fit.change.value, fit)
        elif {*proven} & {*(lasting := _lasting(ratios, least))}:
            yield Regression(trend, metric, lasting[0], ratios[lasting[-1]])
        elif dips := [
            *proven,
            *(run for level in find_levels(ratios)[:-1] if height(level) < least for run in level),
        ]:
            yield Regression(trend, metric, min(dips), min(ratios[run] for run in dips), recovered=True)


def _lasting(ratios: dict[int, float], least: float) -> list[int]:
    """Return the runs at the end of the series that are all below this."""
    return [*takewhile(lambda run: ratios[run] < least, reversed(ratios))][::-1]
