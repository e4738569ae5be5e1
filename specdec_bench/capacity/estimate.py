"""Read one launch's capacity from the loads at which it kept its limits and those at which it did not.

A search steers by this measurement, and reports pool it over launches. Everything is on the log scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from specdec_bench.cells.schema import Limits
from specdec_bench.results.records import LARGEST_RATIO, JobRecord

_CHANCE = 0.7
"""The load up to which n requests keep their limits varies by this over the root of n, times the sensitivity."""
_COLD_START_BIAS, _MOST_TAKEN_OFF = 0.55, 0.08
"""A job at a rate begins on an idle engine. It keeps its limits at loads that are too high by this, times its ramp."""
_THIN_TAIL = 0.15
"""A job that is allowed few misses may have met none of the rare bursts that decide in the long run."""
_MOST_SENSITIVITY = 4.0
_NEARBY = math.log(2.5)
_NARROW = 1.3
"""A wider bracket is no estimate: its lower end is the answer, and the interval covers all of it."""


@dataclass(frozen=True)
class LoadResult:
    load: float
    kept: bool
    limit_ratio: float
    """The latency that decides is this many times its limit."""
    requests: int
    service_rate: float | None = None
    """This is known if the engine could not keep up."""
    ramp: float = 0.0
    """A request takes this share of the job."""
    misses_allowed: float = math.inf


@dataclass(frozen=True)
class Capacity:
    value: float
    """If no load kept the limits, this is the lightest that was tried."""
    state: Literal["found", "none", "ceiling"]
    kept: float | None
    missed: float | None
    """These are the nearest loads on both sides."""
    error: float
    """This standard error covers chance, and the step between close loads."""
    sensitivity: float
    """An engine that is 1% slower loses this many percent of its capacity."""
    ramp_error: float
    """This standard error comes from the shortness of a job, which no repeat changes."""
    below: float = 0.0
    above: float = 0.0
    """No load was tried this far from the value, so the capacity may lie anywhere there."""
    headroom: float = 0.0
    """Latency would have to move this much before a bracket's loads were judged otherwise."""

    @property
    def is_wide(self) -> bool:
        return self.state == "found" and self.above > math.log(_NARROW)


def load_result(job: JobRecord) -> LoadResult:
    ratio = 0.0 if job.done and not job.settings.limits else job.limit_ratio or LARGEST_RATIO
    kept = ratio <= 1 and job.done and job.keeps_up is not False and not job.left_early
    ramp = (job.e2e_ms_mean or 0) / 1000 / (job.settings.load.duration_s or job.duration_s or 1)
    requests, limits, size = job.requests or 0, job.settings.limits or Limits(), job.settings.load.size
    most = job.service_rate and job.service_rate * size / (job.request_rate or size)
    return LoadResult(size, kept, ratio, requests, most, ramp, limits.misses_allowed(requests))


def read_capacity(results: Sequence[LoadResult], is_concurrency: bool, listed: bool = False) -> Capacity:
    """`listed` loads were not chosen by a search, so they are only a bracket."""
    kept, missed = _bracket(results)
    middle = math.sqrt(kept * missed) if kept and missed else kept or missed or 1
    slope = _slope(results, middle)
    # At a rate, a slower engine also holds more requests at once.
    sensitivity = min(1 / slope + (not is_concurrency), _MOST_SENSITIVITY)
    nearest = next(each for each in results if each.load == (kept or missed))
    chance = _CHANCE * sensitivity / math.sqrt(max(nearest.requests, 1))
    bias = 0.0 if is_concurrency else _COLD_START_BIAS * nearest.ramp
    unseen = 0.0 if is_concurrency else _THIN_TAIL / (1 + nearest.misses_allowed)
    found = Capacity(nearest.load, "found", kept, missed, chance, max(sensitivity, 1.0), bias / 3, bias + unseen)
    if not kept:
        return replace(found, state="none", below=math.inf)
    ends = (each.limit_ratio for each in results if each.load in (kept, missed))
    headroom = min(abs(math.log(max(ratio, 1e-3))) if listed else 0 for ratio in ends)
    if not missed:
        return replace(found, state="ceiling", above=math.inf, headroom=headroom)
    highest = missed - 1 if is_concurrency else missed
    if listed or highest > _NARROW * kept:
        return replace(found, above=math.log(highest / kept), headroom=headroom)
    value, error = _crossing(results, middle, chance, is_concurrency)
    taken_off = min(bias, _MOST_TAKEN_OFF)
    value = min(max(value, kept), highest) * math.exp(-taken_off)
    # If the heaviest load of all kept the limits, the miss below it may have been bad luck.
    heaviest = max(results, key=lambda each: each.load)
    above = math.log(heaviest.load / value) if heaviest.kept else 0.0
    return replace(found, value=value, error=error, below=found.below - taken_off, above=above)


def _bracket(results: Sequence[LoadResult]) -> tuple[float | None, float | None]:
    """Cut where the fewest results contradict it. Of equal cuts the lowest is taken."""
    ordered = sorted(results, key=lambda each: (each.load, not each.kept))
    wrong = np.cumsum([0, *(-1 if each.kept else 1 for each in ordered)])
    cut = int(np.argmin(wrong))
    kept = ordered[cut - 1].load if cut else None
    return kept, next((each.load for each in ordered[cut:] if each.load != kept), None)


def _slope(results: Sequence[LoadResult], load: float) -> float:
    """Return how steeply latency rises near this load. Close loads say little of that, and leave it near 1."""
    near = sorted(results, key=lambda each: abs(math.log(each.load / load)))
    near = near[:2] + [each for each in near[2:] if abs(math.log(each.load / load)) < _NEARBY]
    loads, ratios = np.log([(each.load, min(max(each.limit_ratio, 0.01), 10)) for each in near]).T
    loads -= loads.mean()
    return max(float(loads @ ratios + 0.003) / float(loads @ loads + 0.003), 0.01)


def _crossing(results: Sequence[LoadResult], middle: float, chance: float, is_whole: bool) -> tuple[float, float]:
    """Weigh each possible capacity by how likely it makes the results. Return the median, and its error."""
    logs = math.log(middle) + np.linspace(-1, 1, 801) * (0.3 + 4 * chance + is_whole / middle)
    scale = max(chance, 0.002) * math.sqrt(3) / math.pi
    fits = -sum(np.logaddexp(0, (math.log(e.load) - logs) * (1 if e.kept else -1) / scale) for e in results)
    weights = np.exp(fits - np.max(fits))
    values = np.maximum(np.floor(np.exp(logs)), 1) if is_whole else np.exp(logs)
    median = float(values[np.searchsorted(np.cumsum(weights), weights.sum() / 2)])
    return median, math.sqrt(np.average(np.log(values / median) ** 2, weights=weights))
