"""Judge what `verify` launched: a fixed length against "off", and a schedule against the best fixed length."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import pandas as pd

from specdec_bench.analysis.disqualification import FAULTS, Disqualification, disqualify
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.over_loads import FixedLengths, Schedule
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import Verdict
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key, series_key
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, Load, differences
from specdec_bench.results.state import Trial

CheckState = Literal["barred", "slower", "no gain", "lacking", "unclear", "reused", "holds", "not judged"]
"""The worst comes first. A fixed length is not judged at a load where no gain was claimed for it.

`reused` means that its gain held, but mostly on the prompts that chose it.
"""
_REJECTING = ("barred", "slower", "no gain")
TrialOutcome = Literal["passed", "rejected", "undecided"]


@dataclass(frozen=True)
class LoadRun:
    """These are the jobs that ran at one load, beside what the cell's own results say of that load."""

    load: Load
    measured: Experiment | None
    """A load between two measured ones has no experiment of the cell's."""
    claims: Sequence[Verdict]
    """The cell's verdict at this load, or its verdicts at the loads on both sides."""
    study: Study
    experiment: Experiment | None = None
    prompts: int = 0
    reused_prompts: int = 0

    def find(self, setup: str | None) -> Choice | None:
        choices = [self.off, *self.experiment.drafting] if self.experiment else []
        found = [each for each in choices if each and each.setup == setup]
        return max(found, key=lambda choice: len(choice.baselines), default=None)

    def disqualification(self, choice: Choice | None) -> Disqualification | None:
        if not (self.experiment and choice and choice.off and choice.off.done):
            return None
        return disqualify(self.study, self.experiment, [choice] if choice.draft_length else [], self.goal).get(choice)

    def ratio(self, choice: Choice | None, reference: Choice | None) -> Estimate | None:
        if not all(each and (each.baselines or (each.is_baseline and each.done)) for each in (choice, reference)):
            return None
        return self.study.compare.ratio(choice, reference, self.goal.metric)

    @property
    def goal(self) -> Goal:
        return self.claims[0].goal

    @property
    def off(self) -> Choice | None:
        return self.experiment.off if self.experiment else None

    @property
    def today(self) -> Choice | None:
        return self.find(next((claim.today.setup for claim in self.claims if claim.today), None))

    @property
    def is_against_today(self) -> bool:
        """It is not where today's has a fault or breaks a limit, and so has to go."""
        return all(claim.chosen for claim in self.claims) and _fault(self, self.today) != "barred"

    @property
    def is_forced(self) -> bool:
        """A setting that won because "off" broke a limit needs no gain, as long as "off" breaks it again."""
        broken = not self.measured or (self.off and (self.off.is_overloaded or self.disqualification(self.off)))
        return bool(broken) and any(
            claim.reason == "forced" or (claim.chosen and claim.experiment.off in claim.disqualified)
            for claim in self.claims
        )


@dataclass(frozen=True)
class LoadCheck:
    run: LoadRun
    state: CheckState
    choice: Choice | None
    against_off: Estimate | None
    against_fixed: Estimate | None = None

    @property
    def against_today(self) -> Estimate | None:
        return self.run.ratio(self.choice, self.run.today)

    @property
    def gain(self) -> Estimate | None:
        """Return the figure by which a fixed length is judged."""
        return self.against_today if self.run.is_against_today else self.against_off

    @property
    def launches(self) -> int:
        return len(self.choice.done if self.choice.is_baseline else self.choice.baselines) if self.choice else 0

    @property
    def rejects(self) -> bool:
        return self.state in _REJECTING

    @property
    def is_slower_than_off(self) -> bool:
        return decide.is_below(self.against_off)


@dataclass(frozen=True)
class Verification:
    choice: Choice
    """This is the setting as it was launched, at one of the loads."""
    checks: list[LoadCheck]
    fixed: Choice | None = None
    """A schedule has to match this length."""
    must_match_off: bool = False
    """No fixed length does better than "off" over all loads."""
    unreached: Sequence[tuple[int, int, int]] = ()
    """No load falls into these tiers of the schedule."""
    fresh: bool = True
    """It is not if the jobs are the cell's own, and no verification's."""
    given: bool = False
    """The user named this fixed length."""

    @property
    def schedule(self) -> dict[int, int] | None:
        return self.choice.schedule

    @property
    def outcome(self) -> TrialOutcome:
        if any(check.rejects for check in self.checks):
            return "rejected"
        states = {check.state for check in self.checks} - {"not judged"}
        return "passed" if states == {"holds"} and not self.unreached else "undecided"

    @property
    def offered(self) -> bool:
        return self.outcome == "passed" and not self.choice.what_if

    @property
    def worst(self) -> LoadCheck:
        """A fault, such as lost parity, is worse than any speed."""

        def speed(check: LoadCheck) -> float:
            estimate = check.against_fixed or check.gain
            return estimate.value if estimate and check.state != "barred" else 0.0

        return min((check for check in self.checks if check.rejects), key=speed)

    def at(self, experiment: Experiment) -> LoadCheck | None:
        return next((check for check in self.checks if check.run.measured is experiment), None)


