"""Group jobs by what may be compared and pooled, as `planning.identity` defines it.

An experiment is the jobs that share a baseline, with their repeats. A choice is one way to speculate within it,
or "off". A sweep is the experiments that differ only in load.
"""

import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import zip_longest

from specdec_bench.analysis.service import is_overloaded
from specdec_bench.cells.schema import Limits
from specdec_bench.grouping import grouped
from specdec_bench.planning import identity
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, JobSettings, differences


@dataclass(eq=False)
class Choice:
    jobs: list[JobRecord]
    baselines: dict[JobRecord, JobRecord] = field(default_factory=dict)
    """Each finished job that has a fit baseline maps to it."""
    unpaired: dict[JobRecord, JobRecord | None] = field(default_factory=dict)
    """The other finished speculative jobs each have an unfit baseline, or none."""
    curve: tuple[float, ...] = ()
    """A what-if's rates are the start of this curve, which is the longest in the experiment that they fit."""

    @property
    def first(self) -> JobRecord:
        return self.jobs[0]

    @property
    def draft_length(self) -> int:
        return self.first.draft_length

    @cached_property
    def family(self) -> Hashable:
        """Choices that differ only in draft length are one family."""
        return identity.series_key(self.first.settings), self.curve

    @property
    def setting(self) -> tuple[Hashable, int]:
        """It is equal for the same speculation at different loads."""
        return self.family, self.draft_length

    @property
    def what_if(self) -> bool:
        """An engine's own switch may have imposed the acceptance, too."""
        return bool(self.curve) or any(kind == WarningKind.FAKED for job in self.jobs for kind, _ in job.warnings)

    @property
    def done(self) -> list[JobRecord]:
        return [job for job in self.jobs if job.done]

    @property
    def failed(self) -> list[JobRecord]:
        return [job for job in self.jobs if job.status == "failed"]

    @property
    def is_overloaded(self) -> bool:
        return is_overloaded(self.done)

    @property
    def gpus(self) -> int:
        """An engine on the CPU counts as one."""
        return max(self.first.settings.gpus, 1)

    @property
    def parity(self) -> str | None:
        verdicts = {job.parity for job in self.jobs}
        return next((worst for worst in ("fail", "warn", "pass") if worst in verdicts), None)

    @property
    def by_position(self) -> list[float]:
        """Return the share of verify steps that accept each draft token, over its repeats."""
        repeats = (job.acceptance_by_position for job in self.done if job.acceptance_by_position)
        return [statistics.fmean(shares) for shares in zip_longest(*repeats, fillvalue=0.0)]

    def mean(self, column: str) -> float | None:
        values = [value for job in self.done if (value := getattr(job, column)) is not None]
        return statistics.fmean(values) if values else None


@dataclass(eq=False)
class Experiment:
    anchor: JobRecord
    """This job's settings and names stand for all. It is a baseline, if there is one."""
    fingerprint: Fingerprint
    choices: list[Choice]

    @property
    def off(self) -> Choice | None:
        offs = (choice for choice in self.choices if not choice.draft_length and choice.first.current)
        return min(offs, key=lambda choice: (not choice.done, bool(choice.first.earlier_baseline)), default=None)

    @property
    def is_search(self) -> bool:
        return bool(self.anchor.settings.load.searched)

    @property
    def limits(self) -> Limits | None:
        """Cells that share a baseline may have different limits. One set judges all their choices."""
        return next(
            filter(None, (choice.first.settings.limits for choice in self.choices if choice.first.current)), None
        )

    @property
    def jobs(self) -> list[JobRecord]:
        return [job for choice in self.choices for job in choice.jobs]


@dataclass(eq=False)
class LoadSweep:
    experiments: list[Experiment]
    """The lightest load comes first."""


@dataclass
class _Pool:
    fingerprint: Fingerprint = field(default_factory=dict)
    jobs: list[JobRecord] = field(default_factory=list)
    folders: set[str | None] = field(default_factory=set)


