"""Judge a launched setting load by load: a fixed length against "off", and a schedule against the best fixed length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.intervals import Estimate, Spread
from specdec_bench.analysis.recommendation import WORTH_HAVING, Recommendation, recommend
from specdec_bench.analysis.study import Study
from specdec_bench.planning.identity import setup_hash
from specdec_bench.results.settings import Load

MATCHES = 0.97
"""A schedule matches if its estimate is at least this share of the other's speed, and its interval is above `FLOOR`."""
FLOOR = 0.90

CheckState = Literal["barred", "slower", "no gain", "lacking", "unclear", "holds", "not judged"]
"""The worst comes first. A fixed length is not judged at a load where no gain was claimed for it."""
_WORST_FIRST: tuple[CheckState, ...] = ("barred", "slower", "no gain", "lacking", "unclear", "holds", "not judged")
_REJECTING = ("barred", "slower", "no gain")
_FAULTS = ("parity", "invalid output", "over limit", "overloaded", "drops requests")
TrialOutcome = Literal["passed", "rejected", "undecided"]


@dataclass(frozen=True)
class LoadRun:
    """These are the jobs that ran at one load, beside what the cell's own results say of that load."""

    load: Load
    measured: Experiment | None
    """A load between two measured ones has no experiment of the cell's."""
    claims: Sequence[Recommendation]
    """The cell's answer at this load, or its answers at the loads on both sides."""
    cell_study: Study
    study: Study
    experiment: Experiment | None = None
    prompts: int = 0
    reused_prompts: int = 0

    def find(self, setup: str | None) -> Choice | None:
        choices = self.experiment.choices if self.experiment else []
        found = [each for each in choices if each.first.current and setup_hash(each.first.settings) == setup]
        return max(found, key=lambda choice: len(choice.baselines), default=None)

    def alone(self, choice: Choice | None) -> Recommendation | None:
        """Judge the choice as if only it and "off" had run."""
        if not (self.experiment and choice):
            return None
        choices = [each for each in self.experiment.choices if each is choice or not each.draft_length]
        return recommend(self.study, replace(self.experiment, choices=choices), self.claims[0].goal)

    def against_off(self, choice: Choice | None) -> Estimate | None:
        if not (choice and self.experiment and self.experiment.off and choice.baselines):
            return None
        baselines = list(dict.fromkeys(choice.baselines.values()))
        pairing = self.study.sums.pair(list(choice.baselines), baselines)
        if self.study.spread(pairing.ours[0], self._metric).learned:
            return self.study.estimate(pairing, self._metric)
        return pairing.estimate(self._metric, self._spread(choice), self._spread(self.experiment.off))

    def against(self, choice: Choice | None, other: Choice | None) -> Estimate | None:
        """Two choices that ran at different times are compared through the baselines of their own times."""
        ours, theirs = self.against_off(choice), self.against_off(other)
        if not (choice and other and ours and theirs):
            return None
        if set(choice.baselines.values()).isdisjoint(other.baselines.values()):
            return ours.over(theirs)
        pairing = self.study.sums.pair(list(choice.baselines), list(other.baselines))
        return pairing.estimate(self._metric, self._spread(choice), self._spread(other))

    @property
    def is_forced(self) -> bool:
        """A setting that won because "off" broke a limit needs no gain, as long as "off" breaks it again."""
        off = self.experiment and self.experiment.off
        kept_now = self.measured and not (self.experiment and off and self._is_barred(self.experiment, off))
        return any(claim.reason == "forced" for claim in self.claims) and not kept_now

    def _is_barred(self, experiment: Experiment, off: Choice) -> bool:
        return bool(self.study.breach(experiment, off, self.claims[0].goal)) or off.is_overloaded

    @property
    def _metric(self) -> str:
        return self.claims[0].goal.metric

    def _spread(self, choice: Choice) -> Spread:
        """Without repeats here, take what the cell's own repeats of the same method have shown."""
        alike = [each for each in self.claims[-1].experiment.choices if each.first.method == choice.first.method]
        own = self.study.spread(choice.first, self._metric)
        known = (own, *(self.cell_study.spread(each.first, self._metric) for each in alike))
        return next((spread for spread in known if spread.learned), own)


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


