"""The outcome of `doctor CELL`."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from specdec_bench.grouping import grouped
from specdec_bench.measure.validation import Judgement
from specdec_bench.reports.text import at_most, counted, paragraph, say
from specdec_bench.results.files import engine_log
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord

_SOURCES = {"request": "the counts in each reply", "server": "the server's counters", "derived": "the engine's average"}


def show_judgements(console: Console, judgements: Iterable[Judgement], cell: Path, folder: Path) -> None:
    alike = grouped(judgements, lambda each: (each.launch.setup.engine.name, each.outcome, each.detail))
    for (engine, outcome, detail), same in alike.items():
        say(console, f"\n{engine}, the settings of {counted(len(same), 'launch')}: {outcome}", "bold")
        names = at_most(list(dict.fromkeys(each.launch.jobs[0].name for each in same)), 3)
        if outcome == "rejected":
            paragraph(console, f"{cell}, in {names}: {detail}")
        elif detail:
            paragraph(
                console,
                f"Only starting the engine can check {'the rest' if outcome == 'partly checked' else 'them'}: {detail}",
            )
    if any(outcome == "rejected" for _, outcome, _ in alike):
        say(console, "\nNothing was started. Correct what was rejected, in 'engine' or 'speculation'.")
        say(console, f"The check's logs are in {folder}. If it is wrong, use 'run', which makes no such check.")


def show_self_check(console: Console, jobs: Iterable[JobRecord], folder: Path) -> None:
    for job in jobs:
        say(console, f"\n{job.engine}, {job.method}: {'works' if job.done else job.status}", "bold")
        if job.done and job.provenance:
            version = job.provenance.engine_version
            paragraph(console, f"Version {version} gave {job.output_tokens} tokens in {job.requests} requests.")
        else:
            paragraph(console, str(job.error))
        if job.done and job.acceptance_length:
            source = _SOURCES[job.acceptance_source or "derived"]
            paragraph(console, f"The acceptance length is {job.acceptance_length:.2f}, from {source}.")
        for kind, text in job.warnings:
            if kind in (WarningKind.NEWER_ENGINE, WarningKind.UNREAD_FACTS):
                paragraph(console, text)
        if (log := engine_log(folder, str(job.launch_id))).exists():
            files = ", ".join(sorted(file.name for file in log.parent.iterdir() if file.stat().st_size))
            say(console, f"  {'Its files are in' if job.done else 'For a bug report, attach'} {log.parent}: {files}")
