"""The ratio of two sides' speeds, with an interval that covers the choice of prompts and the luck of launches.

The two are crossed random effects: every launch serves the same prompts, so more repeats never average the
prompts out, and more prompts never average a slow launch out. Everything is on the log scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from specdec_bench.analysis.stats.estimate import Estimate, Floats, joined
from specdec_bench.analysis.stats.noise import LaunchVariance
from specdec_bench.results.records import STRETCHES


@dataclass(frozen=True, slots=True)
class Sample:
    """A sample is one side of a ratio. Both sides have the same prompts, in the order of their start."""

    levels: Floats
    """A level is one launch's figure."""
    amounts: Floats
    costs: Floats
    """Both are launches × prompts. A level moves with sum(amounts) / sum(costs), such as tokens over time."""
    spread: LaunchVariance
    is_own_timing: bool = True
    """If not, the prompts are those of a higher load, whose slow spells say nothing of these launches."""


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


def paired_ratio(sides: Sequence[tuple[Sample, Sample]], whole_jobs: bool = True) -> Estimate:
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
    if ours.is_own_timing and len(ours.levels) == 1 and (spells := _by_spells(deviations) - by_prompt) > luck > 0:
        by_launch, luck = [(spells, STRETCHES - 1), (0.0, STRETCHES - 1)], spells
    # The noise of single requests is in the spread of prompts and in that of launches. It counts once.
    repeated = (each[:, :prompts] for each in influences if len(each) > 1 and whole_jobs)
    noise = sum(float(each.var(axis=0, ddof=1).sum()) / len(each) for each in repeated)
    log_value, launches = (
        np.log(ours.levels).mean() - np.log(theirs.levels).mean(),
        max(len(ours.levels), len(theirs.levels)),
    )
    return _Parts(log_value, by_launch, prompts, by_prompt, min(noise, by_prompt, luck), launches)


def _by_spells(deviations: Floats) -> float:
    """Return the variance if only whole stretches of time are independent, and not neighbouring requests."""
    if len(deviations) < 2 * STRETCHES:
        return 0.0
    return sum(float(spell.sum()) ** 2 for spell in np.array_split(deviations, STRETCHES)) * STRETCHES / (STRETCHES - 1)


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
