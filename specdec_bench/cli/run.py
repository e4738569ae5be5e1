"""`specdec-bench run`"""

import sys
from collections import Counter
from typing import TYPE_CHECKING

import typer

from specdec_bench.cli import options
from specdec_bench.cli.report import print_report
from specdec_bench.cli.status import Status, status_of

if TYPE_CHECKING:
    from rich.console import Console

    from specdec_bench.api.running import Sweep


def run(
    cells: options.Cells,
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    only: options.Only = None,
    rerun: options.Rerun = False,
) -> None:
    """Run the jobs that are missing, failed or stale, and print the report."""
    from specdec_bench.api.planning import plan_with_runner
    from specdec_bench.api.results import load
    from specdec_bench.api.running import Sweep, default_folder
    from specdec_bench.reports.progress import showing_progress
    from specdec_bench.reports.text import console_for, say

    console = console_for(sys.stderr)
    planned, place = plan_with_runner(cells, runner, overrides or [], only or [])
    try:
        with Sweep(planned, place, out or default_folder(runner), rerun) as sweep:
            _announce(console, sweep)
            with showing_progress(console, sweep.launches) as on_progress:
                sweep.run(on_progress)
    except KeyboardInterrupt:
        say(console, "Interrupted. Finished jobs are kept; run the same command again for the rest.")
        raise typer.Exit(Status.INTERRUPTED) from None
    say(console)
    results = load(sweep.folder)
    print_report(results)
    asked = results.jobs["job_id"].isin([job.job_id for job in planned.jobs])
    raise typer.Exit(status_of(results.jobs.loc[asked, "status"]))


def _announce(console: "Console", sweep: "Sweep") -> None:
    from specdec_bench.reports.plan import show_findings, summary
    from specdec_bench.reports.text import counted, say

    plan = sweep.plan
    show_findings(console, [finding for finding in plan.findings if finding.level != "unavailable"])
    to_run = sum(len(launch.jobs) for launch in sweep.launches)
    counts = {
        "to run": to_run,
        "already done": len(plan.jobs) - to_run - len(plan.obstacles),
        "cannot run here": len(plan.obstacles),
    }
    say(
        console,
        f"{summary(plan)}: {', '.join(f'{count:,} {state}' for state, count in counts.items() if count)}.",
    )
    for change, count in Counter(sweep.stale.values()).items():
        say(console, f"Running {counted(count, 'job')} again, after a change of {change}.")
    if sweep.retired:
        say(
            console,
            f"No longer planned: {counted(sweep.retired, 'stored job')}, which 'report --all' still shows.",
        )
