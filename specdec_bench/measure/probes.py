"""Turn a planned search into probes, each a stored job. The last takes the search's own id, which finishes it."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from specdec_bench.cells.schema import Workload
from specdec_bench.grouping import grouped
from specdec_bench.measure.searching import Likeness, LoadSearch
from specdec_bench.planning.identity import experiment_key, series_key
from specdec_bench.planning.loads import load_at, with_mean_rate
from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.attempts import Attempts
from specdec_bench.results.capacity import read_capacity
from specdec_bench.results.parts import latest_part, list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, JobSettings, differences

_USUAL_STARTS = {"concurrency": 16, "request_rate": 4, "speed": 1}
_SHIFT = 0.05
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_BROKEN = 3
_MAY_BE_OVERLOAD = ("engine", "requests")


class Probes:
    def __init__(self, search: Job, launch: Launch, folder: Path, fingerprint: Fingerprint) -> None:
        """Stored probes of the same search are taken up, as far as they ran on the same engine."""
        self._search, self._folder, parts = search, folder, list_parts(folder)
        self._conversations = launch.prompts[search.prompts_hash]
        self._search_id = f"{search.job_id}-{len(Attempts.read(parts.get(search.job_id, [])).done)}"
        stored = (latest_part(folder, self._probe_id(number)) for number in itertools.count(1))
        records = (part.record() for part in itertools.takewhile(bool, stored) if part)
        self._made = list(itertools.takewhile(lambda job: not differences(job.fingerprint, fingerprint), records))
        if not any(job.done for job in self._made):  # A search that never worked begins anew.
            self._made = []
        others = [job for found in parts.values() if (job := found[-1].record()).search_id != self._search_id]
        self._steps = search_for(search.workload, search.settings, search.repeat, others)

    def next(self) -> tuple[Job, JobRecord]:
        load = self._next_load() or self._made[-1].settings.load.size
        sized = with_mean_rate(load_at(self._search.workload, load, self._search.load), self._conversations)
        job = self._search.model_copy(update={"load": sized})
        record = job.record()
        record.search_id, record.probe = self._search_id, len(self._made) + 1
        return job, record

    def add(self, probe: JobRecord) -> bool:
        """Return whether it is the last. Any other gets an id of its own."""
        probe.status = probe.status or "done"
        self._made.append(probe)
        overloaded = probe.error_kind in _MAY_BE_OVERLOAD and probe.requests
        if (probe.error and not overloaded) or self._next_load() is None:
            return True
        probe.job_id, probe.baseline_id = self._probe_id(len(self._made)), None
        return False

    def _next_load(self) -> float | None:
        """A load that breaks the engine misses the limits. But only a probe that worked can finish a search."""
        results = [job.load_result for job in self._made]
        kept = max((each.load for each in results if each.kept), default=None)
        if not kept and sum(not job.done for job in self._made) >= _MOST_BROKEN:
            return None
        if len(results) > self._steps.most_probes:
            return None
        return self._steps.next_load(results) or (None if self._made[-1].done else kept)

    def _probe_id(self, number: int) -> str:
        return f"{self._search_id.replace('-', '_')}_{number}"


def search_for(workload: Workload, own: JobSettings, repeat: int, stored: Sequence[JobRecord]) -> LoadSearch:
    """Begin at the capacity of the most similar setting that has one."""
    is_concurrency, found = workload.load_key == "concurrency", []
    for same in grouped((job for job in stored if job.search_id), lambda job: job.search_id).values():
        other, kept = same[0].settings, read_capacity([job.load_result for job in same], is_concurrency).kept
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


def probe_outcome(probe: JobRecord) -> str:
    if probe.left_early:
        return "over the limits, so left early"
    if probe.keeps_up is False:
        return "the engine cannot keep up"
    share = f"{math.floor((probe.attainment or 0) * 1000) / 10:g}% within the limits"
    return share if probe.load_result.kept else f"only {share}"
