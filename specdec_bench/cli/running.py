"""The commands that plan and run jobs."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import Status, status_of
from specdec_bench.cli.reporting import print_report

ONCE_CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
"""`once` reads its flags with argparse, as run.py does."""


def run(
    cells: options.Cells,
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    only: options.Only = None,
    rerun: options.Rerun = False,
    detach: options.Detach = False,
    waivers: options.Waivers = None,
    recheck_waived: options.Recheck = False,
    upload: options.Upload = None,
    budget: options.Budget = None,
    objective: options.Objective = None,
    limit: options.Limits = None,
) -> None:
    """Run cells, and print the report.

    Only the jobs that are missing, failed or stale are run.
    A cell with 'repeats: auto' runs in rounds, until each load is decided or --budget is spent.
    """
    from specdec_bench.api import running
    from specdec_bench.cli.terminal import Terminal
    from specdec_bench.reports.text import counted
    from specdec_bench.results import storage

    running.check_upload(upload, detach)
    limits = options.checked_limits(objective, limit)
    with (terminal := Terminal()).interruptible():
        results = running.run(
            cells, runner=runner, out=out, overrides=overrides or [], only=only or [], rerun=rerun, detach=detach,
            waivers=waivers, recheck_waived=recheck_waived, budget=budget, objective=objective, limits=limits,
            observer=terminal,
        )  # fmt: skip
    sweep, plan = terminal.sweep, terminal.sweep.plan
    terminal.leave_if_detached()
    print_report(results.report())
    passed = {job.job_id for job in results.records if job.done and not (job.rerun_failed or status_of([job]))}
    needed = {waiver for job_id, waiver in plan.waivers.items() if job_id not in passed or not recheck_waived}
    for waiver in (waiver for waiver in dict.fromkeys(plan.waivers.values()) if waiver not in needed):
        terminal.notify(
            f"This waiver is no longer needed, because all its jobs passed: '{waiver.job}': {waiver}", "bold green"
        )
    try:
        if upload:
            sent = storage.upload(sweep.folder, upload)
            terminal.notify(f"Uploaded {counted(sent, 'file')} to {storage.shown(upload)}.")
    except storage.UploadFailed as failure:
        remedy = f"The results are kept in {sweep.folder}; the same command uploads them without running."
        terminal.notify(f"{failure}. {remedy}", "red")
        raise typer.Exit(Status.FAILED) from None
    raise terminal.exit(results.records, results.study.latest)


def plan(
    cells: options.Cells,
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    only: options.Only = None,
    rerun: options.Rerun = False,
    detach: options.Detach = False,
    waivers: options.Waivers = None,
    recheck_waived: options.Recheck = False,
    upload: options.Upload = None,
    budget: options.Budget = None,
    objective: options.Objective = None,
    limit: options.Limits = None,
    scripts: Annotated[bool, typer.Option("--scripts", help="Show the sbatch scripts too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Show every job and command, even in a large plan.")
    ] = False,
) -> None:
    """Show the jobs and engine commands of cells, without running them.

    It takes every option of 'run', and lists finished jobs too. If --out holds comparable jobs, it also
    estimates the cost of the jobs that have not run yet.
    """
    from specdec_bench.api.arguments import read_budget
    from specdec_bench.api.planning import default_folder, estimate, plan_with_runner
    from specdec_bench.reports.plan import budget_line, show_plan
    from specdec_bench.reports.text import console_for, counted, say
    from specdec_bench.sweeps.tune.candidates import to_repeat

    planned, place = plan_with_runner(cells, runner, overrides or [], only or [], waivers)
    folder = default_folder(runner, out)
    place.check(folder)
    options.checked_limits(objective, limit)
    rounds = to_repeat(planned, read_budget(budget))
    texts = place.scripts(planned.launches, folder) if scripts or as_json else []
    cost = estimate(planned, folder, rerun)
    if as_json:
        most = {"launches": rounds.budget.launches, "gpu_hours": rounds.budget.gpu_hours} if rounds else {}
        limits = {name: amount if amount < math.inf else None for name, amount in most.items()} or None
        print(json.dumps(planned.to_dict() | {"scripts": texts, "estimate": cost and vars(cost), "budget": limits}))
        return
    console = console_for(sys.stdout)
    show_plan(console, planned, details)
    if rounds:
        say(console, f"\n{budget_line(rounds.budget, is_default=not budget)}")
    if cost:
        amount = f"{cost.gpu_hours:.3g} GPU-hours" if cost.gpu_hours else f"{cost.hours:.3g} hours on the CPU"
        more = (
            f"; {cost.unknown_launches:,} more have no comparable job to estimate from" if cost.unknown_launches else ""
        )
        say(console, f"\nEstimate from {folder}: {amount} for {counted(cost.launches, 'launch')} still to run{more}.")
    for text in texts:
        say(console, f"\n{text}")


def tune(
    cell: Annotated[
        Path, typer.Argument(metavar="CELL", help="A cell. Its draft lengths are the candidates.", readable=False)
    ],
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    waivers: options.Waivers = None,
    objective: options.Objective = None,
    budget: options.Budget = None,
    limit: options.Limits = None,
    detach: options.Detach = False,
) -> None:
    """Find the best draft length for each load. Lengths that cannot win are not launched."""
    from specdec_bench.api import running
    from specdec_bench.cli.terminal import Terminal

    limits = options.checked_limits(objective, limit)
    with (terminal := Terminal()).interruptible():
        results = running.tune(
            cell, runner=runner, out=out, overrides=overrides or [], waivers=waivers, budget=budget,
            objective=objective, limits=limits, detach=detach, observer=terminal,
        )  # fmt: skip
    terminal.leave_if_detached()
    print_report(results.report())
    raise terminal.exit(results.records, results.study.latest)


def once(context: typer.Context) -> None:
    """Run one configuration, given as the flags of NVIDIA's run.py."""
    from specdec_bench.api.once import once
    from specdec_bench.cli.terminal import Terminal

    with (terminal := Terminal()).interruptible():
        results = once(context.args, terminal)
    print_report(results.report())
    raise terminal.exit(results.records, results.study.latest)


def work(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A launches/*/launch.json.", show_default=False)],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: the one that holds FILE]")
    ] = None,
) -> None:
    """Run one stored launch again on this machine, for debugging."""
    from specdec_bench.api.running import folder_for, work_by_hand
    from specdec_bench.cli.terminal import Terminal
    from specdec_bench.measure.launch_files import read_launch
    from specdec_bench.runners.batches import tasks_for
    from specdec_bench.runners.board import Board, LaunchState

    terminal, launch, folder = Terminal(), read_launch(file), folder_for(file, out)
    board = Board(map(LaunchState, tasks_for([launch], folder)))
    with terminal.interruptible(), terminal.watch(board):
        jobs = work_by_hand(launch, folder, lambda event: board.publish(board.states[0], event))
    terminal.notify(f"Results: {folder}")
    raise typer.Exit(status_of(jobs))
