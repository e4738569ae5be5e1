"""Choose the next load of a search for capacity. The choice depends only on stored results, so a search resumes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from specdec_bench.capacity.estimate import LoadResult, load_result, read_capacity
from specdec_bench.cells.schema import Workload
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key, series_key
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import JobSettings

Likeness = Literal["same", "alike", "other"]
_CLOSE = 1.06
"""The search has its answer when a load that keeps the limits and one that does not are this close."""
_CONFIRMED_WITHIN = 1.3
_STRIDES = {"same": (1.08, 1.25, 2, 6), "alike": (1.2, 1.6, 3, 8), "other": (1.7, 2.5, 5, 8), None: (6, 6, 8, 8)}
"""Until the capacity is bracketed, loads move by these factors. The key says what the first load was taken from."""
_USUAL_STARTS = {"concurrency": 16, "request_rate": 4, "speed": 1}
_SHIFT = 0.05
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class LoadSearch:
    is_concurrency: bool
    lowest: float
    highest: float
    start: float
    most_probes: int
    likeness: Likeness | None = None
    """The start is the capacity of the `same` setting, of one that is `alike`, or of some `other`."""

    def next_load(self, results: Sequence[LoadResult]) -> float | None:
        if not results:
            return self._allowed(self.start)
        if (left := self.most_probes - len(results)) <= 0:
            return None
        found = read_capacity(results, self.is_concurrency)
        if found.kept and found.missed:
            load = self._within(results, found.kept, found.missed) or self._beside(results, found.kept, found.missed)
        else:
            load = self._further(results, found.kept, found.missed, left)
        return None if load is None or any(each.load == load for each in results) else load

    def _allowed(self, load: float) -> float:
        return min(max(round(load) if self.is_concurrency else float(f"{load:.3g}"), self.lowest), self.highest)

    def _further(self, results: Sequence[LoadResult], kept: float | None, missed: float | None, left: int) -> float:
        """The last probe goes to the end of the range, so that the search can say that it reached it."""
        strides = _STRIDES[self.likeness]
        stride = strides[min(len(results), len(strides)) - 1]
        if kept:
            ordered = sorted(results, key=lambda each: each.load)
            reach = self._where_limit_is_met(*ordered[-2:]) if len(ordered) > 1 else math.inf
            load = min(max(1.1 * reach, kept * min(stride, 1.5)), kept * stride)
            return self._allowed(max(load, kept + self.is_concurrency) if left > 1 else self.highest)
        assert missed
        load = min(missed / min(stride, 4), missed - self.is_concurrency, 0.7 * _service_rate(results))
        return self._allowed(load if left > 1 else self.lowest)

    def _within(self, results: Sequence[LoadResult], kept: float, missed: float) -> float | None:
        if missed <= _CLOSE * kept or missed - kept <= self.is_concurrency:
            return None
        by_load = {each.load: each for each in results}
        top = max(min(missed, _service_rate(results)), kept * _CLOSE)
        guess = min(max(self._where_limit_is_met(by_load[kept], by_load[missed]), kept), top)
        # Latency often jumps, so a guess from it is only trusted to shift the middle.
        share = min(max(math.log(guess / kept) / math.log(top / kept), 0.4), 0.7 if top == missed else 0.8)
        step = self.is_concurrency
        return self._allowed(min(max(kept * (top / kept) ** share, kept + step), missed - step))

    def _beside(self, results: Sequence[LoadResult], kept: float, missed: float) -> float | None:
        """One unlucky probe must not decide, so each end of the bracket needs a second result that agrees."""
        step = self.is_concurrency
        top = max(missed, *(each.load for each in results if each.kept))
        if not any(not e.kept and top < e.load <= max(top * _CONFIRMED_WITHIN, top + step) for e in results):
            return self._allowed(max(top * _CLOSE, top + step))
        if not any(e.kept and min(kept / _CONFIRMED_WITHIN, kept - step) <= e.load < kept for e in results):
            return self._allowed(min(kept / _CLOSE, kept - step))
        return None

    def _where_limit_is_met(self, lighter: LoadResult, heavier: LoadResult) -> float:
        """Latency is about a line in the concurrency. In a rate, its reciprocal is, as in a simple queue."""
        first, second = (max(each.limit_ratio, 1e-9) for each in (lighter, heavier))
        if second <= first:
            return math.inf
        share = (1 - first) / (second - first) * (1 if self.is_concurrency else second)
        return lighter.load + share * (heavier.load - lighter.load)


def _service_rate(results: Sequence[LoadResult]) -> float:
    """An engine finishes a little more with a longer queue, so the lightest overload is the one to go by."""
    known = [(each.load, each.service_rate) for each in results if each.service_rate]
    return min(known)[1] if known else math.inf


def search_for(workload: Workload, own: JobSettings, repeat: int, stored: Sequence[JobRecord]) -> LoadSearch:
    """Begin at the capacity of the most similar setting that has one."""
    is_concurrency, found = workload.load_key == "concurrency", []
    for same in grouped((job for job in stored if job.search_id), lambda job: job.search_id).values():
        other, kept = same[0].settings, read_capacity([load_result(job) for job in same], is_concurrency).kept
        if kept and (other.load.searched, other.prompts_hash) == (own.load.searched, own.prompts_hash):
            apart = abs(same[0].draft_length - (own.speculation.draft_length or 0))
            like: Likeness = "other" if series_key(other) != series_key(own) else "alike" if apart else "same"
            like = (
                like
                if [vars(other.limits), vars(other.sampling)] == [vars(own.limits), vars(own.sampling)]
                else "other"
            )
            found.append(((like == "other", experiment_key(other) != experiment_key(own), apart), kept, like))
    likeness: Likeness | None = "other" if workload.search_start else None
    start = workload.search_start or _USUAL_STARTS[workload.load_key]
    if found:
        _, start, likeness = min(found)
    # Each repeat probes other loads, so that the error of the steps averages out too.
    start *= math.exp(_SHIFT * ((repeat * _GOLDEN + 0.5) % 1 - 0.5))
    return LoadSearch(is_concurrency, *workload.search_range, start, workload.search_probes, likeness)
