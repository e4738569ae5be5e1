"""A recommendation in words: its verdict, and why a choice cannot win."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta

from specdec_bench.analysis.answers import Answers, Compromise
from specdec_bench.analysis.capacities import is_at_ceiling
from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.explanations import lost_hits
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import Recommendation, less_valid, validity
from specdec_bench.analysis.service import Breach
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verification import LoadCheck
from specdec_bench.grouping import grouped
from specdec_bench.reports.labels import Labels, load_of, method_and_length
from specdec_bench.reports.text import changes
from specdec_bench.results.kinds import WarningKind as Kind
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

_GAINS = {
    "per_user": "the speed per user",
    "throughput": "the throughput",
    "energy": "the tokens per joule",
    "capacity": "the capacity",
}
_FLATTERING = (Kind.LOOPING, Kind.LOSSY, Kind.REMEMBERS, Kind.RANDOM_PROMPTS, Kind.FAILED_REQUESTS)
_NOT_AS_ASKED = (Kind.LATE_REQUESTS, Kind.OUT_OF_PROMPTS)
_FAR_APART = timedelta(hours=2)


def times(estimate: Estimate | None) -> str:
    if estimate is None:
        return "–"
    if math.isnan(estimate.error):
        return f"{estimate.value:.2f}× [no interval]"
    return f"{estimate.value:.2f}× [{estimate.low:.2f}, {estimate.high:.2f}]".replace("inf", "∞")


def verdict(
    study: Study, answer: Recommendation, labels: Labels, answers: Answers | None = None, with_doubts: bool = True
) -> str:
    """A doubt that could change the decision is part of the verdict. `answers` has the verifications."""
    prefix = "what-if: " if answer.what_if else ""
    if answers and answer.reason == "refuted":
        return prefix + _refutation(answers, answer, labels)
    confirmation = after_verifying(answers, answer)[0] if answers else ""
    found = "; ".join(doubts(study, answer, labels, answers)) if with_doubts else ""
    return prefix + _decision(answer, labels) + confirmation + (f" But {found}." if found else "")


def doubts(study: Study, answer: Recommendation, labels: Labels, answers: Answers | None) -> list[str]:
    return [*(after_verifying(answers, answer)[1] if answers else []), *_doubts(study, answer, labels)]


def gain_name(answer: Recommendation) -> str:
    return _GAINS[answer.goal.objective].removeprefix("the ")


def compromise(best: Compromise, labels: Labels) -> str:
    loss = f"By the estimates, it is at most {best.worst_loss:.0%} behind the best at any of them"
    if best.slowest:
        experiment, estimate = best.slowest
        loss += f". At {load_of(experiment.anchor)} it is slower than off, {times(estimate)}"
    return f"One setting for all these loads: {labels[best.choice]}. {loss}."


def use(answer: Recommendation, labels: Labels) -> str:
    winner = answer.winner
    assert winner
    if winner.first.settings.speculation.schedule:
        return f"use {method_and_length(winner)}{labels.suffix(winner)}"
    if answer.what_if:
        return f"with a drafter this good, use draft length {winner.draft_length}"
    return f"use {winner.first.method}{labels.suffix(winner)} with draft length {winner.draft_length}"


def _refutation(answers: Answers, answer: Recommendation, labels: Labels) -> str:
    choice, check = answers.refuted[answer.experiment]
    chosen = f"It was chosen with {times(answer.rivals[choice])} {_GAINS[answer.goal.objective]}"
    return f"no answer: {labels[choice]} did not hold up when verified: {finding(check)}. {chosen}."


def after_verifying(answers: Answers, answer: Recommendation) -> tuple[str, list[str]]:
    judgement = answers.judgement_of(answer.winner)
    if not judgement:
        return "", []
    if judgement.schedule:
        unproven = "this schedule has not matched the best fixed length at every load, so there is no setting to paste"
        return "", [] if judgement.outcome == "passed" else [unproven]
    check = judgement.at(answer.experiment)
    elsewhere = ", ".join(str(each.run.load) for each in judgement.checks if each.rejects)
    failures = [f"it did not hold up when verified at {elsewhere}"] if elsewhere else []
    if check and check.state == "holds":
        return f" Verified: {times(check.against_off)}.", failures
    return "", [f"its verification is undecided: {finding(check)}", *failures] if check else failures


def finding(check: LoadCheck, fixed: str | None = None) -> str:
    """Say what a verification found at one load. `fixed` names the length that a schedule is set beside."""
    alone = check.run.alone(check.choice)
    if alone and check.choice and check.choice in alone.barred:
        return why_barred(alone, check.choice)
    if not check.against_off:
        return "off has no result" if check.choice and check.choice.done else "it has no result"
    against_off = f"{times(check.against_off)} against off"
    if check.against_fixed:
        return f"{times(check.against_fixed)} against {fixed or 'the best fixed length'}, and {against_off}"
    return f"{fixed or 'the best fixed length'} has no result" if check.state == "lacking" else against_off


def _decision(answer: Recommendation, labels: Labels) -> str:
    gain = _GAINS[answer.goal.objective]
    if (winner := answer.winner) and answer.speculates:
        if answer.off_carries_nothing:
            return f"{use(answer, labels)}, as off keeps the limits at no load."
        off_bar = answer.experiment.off and answer.barred.get(answer.experiment.off)
        why = ", as off cannot keep up" if off_bar == "overloaded" else ", as off breaks the limit"
        why = why if answer.reason == "forced" else ""
        return f"{use(answer, labels)}{why}: {times(answer.rivals[winner])} {gain}."
    text = {
        "no gain": "turn speculation off.",
        "all barred": "turn speculation off: no speculative job can be recommended.",
        "too wide": "undecided: no gain is proven, and none is ruled out.",
        "luck": "undecided: the gain may be luck.",
        "cut short": "undecided: no length that ran has a gain.",
        "lacking": f"no answer: {_lacking(answer, labels)}.",
        "no rival": "no answer: no speculative job has a result.",
        "over limit": "no answer: nothing keeps the latency limit.",
        "overloaded": "no answer: nothing keeps up with this rate.",
        "ceiling": "no answer: the limits were kept at the highest load, with speculation and without.",
        "no baseline": "no answer: the baseline has no result.",
        "not measured": f"no answer: these jobs hold no figure for {gain}.",
        "no interval": "no answer: there are too few prompts for an interval.",
        "offered load": "no answer: both sides keep up with this rate, so the throughput is the offered load.",
    }[answer.reason]
    if answer.reason == "not measured" and answer.goal.metric == "capacity":
        if answer.experiment.is_search:
            best = max((c for c, bar in answer.barred.items() if bar == "not measured"), key=_has_capacity)
            return f"no answer: {why_barred(answer, best)}. Only the cell's 'limits' steer a search."
        return "no answer: a capacity needs limits, and a search or a list of loads."
    if answer.reason == "no interval" and answer.experiment.anchor.origin:
        text = "no answer: an imported result has no interval."
    if not answer.rivals or answer.reason in ("offered load", "ceiling"):
        return text
    best = max(answer.rivals, key=lambda choice: answer.rivals[choice].value)
    return f"{text} The best, {labels[best]}, gives {times(answer.rivals[best])} {gain}."


def _lacking(answer: Recommendation, labels: Labels) -> str:
    by_reason = grouped(answer.lacking, lambda choice: why_barred(answer, choice))
    return "; ".join(f"{labels.listed(choices)} cannot be judged, because {why}" for why, choices in by_reason.items())


def _doubts(study: Study, answer: Recommendation, labels: Labels) -> Iterator[str]:
    if (winner := answer.winner) and answer.speculates:
        if slower := slower_end_to_end(study, answer):
            yield f"whole requests are slower than without speculation, {times(slower)}, as the first token comes later"
        kinds = {warning.kind for job in winner.done for warning in job.warnings}
        if flattering := [kind for kind in _FLATTERING if kind in kinds and not winner.what_if]:
            yield f"it was measured with {' and '.join(flattering)}: see the warnings"
        if hits := lost_hits(winner):
            yield f"the prefix cache's hit rate falls from {hits[1]:.0%} to {hits[0]:.0%}"
        if others := [c for c in answer.rivals if c is not winner and is_at_ceiling(c.done)]:
            yield f"{labels.listed(others)} reached the highest load too, so the best length is open"
        if answer.lacking:
            yield f"{labels.listed(answer.lacking)} cannot be judged, and may be better"
    kinds = {
        warning.kind
        for choice in (*answer.rivals, answer.experiment.off)
        if choice
        for job in choice.done
        for warning in job.warnings
    }
    if unlike := [kind for kind in _NOT_AS_ASKED if kind in kinds]:
        yield f"the load was not as asked ({' and '.join(unlike)}): see the warnings"
    if answer.rivals and all(choice.is_overloaded for choice in answer.rivals):
        yield "nothing keeps up with this rate"
    pairs = [pair for choice in answer.rivals for pair in choice.baselines.items()]
    gaps = [abs(job.finished_at - other.finished_at) for job, other in pairs if job.finished_at and other.finished_at]
    if (gap := max(gaps, default=timedelta())) > _FAR_APART:
        yield f"a job ran {gap / timedelta(hours=1):,.0f} hours from its baseline, and machines drift"
    left_out = grouped(study.left_out_of(answer.experiment), lambda job: job.done)
    if stored := _settings_of(left_out.get(True, [])):
        yield f"the stored result of {stored} is left out: put it back in the cell, and it counts without running again"
    if answer.unexplored:
        yield f"the search has not reached {_settings_of(answer.unexplored)}, which may be better"
    elif answer.winner and not answer.speculates and (never := _settings_of(left_out.get(False, []))):
        yield f"{never} never ran"


def _settings_of(jobs: Sequence[JobRecord]) -> str:
    by_method = grouped(jobs, lambda job: job.method)
    lengths = {method: sorted({job.draft_length for job in same}) for method, same in by_method.items()}
    return " and ".join(f"{method} {', '.join(map(str, each))}" for method, each in lengths.items())


def slower_end_to_end(study: Study, answer: Recommendation) -> Estimate | None:
    estimate = study.speedups(answer.winner).estimates.get("e2e") if answer.winner else None
    return estimate if estimate and estimate.value < 1 else None


def _has_capacity(choice: Choice) -> bool:
    return all(job.capacity for job in choice.done)


def why_barred(answer: Recommendation, choice: Choice) -> str:
    bar, failed = answer.barred[choice], len(choice.failed)
    if bar == "unpaired":
        return why_unpaired(choice, choice.done[0])
    if bar == "over limit":
        return _breach(answer.breaches[choice])
    if bar == "overloaded":
        return f"it cannot keep up: it finishes about {choice.mean('service_rate'):.3g} requests/s"
    if bar == "invalid output":
        sides = list(choice.baselines), list(choice.baselines.values())
        kind = str(less_valid(*sides))
        ours, theirs = ("{} of {}".format(*validity(side, kind)) for side in sides)
        return (
            f"{ours} replies {'are valid JSON' if kind == 'valid_json' else 'make a valid tool call'}, against {theirs}"
        )
    if bar == "drops requests":
        return f"{choice.mean('failed_requests'):g} of its {choice.mean('requests'):g} requests failed, more than off's"
    return {
        "parity": "it failed parity",
        "buffered": "buffering hid the pace of its tokens or of the baseline's",
        "unchecked": "its parity was not checked",
        "what-if": "its acceptance was imposed",
        "waived": "it is waived",
        "failed": "it failed" if failed == len(choice.jobs) else f"it failed in {failed} of {len(choice.jobs)} repeats",
        "not run": f"it is {choice.first.status}",
        "not measured": f"no probe{' of the baseline' if _has_capacity(choice) else ''} was light enough for --limit"
        if answer.experiment.is_search
        else "the objective was not measured",
    }[bar]


def _breach(breach: Breach) -> str:
    if breach.figure == "capacity":
        return "it keeps the limits at no load"
    if breach.value is None:
        return f"its {breach.figure} is unknown"
    if breach.figure == "attainment":
        return f"{math.floor(breach.value * 1000) / 10:g}% of its requests keep the limits, not {breach.limit * 100:g}%"
    return f"its {breach.figure} is {breach.value:,.1f}, over the limit of {breach.limit:,g}"


def why_unpaired(choice: Choice, job: JobRecord) -> str:
    if (baseline := choice.unpaired[job]) and baseline.done:
        found = differences(baseline.fingerprint, job.fingerprint)
        return f"it differs from its baseline in {changes(found)}" if found else "it has no baseline of its own time"
    return "its baseline has no result" if baseline or job.baseline_id else "it has no baseline"
