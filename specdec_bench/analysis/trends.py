"""Follow each job over many runs, and find a loss that came at once or by degrees."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.intervals import CONFIDENCE, Estimate, Floats
from specdec_bench.analysis.regressions import GATED, Match, find_regressions
from specdec_bench.analysis.study import Study

_FEWEST_FOR_A_FIT = 5
_LEAST_NOISE = 0.003


@dataclass(frozen=True)
class Fit:
    """A series is level up to the run `onset`, and then drops at once or slides."""

    onset: int
    slides: bool
    levels: dict[int, float]
    change: Estimate
    """This is the last run's level over the first's. Its error comes from how the runs scatter around the fit."""
    shapes: int


@dataclass(eq=False)
class Trend:
    choice: Choice
    start: int
    """The job first has a result in the run of this number, and every later one is set beside that."""
    matches: dict[int, Match] = field(default_factory=dict)

    def ratios(self, metric: str) -> dict[int, float]:
        found = {run: match.ratios[metric].value for run, match in self.matches.items() if metric in match.ratios}
        return {self.start: 1.0} | found if found else {}


@dataclass(frozen=True)
class Regression:
    series: Trend
    metric: str
    first: int
    """This is the first run that is beyond the threshold."""
    ratio: float
    fit: Fit | None = None
    recovered: bool = False


def follow(studies: Sequence[Study], threshold: float) -> list[Trend]:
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


def find_losses(found: Sequence[Trend], threshold: float) -> Iterator[Regression]:
    """A loss is proven by a run's own interval, or by the fit, allowing for every shape and series that was tried."""
    fits = {(series, metric): _fit(series.ratios(metric)) for series in found for metric in GATED}
    tried = sum(fit.shapes for fit in fits.values() if fit)
    for (series, metric), fit in fits.items():
        ratios = series.ratios(metric)
        proven = [run for run, match in series.matches.items() if match.losses.get(metric)]
        beyond = fit and (fit.change.inverse * (1 - threshold)).p_gain * tried < 1 - CONFIDENCE
        if fit and beyond:
            first = next(run for run, level in fit.levels.items() if level < 1 - threshold)
            yield Regression(series, metric, min([first, *proven]), fit.change.value, fit)
        elif proven:
            last = ratios[max(ratios)]
            worst = min(ratios[run] for run in proven)
            yield Regression(
                series, metric, proven[0], last if last < 1 - threshold else worst, None, last >= 1 - threshold
            )


def _fit(ratios: dict[int, float]) -> Fit | None:
    if (count := len(ratios)) < _FEWEST_FOR_A_FIT:
        return None
    runs, logs = np.array(list(ratios)), np.log(list(ratios.values()))
    fits = []
    for onset in runs[1:]:
        ramp = np.maximum(runs - onset + 1, 0)
        for slides, shape in ((False, np.sign(ramp)), (True, ramp / ramp[-1])):
            squares, change, error = _least_squares(shape, logs)
            levels = dict(zip(runs.tolist(), np.exp(change * shape).tolist(), strict=True))
            fits.append(
                (
                    round(squares, 12),
                    slides,
                    Fit(int(onset), slides, levels, Estimate(math.exp(change), error, count - 3), 0),
                )
            )
    # Neighbouring shapes are nearly the same test, so they do not count in full.
    return replace(min(fits, key=lambda each: each[:2])[2], shapes=math.ceil(math.sqrt(len(fits))))


def _least_squares(shape: Floats, logs: Floats) -> tuple[float, float, float]:
    centred = shape - shape.mean()
    change = float(centred @ logs / (centred @ centred))
    squares = float(np.square(logs - logs.mean() - change * centred).sum())
    noise = max(math.sqrt(squares / (len(logs) - 3)), _LEAST_NOISE)
    return squares, change, noise / math.sqrt(centred @ centred)
