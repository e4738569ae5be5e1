"""How much launches of the same settings differ: learned from repeats of comparable jobs, or else a default."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache

import numpy as np

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.intervals import Spread
from specdec_bench.analysis.pairing import PromptSums
from specdec_bench.grouping import grouped

SPECULATIVE_DEVIATION, BASELINE_DEVIATION = 0.15, 0.04
"""These standard deviations of a launch's log speed were seen on H200s. See docs/reports.md."""
_DEFAULT_FREEDOM = 20
_DEFAULT_WEIGHT = 2
"""Repeats that vary as much as the default says count as this many more. Calmer ones get less and less of it."""


class Variation:
    def __init__(self, experiments: Sequence[Experiment], sums: PromptSums) -> None:
        self._sums = sums
        self._kin = {choice: list(_kin(each, choice)) for each in experiments for choice in each.choices}
        repeated = [(key, choice) for choice, keys in self._kin.items() if len(choice.done) > 1 for key in keys]
        self._repeated = {key: [c for _, c in same] for key, same in grouped(repeated, lambda each: each[0]).items()}
        self._squares, self._learned = cache(self._find_squares), cache(self._learn)

    def of(self, choice: Choice, metric: str) -> Spread:
        default = _default_deviation(choice, metric) ** 2
        learned = (self._learned(key, metric, default) for key in self._kin[choice] if key in self._repeated)
        return next(filter(None, learned), Spread(default, _DEFAULT_FREEDOM, learned=False))

    def _learn(self, key: Hashable, metric: str, default: float) -> Spread | None:
        found = {choice: each for choice in self._repeated[key] if (each := self._squares(choice, metric))}
        if not found:
            return None
        variance = sum(squares for squares, _ in found.values()) / sum(freedom for _, freedom in found.values())
        # The loads of one launch share its luck, so they are no further repeats.
        by_launch = grouped(found, lambda choice: (choice.first.launch_id, choice.first.folder))
        freedom = sum(max(found[choice][1] for choice in same) for same in by_launch.values())
        weight = _DEFAULT_WEIGHT * min(1.0, variance / default) if default else 0.0
        pooled = (freedom * variance + weight * default) / (freedom + weight)
        return Spread(pooled, freedom + weight, against_baseline=all(map(_shares_arrivals, found)))

    def _find_squares(self, choice: Choice, metric: str) -> tuple[float, int] | None:
        """Return the sum of squares of its repeats, and their degrees of freedom."""
        if metric == "capacity":
            logs = np.log([job.capacity.value for job in choice.done if job.capacity and job.capacity.state == "found"])
            return (float(logs.var()) * len(logs), len(logs) - 1) if len(logs) > 1 else None
        paired = _shares_arrivals(choice) and metric != "acceptance"
        ours, theirs = (list(choice.baselines), list(choice.baselines.values())) if paired else (choice.done, [])
        squares, freedom = 0.0, 0
        for block in self._sums.pair(ours, theirs).blocks:
            if (levels := block.levels(metric)) is not None:
                logs = np.log(levels[: len(block.ours)] / levels[len(block.ours) :] if paired else levels)
                squares, freedom = squares + float(logs.var()) * len(logs), freedom + len(logs) - 1
        return (squares, freedom) if freedom else None


def _shares_arrivals(choice: Choice) -> bool:
    """At a request rate, the jobs of one repeat get the same arrival times, which move every figure."""
    return bool(choice.first.request_rate) and len(choice.baselines) > 1


def _kin(experiment: Experiment, choice: Choice) -> Iterator[Hashable]:
    """Yield the groups whose launches vary alike, the closest first. One method says nothing of another."""
    job = choice.first
    yield experiment, choice.family
    yield experiment, job.method
    yield job.model, job.engine, experiment.fingerprint.get("device"), job.concurrency, job.request_rate, job.method


def _default_deviation(choice: Choice, metric: str) -> float:
    if metric == "acceptance":
        return 0.0
    return SPECULATIVE_DEVIATION if choice.draft_length or metric == "ttft" else BASELINE_DEVIATION
