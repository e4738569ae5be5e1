"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Cells = Annotated[
    list[Path],
    typer.Argument(
        metavar="CELL...", help="The cells: YAML files that say what to measure.", show_default=False, readable=False
    ),
]
Runner = Annotated[
    str, typer.Option(metavar="NAME|FILE", help="Where to run: a runner profile's file, or its name in runners/.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: results/<runner>]")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a key in every cell, as in workloads.0.requests=8. The value null removes the key.",
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Select only the jobs whose NAME or NAME/WORKLOAD matches, and their baselines."),
]
Rerun = Annotated[bool, typer.Option("--rerun", help="Measure finished jobs again. Their old results are kept.")]
Detach = Annotated[
    bool, typer.Option("--detach", help="Return once the jobs are submitted to Slurm, which also collects the results.")
]
Waivers = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A list of jobs that are known to fail. They are skipped.", readable=False),
]
Recheck = Annotated[
    bool, typer.Option("--recheck-waived", help="Run waived jobs too, and list the waivers that are no longer needed.")
]
Objective = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What to maximise: per_user, throughput, energy or capacity. A load search always uses capacity.  "
        "[default: what each cell was last run with, or per_user]",
    ),
]
Upload = Annotated[
    str | None, typer.Option(metavar="URL", help="Copy the results to this URL, such as s3://bucket/run.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.", show_default=False, readable=False)]
Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="LATENCY=MS",
        help="A latency limit (SLO) that the winner must meet, as in ttft_ms_p99=500, or 'none'.  "
        "[default: what each cell was last run with]",
    ),
]
Budget = Annotated[
    str | None,
    typer.Option(
        metavar="N|Nh",
        help="The most to spend, in launches (20) or GPU-hours (2.5h). It is checked between rounds.  "
        "[default: the launches of the cell's full grid, or 2.5 times as many with 'repeats: auto'; at least 10]",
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
