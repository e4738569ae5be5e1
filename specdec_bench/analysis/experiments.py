"""The groups in which jobs are compared.

An experiment is the jobs that share a baseline, with their repeats. A choice is one way to speculate within it,
or "off". A sweep is the experiments that differ only in load.
"""

import statistics
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from msgspec.structs import astuple

from specdec_bench.capacity.backlog import is_overloaded
from specdec_bench.capacity.estimate import Capacity
from specdec_bench.capacity.probed import ProbedLoads
from specdec_bench.cells.schema import Limits
from specdec_bench.grouping import grouped
from specdec_bench.planning import identity
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.parity.accuracy import judge_marks
from specdec_bench.results.parity.evidence import Marks
from specdec_bench.results.parity.judge import worst_of
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, JobSettings, Load

Searches = Mapping[JobRecord, ProbedLoads]
_LOAD_COLUMNS = ("concurrency", "request_rate", "speed")


@dataclass(eq=False)
class Choice:
    jobs: list[JobRecord]
    searches: Searches = field(default_factory=dict)
    """If the choice is judged by capacity, each of its jobs and their baselines maps to all the loads of its launch."""
    baselines: dict[JobRecord, JobRecord] = field(default_factory=dict)
    """Each finished job that has a fit baseline maps to it."""
    unpaired: dict[JobRecord, JobRecord | None] = field(default_factory=dict)
    """The other finished speculative jobs each have an unfit baseline, or none."""
    curve: tuple[float, ...] = ()
    """A what-if's rates are the start of this curve, which is the longest in the experiment that they fit."""
    off: "Choice | None" = None
    """This is the latest baseline of its experiment."""

    @property
    def first(self) -> JobRecord:
        return self.jobs[0]

    @property
    def draft_length(self) -> int:
        return self.first.draft_length

    @property
    def is_baseline(self) -> bool:
        return self.first.is_baseline

    @property
    def is_deployed(self) -> bool:
        return any(job.deployed and job.current for job in self.jobs)

    @cached_property
    def paired(self) -> "Choice":
        """Return its jobs that have a fit baseline."""
        return self.with_jobs(self.baselines)

    @cached_property
    def control(self) -> "Choice":
        """Return the baselines of its own time."""
        return self.with_jobs(self.baselines.values())

    def with_jobs(self, jobs: Iterable[JobRecord]) -> "Choice":
        return Choice(list(dict.fromkeys(jobs)), self.searches)

    @property
    def is_search(self) -> bool:
        return self.first in self.searches

    @cached_property
    def settings(self) -> JobSettings:
        """A search has no one size of load."""
        own = self.first.settings
        return replace(own, load=own.load.without_size()) if self.is_search else own

    @cached_property
    def setup(self) -> str:
        return identity.setup_hash(self.first.settings)

    @property
    def schedule(self) -> dict[int, int] | None:
        return {last: length for _, last, length in self.first.settings.speculation.tiers} or None

    def column(self, name: str) -> Any:
        return None if self.is_search and name in _LOAD_COLUMNS else getattr(self.first, name)

    @property
    def rows(self) -> list[JobRecord]:
        """Return every stored job behind it, which for a search is every probe."""
        return [row for job in self.jobs for row in (self.searches[job].probes if self.is_search else ()) or [job]]

    @property
    def probed(self) -> list[ProbedLoads]:
        return [self.searches[job] for job in self.done if job in self.searches]

    @property
    def capacities(self) -> list[Capacity]:
        return [each.capacity for each in self.probed if each.capacity]

    @property
    def at_capacity(self) -> list[JobRecord]:
        return [job for each in self.probed for job in each.at_capacity]

    @property
    def bound(self) -> str | None:
        """Return what most often kept its launches from carrying more."""
        bounds = [each.bound for each in self.probed if each.bound]
        return "quota" if "quota" in bounds else max(bounds, key=bounds.count, default=None)

    @property
    def has_no_capacity(self) -> bool:
        return bool(self.done) and sum(each.state == "none" for each in self.capacities) == len(self.done)

    @property
    def ran_out_of_probes(self) -> bool:
        return any(each.ran_out for each in self.probed)

    @property
    def is_at_ceiling(self) -> bool:
        return any(each.state == "ceiling" for each in self.capacities)

    @property
    def warning_kinds(self) -> set[WarningKind]:
        """Of a search, only the probes at the two ends of its bracket count."""
        jobs = [job for each in self.probed for job in each.deciding] if self.probed else self.done
        return {warning.kind for job in jobs for warning in job.warnings}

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
        """Overload is what a search's probes are for."""
        return not self.is_search and is_overloaded(self.done)

    @property
    def gpus(self) -> int:
        """An engine on the CPU counts as one."""
        return max(self.first.settings.gpus, 1)

    @property
    def parity(self) -> str | None:
        """A loss of accuracy may show only when the repeats are pooled."""
        of_marks = judge_marks(self.marks) if self.marks else None
        return worst_of([*(job.parity for job in self.jobs), None if of_marks == "pass" else of_marks])

    @cached_property
    def marks(self) -> Marks | None:
        """Greedy repeats with the same prompts are the same evidence again, so they are averaged."""
        found = [(job, job.parity_detail.marks) for job in self.jobs if job.parity_detail and job.parity_detail.marks]
        alike = grouped(found, lambda each: each[0] if each[0].temperature else each[0].settings.prompts_hash).values()
        means = [np.mean([astuple(marks) for _, marks in same], axis=0) for same in alike]
        return Marks(*np.sum(means, axis=0).tolist()) if found else None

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

    def __post_init__(self) -> None:
        for choice in self.choices:
            choice.off = self.off

    @cached_property
    def off(self) -> Choice | None:
        offs = (choice for choice in self.choices if choice.is_baseline and choice.first.current)
        return min(offs, key=lambda choice: (not choice.done, bool(choice.first.earlier_baseline)), default=None)

    @cached_property
    def today(self) -> Choice | None:
        """Return the choice that is its cell's `current`. It may be the baseline."""
        return next((choice for choice in (self.off, *self.drafting) if choice and choice.is_deployed), None)

    @property
    def is_search(self) -> bool:
        return self.choices[0].is_search

    @cached_property
    def settings(self) -> JobSettings:
        return self.choices[0].with_jobs([self.anchor]).settings

    @property
    def first_off(self) -> Choice | None:
        """Return the baseline as it first ran, which is `off` unless it has run again."""
        earlier = [choice for choice in self.choices if choice.first.earlier_baseline]
        return min(earlier, key=lambda choice: choice.first.attempt or 0, default=self.off)

    @property
    def load(self) -> Load:
        return self.settings.load

    @cached_property
    def key(self) -> tuple[str, str]:
        return identity.experiment_key(self.settings)

    @property
    def drafting(self) -> list[Choice]:
        """Return the choices beside the baseline that the cells plan now."""
        return [choice for choice in self.choices if not choice.is_baseline and choice.first.current]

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
