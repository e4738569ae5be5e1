"""The objective and limits that a folder's jobs were last run for. They are the default of every later command."""

from pathlib import Path

import msgspec

from specdec_bench.results.state.json_files import read_state

GOAL_FILE = "goal.json"


class StoredGoal(msgspec.Struct):
    objective: str
    limits: dict[str, float]


def read_goals(folder: Path) -> list[StoredGoal]:
    """A folder has one goal, or none."""
    return read_state(folder, GOAL_FILE, StoredGoal, "Delete it, and give --objective and --limit again.")
