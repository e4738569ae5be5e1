"""Pick the choice to deploy in each experiment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from specdec_bench.analysis.capacities import at_capacity, is_at_ceiling
from specdec_bench.analysis.evidence import believed_speedups
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate, gains
from specdec_bench.analysis.service import Breach
from specdec_bench.analysis.study import Study
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord

NEAR_BEST = 0.01
WORTH_HAVING = 1.03
"""The answer is "off" only if no choice's interval reaches this speed-up."""
_CHANCE, _VALIDITY_CHANCE = 0.05, 0.01
VALIDITIES = ("valid_json", "valid_tool_call")

Outcome = Literal["use", "off", "undecided", "no answer"]
Bar = Literal[
    "parity", "invalid output", "over limit", "overloaded", "what-if", "waived",
    "unchecked", "buffered", "failed", "drops requests", "not run", "unpaired", "not measured"
]  # fmt: skip
"""A bar is why a choice cannot win. From `unchecked` on, evidence is lacking, and the choice might yet be the best."""
_RULED_OUT = ("parity", "invalid output", "over limit", "overloaded", "what-if", "waived")
Reason = Literal[
    "gain", "forced", "no gain", "all barred", "too wide", "luck", "cut short",
    "lacking", "no rival", "over limit", "no baseline", "not measured", "no interval", "offered load",
    "overloaded", "ceiling", "refuted"
]  # fmt: skip
"""`forced` means that "off" breaks a limit or cannot keep up, so the best choice that can wins, gain or not.

`luck` means that a gain's interval is narrow only because two launches agree, while the other choices scatter.

`cut short` means that nothing measured gains, but a search ended before it had ruled out the other lengths.

`refuted` means that the winner did not hold up when it was verified.
"""
_OUTCOMES: dict[Reason, Outcome] = {
    "gain": "use",
    "forced": "use",
    "no gain": "off",
    "all barred": "off",
    "too wide": "undecided",
    "luck": "undecided",
    "cut short": "undecided",
}


@dataclass(frozen=True)
class Recommendation:
    experiment: Experiment
    goal: Goal
    reason: Reason
    winner: Choice | None = None
    """The winner is the baseline's choice for "off" and "undecided", and None for no answer."""
    rivals: dict[Choice, Estimate] = field(default_factory=dict)
    """Rivals are the speculative choices that could win, with their speed-up in the objective."""
    barred: dict[Choice, Bar] = field(default_factory=dict)
    """These choices could not win. "Off" is here if it breaks a limit."""
    ties: list[Choice] = field(default_factory=list)
    edge: Literal["longest", "shortest", "only"] | None = None
    unexplored: Sequence[JobRecord] = ()
    """A search has neither launched nor ruled out these settings."""
    breaches: dict[Choice, Breach] = field(default_factory=dict)

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.reason, "no answer")

    @property
    def speculates(self) -> bool:
        return bool(self.winner and self.winner.draft_length)

    @property
    def lacking(self) -> list[Choice]:
        return [choice for choice, bar in self.barred.items() if bar not in _RULED_OUT]

    @property
    def off_carries_nothing(self) -> bool:
        """Gains are then against the lightest load that was tried, and only rank the rivals."""
        return self.experiment.is_search and self.experiment.off in self.breaches

    @property
    def what_if(self) -> bool:
        return any(choice.what_if for choice in self.rivals)


