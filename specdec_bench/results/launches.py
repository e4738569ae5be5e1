"""Where a launch's own files lie in a results folder."""

from pathlib import Path


def launch_file(folder: Path, launch_id: str) -> Path:
    return folder / "launches" / launch_id / "launch.json"


def engine_log(folder: Path, launch_id: str) -> Path:
    return launch_file(folder, launch_id).with_name("engine.log")


def worker_log(folder: Path, launch_id: str) -> Path:
    return launch_file(folder, launch_id).with_name("worker.log")


def folder_of(file: Path) -> Path | None:
    """The results folder that a launch file lies in."""
    parents = file.resolve().parents
    return parents[2] if len(parents) > 2 and parents[1].name == "launches" else None
