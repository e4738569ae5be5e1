"""The words of each kind of note. A placeholder's format may name one of `_PHRASES`."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from specdec_bench.analysis.notes import Note, NoteKind
from specdec_bench.analysis.required_runs import MANY_LAUNCHES, RequiredRuns
from specdec_bench.grouping import grouped
from specdec_bench.reports.causes import evidence, what_to_try
from specdec_bench.reports.disqualification import finding, why_disqualified
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import counted, times
from specdec_bench.results.records import JobRecord

_WORDS: dict[NoteKind, str] = {
    "no answer": "{verdict}",
    "slower end to end": "whole requests are slower than without speculation, {gain:times}, as the "
    "first token comes later",
    "flattered": "it was measured with {warnings:and}: see the warnings",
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
    "parity warns": "Its parity check warns. {summary}",
    "imposed": "Its acceptance was imposed, so there is no setting to paste.",
    "ties": "Cannot be told apart from the winner: {choices}.{lost:winner loses}",
    "fewer launches": "The higher figure of {choices} rests on fewer launches, so more of it may be luck.",
    "longest": "That is the longest draft length with a result: try longer ones.",
    "shortest": "That is the shortest draft length with a result: try shorter ones.",
    "only": "No other draft length of it has a result: try some.",
    "adjusted": "Unlike its baseline, it ran with this change: {change}",
    "ties with off": "Cannot be told apart from off: {choices}.{lost:off loses}",
    "required runs": "{need:runs}. 'repeats: auto' and 'tune' spend them, if --budget is large enough.",
    "chance": "Among {count} choices, an interval just above 1 can be chance.",
    "luck": "The intervals rest on two launches that agree, but the lengths scatter as if launches varied more.",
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
    "queue counts": "Only TPOT has a limit, so requests that wait in the engine's queue count as "
    "carried. Add 'ttft_ms'.",
    "few requests": "{requests:,} requests are too few to show that {percent:g}% keep the limits. {is_timed:more}.",
}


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
    "runs": _runs,
    "why": why_disqualified,
    "why each": partial(why_disqualified, several=True),
    "evidence": evidence,
    "remedy": what_to_try,
    "lighter": lambda how: {"search": ", or lower 'search_min'", "list": ", or add lighter loads"}.get(how, ""),
    "more": lambda is_timed: "Raise 'duration_s'" if is_timed else "Send more",
}
