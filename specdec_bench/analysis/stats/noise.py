"""How much a launch's speed may differ from that of the next launch with the same settings.

Each job's own evidence gives an expected deviation. The truth is some multiple of that, which repeats then narrow down.
docs/statistics.md has the model in words, and scripts/benchmarks/noise.py its calibration. All is on the log scale.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from scipy.special import ndtr, softmax, stdtrit

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.stats.decide import NOISY
from specdec_bench.analysis.stats.estimate import Estimate, Floats, joined
from specdec_bench.analysis.stats.pairing import PromptSums
from specdec_bench.grouping import grouped
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import STRETCHES, JobRecord

CALM = {True: 0.018, False: 0.003}
"""Launches on a busy GPU deviate by this, with speculation and without. The next two are keyed likewise."""
WITHOUT_GPU_FIGURES = {True: 0.06, False: 0.03}
WITHOUT_EVIDENCE = {True: 0.15, False: 0.04}
_PER_IDLE_SHARE, _MOST_FROM_IDLING = 0.35, 0.17
_THROTTLED, _CROWDED = 0.025, 0.1
_OF_TTFT, _OF_ACCEPTANCE = 0.15, 0.003
LEAST_DEVIATION = 0.003
"""A trend takes its runs to vary by at least this."""
_WELL_KNOWN = 50

SCALES = np.exp(np.arange(-3.85, 4.9, 0.1))
_PRIOR = sum(
    share / width * np.exp(-(((np.log(SCALES) - middle) / width) ** 2) / 2)
    for share, middle, width in ((0.8, 0.0, 0.3), (0.2, -1.6, 1.2))
)
"""The true deviation is mostly near the expected one. One time in five it is not, and then mostly far smaller."""

NoiseCause = Literal["calm", "no evidence", "no GPU figures", "host", "stretches", "throttling", "neighbours"]


def deviations(job: JobRecord) -> dict[NoiseCause, float]:
    """Return the independent parts of a job's expected deviation."""
    speculates, use = bool(job.draft_length), job.gpu_utilization
    if use is None and job.stretch_deviation is None:
        return {"no evidence": WITHOUT_EVIDENCE[speculates]}
    parts: dict[NoiseCause, float] = {"calm": CALM[speculates], "stretches": job.stretch_deviation or 0.0}
    if use is None:
        parts["no GPU figures"] = WITHOUT_GPU_FIGURES[speculates]
    else:
        # The GPU's figures show what lasts. The rest, such as a burst of prefills, averages out over the stretches.
        parts["stretches"] /= math.sqrt(STRETCHES)
        # At a request rate, the GPU rightly idles while no request is in flight.
        demand = -math.expm1(-job.concurrency_mean) if job.request_rate and job.concurrency_mean else 1.0
        parts["host"] = min(_PER_IDLE_SHARE * max(1 - use / demand, 0), _MOST_FROM_IDLING)
    crowded = job.warns_of(WarningKind.BUSY_HOST) or job.warns_of(WarningKind.SHARED_GPU)
    return parts | {"throttling": _THROTTLED * (job.throttled_share or 0), "neighbours": _CROWDED * crowded}


def is_calm(job: JobRecord) -> bool:
    """Say whether the GPU's own figures show that another launch would give much the same.

    At a high load, the stretches of a speculative job differ by several percent even on a quiet machine.
    """
    largest = max(job.stretch_deviation or 0, *deviations(job).values())
    return job.gpu_utilization is not None and largest < (_CROWDED if job.draft_length else NOISY)


def _expected_variance(choice: Choice, job: JobRecord, metric: str) -> float:
    if metric in ("ttft", "acceptance"):
        return (_OF_TTFT if metric == "ttft" else _OF_ACCEPTANCE) ** 2
    if not (metric == "capacity" and (probed := choice.searches.get(job)) and probed.capacity):
        return sum(part**2 for part in deviations(job).values())
    jobs = probed.at_capacity or [job]
    # A search is one launch, and each probe that kept up is evidence of it.
    whole = (
        [] if probed.listed else [each for each in probed.probes if each.keeps_up is not False and not each.left_early]
    )
    # Near the edge, chance in the arrivals swings the steps, so only the steadiest probe shows the machine's own.
    if known := [each.stretch_deviation for each in whole if each.stretch_deviation is not None]:
        whole = [replace(each, stretch_deviation=min(known)) for each in whole]
    variances = [_expected_variance(choice, each, "decode") for each in whole or jobs]
    of_speed = statistics.fmean(variances) if probed.listed else statistics.median(variances)
    return of_speed / (len(jobs) if probed.listed else 1) * probed.capacity.sensitivity**2 + probed.capacity.error**2


@dataclass(frozen=True)
class Repeats:
    """The squares of the repeats' deviations are in units of the expected variance."""

    squares: float = 0.0
    freedom: float = 0.0

    @property
    def chances(self) -> Floats:
        """Return the posterior chance of each of `SCALES`."""
        return np.asarray(softmax(np.log(_PRIOR) - self.freedom * np.log(SCALES) - self.squares / SCALES**2 / 2))


@lru_cache(maxsize=4096)
def _as_student(repeats: Repeats) -> tuple[float, float]:
    """Return the variance and freedom of the t distribution that has the mixture's 97.5% and 99.75% points."""
    points, levels = np.geomspace(0.01, 1000, 400), np.array([0.975, 0.9975])
    near, far = np.interp(levels, ndtr(points[:, None] / SCALES) @ repeats.chances, points)
    freedoms = np.geomspace(_WELL_KNOWN, 2, 40)
    freedom = float(np.interp(far / near, stdtrit(freedoms, levels[1]) / stdtrit(freedoms, levels[0]), freedoms))
    return float(near / stdtrit(freedom, levels[0])) ** 2, freedom


