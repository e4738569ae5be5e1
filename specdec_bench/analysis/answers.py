"""The recommendations of a whole study, with a draft length for each batch size and the settings to paste."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import Recommendation, recommend
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verification import Judgement, LoadCheck, LoadRun, judge_schedule, schedule_of
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import setup_hash

Wording = Callable[[Choice], str | None]
"""A wording gives the engine's setting for a choice, or None if there is none."""


@dataclass(frozen=True)
class Schedule:
    choice: Choice
    """The winners share all but the draft length, so one stands for all."""
    lengths: list[tuple[int, int, int]]
    """Each entry is the first batch size, the last batch size and the draft length."""


def find_schedule(answers: Sequence[Recommendation]) -> Schedule | None:
    """The lightest load comes first. A batch size between two measured loads gets the heavier one's length.

    There is no schedule if one length wins everywhere, a load is not decided, or the winners need different drafters.
    """
    decided = [answer for answer in answers if answer.outcome in ("use", "off")]
    winners = [answer.winner for answer in decided if answer.winner and answer.experiment.anchor.concurrency]
    drafting = [winner for winner in winners if winner.draft_length]
    if len(winners) < len(answers) or len({winner.family for winner in drafting}) != 1:
        return None
    # Each replica batches its own share of the requests.
    replicas = drafting[0].first.settings.engine.data_parallel
    lengths: list[tuple[int, int, int]] = []
    for winner in winners:
        first, last = lengths[-1][1] + 1 if lengths else 1, math.ceil((winner.first.concurrency or 1) / replicas)
        if lengths and lengths[-1][2] == winner.draft_length:
            first = lengths.pop()[0]
        if first <= last:
            lengths.append((first, last, winner.draft_length))
    return Schedule(drafting[0], lengths) if len(lengths) > 1 else None


@dataclass(frozen=True)
class Compromise:
    choice: Choice
    worst_loss: float
    """This is the largest share of the best choice's speed that it gives up at any load."""
    slowest: tuple[Experiment, Estimate] | None = None
    """If it is slower than "off" at any load, this is the worst."""


def find_compromise(answers: Sequence[Recommendation]) -> Compromise | None:
    """Return the one setting that loses least over all loads, unless the same one is the answer at each."""
    winners = {answer.winner.setting if answer.winner else None for answer in answers}
    if None in winners or len(winners) < 2:
        return None
    if not (best := next((each for each, loads in _least_loss_first(answers) if loads == len(answers)), None)):
        return None
    speeds = ((a.experiment, e) for a in answers for c, e in a.rivals.items() if c.setting == best.choice.setting)
    return replace(
        best, slowest=min((each for each in speeds if each[1].value < 1), key=lambda each: each[1].value, default=None)
    )


def _least_loss_first(answers: Sequence[Recommendation]) -> list[tuple[Compromise, int]]:
    """Give each setting the number of loads at which it could win. Those with the most come first."""
    losses: list[tuple[Choice, float]] = []
    for answer in answers:
        speeds = {choice: estimate.value for choice, estimate in answer.rivals.items()}
        speeds |= {off: 1.0} if (off := answer.experiment.off) and off not in answer.barred else {}
        losses += [(choice, 1 - speed / max(speeds.values())) for choice, speed in speeds.items()]
    settings = grouped(losses, lambda each: each[0].setting).values()
    found = [(Compromise(same[0][0], max(loss for _, loss in same)), len(same)) for same in settings]
    return sorted(found, key=lambda each: (-each[1], each[0].worst_loss))


