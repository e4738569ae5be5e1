"""The arguments from which a detached sweep plans its next round. Without this file, no round follows."""

from pathlib import Path
from typing import Literal

import msgspec

from specdec_bench.results.state.json_files import read_state

_FILES = "batches/next-*.json"


class Continuation(msgspec.Struct):
    key: str
    """The key stands for the jobs that the cells planned. If they now plan others, the sweep ends."""
    command: Literal["run", "tune"]
    working_folder: str
    cells: list[str]
    runner: str
    overrides: str
    """They may hold secrets, so this is a marker, and their JSON travels in the jobs' environment."""
    only: list[str]
    waivers: str | None
    budget: str | None
    objective: str
    limits: dict[str, float]

    def path(self, folder: Path) -> Path:
        return folder / "batches" / f"next-{self.key}.json"


def read_continuations(folder: Path) -> list[Continuation]:
    return read_state(folder, _FILES, Continuation, "Delete it and run the cell again.")


def continuation_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(_FILES))


def end_rounds(folder: Path) -> bool:
    """Return whether any sweep was still to go on."""
    for path in (paths := continuation_files(folder)):
        path.unlink(missing_ok=True)
    return bool(paths)
