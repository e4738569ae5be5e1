"""What a verification launches for a sweep's answers, and at which loads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.verification import is_claimed, schedule_of
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import setup_hash


@dataclass(frozen=True)
class Candidate:
    choice: Choice
    """The candidate has this choice's settings, with the schedule below or else with its draft length."""
    schedule: Mapping[int, int] | None = None


@dataclass(frozen=True)
class Proposal:
    answers: Answers
    lengths: Sequence[Candidate]
    """With schedules, this is the one length that they have to match."""
    schedules: Sequence[Candidate] = ()
    given: bool = False
    refusal: str | None = None

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.lengths, *self.schedules]

    def refused(self, why: str) -> "Proposal":
        """The best single length takes the schedules' place. If it gains nowhere, each load's winner does."""
        setup = setup_hash(self.lengths[0].choice.first.settings)
        gains = any(is_claimed(answer, setup) for answer in self.answers.without_schedules.values())
        return Proposal(self.answers, self.lengths if gains else _winning_lengths(self.answers), refusal=why)

    def out_of_reach(self) -> list[int]:
        """Return where those tiers begin that lie above the heaviest load. They keep a schedule from passing."""
        heaviest = [*self.answers.by_load][-1].anchor
        batch = (
            math.ceil(heaviest.concurrency / heaviest.settings.engine.data_parallel)
            if heaviest.concurrency
            else math.inf
        )
        return sorted({last + 1 for each in self.schedules for last in [*(each.schedule or ())][:-1] if last >= batch})

    def loads(self) -> list[tuple[float, Experiment, bool]]:
        """Return each load, the cell's experiment at it or at the next heavier one, and whether it lies between.

        One load lies halfway between two measured ones, on the log scale, and one in each tier that no other reaches.
        """
        measured = [(each.anchor.settings.load.size or 1, each) for each in self.answers.by_load]
        sizes, anchor = [size for size, _ in measured], measured[0][1].anchor
        middles = (math.sqrt(lighter * heavier) for lighter, heavier in pairwise(sizes))
        added = {round(size) if anchor.concurrency else float(f"{size:.2g}") for size in middles}
        replicas = anchor.settings.engine.data_parallel
        for candidate in self.schedules if anchor.concurrency else ():
            for before, last in pairwise([0, *(batch * replicas for batch in candidate.schedule or ())]):
                added |= set() if any(before < size <= last for size in (*sizes, *added)) else {last}
        between = [
            (size, next(each for heavier, each in measured if heavier > size), True)
            for size in added
            if size not in sizes and size < sizes[-1]
        ]
        return sorted([*((size, each, False) for size, each in measured), *between], key=lambda load: load[0])


def propose(answers: Answers, given: Mapping[int, int] | None = None) -> Proposal:
    """The proposal has no candidates if nothing but "off" is recommended."""
    winners = _distinct([answer.winner for answer in answers.by_load.values() if answer.speculates])
    schedules = [Candidate(winner, schedule) for winner in winners if (schedule := schedule_of(winner))]
    if answers.schedule:
        proposed = {last: length for _, last, length in answers.schedule.lengths}
        if all(proposed != each.schedule for each in schedules):
            schedules.append(Candidate(answers.schedule.choice, proposed))
    # Beside a cell that has only schedules, the fixed length is a schedule's longest.
    rivals = (choice for answer in answers.by_load.values() for choice in answer.rivals)
    fixed = answers.best_length or next(rivals, None)
    if fixed and given:
        return Proposal(answers, [Candidate(fixed)], [Candidate(fixed, given)], given=True)
    if fixed and schedules:
        return Proposal(answers, [Candidate(fixed)], schedules)
    return Proposal(answers, _winning_lengths(answers))


def _winning_lengths(answers: Answers) -> list[Candidate]:
    winners = [answer.winner for answer in answers.without_schedules.values() if answer.speculates]
    single = answers.compromise.choice if answers.compromise and winners else None
    return list(map(Candidate, _distinct([*winners, single])))


def _distinct(choices: Sequence[Choice | None]) -> list[Choice]:
    drafting = (choice for choice in choices if choice and choice.draft_length)
    return [same[0] for same in grouped(drafting, lambda choice: setup_hash(choice.first.settings)).values()]
