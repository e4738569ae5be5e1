"""The `specdec-bench` command. Commands import what they need when they run, so `--help` is quick."""

import os
import signal
import sys
from typing import Annotated

import typer

from specdec_bench.cli import following, reporting, running, setting_up, verifying, watching
from specdec_bench.cli.exits import Status
from specdec_bench.errors import BadInput

app = typer.Typer(
    help="Which draft length should I deploy, at my load? A benchmark for speculative decoding.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(running.run)
app.command()(running.plan)
app.command()(running.tune)
app.command()(verifying.verify)
app.command()(watching.watch)
app.command()(following.status)
app.command()(following.logs)
app.command()(following.cancel)
app.command()(following.collect)
app.command()(running.work)
app.command()(reporting.report)
app.command()(reporting.compare)
app.command()(reporting.history)
app.command("import")(setting_up.import_)
app.command(context_settings=running.ONCE_CONTEXT)(running.once)
app.command()(setting_up.init)
app.command()(setting_up.schema)
app.command()(setting_up.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"specdec-bench {version('specdec-bench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="specdec-bench")
    except BadInput as error:
        _exit_with(str(error), Status.BAD_INPUT)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        cause = f"{place}{error.strerror or error}"
        _exit_with(f"{cause}. Finished jobs are kept; fix this, and run again.", Status.FAILED)


def _exit_with(message: str, status: Status) -> None:
    from specdec_bench.reports.text import safe

    print(safe(message), file=sys.stderr)
    sys.exit(status)
