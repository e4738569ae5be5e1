"""The commands that read stored results."""

import io
import os
import sys
from collections.abc import Iterable
from enum import StrEnum
from functools import reduce
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import OF_GATE
from specdec_bench.errors import BadInput
from specdec_bench.results.access import file_mode

if TYPE_CHECKING:
    from collections.abc import Iterable

    from specdec_bench.reports.document import Block
    from specdec_bench.reports.report import Report


class Format(StrEnum):
    terminal = "terminal"
    html = "html"
    markdown = "markdown"
    csv = "csv"
    json = "json"
    acceptance = "acceptance"
    model_card = "model-card"


_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv", ".json": "json"}
_Threshold = Annotated[float, typer.Option(metavar="SHARE", help="The largest loss to allow: 0.05 is 5%.")]
_Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]


def report(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Results folders or URLs.", show_default=False)
    ],
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="[default: from the suffix of --output, or terminal]"),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
    objective: options.Objective = None,
    limit: options.Limits = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Include replaced jobs, and those that no cell plans any more.")
    ] = False,
    gpu_price: Annotated[
        float | None, typer.Option(metavar="PRICE", help="The price of a GPU-hour. Adds the cost per million tokens.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Add every load's verdict, tables and notes.")] = False,
    drafter: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For an acceptance profile: a drafter's matrix label, or part of its name."),
    ] = None,
) -> None:
    """Say which draft length to deploy, from stored results. Several folders are combined."""
    from specdec_bench.api.reporting import rendered
    from specdec_bench.api.results import load

    limits = options.checked_limits(objective, limit, gpu_price)
    _check_output(output)
    form = form or Format(_BY_SUFFIX.get(output.suffix.lower() if output else "", "terminal"))
    if drafter and form not in (Format.acceptance, Format.model_card):
        raise BadInput.at(
            "--drafter",
            "this chooses an acceptance profile. Add '--format acceptance' or 'model-card', or remove it.",
        )
    results = load(folders, all=everything)
    found = results.report(objective, limits, gpu_price)
    stream = io.StringIO() if output else sys.stdout
    if form == Format.terminal:
        print_report(found, stream, details)
    else:
        stream.write(rendered(results, found, form, details, drafter))
    if output and isinstance(stream, io.StringIO):
        # Excel needs the mark to read UTF-8.
        _write(output, stream.getvalue().encode("utf-8-sig" if form == Format.csv else "utf-8"), folders)


def _write(output: Path, data: bytes, folders: Iterable[str]) -> None:
    """A new file is no more readable than the results that it is made from."""
    from specdec_bench.reports.text import console_for, say

    if not output.exists():
        output.touch(reduce(and_, (file_mode(Path(each) / "parts") for each in folders)))
    output.write_bytes(data)
    say(console_for(sys.stderr), f"Wrote {output}")


def _check_output(output: Path | None) -> None:
    if output and (output.suffix == ".parquet" or os.path.isdir(output) or not os.path.isdir(output.parent)):
        remedy = "Name a file in a folder that exists, such as r.html."
        raise BadInput.at(output, f"a report cannot be written here. {remedy}")


def print_report(found: "Report", stream: TextIO | None = None, details: bool = False) -> None:
    from specdec_bench.reports.sections.summary import outline

    _print(outline(found, details), False, stream)


def compare(
    old: Annotated[str, typer.Argument(help="A results folder or URL.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The results of the same cells, after a change.", show_default=False)],
    threshold: _Threshold = 0.05,
    as_markdown: _Markdown = False,
) -> None:
    """Compare two runs of the same cells, to catch a regression.

    It exits with status 1 on a proven loss of speed or acceptance, a new parity failure or a missing job, and with
    status 4 on a loss that is likely but not proven.
    """
    from specdec_bench.api import comparing
    from specdec_bench.reports.sections.compare import gate

    comparison = comparing.compare(old, new, threshold)
    _print(gate(comparison.gate), as_markdown)
    raise typer.Exit(OF_GATE[comparison.outcome])


def history(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Each run's folder or URL.", show_default=False)
    ],
    threshold: _Threshold = 0.05,
    as_markdown: _Markdown = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write an HTML page with charts.")
    ] = None,
) -> None:
    """Show the trend over many runs.

    It exits with status 1 if the latest run has regressed, suddenly or gradually, and with status 4 if that is likely
    but not proven.
    """
    from specdec_bench.api import comparing

    _check_output(output)
    if output and _BY_SUFFIX.get(output.suffix.lower()) != "html":
        raise BadInput.at(
            output, "-o writes an HTML page. End its name with .html, or redirect --markdown to this file."
        )
    found = comparing.history(folders, threshold=threshold)
    _print(found.blocks(), as_markdown)
    if output:
        from specdec_bench.reports.render.html.trends import page

        _write(output, page(found).encode(), folders)
    raise typer.Exit(OF_GATE[found.outcome])


def _print(blocks: "Iterable[Block]", as_markdown: bool, stream: TextIO | None = None) -> None:
    from specdec_bench.reports.render.markdown import markdown
    from specdec_bench.reports.render.terminal import show
    from specdec_bench.reports.text import console_for

    if as_markdown:
        print(markdown(blocks), end="")
    else:
        show(console_for(stream or sys.stdout), blocks)
