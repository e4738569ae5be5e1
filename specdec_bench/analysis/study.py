"""Jobs and their requests, grouped once, for every question that is asked of them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial

import pandas as pd

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.pooling import as_one_search, find_sweeps
from specdec_bench.analysis.soak import find_soak
from specdec_bench.analysis.stats.compare import Comparer
from specdec_bench.analysis.stats.noise import LaunchNoise
from specdec_bench.analysis.stats.paces import Paces
from specdec_bench.analysis.stats.pairing import PromptSums
from specdec_bench.capacity.limits import LimitChecker
from specdec_bench.capacity.probed import read_searches
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key, setup_hash
from specdec_bench.results.records import JobRecord


class Study:
    def __init__(
        self,
        jobs: list[JobRecord],
        requests: pd.DataFrame,
        left_out: Sequence[JobRecord] = (),
        limits: Mapping[str, float] | None = None,
        earlier: "Study | None" = None,
        cells: Mapping[str, str] | None = None,
    ) -> None:
        """The jobs in `left_out` are only pointed to, and `limits` replace the stored ones of `--limit`.

        An `earlier` study of the same cell tells how launches vary, where these jobs have no repeats.
        `cells` has the file name of each job's cell, by job id.
        """
        self.cells = cells or {}
        self.jobs, self.requests, self.checker = jobs, requests, LimitChecker(requests, limits)
        self.checker.add_keeping_up(jobs)
        self.sweeps = find_sweeps(jobs, read_searches(jobs, self.checker))
        self._left_out = grouped(left_out, lambda job: experiment_key(job.settings))
        sums = PromptSums(requests)
        noise = LaunchNoise(self.experiments, sums, earlier.compare.noise if earlier else None)
        self.compare: Comparer = Comparer(self.experiments, sums, noise)
        self.paces = Paces(requests)
        self.soak = cache(partial(find_soak, paces=self.paces, compare=self.compare))

    @property
    def experiments(self) -> list[Experiment]:
        return [experiment for sweep in self.sweeps for experiment in sweep.experiments]

    @cached_property
    def brackets(self) -> dict[LoadSweep, LoadSweep]:
        """A list of loads that has limits maps to the same, read as if it were a search."""
        return {sweep: found for sweep in self.sweeps if (found := as_one_search(sweep, self.checker))}

    def choices(self) -> Iterator[tuple[Experiment, Choice]]:
        return ((experiment, choice) for experiment in self.experiments for choice in experiment.choices)

    @cached_property
    def latest(self) -> list[Choice]:
        """These leave out replaced attempts, and baselines that have run again."""
        return [c for each, c in self.choices() if c.first.current and (c is each.off or not c.first.earlier_baseline)]

    def left_out_of(self, experiment: Experiment) -> list[JobRecord]:
        """Return the jobs of speculative settings that take no part in the experiment's answer."""
        counted = {job.job_id for job in experiment.jobs if job.current}
        old = [job for job in experiment.jobs if job.done and job.draft_length and job.job_id not in counted]
        taking_part = {choice.setup for choice in experiment.choices if choice.first.current}
        hidden = self._left_out.get(experiment.key, [])
        return [job for job in (*hidden, *old) if setup_hash(job.settings) not in taking_part]

    def acceptance_by_category(self, choice: Choice) -> dict[str, float]:
        """Return acceptance lengths with repeats pooled, or nothing if the requests have no counts of their own."""
        jobs = [job for job in choice.done if job.acceptance_source != "server"]
        parts = self.compare.sums.pair(jobs, []).by_category() if jobs else ()
        return {name: length for name, part in parts if (length := part.acceptance_length)}

    def drift(self, experiment: Experiment) -> float | None:
        """Return the baseline's speed per user, or its capacity, over what it was at first, if it ran again."""
        off, first = experiment.off, experiment.first_off
        metric = "capacity" if experiment.is_search else "decode"
        estimate = self.compare.direct(off, first, metric) if off and first and first is not off else None
        return estimate.value if estimate else None
