"""The words of each kind of note, cause and disqualification. A placeholder's format may name one of `_PHRASES`."""

import math
import string
from collections.abc import Callable
from functools import partial
from typing import Any

from specdec_bench.analysis.disqualification import Disqualification, DisqualificationKind
from specdec_bench.analysis.explain.causes import Cause, CauseKind
from specdec_bench.analysis.notes import Note, NoteKind
from specdec_bench.analysis.required_runs import MANY_LAUNCHES, RequiredRuns
from specdec_bench.analysis.verify import LoadCheck
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import changes, counted, gpu_time, times, with_and
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

_WORDS: dict[NoteKind, str] = {
    "no answer": "{verdict}",
    "slower end to end": "whole requests run at {gain:times} the baseline's speed, because the first token comes later",
    "flattered": "{warnings:and} may have inflated the speed of {choices} (see the warnings)",
    "decays": "its acceptance decays, from {decay.early:.2f} to {decay.late:.2f} tokens per step on the same prompts. "
    "Its speed-up ends at {gain:times}, and may fall further",
    "lost cache hits": "the prefix cache's hit rate falls from {off:.0%} to {own:.0%}",
    "other ceilings": "{choices} also reached the highest load that was tried, so the best draft length is not known",
    "lacking": "{choices} cannot be judged, and may be better",
    "pending": "{choices} {has} not run yet, and may be better",
    "load not as asked": "the load differed from the one in the cell (see the warnings on {warnings:and})",
    "nothing keeps up": "no setting keeps up with this request rate",
    "far from baseline": "a job and its baseline ran {hours:,.0f} hours apart, so the machine may have drifted",
    "left out": "the stored result of {jobs} is left out. Put that setting back in the cell, and its result "
    "counts without running again",
    "unexplored": "the search has not reached {jobs}, which may be better",
    "never ran": "{jobs} never ran in this sweep. 'run' measures every length",
    "schedule unproven": "this schedule has not matched the best fixed length at every load, so it is not offered",
    "rejected elsewhere": "it failed verification at {loads:and}",
    "verification undecided": "its verification is undecided: {check:finding}",
    "parity warns": "Its parity check gave a warning: {summary}",
    "imposed": "Its acceptance was imposed, so there is no setting to paste.",
    "ties": "The winner is not significantly better than {choices}.{lost:winner loses}",
    "fewer launches": "{choices} measured higher than the winner, but in fewer launches, so that may be noise.",
    "longest": "The longest draft length that was measured won. Try longer ones.",
    "shortest": "The shortest draft length that was measured won. Try shorter ones.",
    "only": "Only one draft length of this drafter was measured. Try others.",
    "adjusted": "The winner ran with a change that its baseline did not have: {change}",
    "ties with off": "No significant gain over the baseline was found for {choices}.{lost:off loses}",
    "ties with today": "No significant gain over today's setting was found for {choices}.{lost:today loses}",
    "required runs": "{need:runs}. Run {can_tune:command} a --budget that includes the launches so far.",
    "chance": "With {count} settings compared, an interval just above 1 can arise by chance.",
    "waits for host": "The interval is wide because the GPU waits for the CPU: it is busy {busy:.0%} of the time, and "
    "such launches vary by about {deviation:.0%}. "
    "Give the engine faster, dedicated cores, or CUDA graphs that cover the drafter.",
    "unsteady": "The interval is wide because the step time varied by {deviation:.0%} within a job. "
    "Use an otherwise idle machine.",
    "crowded": "The interval is wide because other programs used the host or the GPU. Stop them, and use --rerun.",
    "search goes on": "Run the same command to continue the search. If its budget is spent, give a larger --budget.",
    "cannot win": "{choices} {is} ruled out, because {why:why}.",
    "offered load": "The engine keeps up with this rate with and without speculation, so the throughput is the same.",
    "reply lengths": "The replies of {choices} are {ratio:.2f}× as long as the baseline's.",
    "cache hits": "The prefix cache's hit rate is {own:.0%} with {choices}, and {off:.0%} in the baseline. "
    "The TTFT speed-up is {gain:times}.",
    "drift": "The baseline ran again, at {ratio:.2f}× its earlier speed. "
    "Each job is compared with the baseline that ran at about the same time.",
    "hosts": "A job ran on {own} and its baseline on {off}. Hosts of the same type can differ in speed.",
    "lock-step": "These jobs started all their requests together, which favours the baseline. "
    "Use --rerun to measure a steady load.",
    "drafter loses": "{choices} is slower than the baseline, at {gain:times}, and is its drafter's best length.",
    "cause": "with {choices}, {cause:evidence}. {cause:remedy}",
    "no load kept": "With {choices}, no load meets the limits, not even {load:g}. Loosen the limits{lighter:lighter}.",
    "search ceiling": "The search for {choices} ended at its ceiling of {load:g}, so the capacity may be higher. "
    "Raise 'search_max'.",
    "list ceiling": "{choices} met the limits at the highest listed load, {load:g}, so the capacity may be higher.",
    "listed loads": "These are the highest listed loads that met the limits. Use '{key}: search' for a closer figure.",
    "short probes": "One request takes up to {share:.0%} of a probe's duration, which overstates the capacity. Raise "
    "'duration_s' to {enough_s:,}.",
    "quota": "The server answered {choices} with HTTP 429 at a load of {load:g}. That shows its quota, not its "
    "capacity. Raise the quota, or set 'engine.url' to the engine's own address.",
    "stopped early": "the limits were checked on as few as {requests:,} requests, because the jobs stopped early. "
    "Run the cell with these limits and --rerun to send all the prompts",
    "few requests": "With {choices}, {requests:,} requests ran at the capacity, which is too few to show that "
    "{percent:g}% meet the limits. {is_timed:more}.",
    "few probes": "With {choices}, the search ran out of probes, so the interval is wide. Raise 'search_probes'.",
}
_WHY: dict[DisqualificationKind, str] = {
    "parity": "{it} failed parity",
    "buffered": "buffering hid {its} token timing or the baseline's",
    "unchecked": "{its} parity was not checked",
    "ends slower": "{it} ends slower than the baseline: {0.value:.2f}× on the first laps through the prompts, "
    "and {1.value:.2f}× on the last",
    "what-if": "{its} acceptance was imposed",
    "waived": "{it} is waived",
    "not run": "{it} is {0}",
    "no capacity": "{it} meets the limits at no load",
    "overloaded": "{it} cannot keep up (it finishes about {0:.3g} requests/s)",
    "drops requests": "{0:g} of its {1:g} requests failed, which is more than in the baseline",
}
_CAUSES: dict[CauseKind, tuple[str, str]] = {
    "decay": (
        "acceptance decays: the same {2:,.0f} prompts give {1:.2f} tokens per step at first, and {0:.2f} at the end",
        "Try turning the prefix cache off, or another version of the engine. Until then, only restarts keep the gain.",
    ),
    "never right": (
        "the drafter is almost never right: its first token is accepted in {0:.0%} of steps",
        "Check that the drafter was made for this checkpoint, tokenizer and chat template.",
    ),
    "few drafts": (
        "only {0:.0%} of the steps have a draft",
        "Check the settings that make the engine skip drafting, such as a confidence threshold or a batch limit.",
    ),
    "context": (
        "acceptance falls for prompts of over {0:,.0f} tokens, from {1:.2f} to {2:.2f} tokens per step",
        "Use a drafter that was trained on longer contexts, and check its position limit and RoPE settings.",
    ),
    "reply position": (
        "acceptance falls past token {0:,.0f} of a reply, from {1:.2f} to {2:.2f} tokens per step",
        "Train the drafter on whole replies, reasoning included.",
    ),
    "graphs off": (
        "the engine runs without the full CUDA graphs that the baseline has",
        "The engine's log says what turned them off. Try another attention backend, or one fixed length.",
    ),
    "graphs too small": (
        "a step has {0:,.0f} tokens, and the CUDA graphs hold only {1:,.0f}",
        "Raise the largest graph's size, or use a shorter draft at this load.",
    ),
    "overlap off": (
        "the engine does not overlap scheduling with the GPU's work, though it does in the baseline",
        "Try a newer version, or another method.",
    ),
    "cache room": (
        "the KV cache is too small for this load with speculation",
        "Give the cache more memory, or use an FP8 cache or a shorter draft.",
    ),
    "cache hits": (
        "the prefix cache's hit rate falls from {1:.0%} to {0:.0%}",
        "Try a newer version or another method. If prefixes are short, try a smaller block size.",
    ),
    "prefills": (
        "prefills interrupt decoding: they take {0:.0%} of the decode time, against {1:.0%} in the baseline",
        "Try a lower limit on batched tokens, or disaggregate prefill.",
    ),
    "host": (
        "the GPU waits for the CPU: it is busy {0:.0%} of the time, against {1:.0%} in the baseline",
        "Give the engine faster, dedicated cores, and check that CUDA graphs cover the drafter.",
    ),
    "batch": (
        "verifying is no longer cheap at this batch size: the step cost is {0:.2f}, against {1:.2f} at a load of {2:g}",
        "Try a shorter draft at this load.",
    ),
}
_OTHER_REMEDIES: dict[CauseKind, str] = {
    "decay": "Try another version of the engine. Until then, only restarts keep the gain.",
    "never right": "Lookup needs replies that repeat earlier text. Try a longer match, or a trained drafter.",
    "few drafts": "Lookup needs replies that repeat earlier text. Try a shorter match, or a trained drafter.",
    "context": "These replies copy less from their prompts, or short matches are more often wrong in long ones. "
    "Try a longer match, or a trained drafter.",
    "reply position": "The later part of these replies repeats less of the earlier text. Try a trained drafter.",
    "batch": "For a larger gain, spread this load over more replicas.",
}


