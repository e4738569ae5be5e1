"""The charts of a report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, TwoSlopeNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.ranking import Contender, Ranking, speeds_of
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.reports.labels import per_gpu
from specdec_bench.reports.render.html.colours import Colours
from specdec_bench.reports.render.html.drawing import FAINT, Chart, drawing, label, marker
from specdec_bench.reports.report import Report
from specdec_bench.results.limits import RequestTimes

_NAMES = {
    "decode": "Per-user speed-up",
    "throughput": "Throughput speed-up",
    "energy": "Tokens per joule against the baseline",
    "capacity": "Capacity against the baseline",
}
_LOSS_TO_GAIN = LinearSegmentedColormap.from_list("gain", ["#f08c4a", "#f1f1ee", "#5aa2f5"])
_OF_LOADS = ["#26b0c9", "#8e7cf0", "#8b9a3c", "#b0785a", "#e5739d", "#5f7f96"]
"""Lines that stand for loads take none of the first drafters' colours."""
_MOST_CATEGORIES, _MOST_LINES = 24, 9


def speedups_by_length(report: Report, sweep: LoadSweep) -> list[Chart]:
    """Where drafters times loads would be too many lines, each drafter has a chart of its own."""
    metric = report.answers.goal_of(sweep.experiments[0]).of(sweep.experiments[0].is_search).metric
    lines = [
        (experiment, choices)
        for experiment in sweep.experiments
        for choices in grouped(_estimates(report.study, experiment, metric), lambda choice: choice.family).values()
    ]
    by_family = list(grouped(lines, lambda line: line[1][0].family).values())
    if len(by_family) < 2 or len(sweep.experiments) < 2:
        return [_by_length(report, metric, lines, "")]
    return [_by_length(report, metric, same, f"{report.labels.drafter(same[0][1][0])}: ") for same in by_family]


def _legible(report: Report, choices: Sequence[Choice]) -> list[Choice]:
    """Of too many choices, keep "off" and each drafter's fastest length."""
    if len({report.labels[choice] for choice in choices}) <= _MOST_LINES:
        return list(choices)

    def speed(choice: Choice) -> float:
        estimate = report.study.compare.speedups(choice).estimates.get("decode")
        return estimate.value if estimate else 0

    kept = {report.labels[max(same, key=speed)] for same in grouped(choices, lambda choice: choice.family).values()}
    return [choice for choice in choices if report.labels[choice] in kept]


def _by_length(report: Report, metric: str, lines: Sequence[tuple[Experiment, list[Choice]]], drafter: str) -> Chart:
    study = report.study
    objectives = {report.answers.goal_of(each).of(each.is_search).objective for each, _ in lines}
    predicted = dict(pair for tuning in report.answers.tunings for pair in tuning.predictions(objectives))
    chart = Chart(f"{drafter}{_NAMES[metric]} by draft length, with 95% intervals")
    by_drafter = len({experiment for experiment, _ in lines}) == 1
    with drawing(chart, "draft length", "× the baseline", 2.8) as axes:
        for number, (experiment, choices) in enumerate(lines):
            name = report.labels.drafter(choices[0]) if by_drafter else str(experiment.load)
            color = Colours(report).of_drafter(choices[0]) if by_drafter else _OF_LOADS[number % len(_OF_LOADS)]
            estimates = [study.compare.speedups(choice).estimates[metric] for choice in choices]
            lengths, values = [choice.draft_length for choice in choices], np.array([e.value for e in estimates])
            # With two repeats an interval can be vast, and would flatten everything else.
            errors = [values - [e.low for e in estimates], np.minimum([e.high for e in estimates], 3 * values) - values]
            curve = next((predicted[job.job_id] for c in choices for job in c.jobs if job.job_id in predicted), None)
            style = marker(number) + ("" if curve else "-")
            nudge = 0.4 * ((number + 0.5) / len(lines) - 0.5)  # So that intervals do not hide each other.
            axes.errorbar(np.add(lengths, nudge), values, errors, fmt=style, capsize=3, color=color, label=label(name))
            if curve:
                axes.plot(list(curve), list(curve.values()), "--", color=color, label=label(f"predicted, {name}"))
        if lines:
            axes.axhline(1, color=FAINT, linewidth=1)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return chart


