"""`specdec-bench compare`"""

import sys
from typing import Annotated

import typer

from specdec_bench.cli.exits import Status


def compare(
    old: Annotated[str, typer.Argument(help="A results folder or URL.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The same cells, after a change.", show_default=False)],
    threshold: Annotated[float, typer.Option(metavar="SHARE", help="The loss that is allowed: 0.05 is 5%.")] = 0.05,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Exit 1 on a significant loss of speed or acceptance, on lost parity, or on a missing job."""
    from specdec_bench.api import comparing
    from specdec_bench.reports.gate import gate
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