def evidence(cause: Cause) -> str:
    text = _CAUSES[cause.kind][0].format(*cause.figures)
    if cause.kind == "cache room":
        preempted, room, before = cause.figures
        seen = [f"it holds {room:,.0f} tokens, against {before:,.0f} in the baseline"] if room and before else []
        text += ": " + ", and ".join([*seen, *([f"{preempted:,.0f} requests were preempted"] if preempted else [])])
    return text


def what_to_try(cause: Cause) -> str:
    return _OTHER_REMEDIES[cause.kind] if cause.is_remedy_moot else _CAUSES[cause.kind][1]


def why_disqualified(why: Disqualification, several: bool = False) -> str:
    it, its = ("each", "each one's") if several else ("it", "its")
    match why.kind, why.values:
        case "unpaired", (job, baseline):
            return why_unpaired(job, baseline, it, its)
        case "failed", (failed, repeats):
            return f"{it} failed" + ("" if failed == repeats else f" in {failed} of {repeats} repeats")
        case "invalid output", (kind, valid, sent, their_valid, their_sent):
            what = "are valid JSON" if kind == "valid_json" else "make a valid tool call"
            return f"{valid} of {sent} replies {what}, against {their_valid} of {their_sent} in the baseline"
        case "not run", ("pending",):
            return f"{it} has not run yet"
        case "not run", ("unavailable",):
            return f"{it} cannot run here"
        case "over limit", (figure, None, _):
            return f"{its} {figure} is unknown"
        case "over limit", ("attainment", share, least):
            return f"{math.floor(share * 1000) / 10:g}% of its requests meet the limits, and {least * 100:g}% must"
        case "over limit", (figure, value, limit):
            return f"{its} {figure} is {value:,.1f}, over the limit of {limit:,g}"
        case "not measured", ("quota",):
            return "the server's quota ended the search before its capacity was reached"
        case "not measured", ("probe lost",):
            return "a probe of the search is missing ('run' measures it again)"
        case "not measured", (side,):
            return f"no probe{' of the baseline' if side == 'baseline' else ''} was light enough for --limit"
        case "not measured", _:
            return "the objective was not measured"
    return _WHY[why.kind].format(*why.values, it=it, its=its)


