"""Find the levels in a series of runs, and how far the latest lies below the best one that was established."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.stats.noise import LEAST_DEVIATION

_FEWEST_RUNS = 5
_JUMP = 6
"""A jump is this many times the median change from one run to the next, so four standard deviations."""

Level = dict[int, float]
"""A level maps the number of each run between two jumps to the logarithm of its figure."""


@dataclass(frozen=True)
class Fit:
    """The figure stays at `reference` up to the run `onset`, and then drops at once or slides."""

    reference: float
    onset: int
    slides: bool
    fitted: dict[int, float]
    change: Estimate
    """The latest fitted figure over the reference. Its error comes from how the runs scatter around the fit."""
    shapes_tried: int


def find_levels(figures: dict[int, float]) -> list[Level]:
    """A single run that jumps away and back is left out. Too short a series has no levels."""
    if len(figures) < _FEWEST_RUNS:
        return []
    runs, logs = list(figures), np.log(list(figures.values()))
    changes = np.diff(logs)
    jump = _JUMP * max(float(np.median(np.abs(changes))), LEAST_DEVIATION)
    odd = {n for n, (into, out) in enumerate(pairwise(changes), 1) if min(into, -out) > jump or min(-into, out) > jump}
    kept = [n for n in range(len(runs)) if n not in odd]
    levels = [{runs[0]: float(logs[0])}]
    for before, n in pairwise(kept):
        if abs(logs[n] - logs[before]) > jump:
            levels.append({})
        levels[-1][runs[n]] = float(logs[n])
    return levels


def height(level: Level) -> float:
    return math.exp(np.mean(list(level.values())))


def fit_latest(levels: list[Level]) -> Fit | None:
    """Fit the latest level, after the highest earlier one. The others only tell how much runs scatter."""
    if not levels:
        return None
    *earlier, latest = levels
    best = max((each for each in earlier if len(each) > 1 or each is levels[0]), key=height, default=None)
    points = best | latest if best and height(best) > height(latest) else latest
    others = [np.array(list(each.values())) for each in earlier if not each.keys() & points.keys()]
    freedom = len(points) - 3 + sum(len(each) - 1 for each in others)
    if len(points) < 2 or freedom < 2:
        return None
    other_squares = sum(float(each.var()) * len(each) for each in others)
    runs, logs = np.array(list(points)), np.array(list(points.values()))
    ramps = {int(onset): np.maximum(runs - onset + 1, 0) for onset in runs[1:]}
    shapes = {(onset, False): np.sign(ramp) for onset, ramp in ramps.items()}
    shapes |= {(onset, True): ramp / ramp[-1] for onset, ramp in ramps.items()}
    lines = {key: np.polyfit(shape, logs, 1) for key, shape in shapes.items()}
    squares = {key: round(float(np.square(logs - np.polyval(lines[key], shapes[key])).sum()), 12) for key in shapes}
    key = min(squares, key=squares.__getitem__)
    (change, start), shape = lines[key], shapes[key]
    noise = max(math.sqrt((squares[key] + other_squares) / freedom), LEAST_DEVIATION)
    estimate = Estimate(math.exp(change), noise / math.sqrt(shape.var() * len(shape)), freedom)
    fitted = dict(zip(points, np.exp(start + change * shape).tolist(), strict=True))
    # Neighbouring shapes are nearly the same test, so they do not count in full.
    return Fit(math.exp(start), *key, fitted, estimate, math.ceil(math.sqrt(len(shapes))))