@dataclass(frozen=True)
class Judgement:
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
        return schedule_of(self.choice)

    @property
    def outcome(self) -> TrialOutcome:
        if any(check.rejects for check in self.checks):
            return "rejected"
        states = {check.state for check in self.checks} - {"not judged"}
        return "passed" if states == {"holds"} and not self.unreached else "undecided"

    @property
    def offered(self) -> bool:
        return self.outcome == "passed" and not self.choice.what_if

    def at(self, experiment: Experiment) -> LoadCheck | None:
        return next((check for check in self.checks if check.run.measured is experiment), None)


def schedule_of(choice: Choice) -> dict[int, int] | None:
    return {last: length for _, last, length in choice.first.settings.speculation.tiers} or None


def is_claimed(answer: Recommendation, setup: str) -> bool:
    """Say whether the cell's results promise a gain from this setting at the answer's load."""
    return answer.speculates and any(
        (choice is answer.winner or estimate.low > 1) and setup_hash(choice.first.settings) == setup
        for choice, estimate in answer.rivals.items()
    )


def judge_length(choice: Choice, runs: Sequence[LoadRun]) -> Judgement:
    """A fixed length holds where it proves its gain again, and is refuted where the answer would now be "off"."""
    setup, checks = setup_hash(choice.first.settings), []
    for run in runs:
        own = run.find(setup)
        gain, state = run.against_off(own), _fault(run, own)
        if not all(is_claimed(claim, setup) for claim in run.claims):
            state = "not judged"
        elif not state and gain:
            holds = gain.low > 1 or run.is_forced
            state = "holds" if holds else "no gain" if gain.high < WORTH_HAVING else "unclear"
        checks.append(LoadCheck(run, state or "lacking", own, gain))
    return Judgement(choice, checks)


def judge_schedule(choice: Choice, fixed: Choice | None, must_match_off: bool, runs: Sequence[LoadRun]) -> Judgement:
    setups = setup_hash(choice.first.settings), setup_hash(fixed.first.settings) if fixed else None
    checks = [_check_schedule(run, run.find(setups[0]), run.find(setups[1]), must_match_off) for run in runs]
    return Judgement(choice, checks, fixed, must_match_off, _unreached(choice, checks))


def _check_schedule(run: LoadRun, own: Choice | None, fixed: Choice | None, must_match_off: bool) -> LoadCheck:
    against_off, against_fixed = run.against_off(own), run.against(own, fixed)
    states = [_fault(run, own) or "holds"]
    # Nobody could deploy a fixed length that breaks a limit here, so "off" takes its place.
    out_of_bounds = _fault(run, fixed) == "barred"
    if not out_of_bounds:
        states.append(_matching(against_fixed))
    if must_match_off or out_of_bounds:
        states.append("holds" if run.is_forced else _matching(against_off))
    elif _matching(against_off) == "slower" and all(claim.reason == "gain" for claim in run.claims):
        states.append("slower")  # It is no use to match a length whose own gain has vanished.
    return LoadCheck(run, min(states, key=_WORST_FIRST.index), own, against_off, against_fixed)


def _matching(estimate: Estimate | None) -> CheckState:
    if estimate is None:
        return "lacking"
    if estimate.value < MATCHES:
        return "slower" if estimate.high < 1 else "unclear"
    return "holds" if estimate.low >= FLOOR else "unclear"


def _fault(run: LoadRun, choice: Choice | None) -> CheckState | None:
    answer = run.alone(choice)
    if answer and choice in answer.rivals:
        return None
    return "barred" if answer and choice and answer.barred.get(choice) in _FAULTS else "lacking"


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