def recommend(study: Study, experiment: Experiment, goal: Goal) -> Recommendation | None:
    """An experiment without a baseline gets no recommendation."""
    off, goal = experiment.off, goal.of(experiment.is_search)
    if off is None:
        return None
    if not off.done:
        return Recommendation(experiment, goal, "no baseline")
    choices = [choice for choice in experiment.choices if choice.draft_length and choice.first.current]
    real = any(choice.done and not choice.what_if for choice in choices)
    breaches = {c: found for c in (off, *choices) if c.done and (found := study.breach(experiment, c, goal))}
    unfit: dict[Choice, Bar] = dict.fromkeys(breaches, "over limit")
    unfit |= _overloaded([off, *choices], goal)
    barred: dict[Choice, Bar] = {
        c: bar for c in choices if (bar := "what-if" if real and c.what_if else _bar(study, c, goal, unfit.get(c)))
    }
    rivals = {choice: study.speedups(choice).estimates[goal.metric] for choice in choices if choice not in barred}
    barred |= {off: unfit[off]} if off in unfit else {}
    unexplored = [job for job in study.left_out_of(experiment) if job.unexplored]
    answer = Recommendation(
        experiment, goal, "no rival", None, rivals, barred, unexplored=unexplored, breaches=breaches
    )
    proven = [choice for choice, gain in zip(rivals, gains(list(rivals.values())), strict=True) if gain]
    lucky = _may_be_luck(study, proven, list(rivals), goal.metric)
    proven = [] if lucky else proven
    if proven or (rivals and off in barred):
        winner = _best_of(study, proven or list(rivals), list(rivals), goal.metric)
        ties = [choice for choice in rivals if choice is not winner and not _differ(study, winner, choice, goal)]
        return replace(
            answer,
            reason="gain" if proven and not answer.off_carries_nothing else "forced",
            winner=winner,
            ties=ties,
            edge=_edge(experiment, winner),
        )
    answer = replace(answer, reason=_why_no_gain(study, answer, off))
    if answer.reason == "too wide" and lucky:
        answer = replace(answer, reason="luck")
    if answer.outcome == "off" and unexplored:
        answer = replace(answer, reason="cut short")
    ties = [choice for choice, estimate in rivals.items() if not estimate.high < 1]
    return answer if answer.outcome == "no answer" else replace(answer, winner=off, ties=ties)


def _why_no_gain(study: Study, answer: Recommendation, off: Choice) -> Reason:
    rivals, bars = answer.rivals, set(answer.barred.values())
    if not rivals and "not measured" in bars:
        return "not measured"
    if answer.goal.metric == "throughput" and any(study.speedups(choice).keeps_up for choice in rivals):
        return "offered load"
    if answer.lacking:
        return "lacking"
    if not rivals:
        if off in answer.barred:
            return "overloaded" if answer.barred[off] == "overloaded" else "over limit"
        return "all barred" if bars & {"parity", "invalid output", "over limit", "overloaded"} else "no rival"
    if is_at_ceiling(off.done) and any(is_at_ceiling(choice.done) for choice in rivals):
        return "ceiling"
    if all(math.isnan(rivals[choice].error) and study.speedups(choice).prompts < 2 for choice in rivals):
        return "no interval"
    return "no gain" if all(estimate.high < WORTH_HAVING for estimate in rivals.values()) else "too wide"


def _may_be_luck(study: Study, proven: Sequence[Choice], rivals: Sequence[Choice], metric: str) -> bool:
    """Rounds repeat the leader, and its two launches may agree by chance, which makes every interval too narrow.

    While no other repeat shows how launches vary, the model must see a gain too: it also weighs how lengths scatter.
    """
    methods = {choice.first.method for choice in proven}
    kin = [choice for choice in rivals if choice.first.method in methods]
    if len(kin) < 2 or sum(len(choice.baselines) - 1 for choice in kin) != 1:
        return False
    draws = believed_speedups(study, rivals, metric)
    return all(np.mean(draws[choice] < 1) > _CHANCE / 2 for choice in proven)


def _best_of(study: Study, choices: Sequence[Choice], rivals: Sequence[Choice], metric: str) -> Choice:
    """Return the shortest draft within 1% of the best: a longer one costs memory, and loses more when the load rises.

    Rounds launch some choices more often than others. A lead on few launches may be luck, so all are then judged by
    the model, which also weighs what the neighbouring lengths measured. Of capacities that reached the ceiling, the one
    with the most room within the limits wins.
    """
    if unbounded := [choice for choice in choices if is_at_ceiling(choice.done)]:
        return min(unbounded, key=lambda choice: Choice(at_capacity(choice.done)).mean("limit_ratio") or 0)
    speeds = {choice: study.speedups(choice).estimates[metric].value for choice in choices}
    if len({len(choice.baselines) for choice in rivals}) > 1:
        draws = believed_speedups(study, rivals, metric)
        speeds = {choice: float(np.median(draws[choice])) for choice in choices}
    near = [choice for choice, speed in speeds.items() if speed >= max(speeds.values()) * (1 - NEAR_BEST)]
    return min(near, key=lambda choice: (choice.draft_length, -speeds[choice]))


