"""GPU time: what launches took, and what planned ones will take."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from specdec_bench.analysis.experiments import grouped
from specdec_bench.analysis.jobs import Job

_COMPARABLE = ("model", "engine", "workload", "concurrency", "request_rate")


def gpu_hours(jobs: Iterable[Job]) -> float:
    """Of start-ups and timed requests. Warm-up and parity passes are not in it."""
    hours = 0.0
    for launch in grouped((job for job in jobs if job.provenance), lambda job: job["launch_id"]).values():
        seconds = (launch[0].provenance.get("startup_s") or 0) + sum(job["duration_s"] or 0 for job in launch)
        hours += seconds * (launch[0].settings.get("gpus") or 0) / 3600
    return hours


class Durations:
    """From finished jobs of the same model, engine, workload and load."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        done = (job for job in jobs if job.done and job["duration_s"] and job["requests"])
        self._alike = grouped(done, lambda job: tuple(job[column] for column in _COMPARABLE))

    def of_launch(self, jobs: Sequence[tuple[dict[str, Any], int]]) -> float | None:
        """Seconds, for jobs given by their columns and their number of turns. None if one has nothing comparable."""
        seconds, startups = 0.0, []
        for columns, turns in jobs:
            if not (alike := self._alike.get(tuple(columns[column] for column in _COMPARABLE))):
                return None
            distances = {job: abs(job["draft_length"] - columns["draft_length"]) for job in alike}
            least = min(distances.values())
            nearest = [job for job in alike if distances[job] == least]
            seconds += turns * fmean(job["duration_s"] / job["requests"] for job in nearest)
            startups += [job.provenance.get("startup_s") or 0 for job in nearest]
        return seconds + fmean(startups)