def why_unpaired(job: JobRecord, baseline: JobRecord | None, it: str = "it", its: str = "its") -> str:
    if baseline and baseline.done:
        found = differences(baseline.fingerprint, job.fingerprint)
        return (
            f"{it} differs from its baseline in {changes(found)}"
            if found
            else f"{it} has no baseline that ran at about the same time"
        )
    return f"{its} baseline has no result" if baseline or job.baseline_id else f"{it} has no baseline"


def finding(check: LoadCheck, fixed: str | None = None) -> str:
    """Say what a verification found at one load. `fixed` names the length that a schedule is set beside."""
    if why := check.run.disqualification(check.choice):
        return why_disqualified(why)
    if not check.against_off:
        return "the baseline has no result" if check.choice and check.choice.done else "it has no result"
    against_off = f"{times(check.against_off)} against the baseline"
    if check.run.is_against_today:
        if not check.against_today:
            return "today's setting has no result"
        against_off = f"{times(check.against_today)} against today's setting"
    if check.state == "reused":
        return f"{against_off}, but on the same prompts that it was chosen on"
    if check.against_fixed:
        return f"{times(check.against_fixed)} against {fixed or 'the best fixed length'}, and {against_off}"
    return f"{fixed or 'the best fixed length'} has no result" if check.state == "lacking" else against_off


