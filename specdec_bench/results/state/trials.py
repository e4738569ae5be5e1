"""What `verify` set out to launch. Its jobs lie in a results folder of their own, and verdicts come from them."""

import os
from pathlib import Path

import msgspec

from specdec_bench.digests import digest
from specdec_bench.results.state.json_files import read_state, write_state

VERIFICATION = "verify"
"""This folder, inside a results folder, holds its verifications."""


class TrialLoad(msgspec.Struct, frozen=True):
    """Both fields are keys of experiments."""

    launched: tuple[str, str]
    measured: tuple[str, str] | None
    """This is the cell's own experiment at the same load. A load in between has none."""


class Trial(msgspec.Struct, frozen=True):
    """A trial launches one setting at each load of a sweep."""

    setup: str
    """This is the hash of the setting's setup."""
    loads: list[TrialLoad]
    written_ns: int
    fixed: str | None = None
    """A schedule is launched beside the fixed length that has this hash."""
    given: bool = False
    """The user gave the schedule, so it counts whatever the report proposes."""
    refusal: str | None = None
    """The engine refused a schedule with these words, and this setting was launched in its place."""


def with_verification(folder: Path) -> list[Path]:
    """Return the folder, and that of its verifications if there is one."""
    inner = folder / VERIFICATION
    return [folder, inner] if any(os.path.exists(inner / name) for name in ("rosters", "jobs.parquet")) else [folder]


def write_trial(folder: Path, trial: Trial) -> None:
    name = digest([trial.setup, [load.measured for load in trial.loads if load.measured]])
    write_state(folder / "trials" / f"{name}.json", trial)


def read_trials(folder: Path) -> list[Trial]:
    return read_state(folder, "trials/[!.]*.json", Trial, "Delete it and run 'verify' again.")
