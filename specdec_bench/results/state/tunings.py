"""What `tune` or `repeats: auto` predicted and spent, kept beside the jobs that it ran."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from specdec_bench.digests import digest
from specdec_bench.results.state.json_files import read_state, write_state

Contradiction = Literal["no positions", "acceptance", "step cost"]


class Curve(msgspec.Struct):
    job_ids: list[str]
    speedups: dict[int, float]
    """The keys are draft lengths."""


class Tuning(msgspec.Struct):
    objective: str
    job_ids: list[str]
    launches: int
    grid_launches: int
    gpu_hours: float
    grid_gpu_hours: float
    """The grid's hours are estimated from the launches that ran."""
    curves: list[Curve]
    notes: list[str] = []
    """An earlier release stored these sentences in place of the two fields below."""
    contradictions: list[Contradiction] = []
    over_budget: bool = False
    searched: bool = True
    """`tune` searches. `repeats: auto` launches every length, and predicts none."""
    rounds: int | None = None
    out_of_prompts: bool = False
    ruled_out: list[str] = []
    """These jobs never ran, because the model expects no better of them."""

    def predictions(self, objective: str) -> Iterator[tuple[str, dict[int, float]]]:
        for curve in self.curves if objective == self.objective else []:
            yield from ((job_id, curve.speedups) for job_id in curve.job_ids)


def write_tuning(folder: Path, cell: Path, tuning: Tuning) -> None:
    write_state(folder / "tunings" / f"{digest(cell.name)}.json", tuning)


def read_tunings(folder: Path, finished: set[str]) -> list[Tuning]:
    """Return the tunings whose jobs are all still among the `finished`."""
    tunings = read_state(folder, "tunings/[!.]*.json", Tuning, "Delete it and run 'tune' again.")
    return [tuning for tuning in tunings if finished.issuperset(tuning.job_ids)]