def in_words(note: Note, labels: Labels) -> str:
    words = _WORDS[note.kind].replace(":why}", ":why each}" if len(note.choices) > 1 else ":why}")
    verbs = {"is": "are", "has": "have"} if len(note.choices) > 1 else {"is": "is", "has": "has"}
    values = {key: labels.lengths(value) if key == "jobs" else value for key, value in note.values.items()}
    return _Phrasing().format(words, choices=labels.listed(note.choices), **verbs, **values).rstrip()


class _Phrasing(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return _PHRASES[format_spec](value) if format_spec in _PHRASES else format(value, format_spec)


def _at_stake(taken: str, lost: float | None) -> str:
    return "" if lost is None else f" {taken} loses at most {max(lost, 0.01):.0%} against the best setting."


def _runs(need: RequiredRuns | None) -> str:
    if not need:
        return "More launches would decide this"
    launches = min(need.launches, MANY_LAUNCHES)
    hours = need.gpu_hours / need.launches * launches
    amount = counted(launches, "more launch") + (f" ({gpu_time(hours)})" if hours else "")
    assumed = ", at the assumed variance" if need.assumed else ""
    if need.is_many:
        return f"Deciding this could take over {amount}{assumed}, but fewer would narrow the interval"
    prompts = f", with about {need.prompts:,} prompts in all," if need.prompts else ""
    return f"About {amount}{prompts} would probably decide this{assumed}"


_PHRASES: dict[str, Callable[[Any], str]] = {
    "times": times,
    "and": with_and,
    "finding": finding,
    "winner loses": lambda lost: (
        "" if lost is None else f" At worst, it is {max(lost, 0.01):.0%} slower than the best."
    ),
    "off loses": partial(_at_stake, "Leaving speculation off"),
    "today loses": partial(_at_stake, "Keeping it"),
    "runs": _runs,
    "command": lambda can_tune: "'tune' with" if can_tune else "the cell again with --set repeats=auto and",
    "why": why_disqualified,
    "why each": partial(why_disqualified, several=True),
    "evidence": evidence,
    "remedy": what_to_try,
    "lighter": lambda how: {"search": ", or lower 'search_min'", "list": ", or add lighter loads"}.get(how, ""),
    "more": lambda is_timed: "Raise 'duration_s'" if is_timed else "Send more requests",
}
