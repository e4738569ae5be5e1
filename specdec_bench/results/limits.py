"""Whether requests kept their latency limits. This is stored with a job, and derived again when limits change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specdec_bench.cells.schema import Limits
from specdec_bench.results.records import LARGEST_RATIO, JobRecord

TIMING_COLUMNS = ["turn", "start_s", "ttft_ms", "e2e_ms", "output_tokens"]

Times = NDArray[np.float64]


@dataclass(frozen=True)
class RequestTimes:
    """A failed request's latencies are NaN."""

    turn: Times
    start_s: Times
    ttft_ms: Times
    e2e_ms: Times
    output_tokens: Times

    @classmethod
    def of(cls, columns: Any) -> "RequestTimes":
        return cls(*(np.array(columns[name], dtype=float) for name in TIMING_COLUMNS))

    @property
    def good(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.e2e_ms)

    @property
    def conversations(self) -> int:
        return int(np.sum(self.good & ~(self.turn > 0)))

    @property
    def tpot_ms(self) -> Times:
        return (self.e2e_ms - self.ttft_ms) / np.where(self.output_tokens > 1, self.output_tokens - 1, np.nan)

    def limit_ratios(self, limits: Limits) -> Times:
        """Return each request's latency over its limit, for the limit that it is furthest along."""
        ratios = [np.nan_to_num(getattr(self, name)) / most for name, most in limits.latencies.items()]
        return np.where(self.good, np.minimum(np.max(ratios, axis=0), LARGEST_RATIO), LARGEST_RATIO)


def add_attainment(job: JobRecord, timings: RequestTimes) -> None:
    job.attainment = job.limit_ratio = job.goodput_requests_per_s = job.goodput_tokens_per_s = None
    if not ((limits := job.settings.limits) and len(timings.start_s)):
        return
    ratios = timings.limit_ratios(limits)
    kept = ratios <= 1
    job.attainment = float(kept.mean())
    job.limit_ratio = float(np.sort(ratios)[-1 - limits.misses_allowed(len(ratios))])
    if job.duration_s:
        job.goodput_requests_per_s = int(kept.sum()) / job.duration_s
        job.goodput_tokens_per_s = float(timings.output_tokens[kept].sum()) / job.duration_s
