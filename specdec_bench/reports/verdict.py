"""A verdict in words."""

from collections.abc import Iterable

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.load_answer import LoadAnswer
from specdec_bench.analysis.notes import Note
from specdec_bench.analysis.over_loads import Compromise
from specdec_bench.analysis.verdict import Reason, Verdict
from specdec_bench.grouping import grouped
from specdec_bench.reports.labels import Labels, method_and_length
from specdec_bench.reports.notes import finding, in_words, why_disqualified
from specdec_bench.reports.text import times

_GAINS = {
    "per_user": "the speed per user",
    "throughput": "the throughput",
    "energy": "the tokens per joule",
    "capacity": "the capacity",
}

_WITHOUT_WINNER: dict[Reason, str] = {
    "no gain": "turn speculation off.",
    "all disqualified": "turn speculation off, because every speculative setting is ruled out.",
    "too wide": "undecided: the intervals are too wide to prove a gain or to rule one out.",
    "cut short": "undecided: no draft length has shown a gain, but the search is not finished.",
    "no rival": "no answer: no speculative job has a result.",
    "over limit": "no answer: no setting meets the latency limit.",
    "overloaded": "no answer: no setting keeps up with this request rate.",
    "ceiling": "no answer: the limits were met at the highest load that was tried, with and without speculation.",
    "change unproven": "undecided: another setting may beat today's {today}, but that is not proven.",
    "keep": "keep {today}.",
    "no baseline": "no answer: the baseline has no result.",
    "no interval": "no answer: there are too few prompts for an interval.",
    "offered load": "no answer: the engine keeps up with this rate with and without speculation, "
    "so the throughput is the same.",
}


def verdict_in_words(load: LoadAnswer, labels: Labels, with_doubts: bool = True, with_gain: bool = True) -> str:
    """The gain is left out where a table on the same screen has it."""
    verdict = load.verdict
    prefix = "what-if: " if verdict.what_if else ""
    if (check := load.deployment.refuted.get(load.experiment)) and (choice := load.shown):
        before = load.deployment.chosen[load.experiment]
        gain = _over_today(before) if before.chosen else f"{times(before.gain)} {_GAINS[verdict.goal.objective]}"
        chosen = f"It was chosen for giving {gain}"
        return f"{prefix}no answer: {labels[choice]} failed verification: {finding(check)}. {chosen}."
    confirmation = f" Verification measured {times(load.verified_gain)}." if load.verified_gain else ""
    doubts = but(load.doubts if with_doubts else [], labels)
    return prefix + _decision(verdict, labels, with_gain) + confirmation + doubts


def but(doubts: Iterable[Note], labels: Labels) -> str:
    found = "; ".join(in_words(note, labels) for note in doubts)
    return f" But {found}." if found else ""


def gain_name(goal: Goal) -> str:
    return _GAINS[goal.objective].removeprefix("the ")


def compromise_in_words(best: Compromise, labels: Labels, undecided: int = 0, gains: str = "") -> str:
    choice = best.choice
    action = f"Use {choice.first.method}{labels.suffix(choice)} with draft length {choice.draft_length}"
    if choice.is_deployed or not choice.draft_length:
        action = f"Keep {labels[choice] if choice.draft_length else 'speculation off'}"
        action = action if choice.is_deployed else "Turn speculation off"
    if undecided and not best.slowest:
        return f"{action} for all loads. But {undecided} of them {'is' if undecided == 1 else 'are'} still undecided."
    if not best.slowest:
        near = f"within about {max(best.worst_loss, 0.01):.0%} of the best measured setting at each load"
        return f"{action} for all loads. It {f'gives {gains}, which ' if gains else ''}is {near}."
    experiment, estimate = best.slowest
    other = "today's setting" if experiment.today and not choice.is_deployed else "the baseline"
    slower = f"at {experiment.load} it is slower than {other}, at {times(estimate)}"
    loss = f"It is up to {best.worst_loss:.0%} behind the best"
    return f"If one setting must serve all loads, {action[0].lower()}{action[1:]}. {loss}, and {slower}."


def use(verdict: Verdict, labels: Labels) -> str:
    winner = verdict.winner
    assert winner
    if winner.schedule:
        return f"use {method_and_length(winner)}{labels.suffix(winner)}"
    if verdict.what_if:
        return f"with a drafter this good, use draft length {winner.draft_length}"
    return f"use {winner.first.method}{labels.suffix(winner)} with draft length {winner.draft_length}"


