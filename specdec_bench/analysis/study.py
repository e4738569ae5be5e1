"""Jobs and their requests, grouped once, for every question that is asked of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from specdec_bench.analysis.capacities import at_capacity, has_no_capacity
from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep, find_sweeps
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate, Spread
from specdec_bench.analysis.pairing import Pairing, PromptSums
from specdec_bench.analysis.searches import bracket_of, with_searches_joined
from specdec_bench.analysis.service import Breach, Service
from specdec_bench.analysis.variation import Variation
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key, setup_hash
from specdec_bench.results.records import JobRecord

SPEEDUPS = ("decode", "throughput", "ttft", "e2e", "energy")


@dataclass(frozen=True)
class Speedups:
    """Speed-ups are of a choice against its baselines, with repeats pooled."""

    estimates: Mapping[str, Estimate]
    """Only the metrics that were measured are here."""
    prompts: int = 0
    repeats: int = 0
    covers_launches: bool = False
    """Both sides have repeats of their own."""
    launch_variation: Literal["learned", "default"] | None = None
    steady: bool = False
    keeps_up: bool = False
    length_ratio: float | None = None


class Study:
    def __init__(
        self,
        jobs: list[JobRecord],
        requests: pd.DataFrame,
        left_out: Sequence[JobRecord] = (),
        limits: Mapping[str, float] | None = None,
    ) -> None:
        """The jobs in `left_out` are only pointed to. Capacities are read with the cells' limits and these `limits`."""
        self.jobs, self._limits = jobs, limits or {}
        self.sums, self.service = PromptSums(requests), Service(requests)
        self.service.add_keeping_up(jobs)
        self.sweeps = find_sweeps(list(with_searches_joined(jobs, self.service, self._limits)))
        self._left_out = grouped(left_out, lambda job: experiment_key(job.settings))
        self._variation = Variation(self.experiments, self.sums)
        self._choices = {job: choice for _, choice in self.choices() for job in choice.jobs}
        self._speedups: dict[Choice, Speedups] = {}
        self._between: dict[tuple[Choice, Choice, str], Estimate | None] = {}

    @property
    def experiments(self) -> list[Experiment]:
        return [experiment for sweep in self.sweeps for experiment in sweep.experiments]

    @cached_property
    def brackets(self) -> dict[LoadSweep, LoadSweep]:
        """A list of loads that has limits maps to the same, read as if it were a search."""
        return {sweep: found for sweep in self.sweeps if (found := bracket_of(sweep, self.service, self._limits))}

    def choices(self) -> Iterator[tuple[Experiment, Choice]]:
        return ((experiment, choice) for experiment in self.experiments for choice in experiment.choices)

    @cached_property
    def latest(self) -> list[Choice]:
        """These leave out replaced attempts, and baselines that have run again."""
        return [c for each, c in self.choices() if c.first.current and (c is each.off or not c.first.earlier_baseline)]

    def left_out_of(self, experiment: Experiment) -> list[JobRecord]:
        """Return the jobs of speculative settings that take no part in the experiment's answer."""
        hidden = self._left_out.get(experiment_key(experiment.anchor.settings), []) if self._left_out else []
        counted = {job.job_id for job in experiment.jobs if job.current}
        old = [job for job in experiment.jobs if job.done and job.draft_length and job.job_id not in counted]
        taking_part = {
            setup_hash(choice.first.settings)
            for choice in experiment.choices
            if choice.first.current and (hidden or old)
        }
        return [job for job in (*hidden, *old) if setup_hash(job.settings) not in taking_part]

    def spread(self, job: JobRecord, metric: str) -> Spread:
        if job in self._choices:
            return self._variation.of(self._choices[job], metric)
        launched = at_capacity([job]) or [next(probe for probe in job.probes if probe.done)]  # It is a bracket's.
        of_speed = self.spread(launched[0], "decode")
        return Spread(of_speed.variance / len(launched), of_speed.freedom, learned=False)

    def level(self, choice: Choice, metric: str) -> Estimate | None:
        done = choice.done
        return self.sums.pair(done, []).level(metric, self.spread(done[0], metric)) if done else None

    def breach(self, experiment: Experiment, choice: Choice, goal: Goal) -> Breach | None:
        if not experiment.is_search:
            found = self.service.tightest(choice.done, experiment.limits, goal.limits)
            return found if found and found.ratio > 1 else None
        if not has_no_capacity(choice.done):
            return None
        lightest = min((probe for job in choice.done for probe in job.probes), key=lambda job: job.settings.load.size)
        result = self.service.load_result([lightest], experiment.limits, goal.limits)
        return Breach("capacity", None, result.load, result.limit_ratio)

    def estimate(self, pairing: Pairing, metric: str, their_study: "Study | None" = None) -> Estimate | None:
        """Return ours over theirs, or None if a job lacks the figure. `their_study` is an earlier run of the cell."""
        ours, theirs = self.spread(pairing.ours[0], metric), (their_study or self).spread(pairing.theirs[0], metric)
        if their_study and ours.learned != theirs.learned:
            ours = theirs = ours if ours.learned else theirs
        if ours.against_baseline and not pairing.theirs[0].draft_length:
            theirs = Spread(0.0, ours.freedom)
        return pairing.estimate(metric, ours, theirs)

    def against_baseline(self, choice: Choice) -> Pairing | None:
        baselines = list(dict.fromkeys(choice.baselines.values()))
        return self.sums.pair(list(choice.baselines), baselines) if baselines else None

    def speedups(self, choice: Choice) -> Speedups:
        if choice not in self._speedups:
            pairing = self.against_baseline(choice)
            self._speedups[choice] = (
                self.speedups_of(pairing, ("capacity",) if choice.done[0].probes else SPEEDUPS)
                if pairing
                else Speedups({})
            )
        return self._speedups[choice]

    def speedups_of(self, pairing: Pairing, metrics: tuple[str, ...]) -> Speedups:
        estimates = {metric: estimate for metric in metrics if (estimate := self.estimate(pairing, metric))}
        basis = (pairing.prompts, len(pairing.ours), pairing.covers_launches)
        learned = self.spread(pairing.ours[0], "capacity" if pairing.ours[0].probes else "decode").learned
        variation: Literal["learned", "default"] = "learned" if learned else "default"
        return Speedups(estimates, *basis, variation, pairing.steady, pairing.keeps_up, pairing.length_ratio)

    def between(self, first: Choice, second: Choice, metric: str) -> Estimate | None:
        """Return one speed-up over another. The noise of the prompts and baselines that they share cancels."""
        if (key := (first, second, metric)) not in self._between:
            self._between[key] = self._compared(first, second, metric)
        return self._between[key]

    def _compared(self, first: Choice, second: Choice, metric: str) -> Estimate | None:
        pairing = self.sums.pair(list(first.baselines), list(second.baselines))
        ours, theirs = [first.baselines[j] for j in pairing.ours], [second.baselines[j] for j in pairing.theirs]
        direct = self.estimate(pairing, metric)
        if not direct or set(ours) == set(theirs):
            return direct
        if not (drift := self.estimate(self.sums.pair(theirs, ours), metric)):
            return None
        spread, apart = self.spread(ours[0], metric), len(set(ours) ^ set(theirs)) / len(set(ours)) / len(set(theirs))
        counted = self.spread(pairing.ours[0], metric).against_baseline
        return direct.scaled(drift.value, 0.0 if counted else spread.variance * apart, spread.freedom)

    def speedups_by_category(self, choice: Choice, metrics: tuple[str, ...] = ("decode",)) -> dict[str, Speedups]:
        pairing = None if choice.first.probes else self.against_baseline(choice)
        return {name: self.speedups_of(part, metrics) for name, part in pairing.by_category()} if pairing else {}

    def acceptance_by_category(self, choice: Choice) -> dict[str, float]:
        """Return acceptance lengths with repeats pooled, or nothing if the requests have no counts of their own."""
        jobs = [job for job in choice.done if job.acceptance_source != "server"]
        parts = self.sums.pair(jobs, []).by_category() if jobs else ()
        return {name: length for name, part in parts if (length := part.acceptance_length)}

    def drift(self, experiment: Experiment) -> float | None:
        """Return the baseline's speed per user over what it was when it first ran, if it ran again."""
        off = experiment.off
        earlier = [choice for choice in experiment.choices if choice.first.earlier_baseline and choice is not off]
        if not (off and off.done and earlier):
            return None
        first = min(earlier, key=lambda choice: choice.first.attempt or 0)
        estimate = self.estimate(self.sums.pair(off.done, first.done), "decode")
        return estimate.value if estimate else None
