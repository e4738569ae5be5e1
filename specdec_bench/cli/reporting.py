"""The commands that read stored results."""

import io
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import Status
from specdec_bench.errors import BadInput

if TYPE_CHECKING:
    from specdec_bench.analysis.goals import Goal
    from specdec_bench.api.results import Results


class Format(StrEnum):
    terminal = "terminal"
    html = "html"
    markdown = "markdown"
    csv = "csv"
    json = "json"


_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv", ".json": "json"}


def report(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Results folders or URLs.", show_default=False)
    ],
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="[default: by the file's name, or terminal]")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
    objective: options.Objective = "per_user",
    limit: options.Limits = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Include replaced jobs, and those that no cell plans any more.")
    ] = False,
    gpu_price: Annotated[
        float | None, typer.Option(metavar="PRICE", help="Of a GPU-hour: gives the cost of a million tokens.")
    ] = None,
) -> None:
    """Say which draft length to deploy, from stored results. Several folders combine."""
    from specdec_bench.api.reporting import rendered
    from specdec_bench.api.results import load

    goal = options.goal_of(objective, limit, gpu_price)
    if output and (output.suffix == ".parquet" or os.path.isdir(output) or not os.path.isdir(output.parent)):
        remedy = "Name a file in a folder that exists, such as r.html."
        raise BadInput.at(output, f"a report cannot be written here. {remedy}")
    form = form or Format(_BY_SUFFIX.get(output.suffix.lower() if output else "", "terminal"))
    results = load(folders, all=everything)
    stream = io.StringIO() if output else sys.stdout
    if form == Format.terminal:
        print_report(results, goal, stream)
    else:
        stream.write(rendered(results, goal, form))
    if output and isinstance(stream, io.StringIO):
        # Excel needs the mark to read UTF-8.
        output.write_bytes(stream.getvalue().encode("utf-8-sig" if form == Format.csv else "utf-8"))


def print_report(results: "Results", goal: "Goal | None" = None, stream: TextIO | None = None) -> None:
    from specdec_bench.analysis.goals import Goal
    from specdec_bench.reports.contents import outline
    from specdec_bench.reports.terminal import show
    from specdec_bench.reports.text import console_for

    show(console_for(stream or sys.stdout), outline(results.report(goal or Goal())))


def compare(
    old: Annotated[str, typer.Argument(help="A results folder or URL.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The same cells, after a change.", show_default=False)],
    threshold: Annotated[float, typer.Option(metavar="SHARE", help="The loss that is allowed: 0.05 is 5%.")] = 0.05,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Exit 1 on a significant loss of speed or acceptance, on lost parity, or on a missing job."""
    from specdec_bench.api import comparing
    from specdec_bench.reports.comparisons import gate
    from specdec_bench.reports.markdown import markdown
    from specdec_bench.reports.terminal import show
    from specdec_bench.reports.text import console_for

    comparison = comparing.compare(old, new, threshold)
    blocks = gate(comparison.matches, threshold)
    if as_markdown:
        print(markdown(blocks), end="")
    else:
        show(console_for(sys.stdout), blocks)
    raise typer.Exit(Status.OK if comparison.passed else Status.FAILED)