def is_claimed(verdict: Verdict, setup: str) -> bool:
    """Say whether the cell's results promise a gain from this setting at the verdict's load."""
    promised = verdict.deployable if verdict.reason == "gain" else [verdict.best] if verdict.speculates else []
    return any(choice and choice.setup == setup for choice in (verdict.worthwhile if verdict.chosen else promised))


def judge_length(choice: Choice, runs: Sequence[LoadRun], given: bool) -> Verification:
    """A fixed length holds where it proves its gain again, and is refuted where the answer would now be "off".

    With a setting of today's, the gain is over that, and "off" is judged as a length is.
    """
    checks = []
    for run in runs:
        own = run.find(choice.setup)
        check, state = LoadCheck(run, "lacking", own, run.ratio(own, run.off)), _fault(run, own)
        if run.is_against_today:
            state = state or _fault(run, run.today)
        if not (given or all(is_claimed(claim, choice.setup) for claim in run.claims)):
            state = "not judged"
        elif not state and (gain := check.gain):
            holds = decide.is_above(gain) or (run.is_forced and not run.is_against_today)
            state = "holds" if holds else "no gain" if decide.has_no_gain(gain) else "unclear"
            state = "reused" if holds and 2 * run.reused_prompts > run.prompts else state
        checks.append(replace(check, state=state or "lacking"))
    return Verification(choice, checks, given=given)


def judge_schedule(choice: Choice, fixed: Choice | None, must_match_off: bool, runs: Sequence[LoadRun]) -> Verification:
    checks = [
        _check_schedule(run, run.find(choice.setup), run.find(fixed.setup if fixed else None), must_match_off)
        for run in runs
    ]
    return Verification(choice, checks, fixed, must_match_off, _unreached(choice, checks))


def _check_schedule(run: LoadRun, own: Choice | None, fixed: Choice | None, must_match_off: bool) -> LoadCheck:
    against_off, against_fixed = run.ratio(own, run.off), run.ratio(own, fixed)
    states = [_fault(run, own) or "holds"]
    # Nobody could deploy a fixed length that breaks a limit here, so "off" takes its place.
    out_of_bounds = _fault(run, fixed) == "barred"
    if not out_of_bounds:
        states.append(_matching(against_fixed))
    if must_match_off or out_of_bounds:
        states.append("holds" if run.is_forced else _matching(against_off))
    elif _matching(against_off) == "slower" and all(claim.reason in ("gain", "change") for claim in run.claims):
        states.append("slower")  # It is no use to match a length whose own gain has vanished.
    if run.is_against_today:
        gain = run.ratio(own, run.today)
        states.append(_matching(gain))
        if gain and run.measured and run.claims[0].is_change and not decide.is_above(gain):
            states.append("no gain" if decide.has_no_gain(gain) else "unclear")
    return LoadCheck(run, min(states, key=get_args(CheckState).index), own, against_off, against_fixed)


def _matching(estimate: Estimate | None) -> CheckState:
    if estimate is None:
        return "lacking"
    if estimate.value < decide.MATCHES:
        return "slower" if decide.is_below(estimate) else "unclear"
    return "holds" if decide.matches(estimate) else "unclear"


def _fault(run: LoadRun, choice: Choice | None) -> CheckState | None:
    if why := run.disqualification(choice):
        return "barred" if why.kind in (*FAULTS, "drops requests") else "lacking"
    return None if run.ratio(choice, run.off) else "lacking"


def _unreached(choice: Choice, checks: Sequence[LoadCheck]) -> list[tuple[int, int, int]]:
    """A concurrency holds the batch at one size. At a request rate, it passes through all sizes up to its peak."""
    settings, spans = choice.first.settings, []
    for check in checks:
        peak = check.run.load.concurrency or (check.choice and check.choice.mean("concurrency_peak")) or 1
        batch = math.ceil(peak / settings.engine.data_parallel)
        spans.append((batch if check.run.load.concurrency else 1, batch))
    tiers = settings.speculation.tiers
    return [
        tier
        for tier in tiers
        if not any(high >= tier[0] and (low <= tier[1] or tier is tiers[-1]) for low, high in spans)
    ]


@dataclass(frozen=True)
class StoredTrials:
    """These are the verifications of one results folder."""

    folder: str
    trials: Sequence[Trial]
    study: Study


@dataclass(frozen=True)
class Verifications:
    by_setup: dict[str, Verification]
    """The latest comes first."""
    refusal: str | None = None
    """This says why the engine could not launch the schedule."""
    outdated: bool = False
    """`verify` has run, but not on what is proposed now."""


def find_verifications(study: Study, fixed: FixedLengths, stored: Sequence[StoredTrials]) -> Verifications:
    own, measured = _own_schedules(study, fixed), {each.key for each in fixed.verdicts}
    trials = [(trial, each) for each in stored for trial in each.trials if measured & {x.measured for x in trial.loads}]
    used = _prompts(study, [job for each in fixed.verdicts for job in each.jobs]) if trials else set()
    found: dict[str, Verification] = {}
    refusal = None
    for trial, source in sorted(trials, key=lambda each: -each[0].written_ns):
        runs = sorted(_runs(fixed.verdicts, trial, source.study, used), key=lambda run: run.load.size)
        if trial.setup not in found and (judged := _judge(fixed, trial, runs, trial.setup in own)):
            found[trial.setup], refusal = judged, refusal or trial.refusal
    return Verifications(found | {k: v for k, v in own.items() if k not in found}, refusal, bool(trials) and not found)


