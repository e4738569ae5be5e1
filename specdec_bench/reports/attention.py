"""What could change the decision. A note that holds at several loads is said once."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.settling import most_lost
from specdec_bench.grouping import grouped
from specdec_bench.reports import advice
from specdec_bench.reports.cautions import IMPOSED, cautions, parity_warning
from specdec_bench.reports.document import Block, Heading, Items, Line
from specdec_bench.reports.labels import loads_in_words
from specdec_bench.reports.problems import problems
from specdec_bench.reports.report import Report
from specdec_bench.reports.text import counted
from specdec_bench.reports.verification import trial_problems

_MOST_NOTES = 8
_END_OF_RANGE = re.compile(r"(?<=\d) to \d+")
_FIGURES = re.compile(r"\d[\d.,]*")


@dataclass(frozen=True)
class Note:
    experiment: Experiment
    text: str
    kind: Hashable
    """Notes of one kind differ only in their figures and names."""


def attention(report: Report) -> Iterator[Block]:
    grave, others = said_once(report, _doubts(report)), said_once(report, _cautions(report))
    texts = grave + others[: max(_MOST_NOTES - len(grave), _MOST_NOTES // 2)]
    if more := len(grave) + len(others) - len(texts):
        texts.append(f"The details have {counted(more, 'more note')}.")
    found: list[Block] = [Items(texts)] if texts else []
    found += problems(report.study.jobs, report.folders[0], briefly=True)
    found += trial_problems(report.trials, report.answers)
    if found:
        yield Heading("Needs attention", 3)
        yield from found
    elif not report.measured:
        yield Line("No job has a result.")


def _doubts(report: Report) -> Iterator[Note]:
    for experiment, (answers, answer) in report.loads.items():
        # An only load has its doubts in its verdict.
        texts = advice.doubts(report.study, answer, report.labels, answers) if len(report.loads) > 1 else []
        if answer.outcome == "no answer" and len(answers.by_load) > 1:
            texts.insert(0, advice.verdict(report.study, answer, report.labels, answers, False).removesuffix("."))
        yield from (_note(report, experiment, f"{text}.") for text in texts)
        yield from (_note(report, experiment, text) for text in parity_warning(answer))


def _cautions(report: Report) -> Iterator[Note]:
    """The load with the most at stake stands for the others."""
    answers = sorted((answer for _, answer in report.loads.values()), key=lambda a: -(most_lost(report.study, a) or 0))
    for answer in answers:
        texts = cautions(report.study, answer, report.labels)
        yield from (
            _note(report, answer.experiment, text) for text in texts if text not in (IMPOSED, *parity_warning(answer))
        )


def _note(report: Report, experiment: Experiment, text: str) -> Note:
    names = sorted({report.labels[each] for each in experiment.choices if each.draft_length}, key=len, reverse=True)
    listed = "|".join(map(re.escape, names)) or "$^"
    unnamed = re.sub(f"(?:(?:{listed})(?:, )?)+", "", _END_OF_RANGE.sub("", text))
    return Note(experiment, text, _FIGURES.sub("", unnamed))


def said_once(report: Report, notes: Iterable[Note]) -> list[str]:
    texts = []
    for same in grouped(notes, lambda note: note.kind).values():
        first = same[0]
        equal = [note.experiment for note in same if note.text == first.text]
        similar = [note.experiment for note in same if note.experiment not in equal]
        text = f"{_where(report, equal)}: {first.text}" if len(report.loads) > 1 else first.text
        is_name = text.startswith(tuple(report.labels[each] for each in first.experiment.choices))
        texts.append(
            (text if is_name else text[0].upper() + text[1:])
            + (f" Similar {_where(report, similar)}." if similar else "")
        )
    return texts


def _where(report: Report, experiments: Sequence[Experiment]) -> str:
    concerned = [each for each in report.loads if each in experiments]
    if len(concerned) == len(report.loads):
        return "at every load"
    by_row = grouped(concerned, report.row_names.__getitem__)
    if len(by_row) > 2:
        return f"at {len(concerned):,} of {len(report.loads):,} loads"
    named = len({report.row_names[each] for each in report.loads}) > 1
    return "at " + " and ".join(loads_in_words(same) + (f" ({name})" if named else "") for name, same in by_row.items())