def _overloaded(choices: Sequence[Choice], goal: Goal) -> dict[Choice, Bar]:
    """Where nothing keeps up with a rate, what each delivers can still be compared."""
    behind = [choice for choice in choices if choice.is_overloaded]
    saturated = goal.metric in ("throughput", "energy") and len(behind) == sum(bool(c.done) for c in choices)
    return {} if saturated else dict.fromkeys(behind, "overloaded")


def _bar(study: Study, choice: Choice, goal: Goal, unfit: Bar | None) -> Bar | None:
    details = [job.parity_detail for job in choice.jobs if job.parity_detail and job.parity in ("fail", None)]
    if details or choice.parity == "fail":
        return "unchecked" if details and not any(detail.prompts for detail in details) else "parity"
    if choice.failed or not choice.done:
        return "failed" if choice.failed else "waived" if choice.first.status == "waived" else "not run"
    if not choice.baselines:
        return "unpaired"
    if fails_more(list(choice.baselines), list(choice.baselines.values())):
        return "drops requests"
    if less_valid(list(choice.baselines), list(choice.baselines.values())):
        return "invalid output"
    buffered = any(job.warns_of(WarningKind.BUFFERING) for pair in choice.baselines.items() for job in pair)
    if buffered and goal.metric in ("decode", "capacity"):
        return "buffered"
    return unfit or (None if goal.metric in study.speedups(choice).estimates else "not measured")


def fails_more(ours: Sequence[JobRecord], theirs: Sequence[JobRecord]) -> bool:
    """Use Fisher's exact test. The speeds are of the requests that survived, which flatters a side that loses more."""
    counts = [
        (sum(j.failed_requests or 0 for j in side), sum(j.requests or 0 for j in side)) for side in (ours, theirs)
    ]
    return _has_more(counts, _CHANCE)


def less_valid(ours: Sequence[JobRecord], theirs: Sequence[JobRecord]) -> str | None:
    """Name the kind of output that is significantly less often valid. Sampling moves it too, so the test is strict."""
    for kind in VALIDITIES:
        counts = [(sent - valid, sent) for valid, sent in (validity(side, kind) for side in (ours, theirs))]
        if _has_more(counts, _VALIDITY_CHANCE):
            return kind
    return None


def validity(jobs: Sequence[JobRecord], kind: str) -> tuple[int, int]:
    """Return how many replies were valid, and how many were to be. Greedy repeats are the same evidence again."""
    found = [(getattr(job, f"{kind}_share") or 0, getattr(job, f"{kind}_requests") or 0) for job in jobs]
    copies = len(jobs) if jobs and not jobs[0].settings.sampling.temperature else 1
    return round(sum(share * n for share, n in found) / copies), round(sum(n for _, n in found) / copies)


def _has_more(counts: Sequence[tuple[int, int]], chance: float) -> bool:
    """Each side has its faults and its requests."""
    if not counts[0][0]:
        return False
    from scipy.stats import fisher_exact  # It takes half a second to import.

    return bool(fisher_exact([[bad, sent - bad] for bad, sent in counts], alternative="greater").pvalue < chance)


def _differ(study: Study, first: Choice, second: Choice, goal: Goal) -> bool:
    estimate = study.between(first, second, goal.metric)
    return bool(estimate and (estimate.low > 1 or estimate.high < 1))


def _edge(experiment: Experiment, winner: Choice) -> Literal["longest", "shortest", "only"] | None:
    family = winner.family
    tried = {c.draft_length for c in experiment.choices if c.baselines and c.first.current and c.family == family}
    if len(tried) == 1:
        return "only"
    if winner.draft_length == max(tried):
        return "longest"
    return "shortest" if 1 < winner.draft_length == min(tried) else None
