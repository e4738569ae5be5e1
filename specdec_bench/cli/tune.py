"""`specdec-bench tune`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import Status, outcomes_of, status_of
from specdec_bench.cli.report import print_report


def tune(
    cell: Annotated[Path, typer.Argument(metavar="CELL", help="Its draft lengths are the candidates.", readable=False)],
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    waivers: options.Waivers = None,
    objective: options.Objective = "per_user",
    budget: Annotated[
        str | None, typer.Option(metavar="N|Nh", help="The most launches, baselines included, or GPU-hours: 6, 2.5h.")
    ] = None,
) -> None:
    """Find the best draft length for each load, launching only the lengths that could be it."""
    from specdec_bench.analysis.goals import checked_goal
    from specdec_bench.api.planning import default_folder, plan_with_runner
    from specdec_bench.api.results import load
    from specdec_bench.api.tuning import Tuner, read_budget
    from specdec_bench.reports.plan import show_findings
    from specdec_bench.reports.progress import showing_progress
    from specdec_bench.reports.text import console_for, say

    console, folder = console_for(sys.stderr), out or default_folder(runner)
    goal, limit, notify = checked_goal(objective, None, "--"), read_budget(budget), partial(say, console)
    plan, place = plan_with_runner(cell, runner, overrides or [], [], waivers, notify)
    tuner = Tuner(plan, place, folder, goal, limit, notify)
    show_findings(console, [finding for finding in plan.findings if finding.level != "unavailable"])
    try:
        tuner.run(partial(showing_progress, console))
    except KeyboardInterrupt:
        queued = " A submitted launch goes on, unless you use 'cancel'." if place.detaches else ""
        say(console, f"Interrupted. Finished jobs are kept; the same command resumes the search.{queued}")
        raise typer.Exit(Status.INTERRUPTED) from None
    say(console)
    print_report(results := load(folder), goal)
    outcomes = outcomes_of(results.jobs, {job.job_id for job in plan.jobs} - plan.waivers.keys())
    raise typer.Exit(status_of(outcome for outcome in outcomes.values() if outcome != "pending"))
