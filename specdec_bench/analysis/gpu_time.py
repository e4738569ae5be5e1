"""GPU time: what launches took, and what planned ones will take."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord


def gpu_hours(jobs: Iterable[JobRecord]) -> float:
    """Of jobs that were stored without their phases, only start-ups and timed requests are known."""
    hours = 0.0
    for launch in grouped((job for job in jobs if job.provenance), lambda job: job.launch_id).values():
        seconds = sum(seconds_by_phase(launch).values())
        seconds = seconds or _startup_s(launch[0]) + sum(job.duration_s or 0 for job in launch)
        hours += seconds * launch[0].settings.gpus / 3600
    return hours


def seconds_by_phase(jobs: Iterable[JobRecord]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for phase, seconds in (item for job in jobs if job.provenance for item in job.provenance.phases_s.items()):
        totals[phase] = totals.get(phase, 0) + seconds
    return totals


class Durations:
    """Durations are estimated from finished jobs of the same model, engine, workload and load."""

    def __init__(self, jobs: Iterable[JobRecord]) -> None:
        done = (job for job in jobs if job.done and job.duration_s and job.requests)
        self._alike = grouped(done, _comparable)

    def of_launch(self, jobs: Sequence[tuple[JobRecord, int]]) -> float | None:
        """Return the seconds for jobs given with their number of turns, or None if one has nothing comparable."""
        seconds, startups = 0.0, []
        for planned, turns in jobs:
            if not (alike := self._alike.get(_comparable(planned))):
                return None
            distances = {job: abs(job.draft_length - planned.draft_length) for job in alike}
            least = min(distances.values())
            nearest = [job for job in alike if distances[job] == least]
            if planned.settings.load.duration_s:
                whole = grouped(nearest, lambda job: job.search_id or job.key)
                seconds += sum(job.duration_s or 0 for job in nearest) / len(whole)
            else:
                seconds += turns * fmean((job.duration_s or 0) / (job.requests or 1) for job in nearest)
            startups += [_startup_s(job) for job in nearest]
        return seconds + fmean(startups)


def _comparable(job: JobRecord) -> tuple[object, ...]:
    load = job.settings.load
    return job.model, job.engine, job.workload, load.duration_s, load.searched or (job.concurrency, job.request_rate)


def _startup_s(job: JobRecord) -> float:
    return (job.provenance.startup_s if job.provenance else None) or 0
