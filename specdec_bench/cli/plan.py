"""`specdec-bench plan`"""

import json
import sys
from typing import Annotated

import typer

from specdec_bench.cli import options


def plan(
    cells: options.Cells,
    runner: options.Runner = "local",
    out: options.Out = None,
    overrides: options.Overrides = None,
    only: options.Only = None,
    rerun: options.Rerun = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Show the jobs, launches and engine commands of cells, and start nothing.

    It takes every option of 'run', so that one word turns a plan into a run. The plan is always the
    whole: --out and --rerun do not change it.
    """
    from specdec_bench.api import planning
    from specdec_bench.reports.plan import show_plan
    from specdec_bench.reports.text import console_for

    planned = planning.plan(cells, runner=runner, overrides=overrides or [], only=only or [])
    if as_json:
        print(json.dumps(planned.to_dict()))
    else:
        show_plan(console_for(sys.stdout), planned)
