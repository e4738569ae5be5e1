"""The command that launches what a report proposes."""

from pathlib import Path
from typing import Annotated

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import Status
from specdec_bench.cli.reporting import print_report


def verify(
    cell: Annotated[Path, typer.Argument(metavar="CELL", help="A cell whose results are in --out.", readable=False)],
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    objective: options.Objective = None,
    limit: options.Limits = None,
    schedule: Annotated[
        str | None,
        typer.Option(
            metavar="MAP",
            help="Verify this schedule of draft lengths up to each batch size: '{8: 3, 32: 0, 128: 3}'.",
        ),
    ] = None,
    draft_length: Annotated[
        int | None, typer.Option(metavar="N", help="Verify this draft length, whatever the report proposes.")
    ] = None,
    rerun: options.Rerun = False,
    detach: options.Detach = False,
    waivers: options.Waivers = None,
) -> None:
    """Check the recommended setting. It runs in new launches, on prompts that were not used to choose it.

    The setting is compared with the baseline, and a schedule also with the best fixed length. It exits with status 1
    if the setting is rejected.
    """
    from specdec_bench.api import verifying
    from specdec_bench.cli.terminal import Terminal

    limits = options.checked_limits(objective, limit)
    with (terminal := Terminal()).interruptible():
        results = verifying.verify(
            cell, runner=runner, out=out, overrides=overrides or [], objective=objective, limits=limits,
            schedule=schedule, draft_length=draft_length, rerun=rerun, detach=detach, waivers=waivers,
            observer=terminal,
        )  # fmt: skip
    if not hasattr(terminal, "sweep"):
        return
    terminal.leave_if_detached()
    print_report(report := results.report(objective, limits))
    # An earlier verification of another schedule stays in the report, but is not this command's result.
    planned = {job.job_id for job in terminal.sweep.plan.jobs}
    verifications = (found for each in report.answers.deployments for found in each.verifications.by_setup.values())
    if any(each.outcome == "rejected" and each.choice.first.job_id in planned for each in verifications if each.fresh):
        raise typer.Exit(Status.FAILED)
    raise terminal.exit([job for each in report.answers.trials for job in each.study.jobs])
