"""The ratio of two sides' speeds, with an interval that covers the choice of prompts and the luck of launches.

The two are crossed random effects: every launch serves the same prompts, so more repeats never average the
prompts out, and more prompts never average a slow launch out. Everything is on the log scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
_WIDEST = 10
"""An interval that reaches further than this factor says nothing, and is left out."""
_SPELLS = 6
"""One launch is cut into this many stretches of time, to see slow spells."""

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Spread:
    """A spread is the variance between launches of the same settings, and how well it is known."""

    variance: float
    freedom: float
    learned: bool = True
    against_baseline: bool = False
    """It was learned from ratios, so the baseline's luck is in it."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A sample is one side of a ratio. Both sides have the same prompts, in the order of their start."""

    levels: Floats
    """A level is one launch's figure."""
    amounts: Floats
    costs: Floats
    """Both are launches × prompts. A level moves with sum(amounts) / sum(costs), such as tokens over time."""
    spread: Spread


@dataclass(frozen=True, slots=True)
class Estimate:
    """Where there is no interval, as without two prompts or two launches, the other fields are NaN."""

    value: float
    error: float = math.nan
    """This is the standard error of the ratio's logarithm."""
    freedom: float = math.nan
    prompt_error: float = 0.0
    """This part of the error comes from the choice of prompts, and no further launch on them reduces it."""
    below: float = 0.0
    above: float = 0.0
    """The interval reaches this much further on the log scale, for what was never measured. It may be infinite."""

    def __mul__(self, factor: float) -> "Estimate":
        return replace(self, value=self.value * factor)

    @property
    def inverse(self) -> "Estimate":
        return replace(self, value=1 / self.value, below=self.above, above=self.below)

    def over(self, other: "Estimate") -> "Estimate":
        """The two must be independent."""
        ratio = self.scaled(1 / other.value, other.error**2, other.freedom)
        return replace(ratio, below=self.below + other.above, above=self.above + other.below)

    @property
    def low(self) -> float:
        return self.value / self._margin * math.exp(-self.below)

    @property
    def high(self) -> float:
        return self.value * self._margin * math.exp(self.above)

    @property
    def _margin(self) -> float:
        return math.exp(stdtrit(self.freedom, (1 + CONFIDENCE) / 2) * self.error)

    def scaled(self, factor: float, variance: float, freedom: float) -> "Estimate":
        """Multiply by a factor whose logarithm has this variance."""
        parts = [(self.error**2, self.freedom), (variance, freedom)]
        return replace(
            joined(self.value * factor, parts), prompt_error=self.prompt_error, below=self.below, above=self.above
        )

    @property
    def p_gain(self) -> float:
        if math.isnan(self.error):
            return 1.0
        # The floor keeps a difference that is only rounding from being certain.
        return float(stdtr(self.freedom, (self.below - math.log(self.value)) / max(self.error, 1e-9)))


@dataclass(frozen=True, slots=True)
class _Parts:
    """The parts are one set of prompts' log ratio, and the variances in it."""

    log_value: float
    by_launch: list[tuple[float, float]]
    """Each side has a variance and its degrees of freedom."""
    prompts: int
    by_prompt: float
    counted_twice: float
    launches: int


def ratio(sides: Sequence[tuple[Sample, Sample]], whole_jobs: bool = True) -> Estimate:
    """Return ours over theirs, with launches averaged geometrically. Each pair has prompts and launches of its own.

    A spread is that of whole jobs. Without `whole_jobs`, it therefore lacks most of these few prompts' noise.
    """
    sets = [_parts(ours, theirs, whole_jobs) for ours, theirs in sides]
    weights = _weights(sets)
    value = math.exp(weights @ [each.log_value for each in sets])
    freedom = sum(max(each.prompts - 1, 0) for each in sets)
    if not freedom and sum(each.launches for each in sets) == 1:
        return Estimate(value)
    launches = np.array([each.by_launch for each in sets])
    parts = list(zip(weights**2 @ launches[:, :, 0], launches[:, :, 1].min(axis=0), strict=True))
    by_prompt, twice = weights**2 @ np.array([(each.by_prompt, each.counted_twice) for each in sets])
    found = joined(value, [*parts, (by_prompt, freedom)] if freedom else parts, twice)
    return replace(found, prompt_error=math.sqrt(max(by_prompt - twice, 0.0)))


