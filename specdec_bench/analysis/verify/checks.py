"""Judge a launched setting load by load: a fixed length against "off", and a schedule against the best fixed length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from specdec_bench.analysis.disqualification import FAULTS, Disqualification, disqualify
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import Verdict
from specdec_bench.results.settings import Load

CheckState = Literal["barred", "slower", "no gain", "lacking", "unclear", "holds", "not judged"]
"""The worst comes first. A fixed length is not judged at a load where no gain was claimed for it."""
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
        found = [each for each in self.experiment.drafting if each.setup == setup] if self.experiment else []
        return max(found, key=lambda choice: len(choice.baselines), default=None)

    def disqualification(self, choice: Choice | None) -> Disqualification | None:
        if not (self.experiment and choice and choice.off and choice.off.done):
            return None
        return disqualify(self.study, self.experiment, [choice] if choice.draft_length else [], self.goal).get(choice)

    def ratio(self, choice: Choice | None, reference: Choice | None) -> Estimate | None:
        if not (choice and choice.baselines and reference and (reference.baselines or not reference.draft_length)):
            return None
        return self.study.compare.ratio(choice, reference, self.goal.metric)

    @property
    def goal(self) -> Goal:
        return self.claims[0].goal

    @property
    def off(self) -> Choice | None:
        return self.experiment.off if self.experiment else None

    @property
    def is_forced(self) -> bool:
        """A setting that won because "off" broke a limit needs no gain, as long as "off" breaks it again."""
        broken = not self.measured or (self.off and (self.off.is_overloaded or self.disqualification(self.off)))
        return bool(broken) and any(claim.reason == "forced" for claim in self.claims)


@dataclass(frozen=True)
class LoadCheck:
    run: LoadRun
    state: CheckState
    choice: Choice | None
    against_off: Estimate | None
    against_fixed: Estimate | None = None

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
            estimate = check.against_fixed or check.against_off
            return estimate.value if estimate and check.state != "barred" else 0.0

        return min((check for check in self.checks if check.rejects), key=speed)

    def at(self, experiment: Experiment) -> LoadCheck | None:
        return next((check for check in self.checks if check.run.measured is experiment), None)


def is_claimed(verdict: Verdict, setup: str) -> bool:
    """Say whether the cell's results promise a gain from this setting at the verdict's load."""
    promised = verdict.deployable if verdict.reason == "gain" else [verdict.best] if verdict.speculates else []
    return any(choice and choice.setup == setup for choice in promised)


def judge_length(choice: Choice, runs: Sequence[LoadRun]) -> Verification:
    """A fixed length holds where it proves its gain again, and is refuted where the answer would now be "off"."""
    checks = []
    for run in runs:
        own = run.find(choice.setup)
        gain, state = run.ratio(own, run.off), _fault(run, own)
        if not all(is_claimed(claim, choice.setup) for claim in run.claims):
            state = "not judged"
        elif not state and gain:
            holds = decide.is_above(gain) or run.is_forced
            state = "holds" if holds else "no gain" if decide.has_no_gain(gain) else "unclear"
        checks.append(LoadCheck(run, state or "lacking", own, gain))
    return Verification(choice, checks)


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
    elif _matching(against_off) == "slower" and all(claim.reason == "gain" for claim in run.claims):
        states.append("slower")  # It is no use to match a length whose own gain has vanished.
    return LoadCheck(run, min(states, key=get_args(CheckState).index), own, against_off, against_fixed)


def _matching(estimate: Estimate | None) -> CheckState:
    if estimate is None:
        return "lacking"
    if estimate.value < decide.MATCHES:
        return "slower" if decide.is_below(estimate) else "unclear"
    return "holds" if decide.is_above(estimate, decide.MATCH_FLOOR) else "unclear"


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
