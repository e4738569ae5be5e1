"""The chart of a report's answer: a bar for the best setting at each load, or for each setting at an only load."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.load_answer import LoadAnswer
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.grouping import grouped
from specdec_bench.reports.render.html.colours import Colours
from specdec_bench.reports.render.html.drawing import INK, Chart, drawing, label
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections.outcomes import best_and_gain, compared_in_words

_MOST_BARS, _MOST_CHARTS = 12, 4
_OUTCOMES = {"use": "", "off": " (turn it off)", "keep": " (keep today's)"}


class _Bar(NamedTuple):
    name: str
    text: str
    choice: Choice
    gain: Estimate
    is_advised: bool


def answer_charts(report: Report) -> list[Chart]:
    loads = list(report.answers.loads.values())
    if len(loads) == 1:
        return [_chart(report, "Each setting's", _of_choices(report, loads[0]))]
    by_row = grouped(loads, lambda load: report.row_names[load.experiment])
    if len(loads) <= _MOST_BARS:
        return [_chart(report, "The best setting's", _of_loads(report, loads, is_named=len(by_row) > 1))]
    drawn = {name: _of_loads(report, same, is_named=False) for name, same in [*by_row.items()][:_MOST_CHARTS]}
    reach = _reach([bar for bars in drawn.values() for bar in bars])
    return [_chart(report, f"{name}:", bars, reach) for name, bars in drawn.items()]


def _of_choices(report: Report, load: LoadAnswer) -> list[_Bar]:
    verdict = load.verdict
    gains = verdict.over_today if verdict.today else verdict.rivals
    kept = sorted(gains, key=lambda choice: (choice is not load.shown, -gains[choice].value))[:_MOST_BARS]
    shown = {choice: gain for choice, gain in gains.items() if choice in kept}
    if shown and (reference := verdict.today or verdict.experiment.off):
        shown = {reference: Estimate(1, math.nan)} | shown
    advised = None if verdict.outcome == "undecided" else verdict.winner
    return [_Bar(report.labels[c], f"{gain.value:.2f}×", c, gain, c is advised) for c, gain in shown.items()]


def _of_loads(report: Report, loads: Sequence[LoadAnswer], is_named: bool) -> list[_Bar]:
    bars = []
    for load in loads:
        (best, gain), verdict = best_and_gain(load), load.verdict
        if best and gain:
            name = f"{report.row_names[load.experiment]}, " * is_named + str(load.experiment.load)
            remark = "" if best is verdict.winner else _OUTCOMES.get(verdict.outcome, f" ({verdict.outcome})")
            bars.append(
                _Bar(name, f"{report.labels[best]}: {gain.value:.2f}×{remark}", best, gain, best is verdict.winner)
            )
    return bars


def _high(gain: Estimate) -> float:
    """With two repeats an interval can be vast, and would flatten everything else."""
    return gain.value if math.isnan(gain.error) else min(gain.high, 3 * gain.value)


def _reach(bars: Sequence[_Bar]) -> float:
    return 1.05 * max([1, *(_high(bar.gain) for bar in bars)])


def _chart(report: Report, whose: str, bars: Sequence[_Bar], reach: float | None = None) -> Chart:
    chart, colours = Chart(f"{whose} {compared_in_words(report)}"), Colours(report)
    key = "Dashed line: no change. Whiskers: 95% intervals."
    key += "" if all(bar.is_advised for bar in bars) else " Hollow: not advised."
    with drawing(chart, key, "", max(0.75 + 0.3 * len(bars), 1.6 if reach else 2.4)) as axes:
        for place, bar in enumerate(bars):
            value, colour = bar.gain.value, colours.of(bar.choice)
            axes.barh(place, value, 0.62, color=colour if bar.is_advised else "none", edgecolor=colour, linewidth=1.5)
            if not math.isnan(bar.gain.error):
                errors = [[value - bar.gain.low], [_high(bar.gain) - value]]
                axes.errorbar(value, place, xerr=errors, color=INK, capsize=3, linewidth=1)
        if bars:
            axes.axvline(1, color=INK, linewidth=1, linestyle="--")
            axes.set_yticks(range(len(bars)), [label(bar.name) for bar in bars])
            axes.set(xlim=(0, reach or _reach(bars)), ylim=(len(bars) - 0.5, -0.5))
            axes.xaxis.set_major_formatter("{x:g}×")
            axes.secondary_yaxis("right").set_ticks(range(len(bars)), [label(bar.text) for bar in bars])
            axes.grid(False, axis="y")
    return chart
