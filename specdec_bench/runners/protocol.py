"""What `run` needs from a place that launches run in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from specdec_bench.measure.fingerprint import Fingerprint
from specdec_bench.measure.progress import OnProgress
from specdec_bench.planning.model import Job, Launch
from specdec_bench.secrets import Vault


class Runner(Protocol):
    def obstacles(self, launch: Launch, job: Job) -> list[str]:
        """What this place lacks for the job. Executes nothing from a cell."""

    def fingerprint(self, launch: Launch) -> Fingerprint:
        """What the launch's names would stand for if it started now."""

    def run(self, launches: Sequence[Launch], folder: Path, vault: Vault, on_progress: OnProgress) -> None:
        """Returns when every job is stored as done or failed."""
