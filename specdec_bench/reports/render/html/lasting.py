"""The charts of a watch, of a soak, and of a sweep of context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.explain.contexts import ContextSweep
from specdec_bench.analysis.soak import is_timed, periods_of
from specdec_bench.analysis.watching import Period, WatchedServer
from specdec_bench.grouping import grouped
from specdec_bench.reports.render.html.colours import Colours
from specdec_bench.reports.render.html.drawing import FAINT, Chart, colour, drawing, label, marker
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections.lasting import context_name
from specdec_bench.results.served import Activity

_MOST_LINES, _MOST_SERVERS_BY_POSITION = 10, 4
_FEWEST_REQUESTS = 10
_UNITS = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "hours"), (120, 60, "minutes"), (0, 1, "seconds"))
_FIGURES = {"tokens_per_step": "tokens per step", "tpot_ms": "TPOT, ms", "requests_running": "requests running"}
_CAPTIONS = {"tokens_per_step": "Tokens per step", "tpot_ms": "Time per token", "requests_running": "Load"}

Runs = Sequence[Sequence[Period]]
"""Each run, which is a job or an uptime, is a piece of one line."""


def of_watch(servers: Sequence[WatchedServer]) -> list[Chart]:
    drawn = sorted((each for each in servers if each.periods), key=lambda each: not each.decayed())[:_MOST_LINES]
    if not drawn:
        return []
    lines = {s.log.url: [*map(_smoothed, grouped(s.periods, lambda p: p.restarts).values())] for s in drawn}
    origin_s = min(server.periods[0].start_s for server in drawn)
    since = f" since {datetime.fromtimestamp(origin_s, UTC):%Y-%m-%d %H:%M} UTC"
    more = f" (of {len(drawn)} servers)" if len(servers) > _MOST_LINES else ""
    charts = []
    for name, title in _FIGURES.items():
        charts.append(chart := Chart(f"{_CAPTIONS[name]} over time{more}"))
        with drawing(chart, "", title) as axes:
            unit_s = _draw(axes, lines, lambda activity, name=name: getattr(activity, name), origin_s, since)
            restarts = [(n, run[0].start_s) for n, runs in enumerate(lines.values()) for run in runs[1:]]
            for place, (number, time_s) in enumerate(restarts if axes.has_data() else []):
                name_once = None if place else "restart"
                axes.axvline((time_s - origin_s) / unit_s, color=colour(number), linestyle=":", label=name_once)
    for server in drawn[:_MOST_SERVERS_BY_POSITION]:
        charts.append(chart := Chart(f"{server.log.url}: acceptance by position over time"))
        with drawing(chart, "", "verify steps that accept it") as axes:
            for place in range(min(len(server.log.total.accepted_by_position), _MOST_LINES)):
                own = {f"token {place + 1}": lines[server.log.url]}
                _draw(axes, own, _at_position(place), origin_s, since, [colour(place)])
            axes.set_ylim(0, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return charts


def _at_position(place: int) -> Callable[[Activity], float | None]:
    return lambda activity: next(iter(activity.acceptance_by_position[place:]), None)


def _smoothed(periods: Sequence[Period]) -> list[Period]:
    """Join stretches until each has a few requests, or a tenth of all. Idle ones stay, as gaps."""
    least, joined = min(_FEWEST_REQUESTS, sum(each.activity.requests for each in periods) / 10), [periods[0]]
    for each in periods[1:]:
        last = joined[-1].activity
        if last.requests < least and any(last.tokens_and_steps):
            joined[-1] = Period(joined[-1].start_s, each.end_s, each.restarts, last + each.activity)
        else:
            joined.append(each)
    return joined


def of_soak(report: Report, experiment: Experiment) -> Iterator[Chart]:
    timed = {c: list(filter(is_timed, c.jobs)) for c in experiment.choices[:_MOST_LINES] if c.first.current}
    lines = {report.labels[c]: [list(periods_of(job, report.study.paces)) for job in jobs] for c, jobs in timed.items()}
    colours = list(map(Colours(report).of, timed))
    for name in ("tokens_per_step", "tpot_ms") if any(map(any, lines.values())) else ():
        chart = Chart(f"{report.row_names[experiment]}, {experiment.load}: {_CAPTIONS[name].lower()} over time")
        with drawing(chart, "", _FIGURES[name]) as axes:
            _draw(axes, lines, lambda activity, name=name: getattr(activity, name), 0, " into the job", colours)
        yield chart


def _draw(
    axes: Axes,
    lines: Mapping[str, Runs],
    figure: Callable[..., float | None],
    origin_s: float,
    since: str,
    colours: Sequence[str] = (),
) -> float:
    """Return the seconds in a unit of the axis."""
    span_s = max(period.end_s for runs in lines.values() for run in runs for period in run) - origin_s
    unit_s, unit = next((size, name) for least, size, name in _UNITS if span_s >= least)
    for number, (name, runs) in enumerate(lines.items()):
        pieces = ([((p.start_s + p.end_s) / 2 - origin_s, figure(p.activity)) for p in run] for run in runs)
        points = np.array([point for piece in pieces for point in (*piece, (None, None))], dtype=float).reshape(-1, 2)
        if not np.isnan(points[:, 1]).all():
            color = colours[number] if colours else colour(number)
            axes.plot(points[:, 0] / unit_s, points[:, 1], ".-", markersize=4, color=color, label=label(name))
    highest = axes.dataLim.ymax if axes.has_data() else 0  # Without data, the limits are infinite.
    axes.set(xlabel=unit + since, xlim=(0, span_s / unit_s or 1), ylim=(0, 1.1 * highest or 1))
    return unit_s


def of_contexts(report: Report, sweeps: Sequence[ContextSweep]) -> list[Chart]:
    sweeps = sweeps[:_MOST_LINES]
    gains = Chart("Per-user speed-up by length of prompt, with 95% intervals")
    with drawing(gains, "prompt tokens", "× the baseline") as axes:
        for number, sweep in enumerate(sweeps):
            low, value, high = np.transpose(
                [(e.speedup.low, e.speedup.value, e.speedup.high) for e in sweep.by_length.values()]
            )
            errors, name = [value - low, np.minimum(high, 3 * value) - value], label(context_name(report, sweep))
            color, style = Colours(report).of(sweep.first.choice), f"{marker(number)}-"
            axes.errorbar(list(sweep.by_length), value, errors, fmt=style, capsize=3, color=color, label=name)
        axes.axhline(1, color=FAINT, linewidth=1)
        _by_length(axes, sweeps)
    parts = Chart("Tokens per step (solid) and step cost (dashed): the gain ends where they cross")
    with drawing(parts, "prompt tokens", "tokens, and baseline steps") as axes:
        for number, sweep in enumerate(sweeps):
            pairs = [(e.tokens_per_step, e.step_cost and e.step_cost.value) for e in sweep.by_length.values()]
            tokens, costs = np.array(pairs, dtype=float).T
            color, name = Colours(report).of(sweep.first.choice), label(context_name(report, sweep))
            axes.plot(list(sweep.by_length), tokens, f"{marker(number)}-", color=color, label=name)
            axes.plot(list(sweep.by_length), costs, f"{marker(number)}--", color=color, markerfacecolor="none")
        _by_length(axes, sweeps)
    return [gains, parts]


def _by_length(axes: Axes, sweeps: Sequence[ContextSweep]) -> None:
    lengths = sorted({length for sweep in sweeps for length in sweep.by_length})
    axes.set_xscale("log")
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.xaxis.set_minor_locator(NullLocator())
