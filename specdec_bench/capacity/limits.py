"""Judge jobs by their requests, pooled over launches: which limits they break, and at which loads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from specdec_bench.capacity.backlog import add_keeping_up, is_overloaded
from specdec_bench.capacity.estimate import LoadResult, load_result
from specdec_bench.cells.schema import Limits
from specdec_bench.results.limits import TIMING_COLUMNS, RequestTimes
from specdec_bench.results.records import LARGEST_RATIO, JobRecord
from specdec_bench.results.schema import KEY

_QUEUED_SHARE = 0.3


@dataclass(frozen=True)
class LimitMargin:
    figure: str
    """This is `attainment`, or a latency column of the jobs table."""
    value: float | None
    limit: float
    ratio: float
    """The latency that decides is this many times its limit."""


class LimitChecker:
    def __init__(self, requests: pd.DataFrame, given: Mapping[str, float] | None) -> None:
        self._requests, self._given = requests, given

    def further(self, job: JobRecord) -> Mapping[str, float]:
        """Return the limits of `--limit`, as given or else as stored. They count beside a cell's own."""
        return (job.goal.limits or {}) if self._given is None else self._given

    @cached_property
    def _table(self) -> tuple[np.ndarray[Any, Any], dict[tuple[Any, ...], Any]]:
        table = self._requests.reindex(columns=[*KEY, "status", *TIMING_COLUMNS])
        table[["ttft_ms", "e2e_ms"]] = table[["ttft_ms", "e2e_ms"]].where(table["status"] != "failed")
        rows = table.groupby(KEY, dropna=False).indices
        by_key = {tuple(None if pd.isna(part) else part for part in key): each for key, each in rows.items()}  # type: ignore[attr-defined]
        return table[TIMING_COLUMNS].to_numpy(dtype=float), by_key

    def timings(self, jobs: Sequence[JobRecord]) -> RequestTimes:
        values, rows = self._table
        return RequestTimes(
            *values[np.concatenate([np.empty(0, int), *(rows[j.key] for j in jobs if j.key in rows)])].T
        )

    def add_keeping_up(self, jobs: Sequence[JobRecord]) -> None:
        """Jobs of earlier releases were stored without it."""
        for job in jobs:
            if job.done and job.request_rate and job.keeps_up is None and not job.search_id:
                add_keeping_up(job, self.timings([job]))

    def latency(self, jobs: Sequence[JobRecord], column: str) -> float | None:
        """Where the requests do not give the figure, as for steps, the worst launch's stands in."""
        name, _, statistic = column.rpartition("_")
        values = getattr(self.timings(jobs), name, np.empty(0))
        if len(values := values[~np.isnan(values)]):
            return float(values.mean() if statistic == "mean" else np.percentile(values, int(statistic[1:])))
        return max((value for job in jobs if (value := getattr(job, column)) is not None), default=None)

    def attainment(self, jobs: Sequence[JobRecord], limits: Limits) -> LimitMargin:
        ratios = np.sort(self.timings(jobs).limit_ratios(limits))
        if not len(ratios):
            return LimitMargin("attainment", None, limits.attainment, LARGEST_RATIO)
        ratio = float(ratios[-1 - limits.misses_allowed(len(ratios))])
        return LimitMargin("attainment", float(np.mean(ratios <= 1)), limits.attainment, ratio)

    def tightest(self, jobs: Sequence[JobRecord], limits: Limits | None) -> LimitMargin | None:
        """Return the limit that the jobs are nearest to or furthest over."""
        found = [self.attainment(jobs, limits)] if limits else []
        for column, most in self.further(jobs[0]).items():
            value = self.latency(jobs, column)
            found.append(LimitMargin(column, value, most, math.inf if value is None else value / most))
        return max(found, key=lambda each: each.ratio, default=None)

    def _users_only_wait(self, jobs: Sequence[JobRecord], limits: Limits | None) -> bool:
        """A limit on TPOT alone is kept by any number of users who queue. They are not served."""
        names = [*(limits.latencies if limits else ()), *self.further(jobs[0])]
        if (jobs[0].concurrency or 0) < 2 or any(name.startswith(("ttft", "e2e")) for name in names):
            return False
        times = self.timings(jobs)
        ttft_ms, e2e_ms = times.ttft_ms[times.good], times.e2e_ms[times.good]
        return bool(len(ttft_ms) and ttft_ms.mean() - ttft_ms.min() > _QUEUED_SHARE * e2e_ms.mean())

    def bound(self, jobs: Sequence[JobRecord], limits: Limits | None) -> str:
        """Say what kept this load from being carried: a latency, or one of the other values of `bound`."""
        times = self.timings(jobs)
        if any(job.rate_limited_requests and job.settings.engine.url for job in jobs):
            return "quota"
        if is_overloaded(jobs) or not (margin := self.tightest(jobs, limits)) or margin.ratio <= 1:
            return "queue"
        if margin.figure != "attainment" or not limits:
            return margin.figure
        misses = {name: np.sum(getattr(times, name) > most) for name, most in limits.latencies.items()}
        misses["failures"] = np.sum(~times.good)
        return max(misses, key=misses.__getitem__)

    def load_result(self, jobs: Sequence[JobRecord], limits: Limits | None) -> LoadResult:
        """The jobs are of one setting at one load."""
        tightest = self.tightest(jobs, limits)
        ratio = min(tightest.ratio, LARGEST_RATIO) if tightest else 0.0
        kept = ratio <= 1 and not is_overloaded(jobs) and all(job.done and not job.left_early for job in jobs)
        kept = kept and not self._users_only_wait(jobs, limits)
        return replace(load_result(jobs[0]), kept=kept, limit_ratio=ratio, requests=sum(j.requests or 0 for j in jobs))
