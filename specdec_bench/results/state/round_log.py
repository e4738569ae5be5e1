"""The log of what rounds have asked for. With the cell, it gives their jobs again, so that a sweep resumes."""

from pathlib import Path

import msgspec

from specdec_bench.results.state.json_files import read_state, write_state

_FILE = "rounds.json"


class RoundJob(msgspec.Struct, frozen=True, omit_defaults=True):
    """A round measures a planned speculative job, and its baseline, as this repeat."""

    first_id: str
    repeat: int
    skip: int = 0
    requests: int = 0
    """These two replace the workload's, if the round has further prompts."""


class RoundLog(msgspec.Struct):
    jobs: list[RoundJob] = []
    last_given_up: int = 0
    """The repeats from 1 to this may have been stored before a rerun, and are not used again."""

    @classmethod
    def read(cls, folder: Path) -> "RoundLog":
        remedy = "Delete it and run the cell again; only rounds with further prompts are then measured anew."
        return next(iter(read_state(folder, _FILE, cls, remedy)), cls())

    def write(self, folder: Path) -> None:
        write_state(folder / _FILE, self)
