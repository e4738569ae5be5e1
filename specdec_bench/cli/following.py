"""The commands that look after a sweep from another terminal."""

import sys
from collections import deque
from typing import Annotated

import typer

from specdec_bench.cli import options

_ROWS = 30


def status(
    folder: options.Folder,
    everything: Annotated[bool, typer.Option("--all", help=f"List every launch, not the first {_ROWS}.")] = False,
) -> None:
    """Show a sweep's progress, and why its launches are waiting."""
    from specdec_bench.api import following
    from specdec_bench.reports.progress import launch_table, overview
    from specdec_bench.reports.text import console_for, say
    from specdec_bench.results.state import continuation_files, read_planned_jobs

    console, (jobs, board) = console_for(sys.stdout), following.status(folder)
    say(console, f"{folder}: {', '.join(f'{count:,} {state}' for state, count in jobs.items()) or 'no jobs'}.")
    if board.outage:
        say(console, f"{board.outage}. This is what the launches last wrote.", "yellow")
    if any(state.stage != "ended" for state in board.states):
        console.print(launch_table(board, len(board.states) if everything else _ROWS))
        say(console, overview(board))
    elif continuation_files(folder):
        say(console, "A Slurm job will plan the next round. If it is not in the queue, run the same command again.")
    else:
        left = jobs["pending"] + jobs["failed"]
        if any(roster.unexplored for roster in read_planned_jobs(folder)):
            say(console, "The search stopped before it had launched every length that may be the best.", "yellow")
        say(console, "Nothing is running." + (" Run the same command again for the rest." if left else ""))


def logs(
    folder: options.Folder,
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's name, or the start of a job id or launch id.")],
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Print only the last N lines of each log.")
    ] = None,
) -> None:
    """Print a job's logs from Slurm, the worker and the engine."""
    from specdec_bench.api import following
    from specdec_bench.reports.text import safe

    files = following.logs(folder, job)
    for path in files:
        print(safe(f"==> {path} <=="))
        with path.open(errors="replace") as file:
            for line in file if tail is None else deque(file, tail):
                print(safe(line.rstrip("\n")))
    if not files:
        print("No log yet: this job's launch has not started.", file=sys.stderr)


def cancel(folder: options.Folder) -> None:
    """Stop a sweep. Finished jobs are kept, and the others stay pending."""
    from specdec_bench.api import following
    from specdec_bench.cli.terminal import Terminal

    notify = Terminal().notify
    stopped = following.cancel(folder, notify)
    notify("Cancelled. Finished jobs are kept; run again for the rest." if stopped else "Nothing is running.")


def collect(folder: options.Folder, go_on: Annotated[bool, typer.Option("--go-on", hidden=True)] = False) -> None:
    """Rebuild jobs.parquet and requests.parquet from the finished jobs."""
    from specdec_bench.api import following, sweeping
    from specdec_bench.cli.terminal import Terminal

    following.collect(folder, (terminal := Terminal()).notify)
    terminal.notify(f"Wrote {folder / 'jobs.parquet'} and {folder / 'requests.parquet'}.")
    if go_on:
        sweeping.submit_next_round(folder, terminal)
