"""A choice's capacity over its launches, with its interval, and what the engine delivers there."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from specdec_bench.analysis.intervals import Estimate, Spread, joined
from specdec_bench.results.records import JobRecord

_WELL_KNOWN = 50
"""These degrees of freedom go with an error that was not estimated from repeats."""


def capacity_of(searches: Sequence[JobRecord], spread: Spread) -> Estimate | None:
    """Repeats of a search show chance too. A spread that was not learned from them is one of speed."""
    found = [job.capacity for job in searches if job.capacity]
    if not found or len(found) < len(searches):
        return None
    count, chance = len(found), statistics.fmean(each.error**2 for each in found)
    if spread.learned:
        parts = [(spread.variance, spread.freedom), (max(chance - spread.variance, 0), _WELL_KNOWN)]
    else:
        sensitivity = statistics.fmean(each.sensitivity for each in found)
        parts = [(spread.variance * sensitivity**2, spread.freedom), (chance, _WELL_KNOWN)]
    ramp = statistics.fmean(each.ramp_error for each in found) ** 2, _WELL_KNOWN
    value = round(statistics.geometric_mean(each.value for each in found), 9)
    estimate = joined(value, [*((variance / count, freedom) for variance, freedom in parts), ramp])
    # Half an interval is two errors. The part of it that would leave a bracket as it is does not count.
    spared = min(each.headroom * each.sensitivity for each in found) / 2
    estimate = replace(estimate, error=max(estimate.error - spared, estimate.error / 10)) if spared else estimate
    return replace(estimate, below=sum(e.below for e in found) / count, above=sum(e.above for e in found) / count)


def at_capacity(searches: Sequence[JobRecord]) -> list[JobRecord]:
    """Return the jobs at the highest load that kept the limits."""
    kept = ((job, job.capacity.kept) for job in searches if job.capacity)
    return [probe for job, load in kept for probe in job.probes if probe.done and probe.settings.load.size == load]


def rate_at(probe: JobRecord, load: float) -> float:
    """Return the request rate that a probe would have at another rate or speed."""
    return (probe.request_rate or 0) * load / probe.settings.load.size


def tokens_per_s_at(searches: Sequence[JobRecord], capacity: float) -> float | None:
    """An engine that keeps up with a rate delivers that many conversations' tokens."""
    found = [
        job.tokens_per_s * (rate_at(job, capacity) / job.request_rate_reached if job.request_rate_reached else 1)
        for job in at_capacity(searches)
        if job.tokens_per_s
    ]
    return statistics.fmean(found) if found else None


def cost_per_million_tokens(tokens_per_s_per_gpu: float | None, gpu_price: float | None) -> float | None:
    return gpu_price / (3600 * tokens_per_s_per_gpu) * 1e6 if gpu_price and tokens_per_s_per_gpu else None


def has_no_capacity(searches: Sequence[JobRecord]) -> bool:
    return bool(searches) and all(job.capacity and job.capacity.state == "none" for job in searches)


def is_at_ceiling(searches: Sequence[JobRecord]) -> bool:
    return any(job.capacity and math.isinf(job.capacity.above) for job in searches)
