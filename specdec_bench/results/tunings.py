"""What `tune` or `repeats: auto` predicted and spent, kept beside the jobs that it ran."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from specdec_bench.digests import digest
from specdec_bench.errors import BadInput
from specdec_bench.results.files import replacing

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
    with replacing(folder / "tunings" / f"{digest(cell.name)}.json") as file:
        file.write(msgspec.json.encode(tuning))


def read_tunings(folder: Path, finished: set[str]) -> list[Tuning]:
    """Return the tunings whose jobs are all still among the `finished`."""
    tunings = []
    for path in sorted(folder.glob("tunings/[!.]*.json")):
        try:
            tunings.append(msgspec.json.decode(path.read_bytes(), type=Tuning))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadInput.at(path, f"this file cannot be read ({error}). Delete it and run 'tune' again.") from None
    return [tuning for tuning in tunings if finished.issuperset(tuning.job_ids)]
