"""The commands that set up a project and check its machine."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from specdec_bench.cli import options
from specdec_bench.cli.exits import Status, status_of
from specdec_bench.errors import BadInput

_STARTER = Path(__file__).parents[1] / "starter"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write the files.")] = Path(),
    deployment: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="FILE", help="A server's command, config, Compose file or manifest. '-' reads stdin."
        ),
    ] = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="The engine, if FILE does not name it.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model, if FILE has none or its path differs here.")
    ] = None,
) -> None:
    """Write starter files, or a cell of what you deploy today. No file is overwritten."""
    if deployment is not None:
        _init_from(deployment, folder, engine, model)
    elif engine or model:
        raise BadInput.at("--engine" if engine else "--model", "this describes a deployment. Add --from FILE.")
    else:
        _write_starters(folder)


def _write_starters(folder: Path) -> None:
    for source in sorted(_STARTER.glob("*/*.yaml")):
        target = folder / source.relative_to(_STARTER)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("xb") as file:
                file.write(source.read_bytes())
            print(f"Wrote {target}")
        except FileExistsError:
            print(f"Kept {target}")
    print(f"Next: specdec-bench run {folder / 'cells/quickstart.yaml'}")
    print(f"With vLLM and a GPU: specdec-bench tune {folder / 'cells/starter-vllm.yaml'}")


def _init_from(deployment: str, folder: Path, engine: str | None, model: str | None) -> None:
    from specdec_bench.api.starting_out import cells_from
    from specdec_bench.reports.text import console_for, say

    console, cells = console_for(sys.stdout), cells_from(deployment, folder, engine, model)
    for cell in cells:
        say(console, f"Wrote {cell.path}", "bold")
        for note in cell.notes:
            say(console, f"- {note}")
        say(
            console,
            "Correct it before you run it."
            if cell.mistakes
            else f"Next: specdec-bench tune {shlex.quote(str(cell.path))}",
        )
    if mistakes := [mistake for cell in cells for mistake in cell.mistakes]:
        raise BadInput(*mistakes)


def import_(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders to search, or URLs of results.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write cells/, runners/ and the results.", show_default=False)
    ],
) -> None:
    """Import NVIDIA's launcher YAML, or NVIDIA's or vLLM's results."""
    from specdec_bench.api.importing import import_paths
    from specdec_bench.reports.text import console_for, counted, say

    console, imported = console_for(sys.stdout), import_paths(paths, out)
    for path in imported.files:
        say(console, f"Wrote {path}")
    if imported.jobs:
        say(console, f"Stored {counted(len(imported.jobs), 'job')} in {out}")
    if imported.notes:
        say(console, "Not carried over, or changed:", "bold yellow")
    for note in dict.fromkeys(imported.notes):
        say(console, f"- {note}")


class Kind(StrEnum):
    cell = "cell"
    profile = "profile"


def schema(kind: Annotated[Kind, typer.Argument(case_sensitive=False)] = Kind.cell) -> None:
    """Print the JSON Schema of a cell or a runner profile. Editors use it for completion."""
    from specdec_bench.api.schemas import cell_schema, profile_schema

    print(json.dumps(cell_schema() if kind == Kind.cell else profile_schema(), indent=1))


def doctor(
    cell: Annotated[
        Path | None, typer.Argument(metavar="[CELL]", help="A cell whose engines to test.", readable=False)
    ] = None,
    runner: options.Runner = "local",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the self-check is saved.")] = Path("results/doctor"),
    overrides: options.Overrides = None,
) -> None:
    """Show what this machine has. With a cell, have its engines check their settings and serve a few requests."""
    from specdec_bench.api.doctor import check_settings, inventory, self_check
    from specdec_bench.cli.terminal import Terminal
    from specdec_bench.reports.self_check import show_judgements, show_self_check
    from specdec_bench.reports.text import console_for, say

    console = console_for(sys.stdout)
    for name, state in inventory(with_remedies=not cell):  # The self-check says what the cell's own engines lack.
        say(console, f"{name:<14} {state}")
    if cell:
        with (terminal := Terminal()).interruptible():
            judgements = check_settings(cell, runner, out, overrides or [], terminal)
            show_judgements(console, judgements, cell, out / "settings")
            if any(each.outcome == "rejected" for each in judgements):
                raise typer.Exit(Status.BAD_INPUT)
            jobs = self_check(cell, runner, out, overrides or [], terminal)
        show_self_check(console, jobs, out)
        raise typer.Exit(status_of(jobs))
