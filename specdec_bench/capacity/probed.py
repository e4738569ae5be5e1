"""The loads that one launch of a setting was given, and the capacity that they show."""

from collections.abc import Sequence
from dataclasses import dataclass

from specdec_bench.capacity.estimate import Capacity, read_capacity
from specdec_bench.capacity.limits import LimitChecker
from specdec_bench.cells.schema import Limits
from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord


@dataclass(frozen=True)
class ProbedLoads:
    probes: Sequence[JobRecord]
    capacity: Capacity | None = None
    """It is None if a search is unfinished, met a quota, or tried nothing light enough for the limits of `--limit`."""
    bound: str | None = None
    """This kept the next heavier load from being carried."""
    listed: bool = False
    """The loads come from the cell's list, with their repeats pooled, and not from a search."""

    @property
    def at_capacity(self) -> list[JobRecord]:
        """Return the jobs at the highest load that kept the limits."""
        kept = self.capacity and self.capacity.kept
        return [probe for probe in self.probes if probe.done and probe.settings.load.size == kept]

    @property
    def ran_out(self) -> bool:
        """Say whether a search used up its probes while the loads around its capacity were still far apart."""
        is_wide = not self.listed and self.capacity is not None and self.capacity.is_wide
        return is_wide and len(self.probes) >= self.probes[-1].settings.workload.search_probes

    @property
    def deciding(self) -> list[JobRecord]:
        ends = (self.capacity.kept, self.capacity.missed) if self.capacity else ()
        return [probe for probe in self.probes if probe.settings.load.size in ends]


def read_searches(jobs: Sequence[JobRecord], checker: LimitChecker) -> dict[JobRecord, ProbedLoads]:
    """The key of a search is its last probe, which has the planned id and the baseline, or else its planned job."""
    earlier = grouped((job for job in jobs if job.is_earlier_probe), lambda job: (job.folder, job.search_id))
    unfinished = {(same[0].folder, same[0].planned_id): same for same in earlier.values()}
    found = {}
    for job in (job for job in jobs if job.settings.load.searched and not job.is_earlier_probe):
        if not job.search_id:
            found[job] = ProbedLoads(unfinished.get((job.folder, job.job_id), []))
            continue
        by_number = {each.probe or 0: each for each in [*earlier.get((job.folder, job.search_id), []), job]}
        probes = [by_number[number] for number in sorted(by_number) if number <= (job.probe or 0)]
        own = _read([[probe] for probe in probes], job.settings.limits, checker, listed=False)
        lightest = own.capacity.value if own.capacity and own.capacity.state == "none" else 0
        is_untried = checker.further(job) and lightest > job.settings.workload.search_range[0]
        found[job] = own if job.done and len(probes) == job.probe and not is_untried else ProbedLoads(probes)
    return found


def read_listed(by_load: Sequence[Sequence[JobRecord]], limits: Limits | None, checker: LimitChecker) -> ProbedLoads:
    if not any(job.done for jobs in by_load for job in jobs):
        return ProbedLoads([job for jobs in by_load for job in jobs], listed=True)
    return _read(by_load, limits, checker, listed=True)


def _read(
    by_load: Sequence[Sequence[JobRecord]], limits: Limits | None, checker: LimitChecker, listed: bool
) -> ProbedLoads:
    results, probes = [checker.load_result(jobs, limits) for jobs in by_load], [job for jobs in by_load for job in jobs]
    capacity = read_capacity(results, probes[0].settings.load.key == "concurrency", listed)
    missed = [job for job in probes if job.settings.load.size == capacity.missed]
    bound = checker.bound(missed, limits) if missed else None
    return ProbedLoads(probes, None if bound == "quota" else capacity, bound, listed)


def rate_at(probe: JobRecord, load: float) -> float:
    """Return the request rate that a probe would have at another rate or speed."""
    return (probe.request_rate or 0) * load / probe.settings.load.size
