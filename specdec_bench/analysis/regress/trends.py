"""Follow each job over many runs, and find a loss that came at once or by degrees."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.regress.levels import Fit, find_levels, fit_latest, height
from specdec_bench.analysis.regress.matches import GATED, Certainty, Match, find_regressions
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped


@dataclass(eq=False)
class Trend:
    choice: Choice
    start: int
    """The job first has a result in the run of this number, and every later one is set beside that."""
    matches: dict[int, Match] = field(default_factory=dict)

    def ratios(self, metric: str) -> dict[int, float]:
        found = {run: match.ratios[metric].value for run, match in self.matches.items() if metric in match.ratios}
        return {self.start: 1.0} | found if found else {}

    @property
    def kind(self) -> tuple[bool, int]:
        """Jobs of one kind are pooled: those that speculate or those that do not, from the same first run."""
        return bool(self.choice.draft_length), self.start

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
    likely: bool = False
    """It is estimated beyond the threshold, but only some loss is proven."""


def find_trends(studies: Sequence[Study], threshold: float) -> list[Trend]:
    found: list[Trend] = []
    known: set[Choice] = set()
    for start, study in enumerate(studies):
        if not any(choice.done and choice not in known for choice in study.latest):
            continue
        fresh = {choice: Trend(choice, start) for choice in study.latest if choice.done and choice not in known}
        for run, later in enumerate(studies[start + 1 :], start + 1):
            for match in find_regressions(study, later, threshold).matches:
                if match.old in fresh:
                    fresh[match.old].matches[run] = match
                    known.update(filter(None, [match.new]))
        found += fresh.values()
    return found


def find_losses(trends: Sequence[Trend], threshold: float) -> Iterator[Regression]:
    """A loss is proven by a run's own interval, by its job's fit, or by the fit to all jobs of its kind together.

    The tests of the fits allow for every shape and job that was tried.
    """
    fits = {(trend, metric): fit for trend in trends for metric, fit in trend.fits.items()}
    tried, least = sum(fit.shapes_tried for fit in fits.values() if fit), 1 - threshold
    kinds = grouped((key for key, fit in fits.items() if fit), lambda key: (key[0].kind, key[1])).values()
    joint = [(same, fit) for same in kinds if len(same) > 1 and (fit := _together(same))]
    shared = {
        key: _certainty(fit, sum(each.shapes_tried for _, each in joint), least) for same, fit in joint for key in same
    }
    for (trend, metric), fit in fits.items():
        ratios = trend.ratios(metric)
        by_run = {run: match.losses.get(metric) for run, match in trend.matches.items()}
        proven, lasting = [run for run, how in by_run.items() if how == "proven"], _lasting(ratios, least)
        is_beyond = fit and fit.change.value < least and min([*ratios.values()][-2:]) < fit.reference * least
        hows = {_certainty(fit, tried, least), shared.get((trend, metric))} if fit and is_beyond else set()
        if fit and ("proven" in hows or ("likely" in hows and not {*proven} & {*lasting})):
            first = next(run for run, figure in fit.fitted.items() if figure < fit.reference * least)
            between = [run for run in _lasting(ratios, fit.reference * least) if run not in fit.fitted]
            yield Regression(trend, metric, min([first, *between]), fit.change.value, fit, likely="proven" not in hows)
        elif {*proven} & {*lasting}:
            yield Regression(trend, metric, lasting[0], ratios[lasting[-1]])
        elif lasting and not fit and by_run[lasting[-1]] == "likely":
            yield Regression(trend, metric, lasting[0], ratios[lasting[-1]], likely=True)
        elif dips := [*proven, *(run for level in find_levels(ratios)[:-1] if height(level) < least for run in level)]:
            yield Regression(trend, metric, min(dips), min(ratios[run] for run in dips), recovered=True)


def _certainty(fit: Fit, tried: int, least: float) -> Certainty:
    if decide.is_below(fit.change, least, decide.TREND_ALPHA / tried):
        return "proven"
    return (
        "likely"
        if fit.change.value < least and decide.is_below(fit.change, 1, decide.LIKELY_TREND_ALPHA / tried)
        else "possible"
    )


def _together(series: Sequence[tuple[Trend, str]]) -> Fit | None:
    """Fit the geometric mean of the jobs, over the runs that have them all."""
    ratios = [trend.ratios(metric) for trend, metric in series]
    runs = [run for run in ratios[0] if all(run in each for each in ratios)]
    return fit_latest(find_levels({run: statistics.geometric_mean(each[run] for each in ratios) for run in runs}))


def _lasting(ratios: dict[int, float], least: float) -> list[int]:
    """Return the runs at the end of the series that are all below this."""
    return [*takewhile(lambda run: ratios[run] < least, reversed(ratios))][::-1]
