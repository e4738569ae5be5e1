"""What a verification launches for a deployment, and at which loads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.verify.checks import is_claimed
from specdec_bench.grouping import grouped


@dataclass(frozen=True)
class Candidate:
    choice: Choice
    """The candidate has this choice's settings, with the schedule below or else with its draft length."""
    schedule: Mapping[int, int] | None = None


@dataclass(frozen=True)
class Proposal:
    deployment: Deployment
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
        setup = self.lengths[0].choice.setup
        gains = any(is_claimed(answer, setup) for answer in self.deployment.fixed.verdicts.values())
        return Proposal(self.deployment, self.lengths if gains else _winning_lengths(self.deployment), refusal=why)

    def out_of_reach(self) -> list[int]:
        """Return where those tiers begin that lie above the heaviest load. They keep a schedule from passing."""
        heaviest = [*self.deployment.chosen][-1].settings
        batch = (
            math.ceil(heaviest.load.concurrency / heaviest.engine.data_parallel)
            if heaviest.load.concurrency
            else math.inf
        )
        return sorted({last + 1 for each in self.schedules for last in [*(each.schedule or ())][:-1] if last >= batch})

    def loads(self) -> list[tuple[float, Experiment, bool]]:
        """Return each load, the cell's experiment at it or at the next heavier one, and whether it lies between.

        One load lies halfway between two measured ones, on the log scale, and one in each tier that no other reaches.
        """
        measured = [(each.load.size or 1, each) for each in self.deployment.chosen]
        sizes, anchor = [size for size, _ in measured], measured[0][1].settings
        middles = (math.sqrt(lighter * heavier) for lighter, heavier in pairwise(sizes))
        added = {round(size) if anchor.load.concurrency else float(f"{size:.2g}") for size in middles}
        replicas = anchor.engine.data_parallel
        for candidate in self.schedules if anchor.load.concurrency else ():
            for before, last in pairwise([0, *(batch * replicas for batch in candidate.schedule or ())]):
                added |= set() if any(before < size <= last for size in (*sizes, *added)) else {last}
        between = [
            (size, next(each for heavier, each in measured if heavier > size), True)
            for size in added
            if size not in sizes and size < sizes[-1]
        ]
        return sorted([*((size, each, False) for size, each in measured), *between], key=lambda load: load[0])


def propose(deployment: Deployment, given: Mapping[int, int] | None = None) -> Proposal:
    """The proposal has no candidates if nothing but "off" is recommended."""
    winners = _distinct([answer.winner for answer in deployment.chosen.values() if answer.speculates])
    schedules = [Candidate(winner, schedule) for winner in winners if (schedule := winner.schedule)]
    if deployment.schedule:
        proposed = {last: length for _, last, length in deployment.schedule.lengths}
        if all(proposed != each.schedule for each in schedules):
            schedules.append(Candidate(deployment.schedule.choice, proposed))
    # Beside a cell that has only schedules, the fixed length is a schedule's longest.
    rivals = (choice for answer in deployment.chosen.values() for choice in answer.rivals)
    fixed = deployment.fixed.best_length or next(rivals, None)
    if fixed and given:
        return Proposal(deployment, [Candidate(fixed)], [Candidate(fixed, given)], given=True)
    if fixed and schedules:
        return Proposal(deployment, [Candidate(fixed)], schedules)
    return Proposal(deployment, _winning_lengths(deployment))


def _winning_lengths(deployment: Deployment) -> list[Candidate]:
    winners = [answer.winner for answer in deployment.fixed.verdicts.values() if answer.speculates]
    single = deployment.compromise.choice if deployment.compromise and winners else None
    return list(map(Candidate, _distinct([*winners, single])))


def _distinct(choices: Sequence[Choice | None]) -> list[Choice]:
    drafting = (choice for choice in choices if choice and choice.draft_length)
    return [same[0] for same in grouped(drafting, lambda choice: choice.setup).values()]
