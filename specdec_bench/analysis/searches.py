"""Make one record stand for all the loads from which a capacity is read. It is then paired and pooled like any job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.service import Service
from specdec_bench.cells.schema import Limits
from specdec_bench.grouping import grouped
from specdec_bench.results.capacity import read_capacity
from specdec_bench.results.records import JobRecord


def with_searches_joined(jobs: Sequence[JobRecord], service: Service, more: Mapping[str, float]) -> Iterator[JobRecord]:
    """`more` are the limits of `--limit`, which count beside those that steered the search."""
    earlier = grouped((job for job in jobs if job.is_earlier_probe), lambda job: (job.folder, job.search_id))
    unfinished = {(same[0].folder, same[0].planned_id): same for same in earlier.values()}
    for job in jobs:
        if not job.search_id:
            begun = unfinished.get((job.folder, job.job_id)) if job.settings.load.searched and not job.done else None
            yield replace(job, probes=begun) if begun else job
        elif not job.is_earlier_probe:
            own = [
                each for each in earlier.get((job.folder, job.search_id), []) if (each.probe or 0) < (job.probe or 0)
            ]
            probes = sorted({each.probe: each for each in [*own, job]}.values(), key=lambda each: each.probe or 0)
            yield _standing_for(job, [[probe] for probe in probes], service, job.settings.limits, more)


def bracket_of(sweep: LoadSweep, service: Service, more: Mapping[str, float]) -> LoadSweep | None:
    """Read capacities from a list of loads. Rounds launch some loads more often, so each load's repeats are pooled."""
    limits = sweep.experiments[0].limits
    if len(sweep.experiments) < 2 or not (limits or more) or sweep.experiments[0].is_search:
        return None
    current = (c for e in sweep.experiments for c in e.choices if c.first.current and (c.draft_length or c is e.off))
    choices = []
    for same in grouped(current, lambda choice: choice.setting).values():
        by_load = [ran for choice in same if (ran := choice.done or [job for job in choice.failed if job.requests])]
        fit = next((c for c in same if c.parity == "fail"), None) or next((c for c in same if c.done), same[0])
        job = next((job for job in fit.done if job.parity == fit.parity), fit.first)
        choices.append(Choice([_standing_for(job, by_load, service, limits, more)], curve=fit.curve))
    if not (off := next((choice.first for choice in choices if not choice.draft_length), None)):
        return None
    for choice in (choice for choice in choices if choice.draft_length and choice.done):
        choice.baselines, choice.unpaired = ({choice.first: off}, {}) if off.done else ({}, {choice.first: off})
    return LoadSweep([Experiment(off, sweep.experiments[0].fingerprint, choices)])


def _standing_for(
    job: JobRecord,
    by_load: Sequence[Sequence[JobRecord]],
    service: Service,
    limits: Limits | None,
    more: Mapping[str, float],
) -> JobRecord:
    key = job.settings.load.key
    load = job.settings.load.model_copy(update={key: None, "request_rate": None, "warmup": 0, "searched": key})
    probes = [probe for jobs in by_load for probe in jobs]
    joined = replace(job, settings=replace(job.settings, load=load, limits=limits), probes=probes)
    # A failed request has counted as a miss, and overload is what a probe is for.
    joined.concurrency = joined.request_rate = joined.speed = joined.failed_requests = joined.keeps_up = None
    if job.done:
        results = [service.load_result(jobs, limits, more) for jobs in by_load]
        joined.capacity = found = read_capacity(results, key == "concurrency", listed=not job.search_id)
        if more and job.search_id and found.state == "none" and found.value > job.settings.workload.search_range[0]:
            joined.capacity = None  # The search was steered by other limits, and tried nothing light enough for these.
        deciding = (probe for probe in probes if probe.settings.load.size in (found.kept, found.missed))
        joined.warnings = list(dict.fromkeys(warning for probe in deciding for warning in probe.warnings))
    return joined
