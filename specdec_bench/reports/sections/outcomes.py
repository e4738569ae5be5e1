"""The table of outcomes: a row for each load if there are few, or else a grid of workloads against loads."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.load_answer import LoadAnswer
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import TONES, Block, Line, Table, Toned
from specdec_bench.reports.labels import Labels, method_and_length
from specdec_bench.reports.report import Report
from specdec_bench.reports.text import times
from specdec_bench.reports.verdict import gain_name

_MOST_ROWS, _MOST_GRID_ROWS, _MOST_COLUMNS = 12, 30, 5
_DOUBT = " *"
_STEP_TITLES = ["tokens\nper step", "step\ncost"]


def outcomes(report: Report) -> Iterator[Block]:
    """An only load has no table, since its verdict says the same."""
    if len(report.answers.loads) > _MOST_ROWS:
        yield from _grids(report)
    elif len(report.answers.loads) > 1:
        yield _rows(report)


def marks_in_words(report: Report) -> Iterator[str]:
    """Explain the names and marks of the table of outcomes, and no others."""
    loads, is_grid = report.answers.loads.values(), len(report.answers.loads) > _MOST_ROWS
    if is_grid:
        yield f"The table has the best setting, and its {compared_in_words(report)}."
    named = (each for load in loads for each in (load.shown, load.experiment.today, *load.experiment.drafting) if each)
    if choice := next((each for each in named if each.draft_length and not each.schedule), None):
        yield f"'{method_and_length(choice)}' means {choice.first.method} with draft length {choice.draft_length}."
    if len(loads) > 1 and (today := dict.fromkeys(report.labels[e.today] for e in report.answers.loads if e.today)):
        yield f"Today's setting is {' or '.join(today)}."
    if len(loads) > 1 and not all(each.today for each in report.answers.loads):
        yield "The baseline has no speculation."
    if is_grid and any(_cell(load, report.labels).startswith("?") for load in loads):
        yield "? marks a gain that is not proven."
    if len(loads) > 1 and any(load.grave_notes for load in loads):
        yield "* marks a result with a caveat, which is given below."
    if has_step_costs(report):
        yield "Step cost is a decode step's time relative to the baseline."


def has_step_costs(report: Report) -> bool:
    return 1 < len(report.answers.loads) <= _MOST_ROWS and _STEP_TITLES[-1] in _rows(report).figures


def best_and_gain(load: LoadAnswer) -> tuple[Choice | None, Estimate | None]:
    """The gain is over today's setting if there is one. A failed verification's figure replaces the first one."""
    verdict, check = load.verdict, load.deployment.refuted.get(load.experiment)
    if check:
        return load.shown, check.against_today if verdict.today else check.against_off
    if verdict.today:
        return verdict.challenger, verdict.gain_over_today
    return load.shown, None if verdict.off_carries_nothing else verdict.gain


def _outcome(load: LoadAnswer, text: str) -> Toned:
    return Toned(text + (_DOUBT if load.grave_notes else ""), TONES[load.verdict.outcome])


def compared_in_words(report: Report) -> str:
    return f"{_title(report)} against {_reference(report)}"


def _title(report: Report) -> str:
    return " or ".join(dict.fromkeys(gain_name(load.verdict.goal) for load in report.answers.loads.values()))


def _reference(report: Report) -> str:
    return " or ".join(dict.fromkeys("today's" if each.today else "the baseline" for each in report.answers.loads))


def _rows(report: Report) -> Table:
    rows, splits, has_today = [], [], any(each.today for each in report.answers.loads)
    for experiment, load in report.answers.loads.items():
        (best, gain), verdict, check = best_and_gain(load), load.verdict, load.deployment.refuted.get(experiment)
        names = [report.row_names[experiment], str(experiment.load)]
        rows.append([*names, _outcome(load, verdict.outcome), report.labels[best] if best else "–", times(gain)])
        why = report.answers.explanations.get(best) if best and not check else None
        splits.append([f"{why.tokens_per_step:.2f}", f"{why.step_cost.value:.2f}"] if why and why.step_cost else [])
    titles = [f"{_title(report)}\nagainst {_reference(report)}"]
    if any(splits):
        titles += _STEP_TITLES
        rows = [row + (split or ["–", "–"]) for row, split in zip(rows, splits, strict=True)]
    return Table(["workload", "load", "outcome", "best\nalternative" if has_today else "best draft"], titles, rows)


def _grids(report: Report) -> Iterator[Block]:
    by_row = list(grouped(report.answers.loads, report.row_names.__getitem__).values())
    shown = [experiment for row in by_row[:_MOST_GRID_ROWS] for experiment in row]
    for same in grouped(shown, lambda each: each.load.key).values():
        loads = list(dict.fromkeys(str(each.load) for each in sorted(same, key=lambda each: each.load.size)))
        parts = -(-len(loads) // _MOST_COLUMNS)
        width = -(-len(loads) // parts)
        yield from (_grid(report, same, loads[start : start + width]) for start in range(0, len(loads), width))
    if len(by_row) > _MOST_GRID_ROWS:
        yield Line(f"The details have {len(by_row) - _MOST_GRID_ROWS:,} more rows.", "faint")


def _grid(report: Report, experiments: Sequence[Experiment], loads: Sequence[str]) -> Table:
    rows = []
    for name, same in grouped(experiments, report.row_names.__getitem__).items():
        cells = {str(each.load): _cell(report.answers.loads[each], report.labels) for each in same}
        rows += [[name, *(cells.get(load, "") for load in loads)]] if cells.keys() & set(loads) else []
    return Table(["workload"], loads, rows)


def _cell(load: LoadAnswer, labels: Labels) -> Toned:
    verdict = load.verdict
    if verdict.today:
        other, over = verdict.challenger, verdict.gain_over_today
        if not other or verdict.outcome in ("keep", "no answer"):
            return _outcome(load, verdict.outcome)
        return _outcome(
            load, f"{'' if verdict.is_change else '? '}{labels[other]}{f': {over.value:.2f}×' if over else ''}"
        )
    if not (verdict.best and verdict.outcome in ("use", "undecided")):
        return _outcome(load, verdict.outcome)
    gain = "" if verdict.off_carries_nothing else f": {verdict.rivals[verdict.best].value:.2f}×"
    return _outcome(load, f"{'' if verdict.speculates else '? '}{labels[verdict.best]}{gain}")