def _over_today(verdict: Verdict) -> str:
    return f"{times(verdict.gain_over_today)} today's {gain_name(verdict.goal).removesuffix(' per user')}"


def _against_today(verdict: Verdict, today: Choice, labels: Labels, with_gain: bool) -> str | None:
    """Return None if the verdict has no answer for a reason that has nothing to do with today's setting."""
    other, why = verdict.challenger, verdict.disqualified.get(today)
    if verdict.reason == "today lacking" and why:
        return f"no answer: today's {labels[today]} cannot be judged, because {why_disqualified(why)}."
    if verdict.reason == "ceiling":
        return f"no answer: today's {labels[today]} met the limits at the highest load that was tried."
    if verdict.is_change and other:
        gains = [_over_today(verdict)] if verdict.gain_over_today else []
        if other.draft_length and not (today.is_baseline or verdict.off_carries_nothing):
            gains += [f"{times(verdict.gain)} {'that' if gains else _GAINS[verdict.goal.objective]} of the baseline"]
        need = f", because today's {labels[today]} is ruled out ({why_disqualified(why)})" if why else ""
        gains = gains if with_gain else []
        action = f"change to {labels[other]}" if other.draft_length else "turn speculation off"
        return f"{action}{need}{': ' * bool(gains)}{', and '.join(gains)}."
    if not verdict.chosen:
        return (
            f"{_against_off(verdict, labels, with_gain)} Today's {labels[today]} is ruled out: {why_disqualified(why)}."
            if why
            else None
        )
    nearest = f" The best alternative, {labels[other]}, gives {_over_today(verdict)}." if other and with_gain else ""
    if with_gain and (own := verdict.rivals.get(today)) and not verdict.off_carries_nothing:
        nearest += f" Today's gives {times(own)} {_GAINS[verdict.goal.objective]} of the baseline."
    return _WITHOUT_WINNER[verdict.reason].format(today=labels[today]) + nearest


def _decision(verdict: Verdict, labels: Labels, with_gain: bool) -> str:
    if verdict.today and (text := _against_today(verdict, verdict.today, labels, with_gain)):
        return text
    return _against_off(verdict, labels, with_gain)


def _against_off(verdict: Verdict, labels: Labels, with_gain: bool) -> str:
    best, gain = verdict.best, _GAINS[verdict.goal.objective]
    if best and verdict.speculates:
        if verdict.off_carries_nothing:
            return f"{use(verdict, labels)}, because the baseline meets the limits at no load."
        why = ""
        if verdict.reason == "forced" and best.off:
            why = (
                ", because the baseline cannot keep up"
                if verdict.disqualified[best.off].kind == "overloaded"
                else ", because the baseline breaks the limit"
            )
        return f"{use(verdict, labels)}{why}" + (f": {times(verdict.gain)} {gain}." if with_gain else ".")
    if not (best and with_gain) or verdict.reason in ("offered load", "ceiling"):
        return _without_winner(verdict, labels)
    return f"{_without_winner(verdict, labels)} The best, {labels[best]}, gives {times(verdict.gain)} {gain}."


def _without_winner(verdict: Verdict, labels: Labels) -> str:
    if verdict.reason == "lacking":
        by_reason = grouped(verdict.lacking, lambda choice: why_disqualified(verdict.disqualified[choice]))
        whys = {labels.listed(c): why_disqualified(verdict.disqualified[c[0]], len(c) > 1) for c in by_reason.values()}
        reasons = (f"{names} cannot be judged, because {why}" for names, why in whys.items())
        return f"no answer: {'; '.join(reasons)}."
    if verdict.reason == "not measured" and verdict.experiment.is_search:
        why = min(
            (each for each in verdict.disqualified.values() if each.kind == "not measured"),
            key=lambda each: each.values,
        )
        remedy = " A search follows only the cell's 'limits'." if why.values[0] in ("baseline", "own") else ""
        return f"no answer: {why_disqualified(why)}.{remedy}"
    if verdict.reason == "not measured" and verdict.goal.metric == "capacity":
        return "no answer: measuring capacity needs latency limits, and either a search or a list of loads."
    if verdict.reason == "not measured":
        return f"no answer: these jobs did not measure {_GAINS[verdict.goal.objective]}."
    if verdict.reason == "no interval" and verdict.experiment.anchor.origin:
        return "no answer: an imported result has no interval."
    return _WITHOUT_WINNER[verdict.reason]
