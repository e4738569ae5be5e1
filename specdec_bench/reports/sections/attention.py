"""What could change the decision. A note that holds at several loads is said once."""

from collections.abc import Iterable, Iterator, Sequence

from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.load_answer import LoadAnswer
from specdec_bench.analysis.notes import Note, NoteKind
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line
from specdec_bench.reports.labels import loads_in_words
from specdec_bench.reports.notes import in_words
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections.details import small_caches
from specdec_bench.reports.sections.problems import problems, warnings_in_words
from specdec_bench.reports.sections.verification import trial_problems
from specdec_bench.reports.text import counted
from specdec_bench.reports.verdict import verdict_in_words

_MOST_CAUTIONS = 3
_FIRST: tuple[NoteKind, ...] = (
    "required runs", "search goes on", "cannot win", "lock-step", "reply lengths", "cache hits", "drift", "hosts",
    "waits for host", "unsteady", "longest", "shortest", "only", "ties",
)  # fmt: skip
"""The first screen has room for few cautions: what to do next, and then what may bias a figure."""

Placed = tuple[Experiment, Note]


def attention(report: Report) -> Iterator[Block]:
    loads = report.answers.loads
    cautions = said_once(report, _cautions(report))
    texts = said_once(report, _doubts(report), ".") + first_few(cautions, _MOST_CAUTIONS, "note")
    texts += [*small_caches(report), *warnings_in_words(report.study.jobs, briefly=True)]
    naming = (load for load in loads.values() if load.verdict.speculates or _gives_its_reason(report, load))
    named = {job for load in naming for choice in load.pending for job in choice.jobs}
    found: list[Block] = [Heading("Needs attention"), Items(texts)] if texts else []
    others = [job for job in report.study.jobs if job not in named]
    found += problems(others, report.folders[0], True, report.study.cells)
    found += trial_problems(report.answers)
    yield from found if found or report.answers.measured else [Line("No job has a result.")]


def first_few(texts: list[str], most: int, noun: str) -> list[str]:
    if len(texts) <= most + 1:
        return texts
    return [*texts[:most], f"The details have {counted(len(texts) - most, f'more {noun}')}."]


def _gives_its_reason(report: Report, load: LoadAnswer) -> bool:
    return load.verdict.reason == "lacking" and (len(report.answers.loads) == 1 or len(load.deployment.verdicts) > 1)


def _doubts(report: Report) -> Iterator[Placed]:
    for experiment, load in report.answers.loads.items():
        if load.verdict.outcome == "no answer" and len(load.deployment.verdicts) > 1:
            text, causes = verdict_in_words(load, report.labels, False), load.verdict.disqualified
            variant = load.verdict.reason, frozenset(causes[choice].kind for choice in load.verdict.lacking)
            yield experiment, Note("no answer", values={"verdict": text}, variant=variant)
        # An only load has its doubts in its verdict.
        said = load.doubts if len(report.answers.loads) == 1 else []
        yield from ((experiment, note) for note in load.grave_notes if note not in said)


def _cautions(report: Report) -> list[Placed]:
    """The load with the most at stake stands for the others. Each kind comes once before any comes again."""
    loads = sorted(report.answers.loads.values(), key=lambda each: -(each.most_lost or 0))
    found = [(load.experiment, note) for load in loads for note in load.cautions if not _is_said(report, note)]
    by_kind = grouped(found, lambda each: each[1].kind)
    variants = {kind: list(dict.fromkeys(note.variant for _, note in same)) for kind, same in by_kind.items()}

    def rank(placed: Placed) -> tuple[int, int]:
        kind = placed[1].kind
        return variants[kind].index(placed[1].variant), _FIRST.index(kind) if kind in _FIRST else len(_FIRST)

    return sorted(found, key=rank)


def _is_said(report: Report, note: Note) -> bool:
    """Say whether another part of the first screen has it."""
    if note.kind == "search goes on":
        return any(tuning.over_budget for tuning in report.answers.tunings)
    if note.kind == "adjusted":
        return any(note.values["change"] in text for job in note.choices[0].jobs for _, text in job.warnings)
    return note.kind in ("imposed", "parity warns", "crowded")


def said_once(report: Report, notes: Iterable[Placed], end: str = "") -> list[str]:
    texts = []
    for same in grouped(notes, lambda each: (each[1].kind, each[1].variant)).values():
        words = [in_words(note, report.labels).removesuffix(end) + end for _, note in same]
        equal = [experiment for (experiment, _), text in zip(same, words, strict=True) if text == words[0]]
        similar = [experiment for experiment, _ in same if experiment not in equal]
        text = f"{_where(report, equal)}: {words[0]}" if len(report.answers.loads) > 1 else words[0]
        is_name = text.startswith(tuple(report.labels[each] for each in equal[0].choices))
        texts.append(
            (text if is_name else text[0].upper() + text[1:])
            + (f" A similar note applies {_where(report, similar)}." if similar else "")
        )
    return texts


def _where(report: Report, experiments: Sequence[Experiment]) -> str:
    concerned = [each for each in report.answers.loads if each in experiments]
    if len(concerned) == len(report.answers.loads):
        return "at every load"
    by_row = grouped(concerned, report.row_names.__getitem__)
    if len(by_row) > 2:
        return f"at {len(concerned):,} of {len(report.answers.loads):,} loads"
    named = len({report.row_names[each] for each in report.answers.loads}) > 1
    return "at " + " and ".join(loads_in_words(same) + (f" ({name})" if named else "") for name, same in by_row.items())
