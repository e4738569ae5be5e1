"""The table of outcomes: a row for each load if there are few, or else a grid of workloads against loads."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.recommendation import Recommendation
from specdec_bench.grouping import grouped
from specdec_bench.reports import advice
from specdec_bench.reports.cautions import parity_warning
from specdec_bench.reports.document import TONES, Block, Line, Table, Toned
from specdec_bench.reports.labels import load_of
from specdec_bench.reports.report import Report

_MOST_ROWS, _MOST_GRID_ROWS, _MOST_COLUMNS = 12, 30, 5
_DOUBT = " !"


def outcomes(report: Report) -> Iterator[Block]:
    if len(report.loads) > _MOST_ROWS:
        yield from _grids(report)
    elif report.loads:
        yield _rows(report)


def best_of(answer: Recommendation) -> Choice | None:
    """Return the winner, or where speculation has not won, the choice that came nearest."""
    if answer.speculates:
        return answer.winner
    return max(answer.rivals, key=lambda choice: answer.rivals[choice].value, default=None)


def _gain(answer: Recommendation) -> str:
    best = best_of(answer)
    return "–" if not best or answer.off_carries_nothing else advice.times(answer.rivals[best])


def _mark(report: Report, experiment: Experiment) -> str:
    answers, answer = report.loads[experiment]
    return _DOUBT if advice.doubts(report.study, answer, report.labels, answers) or parity_warning(answer) else ""


def _title(report: Report) -> str:
    return " or ".join(dict.fromkeys(advice.gain_name(answer) for _, answer in report.loads.values()))


def _rows(report: Report) -> Table:
    rows, splits = [], []
    for experiment, (answers, answer) in report.loads.items():
        refuted, check = answers.refuted.get(experiment, (None, None))
        best = refuted or best_of(answer)
        outcome = Toned(answer.outcome + _mark(report, experiment), TONES[answer.outcome])
        gain = advice.times(check.against_off) if check else _gain(answer)
        rows.append(
            [
                report.row_names[experiment],
                load_of(experiment.anchor),
                outcome,
                report.labels[best] if best else "–",
                gain,
            ]
        )
        why = report.explanations.get(best) if best and not refuted else None
        splits.append([f"{why.tokens_per_step:.2f}", f"{why.step_cost.value:.2f}"] if why and why.step_cost else [])
    titles = [f"{_title(report)},\nagainst off"]
    if any(splits):
        titles += ["tokens\na step", "step\ncost"]
        rows = [row + (split or ["–", "–"]) for row, split in zip(rows, splits, strict=True)]
    return Table(["workload", "load", "outcome", "best draft"], titles, rows)


def _grids(report: Report) -> Iterator[Block]:
    by_row = list(grouped(report.loads, report.row_names.__getitem__).values())
    shown = [experiment for row in by_row[:_MOST_GRID_ROWS] for experiment in row]
    for same in grouped(shown, lambda each: each.anchor.settings.load.key).values():
        loads = list(grouped(sorted(same, key=lambda e: e.anchor.concurrency or e.anchor.settings.load.size), _column))
        parts = -(-len(loads) // _MOST_COLUMNS)
        width = -(-len(loads) // parts)
        yield from (_grid(report, same, loads[start : start + width]) for start in range(0, len(loads), width))
    marks = "'?' is undecided; '!' has a doubt."
    more = f" The details have {len(by_row) - _MOST_GRID_ROWS:,} more rows." if len(by_row) > _MOST_GRID_ROWS else ""
    yield Line(f"The draft to use, and its {_title(report)} against off. {marks}{more}", "faint")


def _column(experiment: Experiment) -> str:
    return load_of(experiment.anchor)


def _grid(report: Report, experiments: Sequence[Experiment], loads: Sequence[str]) -> Table:
    rows = []
    for name, same in grouped(experiments, report.row_names.__getitem__).items():
        cells = {_column(each): _cell(report, each) for each in same}
        rows += [[name, *(cells.get(load, "") for load in loads)]] if cells.keys() & set(loads) else []
    return Table(["workload"], loads, rows)


def _cell(report: Report, experiment: Experiment) -> Toned:
    _, answer = report.loads[experiment]
    best = best_of(answer)
    text: str = answer.outcome
    if best and answer.outcome in ("use", "undecided"):
        gain = "" if answer.off_carries_nothing else f": {answer.rivals[best].value:.2f}×"
        text = f"{'' if answer.speculates else '? '}{report.labels[best]}{gain}"
    return Toned(text + _mark(report, experiment), TONES[answer.outcome])