def find_sweeps(jobs: Sequence[JobRecord]) -> list[LoadSweep]:
    keys = _experiment_keys(jobs)
    offs = [job for job in jobs if not job.draft_length]
    by_id, by_key = grouped(offs, lambda job: job.job_id), grouped(offs, lambda job: (keys[job], job.repeat))
    baselines: dict[JobRecord, JobRecord] = {}
    for job in jobs:
        # A baseline that ran apart, as one must on a running server, is known by its settings.
        alike = by_key.get((keys[job], job.repeat), []) if job.model else []
        if job.draft_length and (found := by_id.get(job.baseline_id, alike)):
            baselines[job] = max(reversed(found), key=lambda baseline: _fitness(job, baseline))

    def fingerprint(job: JobRecord) -> Fingerprint:
        return identity.shared_with_baseline(baselines.get(job, job).fingerprint or job.fingerprint)

    experiments = [
        _experiment(pool, baselines)
        for group in grouped(jobs, lambda job: keys[baselines.get(job, job)]).values()
        for pool in _pools(group, fingerprint)
    ]
    by_anchor = {experiment.anchor: experiment for experiment in experiments}
    return [
        LoadSweep(
            [by_anchor[job] for job in sorted(pool.jobs, key=lambda job: job.concurrency or job.request_rate or 0)]
        )
        for group in grouped(by_anchor, _sweep_key).values()
        for pool in _pools(group, lambda job: by_anchor[job].fingerprint)
    ]


def _experiment_keys(jobs: Sequence[JobRecord]) -> dict[JobRecord, Hashable]:
    """An imported job, or an old one that never ran, has no hash of its prompts. Its workload's name then stands in."""
    key_of: Callable[[JobSettings], Hashable] = cache(identity.experiment_key)
    setup_of = cache(lambda settings: identity.experiment_key(replace(settings, prompts_hash=None)))
    named = {(setup_of(job.settings), job.workload): key_of(job.settings) for job in jobs if job.settings.prompts_hash}
    return {
        job: key_of(job.settings)
        if job.settings.prompts_hash
        else named.get(name := (setup_of(job.settings), job.workload), name)
        for job in jobs
    }


def _sweep_key(job: JobRecord) -> Hashable:
    return identity.sweep_key(job.settings), job.workload, job.concurrency is None


def _fitness(job: JobRecord, baseline: JobRecord) -> tuple[bool, ...]:
    return (
        baseline.current or not job.current,
        _is_fit(job, baseline),
        baseline.folder == job.folder,
        not _is_replaced(baseline),
    )


def _is_fit(job: JobRecord, baseline: JobRecord) -> bool:
    too_early = baseline.folder == job.folder and (baseline.attempt or 0) < (job.baseline_attempt or 0)
    return baseline.done and not too_early and not differences(baseline.fingerprint, job.fingerprint)


def _pools(jobs: Iterable[JobRecord], fingerprint: Callable[[JobRecord], Fingerprint]) -> list[_Pool]:
    """Group jobs that differ in nothing known. A job that never ran stays with its folder's."""
    pools: list[_Pool] = []
    for job in sorted(jobs, key=lambda job: (not job.current, not fingerprint(job))):
        known = fingerprint(job)
        fitting = (p for p in pools if (not differences(p.fingerprint, known) if known else job.folder in p.folders))
        if (home := next(fitting, None)) is None:
            pools.append(home := _Pool())
        home.fingerprint |= {key: value for key, value in known.items() if value}
        home.jobs.append(job)
        home.folders.add(job.folder)
    return pools


def _experiment(pool: _Pool, baselines: dict[JobRecord, JobRecord]) -> Experiment:
    setup_of = cache(identity.setup_hash)
    # A replaced attempt is no further repeat of the one that replaced it.
    groups = grouped(pool.jobs, lambda job: (setup_of(job.settings), job.attempt if _is_replaced(job) else None))
    parts = (part for group in groups.values() for part in _pools(group, lambda job: job.fingerprint))
    choices = [_choice(part.jobs, baselines) for part in parts]
    curves = [identity.imposed_rates(choice.first.settings) for choice in choices]
    for choice, rates in zip(choices, curves, strict=True):
        choice.curve = rates and max((curve for curve in curves if curve[: len(rates)] == rates), key=len)
    order = {family: number for number, family in enumerate(grouped(choices, lambda choice: choice.family))}
    choices.sort(
        key=lambda c: (
            bool(c.draft_length),
            bool(c.first.earlier_baseline),
            str(c.first.method),
            str(c.first.draft_model),
            order[c.family],
            c.draft_length,
        )
    )
    return Experiment(baselines.get(choices[0].first, choices[0].first), pool.fingerprint, choices)


def _is_replaced(job: JobRecord) -> bool:
    return bool(job.earlier_baseline or not job.current)


def _choice(jobs: list[JobRecord], baselines: dict[JobRecord, JobRecord]) -> Choice:
    choice = Choice(sorted(jobs, key=lambda job: job.repeat))
    for job in choice.done if choice.draft_length else []:
        if (baseline := baselines.get(job)) and _is_fit(job, baseline):
            choice.baselines[job] = baseline
        else:
            choice.unpaired[job] = baseline
    return choice
