"""Rank the engine settings and drafters that were given the same traffic, each at its best draft length."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from specdec_bench.analysis.capacities import at_capacity, has_no_capacity, tokens_per_s_at
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import recommend
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key

_PER_GPU = ("throughput", "capacity")
_ONLY_TOO_SLOW = ("over limit", "overloaded", "unpaired")


@dataclass(frozen=True)
class Contender:
    experiment: Experiment
    choice: Choice
    score: Estimate | None
    """This is the objective's figure, for each GPU if it is throughput or capacity. None means no capacity."""
    per_user: Estimate | None
    throughput: Estimate | None
    """Both are in tokens per second."""
    proven: bool
    """Speculation's gain over its own baseline is proven, or there is no speculation."""
    keeps_limits: bool
    against_leader: Estimate | None = None

    @property
    def per_gpu(self) -> float | None:
        return self.throughput.value / self.choice.gpus if self.throughput else None


@dataclass(frozen=True)
class Ranking:
    objective: str
    entries: Sequence[Contender]
    """The best comes first, and those that break a limit come last."""


def find_rankings(study: Study, experiments: Sequence[Experiment], goal: Goal) -> list[Ranking]:
    found = []
    for same in grouped(experiments, lambda e: (e.anchor.workload, experiment_key(e.anchor.settings)[1])).values():
        own = goal.of(same[0].is_search)
        entries = [entry for experiment in same for entry in _entries(study, experiment, own)]
        entries.sort(key=lambda entry: (not entry.keeps_limits, -(entry.score.value if entry.score else 0)))
        if entries:
            ranked = [replace(each, against_leader=_against(study, each, entries[0], own.metric)) for each in entries]
            found.append(Ranking(own.objective, ranked))
    return found


def _entries(study: Study, experiment: Experiment, goal: Goal) -> Iterator[Contender]:
    for choice, proven in dict(_best_choices(study, experiment, goal)).items():
        if has_no_capacity(choice.done):
            yield Contender(experiment, choice, None, None, None, proven, keeps_limits=False)
        elif score := study.level(choice, goal.metric):
            speeds = _at_capacity(choice, score) if experiment.is_search else _speeds(study, choice)
            score = score * (1 / choice.gpus if goal.metric in _PER_GPU else 1)
            keeps_limits = not (study.breach(experiment, choice, goal) or choice.is_overloaded)
            yield Contender(experiment, choice, score, *speeds, proven, keeps_limits)


def _best_choices(study: Study, experiment: Experiment, goal: Goal) -> Iterator[tuple[Choice, bool]]:
    """Yield the best of each drafter. Where there is no decided answer, the best estimate stands for it."""
    off = [experiment.off] if experiment.off else []
    drafting = [choice for choice in experiment.choices if choice.draft_length and choice.first.current]
    for family in list(grouped(drafting, lambda choice: choice.family).values()) or [[]]:
        answer = recommend(study, replace(experiment, choices=[*off, *family]), goal)
        if answer and answer.winner and answer.outcome != "undecided":
            yield answer.winner, True
            continue
        barred = answer.barred if answer else {}
        sound = [c for c in (*off, *family) if c.parity != "fail" and barred.get(c) in (None, *_ONLY_TOO_SLOW)]
        levels = {c: (c not in barred, found.value) for c in sound if (found := study.level(c, goal.metric))}
        if levels:
            best = max(levels, key=levels.__getitem__)
            gain = study.speedups(best).estimates.get(goal.metric)
            yield best, not best.draft_length or bool(gain and gain.low > 1 and best in barred)


def _speeds(study: Study, choice: Choice) -> tuple[Estimate | None, Estimate | None]:
    per_ms = study.level(choice, "decode")
    return per_ms and per_ms * 1000, study.level(choice, "throughput")


def _at_capacity(choice: Choice, capacity: Estimate) -> tuple[Estimate | None, Estimate | None]:
    tpot_ms = [job.tpot_ms_mean for job in at_capacity(choice.done) if job.tpot_ms_mean]
    tokens_per_s = tokens_per_s_at(choice.done, capacity.value)
    throughput = replace(capacity, value=tokens_per_s) if tokens_per_s else None
    return Estimate(1000 * len(tpot_ms) / math.fsum(tpot_ms)) if tpot_ms else None, throughput


def _against(study: Study, entry: Contender, leader: Contender, metric: str) -> Estimate | None:
    """The value is that of the two scores. Pairing by prompt only narrows its interval."""
    if not (entry.score and leader.score):
        return None
    if entry is leader:
        return Estimate(1.0, 0.0, math.inf)
    paired = study.estimate(study.sums.pair(entry.choice.done, leader.choice.done), metric)
    return replace(paired or Estimate(1.0), value=entry.score.value / leader.score.value)