@dataclass(frozen=True)
class Answers:
    sweep: LoadSweep
    by_load: dict[Experiment, Recommendation]
    settings: dict[Experiment, str | None]
    schedule: Schedule | None
    compromise: Compromise | None
    without_schedules: dict[Experiment, Recommendation] = field(default_factory=dict)
    """These are the answers among the fixed lengths alone, before any verification."""
    judgements: Sequence[Judgement] = ()
    schedule_setting: str | None = None
    """A schedule is offered only after it has passed: engines may run one far more slowly than any of its lengths."""
    refuted: dict[Experiment, tuple[Choice, LoadCheck]] = field(default_factory=dict)
    """These winners were withdrawn, because of these checks."""
    refusal: str | None = None
    """This says why the engine could not launch the schedule."""
    outdated: bool = False
    """There are verifications, but none of what is proposed now."""
    compromise_setting: str | None = None

    @property
    def best_length(self) -> Choice | None:
        """Return the fixed length that loses least over all loads, whether or not it beats "off"."""
        return next((choice for choice in self._best_first if choice.draft_length), None)

    @property
    def off_is_best(self) -> bool:
        return bool(self.best_length) and not self._best_first[0].draft_length

    @property
    def _best_first(self) -> list[Choice]:
        return [each.choice for each, _ in _least_loss_first(list(self.without_schedules.values()))]

    @property
    def schedule_judgement(self) -> Judgement | None:
        """Return the judgement of the schedule that is offered or proposed, or the latest if none is."""
        lengths, found = self.schedule and self.schedule.lengths, [each for each in self.judgements if each.schedule]
        same = (each for each in found if not lengths or each.choice.first.settings.speculation.tiers == lengths)
        return next(same, None)

    def judgement_of(self, choice: Choice | None) -> Judgement | None:
        setup = setup_hash(choice.first.settings) if choice and self.judgements else None
        return next((each for each in self.judgements if setup_hash(each.choice.first.settings) == setup), None)


def judged_sweeps(study: Study, goal: Goal) -> list[LoadSweep]:
    return [study.brackets.get(sweep, sweep) for sweep in study.sweeps] if goal.metric == "capacity" else study.sweeps


def find_answers(study: Study, goal: Goal, wording: Wording = lambda choice: None) -> list[Answers]:
    found = []
    for sweep in judged_sweeps(study, goal):
        by_load = {each: answer for each in sweep.experiments if (answer := recommend(study, each, goal))}
        real = {each: answer.winner for each, answer in by_load.items() if answer.speculates and not answer.what_if}
        settings = {each: wording(winner) for each, winner in real.items() if winner}
        fixed = {each: _without_schedules(study, answer) for each, answer in by_load.items()}
        plain = list(fixed.values())
        answers = Answers(sweep, by_load, settings, find_schedule(plain), find_compromise(plain), fixed)
        found.append(offering(replace(answers, judgements=_own_schedules(study, answers)), wording))
    return found


def _without_schedules(study: Study, answer: Recommendation) -> Recommendation:
    experiment = answer.experiment
    choices = [choice for choice in experiment.choices if not schedule_of(choice)]
    if len(choices) == len(experiment.choices):
        return answer
    return recommend(study, replace(experiment, choices=choices), answer.goal) or answer


def _own_schedules(study: Study, answers: Answers) -> list[Judgement]:
    """A schedule that the cell itself launched is judged as a verified one is, by the cell's own jobs."""
    scheduled = (c for each in answers.by_load for c in each.choices if c.first.current and c.done and schedule_of(c))
    claims = answers.without_schedules
    runs = [LoadRun(each.anchor.settings.load, each, [claims[each]], study, study, each) for each in claims]
    return [
        replace(judge_schedule(same[0], answers.best_length, answers.off_is_best, runs), fresh=False)
        for same in grouped(scheduled, lambda choice: setup_hash(choice.first.settings)).values()
    ]


def offering(answers: Answers, wording: Wording) -> Answers:
    """A schedule that passed takes the place of the proposed one, whoever wrote it."""
    settings = dict(answers.settings)
    for experiment, answer in answers.by_load.items():
        if answer.winner and schedule_of(answer.winner) and (judgement := answers.judgement_of(answer.winner)):
            settings[experiment] = wording(judgement.choice) if judgement.offered else None
    passed = next((each.choice for each in answers.judgements if each.schedule and each.offered), None)
    schedule = Schedule(passed, passed.first.settings.speculation.tiers) if passed else answers.schedule
    answers = replace(
        answers, settings=settings, schedule=schedule, schedule_setting=wording(passed) if passed else None
    )
    return replace(answers, compromise_setting=_compromise_setting(answers, wording))


def _compromise_setting(answers: Answers, wording: Wording) -> str | None:
    """It is offered only if speculation has a proven gain somewhere, and no verification has spoken against it."""
    choice = answers.compromise.choice if answers.compromise else None
    if not (choice and choice.draft_length and any(answers.settings.values())) or choice.what_if or answers.refuted:
        return None
    judgement = answers.judgement_of(choice)
    return None if judgement and judgement.outcome == "rejected" else wording(choice)