def heat_map(report: Report, sweep: LoadSweep) -> Chart:
    metric, study = report.answers.goal_of(sweep.experiments[0]).metric, report.study
    chart = Chart(f"{_NAMES[metric]} by draft length and load")
    estimates = [_estimates(study, experiment, metric) for experiment in sweep.experiments]
    columns = [{report.labels[choice]: found.value for choice, found in each.items()} for each in estimates]
    settings = {report.labels[choice]: choice.setting for each in estimates for choice in each}
    if not (names := sorted(settings, key=settings.__getitem__)):
        return chart
    values = np.array([[column.get(name, np.nan) for column in columns] for name in names])
    reach = max(float(np.nanmax(np.abs(np.log(values)))), 0.1)
    load = sweep.experiments[0].load.key
    with drawing(chart, load.replace("_", " "), "", max(3.4, 0.3 * len(names) + 1)) as axes:
        norm = TwoSlopeNorm(0, -reach, reach)
        axes.pcolormesh(np.log(values), cmap=_LOSS_TO_GAIN, norm=norm)
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                axes.text(column + 0.5, row + 0.5, f"{value:.2f}×", ha="center", va="center", color="#16181d")
        loads = [f"{getattr(each.anchor, load) or 0:g}" for each in sweep.experiments]
        axes.set_xticks(np.arange(len(columns)) + 0.5, loads)
        axes.set_yticks(np.arange(len(names)) + 0.5, map(label, names))
        axes.invert_yaxis()
        axes.grid(False)
    return chart


def frontier(report: Report, sweep: LoadSweep) -> Chart:
    chart = Chart("Throughput against speed per user, with a point for each load")
    done = _legible(report, [choice for each in sweep.experiments for choice in each.choices if choice.done])
    with drawing(chart, "tokens/s per user", f"output tokens/s{per_gpu(done)}") as axes:
        for number, (name, choices) in enumerate(grouped(done, lambda choice: report.labels[choice]).items()):
            _line(axes, _over_loads(report.study, choices), Colours(report).of(choices[0]), label(name), number)
    return chart


def ranked_frontier(report: Report, rankings: Sequence[Ranking]) -> Chart:
    """The rankings are those of one workload."""
    chart = Chart(
        f"{rankings[0].entries[0].choice.first.workload}: throughput against speed per user, at the best draft lengths"
    )
    entries = [
        (entry, report.labels.apart([e.experiment for e in each.entries]))
        for each in rankings
        for entry in each.entries
    ]
    several = (
        len({entry.choice.first.method for entry, _ in entries if entry.choice.draft_length}) > 1
        or len(entries[0][1]) == 1
    )

    def name(entry: Contender, names: Mapping[Experiment, str]) -> str:
        drafter = report.labels.drafter(entry.choice) if several else ""
        return ", ".join(filter(None, [names[entry.experiment] if len(names) > 1 else "", drafter]))

    throughput = f"output tokens/s{per_gpu(entry.choice for entry, _ in entries)}"
    with drawing(chart, "tokens/s per user", throughput, 4.2) as axes:
        for number, (text, same) in enumerate(grouped(entries, lambda each: name(*each)).items()):
            choices = [entry.choice for entry, _ in same]
            lengths = ", ".join(dict.fromkeys(str(choice.draft_length or "off") for choice in choices))
            legend = text if text == lengths else f"{label(text)} ({lengths})"
            _line(axes, _over_loads(report.study, choices), Colours(report).of_drafter(choices[0]), legend, number)
    return chart


