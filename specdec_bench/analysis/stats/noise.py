"""How much launches of the same settings differ: learned from repeats of comparable jobs, or else a default."""

import statistics
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.stats.estimate import Estimate, joined
from specdec_bench.analysis.stats.pairing import PromptSums
from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord

SPECULATIVE_DEVIATION, BASELINE_DEVIATION = 0.15, 0.04
"""These standard deviations of a launch's log speed were seen on H200s. See docs/reports.md."""
_DEFAULT_FREEDOM = 20
_DEFAULT_WEIGHT = 2
"""Repeats that vary as much as the default says count as this many more. Calmer ones get less and less of it."""


NOISE_PRIOR = {0.003: 0.15, 0.01: 0.4, 0.02: 0.22, 0.04: 0.11, 0.08: 0.06, 0.16: 0.05, 0.3: 0.01}
"""In the model of draft lengths, each such deviation has this chance before anything is measured."""
LEAST_DEVIATION = 0.003
"""A trend takes its runs to vary by at least this."""
_WELL_KNOWN = 50
"""These degrees of freedom go with an error that was not estimated from repeats."""


@dataclass(frozen=True, slots=True)
class LaunchVariance:
    """This is the variance between launches of the same settings, and how well it is known."""

    variance: float
    freedom: float
    learned: bool = True
    against_baseline: bool = False
    """It was learned from ratios, so the baseline's luck is in it."""


class LaunchNoise:
    def __init__(self, experiments: Sequence[Experiment], sums: PromptSums, earlier: "LaunchNoise | None") -> None:
        """Jobs without repeats take what the `earlier` results have learned, as a verification does from its cell."""
        self._sums, self._earlier = sums, earlier
        kin = {choice: list(_kin(each, choice)) for each in experiments for choice in each.choices}
        self._kin = {job: keys for choice, keys in kin.items() for job in choice.jobs}
        repeated = [(key, choice) for choice, keys in kin.items() if len(choice.done) > 1 for key in keys]
        self._repeated = {key: [c for _, c in same] for key, same in grouped(repeated, lambda each: each[0]).items()}
        self._squares, self._learned = cache(self._find_squares), cache(self._learn)

    def of(self, choice: Choice, metric: str) -> LaunchVariance:
        if (probed := choice.searches.get(choice.first)) and probed.listed:
            launched = probed.at_capacity or [next(probe for probe in probed.probes if probe.done)]
            of_speed = self.of(Choice(launched), "decode")
            return LaunchVariance(of_speed.variance / len(launched), of_speed.freedom, learned=False)
        default = _default_deviation(choice, metric) ** 2
        found = self._from_repeats(choice.first, metric, default)
        if not found and self._earlier:
            found = self._earlier._from_alike(choice.first, metric, default)
        return found or LaunchVariance(default, _DEFAULT_FREEDOM, learned=False)

    def capacity(self, choice: Choice, variance: LaunchVariance) -> Estimate | None:
        """Repeats of a search show chance too. A variance that was not learned from them is one of speed."""
        if len(found := choice.capacities) < max(len(choice.done), 1):
            return None
        count, chance = len(found), statistics.fmean(each.error**2 for each in found)
        if variance.learned:
            parts = [(variance.variance, variance.freedom), (max(chance - variance.variance, 0), _WELL_KNOWN)]
        else:
            sensitivity = statistics.fmean(each.sensitivity for each in found)
            parts = [(variance.variance * sensitivity**2, variance.freedom), (chance, _WELL_KNOWN)]
        ramp = statistics.fmean(each.ramp_error for each in found) ** 2, _WELL_KNOWN
        value = round(statistics.geometric_mean(each.value for each in found), 9)
        estimate = joined(value, [*((part / count, freedom) for part, freedom in parts), ramp])
        # Half an interval is two errors. The part of it that would leave a bracket as it is does not count.
        spared = min(each.headroom * each.sensitivity for each in found) / 2
        estimate = replace(estimate, error=max(estimate.error - spared, estimate.error / 10)) if spared else estimate
        return replace(estimate, below=sum(e.below for e in found) / count, above=sum(e.above for e in found) / count)

    def _from_repeats(self, job: JobRecord, metric: str, default: float) -> LaunchVariance | None:
        learned = (self._learned(key, metric, default) for key in self._kin[job] if key in self._repeated)
        return next(filter(None, learned), None)

    def _from_alike(self, job: JobRecord, metric: str, default: float) -> LaunchVariance | None:
        """Take the same method at the same load, or at the next heavier one."""
        size, kind = job.settings.load.size, _kind(job)
        alike = (each for each in self._kin if _kind(each) == kind and each.settings.load.size >= size)
        nearest = min(alike, key=lambda each: each.settings.load.size, default=None)
        return self._from_repeats(nearest, metric, default) if nearest else None

    def _learn(self, key: Hashable, metric: str, default: float) -> LaunchVariance | None:
        found = {choice: each for choice in self._repeated[key] if (each := self._squares(choice, metric))}
        if not found:
            return None
        variance = sum(squares for squares, _ in found.values()) / sum(freedom for _, freedom in found.values())
        # The loads of one launch share its luck, so they are no further repeats.
        by_launch = grouped(found, lambda choice: (choice.first.launch_id, choice.first.folder))
        freedom = sum(max(found[choice][1] for choice in same) for same in by_launch.values())
        weight = _DEFAULT_WEIGHT * min(1.0, variance / default) if default else 0.0
        pooled = (freedom * variance + weight * default) / (freedom + weight)
        return LaunchVariance(pooled, freedom + weight, against_baseline=all(map(_shares_arrivals, found)))

    def _find_squares(self, choice: Choice, metric: str) -> tuple[float, int] | None:
        """Return the sum of squares of its repeats, and their degrees of freedom."""
        if metric == "capacity":
            logs = np.log([each.value for each in choice.capacities if each.state == "found"])
            return (float(logs.var()) * len(logs), len(logs) - 1) if len(logs) > 1 else None
        paired = _shares_arrivals(choice) and metric != "acceptance"
        ours, theirs = (list(choice.baselines), list(choice.baselines.values())) if paired else (choice.done, [])
        squares, freedom = 0.0, 0
        for block in self._sums.pair(ours, theirs).blocks:
            if figures := block.figures(metric):
                levels = figures[0]
                logs = np.log(levels[: len(block.ours)] / levels[len(block.ours) :] if paired else levels)
                squares, freedom = squares + float(logs.var()) * len(logs), freedom + len(logs) - 1
        return (squares, freedom) if freedom else None


def _shares_arrivals(choice: Choice) -> bool:
    """At a request rate, the jobs of one repeat get the same arrival times, which move every figure."""
    return bool(choice.settings.load.request_rate) and len(choice.baselines) > 1


def _kin(experiment: Experiment, choice: Choice) -> Iterator[Hashable]:
    """Yield the groups whose launches vary alike, the closest first. One method says nothing of another."""
    job = choice.first
    yield experiment, choice.family
    yield experiment, job.method
    load = experiment.load.concurrency, experiment.load.request_rate
    yield job.model, job.engine, experiment.fingerprint.get("device"), load, job.method


def _kind(job: JobRecord) -> Hashable:
    return job.model, job.engine, job.workload, job.method, job.settings.load.key


def _default_deviation(choice: Choice, metric: str) -> float:
    if metric == "acceptance":
        return 0.0
    return SPECULATIVE_DEVIATION if choice.draft_length or metric == "ttft" else BASELINE_DEVIATION
