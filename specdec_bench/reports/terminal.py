"""The report for the terminal: for each experiment, a table that compares its draft lengths."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console

from specdec_bench.reports.experiments import Entry, Experiment, find_experiments, items_of
from specdec_bench.reports.problems import show_problems
from specdec_bench.reports.text import say, table

_FIGURES = {
    "decode_speedup": ("per-user\nspeed-up", "{:.2f}×"),
    "throughput_speedup": ("throughput\nspeed-up", "{:.2f}×"),
    "acceptance_length": ("accept.\nlength", "{:.2f}"),
    "acceptance_rate": ("accept.\nrate", "{:.0%}"),
    "tokens_per_step": ("tokens\n/step", "{:.2f}"),
    "ttft_ms_p50": ("TTFT ms\nmedian", "{:,.0f}"),
    "tpot_ms_p50": ("TPOT ms\nmedian", "{:,.2f}"),
    "output_tokens_per_s": ("output\ntokens/s", "{:,.1f}"),
}
_SPEEDUPS = ["decode_speedup", "throughput_speedup"]
_KEY = ["job_id", "attempt"]
_FLATTERING = (
    "looping replies",
    "faked acceptance",
    "lossy acceptance",
    "drafts from memory",
    "random prompts",
)
_SIDE_BY_SIDE = 6


@dataclass(frozen=True)
class Report:
    folder: Path
    jobs: pd.DataFrame
    speedups: pd.DataFrame
    categories: pd.DataFrame


def show_report(console: Console, report: Report) -> None:
    # A matrix axis may have the name of one of these columns.
    jobs = report.jobs.drop(columns=[*_SPEEDUPS, "note"], errors="ignore")
    rows = jobs.merge(report.speedups[[*_KEY, *_SPEEDUPS, "note"]], on=_KEY, how="left").to_dict("records")
    lengths: dict[object, dict[str, float]] = defaultdict(dict)
    for entry in report.categories.to_dict("records"):
        lengths[entry["job_id"], entry["attempt"]][entry["category"]] = entry["acceptance_length"]
    measured = [each for each in find_experiments(rows) if any(e.job["status"] == "done" for e in each.entries)]
    for experiment in measured:
        _show_comparison(console, experiment)
        _show_acceptance(console, experiment, lengths)
    if not measured:
        say(console, "No job has a result.\n")
    show_problems(console, rows, report.folder)
    if report.speedups["decode_speedup"].notna().any():
        say(
            console,
            "Speed-ups are point estimates, without intervals. Set 'repeats' to see how they vary.",
            "dim",
        )
    say(console, f"Results: {report.folder}", "dim")


def _show_comparison(console: Console, experiment: Experiment) -> None:
    say(console, experiment.title, "bold")
    if headline := _headline(experiment):
        say(console, headline, "bold green")
    titles = [title for title, _ in _FIGURES.values()]
    console.print(table(["method,\ndraft length"], titles, map(_row, experiment.entries)))
    for entry in experiment.entries:
        if isinstance(entry.job["note"], str):
            say(console, f"{entry.label} has no speed-up: {entry.job['note']}.", "yellow")
    say(console)


def _row(entry: Entry) -> list[str]:
    job = entry.job
    if job["status"] != "done":
        return [entry.label, job["status"]]
    figures = job if job["draft_length"] else job | dict.fromkeys(_SPEEDUPS, 1.0)
    return [entry.label, *(_figure(form, figures[column]) for column, (_, form) in _FIGURES.items())]


def _figure(form: str, value: float | None) -> str:
    return "–" if value is None or pd.isna(value) else form.format(value)


def _headline(experiment: Experiment) -> str | None:
    candidates: dict[str, list[Entry]] = defaultdict(list)
    for entry in experiment.entries:
        if entry.job.get("current", True) and pd.notna(entry.job["decode_speedup"]):
            candidates[entry.choice].append(entry)
    if not candidates:
        return None
    means = {c: statistics.geometric_mean(e.job["decode_speedup"] for e in found) for c, found in candidates.items()}
    best = max(means, key=means.__getitem__)
    if means[best] <= 1:
        return f"Fastest per user: speculation off. The best other, {best}, gives {means[best]:.2f}×."
    kinds = {text.partition(":")[0] for entry in candidates[best] for text in items_of(entry.job["warnings"])}
    doubts = " and ".join(kind for kind in _FLATTERING if kind in kinds)
    return f"Fastest per user: {best}, at {means[best]:.2f}×" + (
        f", but with {doubts}: see the warnings." if doubts else "."
    )


def _show_acceptance(console: Console, experiment: Experiment, lengths: dict[object, dict[str, float]]) -> None:
    done = [entry for entry in experiment.entries if entry.job["status"] == "done"]
    shares = [
        (entry.label, " ".join(f"{share:4.0%}" for share in entry.job["acceptance_by_position"]))
        for entry in done
        if len(items_of(entry.job["acceptance_by_position"]))
    ]
    if shares:
        console.print(table(["", "verify steps that accept draft token 1, 2, …"], [], shares))
        say(console)
    split = [
        (entry.label, found) for entry in done if len(found := lengths[entry.job["job_id"], entry.job["attempt"]]) > 1
    ]
    for start in range(0, len(split), _SIDE_BY_SIDE):
        part = split[start : start + _SIDE_BY_SIDE]
        categories = sorted(set(itertools.chain.from_iterable(found for _, found in part)))
        rows = [[name, *(_figure("{:.2f}", found.get(name)) for _, found in part)] for name in categories]
        console.print(table(["acceptance length"], [label for label, _ in part], rows, fold_titles=True))
        say(console)
