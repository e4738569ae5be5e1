"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Cells = Annotated[list[Path], typer.Argument(metavar="CELL...", help="YAML files.", show_default=False, readable=False)]
Runner = Annotated[str, typer.Option(metavar="NAME|FILE", help="A runner profile: a file, or its name in runners/.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: results/<runner>]")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change every cell, as in workloads.0.requests=8; null removes."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Only jobs whose NAME or NAME/WORKLOAD matches, and their baselines."),
]
Rerun = Annotated[bool, typer.Option("--rerun", help="Measure finished jobs again. Their old results are kept.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once Slurm has the jobs. A last job collects them.")]
Waivers = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Known failures, which are not run.", readable=False)
]
Recheck = Annotated[bool, typer.Option("--recheck-waived", help="Run waived jobs, and name the waivers that can go.")]
Objective = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What is best: per_user, throughput, energy or capacity, which a search always uses.  "
        "[default: what each cell was last run with, or per_user]",
    ),
]
Upload = Annotated[str | None, typer.Option(metavar="URL", help="Copy the results there, such as s3://bucket/run.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.", show_default=False, readable=False)]
Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="LATENCY=MS",
        help="A winner must keep it, as in ttft_ms_p99=500; 'none' for no limit.  "
        "[default: what each cell was last run with]",
    ),
]
Budget = Annotated[
    str | None,
    typer.Option(
        metavar="N|Nh",
        help="What rounds may spend: launches, or GPU-hours, which are checked between rounds: 20, 2.5h.  "
        "[default: the cell's grid, or 2.5 times that with 'repeats: auto'; at least 10]",
    ),
]


def checked_limits(
    objective: str | None, limits: list[str] | None, gpu_price: float | None = None
) -> dict[str, float] | None:
    """Check a goal's options before any work, and return the limits, or None if the stored ones are to count."""
    from specdec_bench.api.arguments import checked_goal

    written = dict(text.partition("=")[::2] for text in limits or [] if text.lower() != "none")
    goal = checked_goal(objective, written, gpu_price, "--")
    return goal.limits if limits else None
