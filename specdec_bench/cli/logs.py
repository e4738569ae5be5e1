"""`specdec-bench logs`"""

import sys
from collections import deque
from typing import Annotated

import typer

from specdec_bench.cli import options


def logs(
    folder: options.Folder,
    job: Annotated[str, typer.Argument(metavar="JOB", help="Its name, or the beginning of its id or its launch's.")],
    tail: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only the last N lines of each log.")] = None,
) -> None:
    """Print the logs of a job's launch: Slurm's, the worker's and the engine's."""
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