def _weights(sets: Sequence[_Parts]) -> Floats:
    """All sets are taken to vary alike by prompt. By their own variances, one that was calm by luck would prevail."""
    freedoms = np.array([max(each.prompts - 1, 0) for each in sets])
    per_prompt = freedoms @ [each.by_prompt * each.prompts for each in sets] / max(freedoms.sum(), 1)
    variances = np.array([sum(part for part, _ in s.by_launch) + per_prompt / max(s.prompts, 1) for s in sets])
    weights: Floats = 1 / np.maximum(variances, 1e-12)
    return weights / float(weights.sum())


def _parts(ours: Sample, theirs: Sample, whole_jobs: bool) -> _Parts:
    influences = [_influence(ours), -_influence(theirs)]
    prompts = min(influence.shape[1] for influence in influences)
    deviations = np.sum([influence[:, :prompts].mean(axis=0) for influence in influences], axis=0)
    by_prompt = float(np.square(deviations).sum())
    by_launch = [(side.spread.variance / len(side.levels), side.spread.freedom) for side in (ours, theirs)]
    luck = sum(part for part, _ in by_launch)
    if not (ours.spread.learned or theirs.spread.learned) and (spells := _by_spells(deviations) - by_prompt) > luck > 0:
        by_launch, luck = [(spells, _SPELLS - 1), (0.0, _SPELLS - 1)], spells
    # The noise of single requests is in the spread of prompts and in that of launches. It counts once.
    repeated = (each[:, :prompts] for each in influences if len(each) > 1 and whole_jobs)
    noise = sum(float(each.var(axis=0, ddof=1).sum()) / len(each) for each in repeated)
    log_value, launches = (
        np.log(ours.levels).mean() - np.log(theirs.levels).mean(),
        max(len(ours.levels), len(theirs.levels)),
    )
    return _Parts(log_value, by_launch, prompts, by_prompt, min(noise, by_prompt, luck), launches)


def joined(value: float, parts: Sequence[tuple[float, float]], counted_twice: float = 0.0) -> Estimate:
    """Each part is a variance of the value's logarithm, with its degrees of freedom."""
    error, freedom = math.sqrt(max(sum(part for part, _ in parts) - counted_twice, 0.0)), _freedom(parts)
    says_something = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error < math.log(_WIDEST)
    return Estimate(value, error, freedom) if says_something else Estimate(value)


def _by_spells(deviations: Floats) -> float:
    """Return the variance if only whole stretches of time are independent, and not neighbouring requests."""
    if len(deviations) < 2 * _SPELLS:
        return 0.0
    return sum(float(spell.sum()) ** 2 for spell in np.array_split(deviations, _SPELLS)) * _SPELLS / (_SPELLS - 1)


def _influence(sample: Sample) -> Floats:
    """Return jackknife deviations whose squares sum to a variance, or no columns if there are none."""
    count = sample.amounts.shape[1]
    amounts = sample.amounts.sum(axis=1, keepdims=True) - sample.amounts
    costs = sample.costs.sum(axis=1, keepdims=True) - sample.costs
    if count < 2 or not (amounts.min() > 0 and costs.min() > 0):
        return np.empty((len(sample.levels), 0))
    without = np.log(amounts / costs)
    deviations: Floats = (without - without.mean(axis=1, keepdims=True)) * math.sqrt((count - 1) / count)
    return deviations


def _freedom(parts: Sequence[tuple[float, float]]) -> float:
    """Return Welch and Satterthwaite's degrees of freedom for a sum of variances."""
    spread = sum(part**2 / freedom for part, freedom in parts)
    return sum(part for part, _ in parts) ** 2 / spread if spread else max(freedom for _, freedom in parts)


def gains(estimates: Sequence[Estimate]) -> list[bool]:
    """Say which ratios are above 1, allowing for how many were looked at.

    First one of them must pass Benjamini and Hochberg's test, which happens in at most 2.5% of experiments
    without any effect. Then each is judged by its own interval, so that a verdict agrees with what is shown.
    """
    p_values = [estimate.p_gain for estimate in estimates]
    some = any(p * len(p_values) / rank <= (1 - CONFIDENCE) / 2 for rank, p in enumerate(sorted(p_values), 1))
    return [some and p < (1 - CONFIDENCE) / 2 for p in p_values]