@dataclass(frozen=True)
class LaunchVariance:
    """This is the variance of one launch's figure."""

    expected: float
    repeats: Repeats = field(default_factory=Repeats)

    @property
    def variance(self) -> float:
        return self.expected * _as_student(self.repeats)[0]

    @property
    def freedom(self) -> float:
        return _as_student(self.repeats)[1]

    @property
    def learned(self) -> bool:
        return bool(self.repeats.freedom)


class LaunchNoise:
    def __init__(self, experiments: Sequence[Experiment], sums: PromptSums, earlier: "LaunchNoise | None") -> None:
        """The repeats of `earlier` results count too, as a cell's do for its verification."""
        self._sums, self._earlier = sums, earlier
        self._kin = {job: _kin(each, job) for each in experiments for job in each.jobs}
        self._repeated: dict[Hashable, list[Choice]] = defaultdict(list)
        for choice in (c for each in experiments for c in each.choices if len(c.done) > 1):
            # At a rate, each repeat has its own arrivals. They move both sides alike, so only ratios show the launches.
            informed = next(iter(choice.baselines.items()), ()) if choice.settings.load.request_rate else [choice.first]
            for key in (key for job in informed for key in self._kin[job]):
                self._repeated[key].append(choice)
        self._repeats, self._squares = cache(self._find_repeats), cache(self._find_squares)

    def of(self, choice: Choice, metric: str, other: "LaunchNoise | None" = None) -> LaunchVariance:
        """The repeats of an `other` run of the same cell count too."""
        expected = statistics.fmean(_expected_variance(choice, job, metric) for job in choice.done or choice.jobs)
        sources = [self, *filter(None, [self._earlier, other])]
        for key in self._kin[choice.first]:
            found = [each._repeats(key, metric) for each in sources]
            if freedom := sum(each.freedom for each in found):
                return LaunchVariance(expected, Repeats(sum(each.squares for each in found), freedom))
        return LaunchVariance(expected)

    def _find_repeats(self, key: Hashable, metric: str) -> Repeats:
        found = {
            choice: each for choice in self._repeated.get(key, []) if (each := self._squares(choice, metric)).freedom
        }
        if not found:
            return Repeats()
        mean_square = sum(each.squares for each in found.values()) / sum(each.freedom for each in found.values())
        # The loads of one launch share its luck, so they are no further repeats.
        by_launch = grouped(found, lambda choice: (choice.first.launch_id, choice.first.folder))
        freedom = sum(max(found[choice].freedom for choice in same) for same in by_launch.values())
        return Repeats(mean_square * freedom, freedom)

    def _find_squares(self, choice: Choice, metric: str) -> Repeats:
        squares, freedom = 0.0, 0
        for jobs, logs in self._repeated_figures(choice, metric):
            variances = np.array([sum(_expected_variance(choice, job, metric) for job in each) for each in jobs])
            squares += float(np.square(logs - np.average(logs, weights=1 / variances)) @ (1 / variances))
            freedom += len(logs) - 1
        return Repeats(squares, freedom)

    def _repeated_figures(self, choice: Choice, metric: str) -> Iterator[tuple[list[tuple[JobRecord, ...]], Floats]]:
        """Yield the log figures of each set of prompts, with the jobs that each figure comes from."""
        if metric == "capacity":
            probed = zip(choice.done, choice.probed, strict=False)
            values = {job: c.value for job, each in probed if (c := each.capacity) and c.state == "found"}
            if values:
                yield [(job,) for job in values], np.log([*values.values()])
            return
        paired = choice.settings.load.request_rate and metric != "acceptance"
        ours, theirs = (list(choice.baselines), list(choice.baselines.values())) if paired else (choice.done, [])
        for block in self._sums.pair(ours, theirs).blocks:
            if figures := block.figures(metric):
                own, plain = np.split(np.log(figures[0]), [len(block.ours)])
                jobs = zip(*filter(None, [block.ours, block.theirs]), strict=True)
                yield list(jobs), own - plain if paired else own


def capacity_estimate(choice: Choice, launches: LaunchVariance) -> Estimate | None:
    """However well repeats agree, the chance in a search's probes remains, as does their shortness."""
    if len(found := choice.capacities) < max(len(choice.done), 1):
        return None
    count, chance = len(found), statistics.fmean(each.error**2 for each in found)
    ramp = statistics.fmean(each.ramp_error for each in found) ** 2, _WELL_KNOWN
    value = round(statistics.geometric_mean(each.value for each in found), 9)
    estimate = joined(value, [(max(launches.variance, chance) / count, launches.freedom), ramp])
    # Half an interval is two errors. The part of it that would leave a bracket as it is does not count.
    spared = min(each.headroom * each.sensitivity for each in found) / 2
    estimate = replace(estimate, error=max(estimate.error - spared, estimate.error / 10)) if spared else estimate
    return replace(estimate, below=sum(e.below for e in found) / count, above=sum(e.above for e in found) / count)


def _kin(experiment: Experiment, job: JobRecord) -> list[Hashable]:
    """Return the groups whose launches vary alike, the closest first. One method says nothing of another."""
    setup = job.model, job.engine, experiment.fingerprint.get("device"), job.method, experiment.is_search
    return [(setup, job.workload, str(experiment.load)), (setup, job.workload), setup]
