"""The page of `history`."""

from matplotlib.ticker import MaxNLocator

from specdec_bench.analysis.regress.trends import Trend
from specdec_bench.reports.render.html.blocks import template
from specdec_bench.reports.render.html.drawing import FAINT, Chart, colour, drawing, label
from specdec_bench.reports.sections.compare import METRIC_NAMES, label_of
from specdec_bench.reports.sections.history import History

_MOST_CHARTS = 12


def page(history: History) -> str:
    charts = [_trend(history, trend) for trend in history.gate.worst_first[:_MOST_CHARTS]]
    return template("page.html").render(title="Has it regressed?", answer=[*history.blocks(), charts])


def _trend(history: History, trend: Trend) -> Chart:
    metric = history.gate.metric_of(trend)
    ratios, chart = trend.ratios(metric), Chart(f"{label_of(trend.choice)}: {METRIC_NAMES[metric]}")
    with drawing(chart, "", "× its first run", 2.8) as axes:
        axes.plot(list(ratios), list(ratios.values()), "o-", color=colour(0))
        losses = [each for each in history.gate.losses if each.trend is trend and each.metric == metric]
        least = next((each.fit.reference for each in losses if each.fit), 1) * (1 - history.gate.threshold)
        axes.axhline(least, color=FAINT, linestyle="--", linewidth=1, label="threshold")
        for loss in losses:
            if loss.fit:
                axes.plot(list(loss.fit.fitted), list(loss.fit.fitted.values()), ":", color=colour(5), label="fit")
            axes.axvline(loss.first, color=colour(5), linewidth=1, label=label(f"first in {history.runs[loss.first]}"))
        ticks = [int(tick) for tick in MaxNLocator(4, integer=True).tick_values(0, len(history.runs) - 1)]
        names = {
            tick: history.runs[tick].rstrip("/").rpartition("/")[2] for tick in ticks if 0 <= tick < len(history.runs)
        }
        axes.set_xticks(list(names), [label(name[-16:]) for name in names.values()])
    return chart
