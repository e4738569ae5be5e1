"""The words of each kind of note, cause and disqualification. A placeholder's format may name one of `_PHRASES`."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from specdec_bench.analysis.disqualification import Disqualification, DisqualificationKind
from specdec_bench.analysis.explain.causes import Cause, CauseKind
from specdec_bench.analysis.notes import Note, NoteKind
from specdec_bench.analysis.required_runs import MANY_LAUNCHES, RequiredRuns
from specdec_bench.analysis.verify import LoadCheck
from specdec_bench.grouping import grouped
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import changes, counted, times
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

_WORDS: dict[NoteKind, str] = {
    "no answer": "{verdict}",
    "slower end to end": "whole requests are slower than in the baseline, {gain:times}, as the first token comes later",
    "flattered": "it was measured with {warnings:and}: see the warnings",
    "decays": "its acceptance decays, from {decay.early:.2f} tokens a step to {decay.late:.2f} on the same prompts. "
    "It ends at {gain:times}, and may fall further",
    "lost cache hits": "the prefix cache's hit rate falls from {off:.0%} to {own:.0%}",
    "other ceilings": "{choices} reached the highest load too, so the best length is open",
    "lacking": "{choices} cannot be judged, and may be better",
    "pending": "{choices} is still to run, and may be better",
    "load not as asked": "the load was not as asked ({warnings:and}): see the warnings",
    "nothing keeps up": "nothing keeps up with this rate",
    "far from baseline": "a job ran {hours:,.0f} hours from its baseline, and machines drift",
    "left out": "the stored result of {jobs:settings} is left out: put it back in the cell, and it "
    "counts without running again",
    "unexplored": "the search has not reached {jobs:settings}, which may be better",
    "never ran": "{jobs:settings} never ran",
    "schedule unproven": "this schedule has not matched the best fixed length at every load, so "
    "there is no setting to paste",
    "rejected elsewhere": "it did not hold up when verified at {loads:list}",
    "verification undecided": "its verification is undecided: {check:finding}",
    "parity warns": "Its parity check warns: {summary}",
    "imposed": "Its acceptance was imposed, so there is no setting to paste.",
    "ties": "Cannot be told apart from the winner: {choices}.{lost:winner loses}",
    "fewer launches": "The higher figure of {choices} rests on fewer launches, so more of it may be luck.",
    "longest": "That is the longest draft length with a result: try longer ones.",
    "shortest": "That is the shortest draft length with a result: try shorter ones.",
    "only": "No other draft length of it has a result: try some.",
    "adjusted": "Unlike its baseline, it ran with this change: {change}",
    "ties with off": "Cannot be told apart from off: {choices}.{lost:off loses}",
    "ties with today": "Cannot be told apart from today's: {choices}.{lost:today loses}",
    "required runs": "{need:runs}. 'repeats: auto' and 'tune' spend them, if --budget is large enough.",
    "chance": "Among {count} choices, an interval just above 1 can be chance.",
    "waits for host": "The interval is wide because the GPU waits for its host: it is busy {busy:.0%} of the time, and "
    "such launches vary by about {deviation:.0%}. "
    "Faster cores of its own, or CUDA graphs that cover the drafter, would help.",
    "unsteady": "The interval is wide because the time of a step moved by {deviation:.0%} within a job. "
    "A machine that does nothing else would help.",
    "crowded": "The interval is wide because other programs used the host or the GPU. Stop them, and use --rerun.",
    "search goes on": "The same command goes on with the search. If its budget is spent, give a larger --budget.",
    "cannot win": "Cannot win: {choices}, because {why:why}.",
    "offered load": "Both sides keep up with this rate, so the throughput is the offered load.",
    "reply lengths": "Replies differ in length: those of {choices} are {ratio:.2f}× the baseline's.",
    "cache hits": "Prefix cache: {choices} finds {own:.0%} of the prompts' tokens there, and the baseline {off:.0%}. "
    "Its TTFT speed-up is {gain:times}.",
    "drift": "Drift: the baseline ran again, at {ratio:.2f}× its earlier speed. Each job has that of its own time.",
    "hosts": "A job ran on {own} and its baseline on {off}. Hosts of one kind can differ in speed.",
    "lock-step": "These jobs started all slots together, which flatters the baseline. --rerun measures a steady load.",
    "drafter loses": "{choices} is its drafter's best, and loses: {gain:times}.",
    "cause": "with {choices}, {cause:evidence}. {cause:remedy}",
    "no load kept": "No load keeps the limits for {choices}, not even {load:g}. Loosen the limits{lighter:lighter}.",
    "search ceiling": "The search ended at its ceiling of {load:g} for {choices}, which may carry "
    "more. Raise 'search_max'.",
    "list ceiling": "{choices} kept the limits at the heaviest load, {load:g}, and may carry more.",
    "listed loads": "These are the highest listed loads that kept the limits. '{key}: search' finds what lies between.",
    "short probes": "A request takes up to {share:.0%} of a probe, which flatters it. Raise "
    "'duration_s' to {enough_s:,}.",
    "quota": "The server answered 429 to {choices} at a load of {load:g}. That is its quota, and no capacity. "
    "Raise the quota, or give 'engine.url' the engine's own address.",
    "stopped early": "The latencies that are held against the limits rest on as few as {requests:,} requests. "
    "Run the cell with these limits and --rerun, and its jobs send all their prompts.",
    "few requests": "{requests:,} requests are too few to show that {percent:g}% keep the limits. {is_timed:more}.",
}
_WHY: dict[DisqualificationKind, str] = {
    "parity": "{it} failed parity",
    "buffered": "buffering hid the pace of its tokens or of the baseline's",
    "unchecked": "{its} parity was not checked",
    "ends slower": "{it} ends slower than off: {0.value:.2f}× in the first laps, and {1.value:.2f}× in the last",
    "what-if": "{its} acceptance was imposed",
    "waived": "{it} is waived",
    "not run": "{it} is {0}",
    "no capacity": "{it} keeps the limits at no load",
    "overloaded": "{it} cannot keep up: it finishes about {0:.3g} requests/s",
    "drops requests": "{0:g} of its {1:g} requests failed, more than off's",
}
_CAUSES: dict[CauseKind, tuple[str, str]] = {
    "decay": (
        "acceptance decays: the same {2:,.0f} prompts give {1:.2f} tokens a step at first, and {0:.2f} at the end",
        "Try the prefix cache off, or another version of the engine. Until then, only restarts keep the gain.",
    ),
    "never right": (
        "the drafter is almost never right: its first token is accepted in {0:.0%} of steps",
        "A drafter must be made for this checkpoint, tokenizer and chat template.",
    ),
    "few drafts": (
        "only {0:.0%} of its steps have a draft",
        "See whether the engine stops drafting at this load or length of context, or below some confidence.",
    ),
    "context": (
        "acceptance falls for prompts of over {0:,.0f} tokens, from {1:.2f} tokens a step to {2:.2f}",
        "Use a drafter that was trained on longer contexts, and check its position limit and RoPE settings.",
    ),
    "reply position": (
        "acceptance falls past token {0:,.0f} of a reply, from {1:.2f} tokens a step to {2:.2f}",
        "Train the drafter on whole replies, reasoning included.",
    ),
    "graphs off": (
        "it runs without the full CUDA graphs that the baseline has",
        "The engine's log says what turned them off. Try another attention backend, or one fixed length.",
    ),
    "graphs too small": (
        "a step has {0:,.0f} tokens, and the CUDA graphs hold only {1:,.0f}",
        "Raise the largest graph's size, or draft less at this load.",
    ),
    "overlap off": (
        "the engine does not overlap scheduling with the GPU's work for this method, as it does for the baseline",
        "Try a newer version, or a method that keeps it.",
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
        "prefills interrupt it: {0:.0%} of its decode time is spent waiting for them, against {1:.0%}",
        "Try a lower limit on a step's tokens, or run prefills elsewhere.",
    ),
    "host": (
        "the GPU waits for its host: it is busy {0:.0%} of the time, against {1:.0%}",
        "Give the engine faster cores of its own, and check that CUDA graphs cover the drafter.",
    ),
    "batch": (
        "verifying is no longer cheap in this batch: a step costs {0:.2f}, against {1:.2f} at a load of {2:g}",
        "Try a shorter draft at this load.",
    ),
}
_OTHER_REMEDIES: dict[CauseKind, str] = {
    "decay": "Try another version of the engine. Until then, only restarts keep the gain.",
    "never right": "A lookup needs replies that repeat earlier text. Try a longer match, or a trained drafter.",
    "few drafts": "A lookup needs replies that repeat earlier text. Try a shorter match, or a trained drafter.",
    "context": "These replies copy less from their prompts, or short matches mislead in so much text. "
    "Try a longer match, or a method with a drafter.",
    "reply position": "The later part of these replies repeats less of the earlier text. Try a method with a drafter.",
    "batch": "If the gain is too small, spread this load over more replicas.",
}


def evidence(cause: Cause) -> str:
    text = _CAUSES[cause.kind][0].format(*cause.figures)
    if cause.kind == "cache room":
        preempted, room, before = cause.figures
        seen = [f"it holds {room:,.0f} tokens against {before:,.0f}"] if room and before else []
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
            return f"{valid} of {sent} replies {what}, against {their_valid} of {their_sent}"
        case "over limit", (figure, None, _):
            return f"{its} {figure} is unknown"
        case "over limit", ("attainment", share, least):
            return f"{math.floor(share * 1000) / 10:g}% of its requests keep the limits, not {least * 100:g}%"
        case "over limit", (figure, value, limit):
            return f"{its} {figure} is {value:,.1f}, over the limit of {limit:,g}"
        case "not measured", ("quota",):
            return "the server's quota ended the search, and not its capacity"
        case "not measured", ("probe lost",):
            return "a probe of the search is missing, and 'run' measures it again"
        case "not measured", (side,):
            return f"no probe{' of the baseline' if side == 'baseline' else ''} was light enough for --limit"
        case "not measured", _:
            return "the objective was not measured"
    return _WHY[why.kind].format(*why.values, it=it, its=its)


def why_unpaired(job: JobRecord, baseline: JobRecord | None, it: str = "it", its: str = "its") -> str:
    if baseline and baseline.done:
        found = differences(baseline.fingerprint, job.fingerprint)
        return (
            f"{it} differs from its baseline in {changes(found)}" if found else f"{it} has no baseline of its own time"
        )
    return f"{its} baseline has no result" if baseline or job.baseline_id else f"{it} has no baseline"


def finding(check: LoadCheck, fixed: str | None = None) -> str:
    """Say what a verification found at one load. `fixed` names the length that a schedule is set beside."""
    if why := check.run.disqualification(check.choice):
        return why_disqualified(why)
    if not check.against_off:
        return "off has no result" if check.choice and check.choice.done else "it has no result"
    against_off = f"{times(check.against_off)} against off"
    if check.run.is_against_today:
        if not check.against_today:
            return "today's setting has no result"
        against_off = f"{times(check.against_today)} against today's"
    if check.state == "reused":
        return f"{against_off}, but on the prompts that chose it"
    if check.against_fixed:
        return f"{times(check.against_fixed)} against {fixed or 'the best fixed length'}, and {against_off}"
    return f"{fixed or 'the best fixed length'} has no result" if check.state == "lacking" else against_off


def in_words(note: Note, labels: Labels) -> str:
    words = _WORDS[note.kind].replace(":why}", ":why each}" if len(note.choices) > 1 else ":why}")
    return _Phrasing().format(words, choices=labels.listed(note.choices), **note.values).rstrip()


class _Phrasing(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return _PHRASES[format_spec](value) if format_spec in _PHRASES else format(value, format_spec)


def _settings_of(jobs: Sequence[JobRecord]) -> str:
    by_method = grouped(jobs, lambda job: job.method)
    lengths = {method: sorted({job.draft_length for job in same}) for method, same in by_method.items()}
    return " and ".join(f"{method} {', '.join(map(str, each))}" for method, each in lengths.items())


def _at_stake(taken: str, lost: float | None) -> str:
    return "" if lost is None else f" {taken} loses at most {max(lost, 0.01):.0%} against the best of them."


def _runs(need: RequiredRuns | None) -> str:
    if not need:
        return "More launches would settle it"
    launches = min(need.launches, MANY_LAUNCHES)
    hours = need.gpu_hours / need.launches * launches
    amount = f"{'Over' if need.is_many else 'About'} {counted(launches, 'more launch')}"
    amount += (
        "" if not hours else f" ({hours:.1f} GPU-hours)" if hours >= 1 else f" ({math.ceil(hours * 60)} GPU-minutes)"
    )
    amount += f", with about {need.prompts:,} prompts in all," if need.prompts and not need.is_many else ""
    assumed = ", if launches vary as much as is assumed; repeats often show less" if need.assumed else ""
    return f"{amount} would probably settle it{assumed}"


_PHRASES: dict[str, Callable[[Any], str]] = {
    "times": times,
    "and": " and ".join,
    "list": ", ".join,
    "settings": _settings_of,
    "finding": finding,
    "winner loses": partial(_at_stake, "This one"),
    "off loses": partial(_at_stake, "Leaving speculation off"),
    "today loses": partial(_at_stake, "Keeping it"),
    "runs": _runs,
    "why": why_disqualified,
    "why each": partial(why_disqualified, several=True),
    "evidence": evidence,
    "remedy": what_to_try,
    "lighter": lambda how: {"search": ", or lower 'search_min'", "list": ", or add lighter loads"}.get(how, ""),
    "more": lambda is_timed: "Raise 'duration_s'" if is_timed else "Send more",
}
