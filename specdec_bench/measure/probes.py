"""Turn a planned search into probes, each a stored job. The last takes the search's own id, which finishes it."""

import itertools
import math
from pathlib import Path

from specdec_bench.capacity.estimate import load_result
from specdec_bench.capacity.load_search import search_for
from specdec_bench.planning.loads import load_at, with_mean_rate
from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.attempts import Attempts
from specdec_bench.results.parts import latest_part, list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, differences

_MOST_BROKEN = 3
_MAY_BE_OVERLOAD = ("engine", "requests")


class Probes:
    def __init__(self, search: Job, launch: Launch, folder: Path, fingerprint: Fingerprint) -> None:
        """Stored probes of the same search are taken up, as far as they ran on the same engine."""
        self._search, self._folder, parts = search, folder, list_parts(folder)
        self._conversations = launch.prompts[search.prompts_hash]
        self._search_id = f"{search.job_id}-{len(Attempts(parts.get(search.job_id, [])).done)}"
        stored = (latest_part(folder, probe_id(self._search_id, number)) for number in itertools.count(1))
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
        probe.job_id, probe.baseline_id = probe_id(self._search_id, len(self._made)), None
        return False

    def _next_load(self) -> float | None:
        """A load that breaks the engine misses the limits. But only a probe that worked can finish a search."""
        results = [load_result(job) for job in self._made]
        kept = max((each.load for each in results if each.kept), default=None)
        if not kept and sum(not job.done for job in self._made) >= _MOST_BROKEN:
            return None
        if len(results) > self._steps.most_probes:
            return None
        return self._steps.next_load(results) or (None if self._made[-1].done else kept)


def probe_id(search_id: str, number: int) -> str:
    return f"{search_id.replace('-', '_')}_{number}"


def probe_outcome(probe: JobRecord) -> str:
    if probe.left_early:
        return "stopped early, over the limits"
    if probe.keeps_up is False:
        return "the engine cannot keep up"
    share = f"{math.floor((probe.attainment or 0) * 1000) / 10:g}% within the limits"
    return share if load_result(probe).kept else f"only {share}"