def _own_schedules(study: Study, fixed: FixedLengths) -> dict[str, Verification]:
    """A schedule that the cell itself launched is judged as a verified one is, by the cell's own jobs."""
    scheduled = (
        choice
        for each in fixed.verdicts
        for choice in each.drafting
        if choice.done and choice.schedule and not choice.is_deployed
    )
    runs = [LoadRun(each.load, each, [verdict], study, each) for each, verdict in fixed.verdicts.items()]
    return {
        setup: replace(judge_schedule(same[0], fixed.best_length, fixed.off_is_best, runs), fresh=False)
        for setup, same in grouped(scheduled, lambda choice: choice.setup).items()
    }


def _judge(fixed: FixedLengths, trial: Trial, runs: Sequence[LoadRun], is_in_cell: bool) -> Verification | None:
    """Return None unless the trial launched what the report proposes now, with the same checkpoints and rules."""
    launched = [found for run in runs if (found := run.find(trial.setup))]
    if not launched or any(_has_changed(fixed.verdicts, each) for each in launched):
        return None
    if not (choice := launched[0]).schedule:
        claimed = any(is_claimed(verdict, trial.setup) for verdict in fixed.verdicts.values())
        return judge_length(choice, runs, trial.given) if claimed or trial.given else None
    if not (trial.given or is_in_cell or _is_proposed(fixed.schedule, choice)):
        return None
    length = fixed.best_length or next(filter(None, (run.find(trial.fixed) for run in runs)), None)
    return judge_schedule(choice, length, fixed.off_is_best, runs)


def _is_proposed(schedule: Schedule | None, choice: Choice) -> bool:
    settings = choice.first.settings
    if not schedule or schedule.lengths != settings.speculation.tiers:
        return False
    plain = replace(settings, speculation=settings.speculation.model_copy(update={"schedule": None}))
    return series_key(plain) == series_key(schedule.choice.first.settings)


def _has_changed(experiments: Iterable[Experiment], launched: Choice) -> bool:
    """Rules may adjust each setting in their own way, so another one with the same drafter says only which that was."""
    job = launched.first
    for choice in (c for each in experiments for c in each.drafting if c.first.draft_model == job.draft_model):
        changed = _changes(choice.first.fingerprint, job.fingerprint)
        if "draft_model" in changed or (changed and choice.setup == launched.setup):
            return True
    return False


def _changes(old: Fingerprint, new: Fingerprint) -> set[str]:
    """How a load was sent is no part of what is deployed."""
    return differences(old, new).keys() - {"load_shape"}


def _runs(claims: Mapping[Experiment, Verdict], trial: Trial, study: Study, used: set[str]) -> Iterator[LoadRun]:
    """Yield a run for each load that the cell has now, launched or not, and for each load between them."""

    def run(load: Load, measured: Experiment | None, launched: Experiment | None) -> LoadRun:
        lighter = [verdict for each, verdict in claims.items() if each.load.size < load.size]
        heavier = [verdict for each, verdict in claims.items() if each.load.size >= load.size]
        beside = [claims[measured]] if measured else [*lighter[-1:], *heavier[:1]]
        sent = _prompts(study, launched.jobs if launched else [])
        return LoadRun(load, measured, beside, study, launched, len(sent), len(sent & used))

    def find(key: tuple[str, str] | None, like: Experiment) -> Experiment | None:
        same = (each for each in study.experiments if each.key == key)
        return next((each for each in same if not _changes(like.fingerprint, each.fingerprint)), None)

    launched_for = {load.measured: load.launched for load in trial.loads}
    yield from (run(each.load, each, find(launched_for.get(each.key), each)) for each in claims)
    for load in trial.loads:
        between = None if load.measured else find(load.launched, next(iter(claims)))
        if between and between.load.size not in {each.load.size for each in claims}:
            yield run(between.load, None, between)


def _prompts(study: Study, jobs: Sequence[JobRecord]) -> set[str]:
    return set(study.requests.loc[study.requests["job_id"].isin([job.job_id for job in jobs]), "prompt_id"])


def stored_trials(
    name: str,
    trials: list[Trial],
    jobs: list[JobRecord],
    requests: pd.DataFrame,
    limits: Mapping[str, float] | None,
    study: Study,
) -> StoredTrials:
    """A trial's jobs are held to the goal of the cell in `study` that they verify."""
    goals = {each.key: each.anchor.goal for each in study.experiments}
    own = {
        load.launched: goals[other.measured]
        for trial in trials
        for other in trial.loads
        if other.measured in goals
        for load in trial.loads
        if load is other or not load.measured
    }
    for job in jobs:
        job.goal = own.get(experiment_key(job.settings), job.goal)
    return StoredTrials(name, trials, Study(jobs, requests, (), limits, study))
