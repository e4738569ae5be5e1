"""Warnings, failures and jobs that cannot run here. Each is said once, however many jobs it concerns."""

from collections import defaultdict
from pathlib import Path

from rich.console import Console

from specdec_bench.reports.experiments import JobRow, items_of
from specdec_bench.reports.text import counted, paragraph, say
from specdec_bench.results.launches import engine_log, worker_log

_NAMED = 2
_LOGS = 4


def show_problems(console: Console, jobs: list[JobRow], folder: Path) -> None:
    current = [job for job in jobs if job.get("current", True)]
    _show_warnings(console, [job for job in current if job["status"] == "done"])
    for error, group in _by_error(current, "failed").items():
        say(console, f"Failed: {_names(group)}", "bold red")
        paragraph(console, error)
        logs = dict.fromkeys(log(folder, job["launch_id"]) for job in group for log in (engine_log, worker_log))
        written = [log for log in logs if log.exists() and log.stat().st_size]
        for log in written[:_LOGS]:
            say(console, f"  Log: {log}")
        if len(written) > _LOGS:
            say(console, f"  and {len(written) - _LOGS:,} more, which 'specdec-bench logs' shows")
        say(console)
    _show_unavailable(console, [job for job in current if job["status"] == "unavailable"])
    for reason, group in _by_error(current, "waived").items():
        say(console, f"Waived: {_names(group)}", "bold")
        paragraph(console, reason)
        say(console)
    if pending := [job for job in current if job["status"] == "pending"]:
        say(console, f"Still to run: {_names(pending)}\n", "bold")


def _show_warnings(console: Console, jobs: list[JobRow]) -> None:
    kinds: dict[str, list[tuple[JobRow, str]]] = defaultdict(list)
    for job in jobs:
        for warning in items_of(job["warnings"]):
            kinds[warning.partition(":")[0]].append((job, warning))
    if kinds:
        say(console, "Warnings", "bold yellow")
    for found in kinds.values():
        (first, text), concerned = found[0], [job for job, _ in found]
        if len({warning for _, warning in found}) > 1:
            where = f"That is {_names([first])}; similar in {_names(concerned[1:])}."
        else:
            where = "In every job." if len(concerned) == len(jobs) > 1 else f"In {_names(concerned)}."
        paragraph(console, f"{text} {where}")
    if kinds:
        say(console)


def _show_unavailable(console: Console, jobs: list[JobRow]) -> None:
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for job in jobs:
        reasons[job["name"]] |= dict.fromkeys(str(job["error"]).split("\n"))
    groups: dict[tuple[str, ...], list[JobRow]] = defaultdict(list)
    for job in jobs:
        groups[tuple(reasons[job["name"]])].append(job)
    for needs, group in groups.items():
        say(console, f"Cannot run here: {_names(group)}", "bold yellow")
        for need in needs:
            paragraph(console, need)
        say(console)


def _by_error(jobs: list[JobRow], status: str) -> dict[str, list[JobRow]]:
    groups: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        if job["status"] == status:
            groups[str(job["error"])].append(job)
    return groups


def _names(jobs: list[JobRow]) -> str:
    names = list(dict.fromkeys(str(job["name"]) for job in jobs))
    listed = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return listed if len(jobs) == len(names) <= _NAMED else f"{counted(len(jobs), 'job')} of {listed}"
