"""`specdec-bench report`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from specdec_bench.api.results import Results


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results folders.", show_default=False)],
    everything: Annotated[
        bool, typer.Option("--all", help="Include replaced jobs, and those that no cell plans any more.")
    ] = False,
) -> None:
    """Compare draft lengths from stored results."""
    from specdec_bench.api.results import load

    for results in [load(folder, all=everything) for folder in folders]:
        print_report(results)


def print_report(results: "Results") -> None:
    from specdec_bench.reports.terminal import Report, show_report
    from specdec_bench.reports.text import console_for

    tables = Report(results.folder, results.jobs, results.speedups(), results.acceptance_by_category())
    show_report(console_for(sys.stdout), tables)