def _over_loads(study: Study, choices: Sequence[Choice]) -> list[tuple[float, float]]:
    """Return the speeds per user and per GPU. A search has a point for each load whose probes ran to their end."""
    points = []
    for choice in choices:
        timed = (job for each in choice.probed for job in each.probes if job.tpot_ms_mean and not job.left_early)
        for size, same in grouped(timed, lambda job: job.settings.load.size).items():
            points.append(
                (size, *np.mean([(1000 / (job.tpot_ms_mean or 1), job.tokens_per_s or 0) for job in same], 0))
            )
        per_user, throughput = (None, None) if choice.is_search else speeds_of(study, choice)
        points += [(choice.settings.load.size, per_user.value, throughput.value)] if per_user and throughput else []
    return [(per_user, total / choices[0].gpus) for _, per_user, total in sorted(points)]


def probes(report: Report, experiment: Experiment) -> Chart:
    chart = Chart("Latency at each load that the search tried: at or below 1, the limits are met")
    with drawing(chart, str(experiment.load.searched).replace("_", " "), "latency ÷ its limit") as axes:
        for number, choice in enumerate(experiment.choices):
            found = sorted(
                (p.settings.load.size, min(p.limit_ratio or 3, 3))
                for job in choice.jobs
                for p in choice.searches[job].probes
            )
            if found:
                _line(axes, found, Colours(report).of(choice), label(report.labels[choice]), number)
        axes.axhline(1, color=FAINT, linewidth=1)
        axes.set_ylim(0, 3.1)
    return chart


def acceptance_by_position(report: Report, experiment: Experiment) -> Chart:
    chart = Chart("Acceptance by position in the draft")
    with drawing(chart, "draft token", "verify steps that accept it") as axes:
        for number, choice in enumerate(_legible(report, experiment.choices)):
            if shares := choice.by_position:
                _line(
                    axes, list(enumerate(shares, 1)), Colours(report).of(choice), label(report.labels[choice]), number
                )
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return chart


def acceptance_by_category(report: Report, experiment: Experiment) -> Chart:
    lengths = {choice: report.study.acceptance_by_category(choice) for choice in _legible(report, experiment.choices)}
    every = sorted({name for found in lengths.values() for name in found})
    names = every[:_MOST_CATEGORIES]
    chart = Chart("Acceptance length by category" + (f" (the first {len(names)})" if every != names else ""))
    with drawing(chart, "acceptance length", "", max(3.4, 0.24 * len(names) + 1)) as axes:
        for number, (choice, found) in enumerate(lengths.items()):
            if found:
                values = [found.get(name, np.nan) for name in names]
                color, name = Colours(report).of(choice), label(report.labels[choice])
                axes.plot(values, range(len(names)), marker(number), color=color, label=name)
        axes.set_yticks(range(len(names)), map(label, names))
        axes.set_ylim(len(names) - 0.5, -0.5)
    return chart


def latencies(
    report: Report, requests: Mapping[tuple[object, ...], RequestTimes], experiment: Experiment, figure: str
) -> Chart:
    """`requests` are by job key, and `figure` is TTFT or TPOT."""
    chart = Chart(f"{figure} of single requests, cumulative")
    shares = np.linspace(0, 1, 101)
    with drawing(chart, f"{figure}, ms", "requests at or below") as axes:
        for number, choice in enumerate(_legible(report, experiment.choices)):
            tables = [requests[job.key] for job in choice.done if job.key in requests]
            values = np.concatenate([[], *(getattr(table, f"{figure.lower()}_ms") for table in tables)])
            if len(values := values[~np.isnan(values)]):
                points, name = np.quantile(values, shares, method="inverted_cdf"), label(report.labels[choice])
                color, style = Colours(report).of(choice), f"{marker(number)}-"
                axes.step(points, shares, style, where="post", label=name, color=color, markevery=[50])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return chart


def _estimates(study: Study, experiment: Experiment, metric: str) -> dict[Choice, Estimate]:
    return {c: found for c in experiment.choices if (found := study.compare.speedups(c).estimates.get(metric))}


def _line(axes: Axes, points: Sequence[tuple[float, float]], color: str, name: str, number: int) -> None:
    axes.plot(*np.reshape(points, (-1, 2)).T, f"{marker(number)}-", color=color, label=name)
