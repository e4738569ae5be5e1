"""The command that watches running servers."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from specdec_bench.cli.exits import Status
from specdec_bench.errors import BadInput


def watch(
    urls: Annotated[
        list[str],
        typer.Argument(
            metavar="URL...", help="The address of each replica, not of a load balancer.", show_default=False
        ),
    ],
    every: Annotated[float, typer.Option(metavar="S", help="Seconds between readings.")] = 10,
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds to watch.  [default: until Ctrl-C]")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to store the readings. Earlier ones are continued.")
    ] = Path("results/watch"),
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: detected from the server's metrics]")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The server's key. Prefer the variable SPECDEC_API_KEY.")
    ] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="An HTTP header to send.")] = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="A private CA certificate, in PEM.")] = None,
) -> None:
    """Track the acceptance of live servers from their metrics.

    It sends no inference request, and exits with status 1 if acceptance has decayed.
    """
    from specdec_bench.api import watching
    from specdec_bench.reports.render.terminal import show
    from specdec_bench.reports.sections.watch import watch_blocks
    from specdec_bench.reports.text import console_for, say
    from specdec_bench.reports.watch_progress import showing_readings

    if not all(":" in each for each in header or []):
        raise BadInput.at("--header", "a header has no colon. Write it as 'x-route: blue'.")
    headers = {name.strip(): value.strip() for name, _, value in (each.partition(":") for each in header or [])}
    with showing_readings(console_for(sys.stderr)) as on_readings:
        found = watching.watch(
            urls,
            every_s=every,
            duration_s=duration,
            out=out,
            engine=engine,
            api_key=api_key,
            headers=headers,
            ca_file=ca_file,
            on_readings=on_readings,
        )
    show(console := console_for(sys.stdout), watch_blocks(found.servers))
    say(console, f"\nReadings: {out}. For charts, run 'report {out} -o watch.html'.", "dim")
    raise typer.Exit(Status.FAILED if found.decayed else Status.OK if found.has_readings else Status.UNAVAILABLE)
