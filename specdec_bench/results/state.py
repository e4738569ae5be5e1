"""The small JSON files of a results folder, with their one reader and one writer."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from specdec_bench.digests import digest
from specdec_bench.errors import BadInput
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.files import replacing
from specdec_bench.results.records import JobRecord, Row

_ROUND_LOG = "rounds.json"
_CONTINUATIONS = "batches/next-*.json"
VERIFICATION = "verify"
"""This folder, inside a results folder, holds its verifications."""
Contradiction = Literal["no positions", "acceptance", "step cost"]
_Shape = TypeVar("_Shape")


def read_state(folder: Path, pattern: str, shape: type[_Shape], remedy: str) -> list[_Shape]:
    found = []
    for path in sorted(folder.glob(pattern)):
        try:
            found.append(msgspec.json.decode(path.read_bytes(), type=shape))
        except (msgspec.DecodeError, UnicodeDecodeError, OSError) as error:
            raise BadInput.at(path, f"this file cannot be read ({error}). {remedy}") from None
    return found


def write_state(path: Path, value: msgspec.Struct) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.encode(value))


class PlannedJobs(msgspec.Struct):
    """These are the jobs that one cell plans now, and those that it once did."""

    cell: str
    """The path is relative to the results folder, so that the two can move together."""
    written_ns: int
    jobs: list[Row]
    """Each job has the status to show while it has no result."""
    retired: list[str]
    unexplored: list[str] = []
    """Rounds have neither asked for these jobs nor ruled them out."""
    goal: CellGoal = CellGoal()


def read_planned_jobs(folder: Path) -> list[PlannedJobs]:
    found = read_state(folder, "rosters/[!.]*.json", PlannedJobs, "Delete it and run its cell again.")
    return sorted(found, key=lambda planned: planned.written_ns)


def cells_of_jobs(folder: Path) -> dict[str, str]:
    """Return the file name of each planned job's cell, by job id."""
    return {str(job["job_id"]): Path(each.cell).name for each in read_planned_jobs(folder) for job in each.jobs}


def write_planned_jobs(
    folder: Path,
    jobs_by_cell: dict[Path, list[JobRecord]],
    unexplored: Collection[str] | None = None,
    goal: CellGoal | None = None,
) -> set[str]:
    """Return the ids that these cells planned before and that none of them plans now.

    Without `unexplored`, the jobs that were so remain so until they are asked for. What `goal` leaves open is kept.
    """
    previous = read_planned_jobs(folder)
    dropped: set[str] = set()
    for path, jobs in jobs_by_cell.items():
        cell = _cell_name(folder, path)
        ids = {job.job_id for job in jobs}
        earlier = [old for old in previous if old.cell == cell or _was_moved(old, folder, ids)]
        before = {job["job_id"]: job for old in earlier for job in old.jobs}
        rows = [job.as_row() | ({} if job.status else _state(before.get(job.job_id))) for job in jobs]
        retired = {*before, *(job_id for old in earlier for job_id in old.retired)} - ids
        wanted = {job_id for old in earlier for job_id in old.unexplored} if unexplored is None else unexplored
        unasked = [row["job_id"] for row in rows if row["job_id"] in wanted and not row["status"]]
        own = (goal or CellGoal()).over(earlier[-1].goal if earlier else CellGoal())
        write_state(_planned_path(folder, cell), PlannedJobs(cell, time.time_ns(), rows, sorted(retired), unasked, own))
        for old in earlier:
            if old.cell != cell:
                _planned_path(folder, old.cell).unlink(missing_ok=True)
        dropped |= before.keys() - ids
    return dropped - {job["job_id"] for roster in read_planned_jobs(folder) for job in roster.jobs}


def stored_goals(folder: Path, cells: Iterable[Path]) -> dict[Path, CellGoal]:
    goals = {each.cell: each.goal for each in read_planned_jobs(folder)}
    return {cell: goals.get(_cell_name(folder, cell), CellGoal()) for cell in cells}


def _cell_name(folder: Path, cell: Path) -> str:
    return os.path.relpath(cell.resolve(), folder.resolve())


def _state(job: Row | None) -> Row:
    return {"status": job["status"], "error": job.get("error")} if job else {}


def _was_moved(old: PlannedJobs, folder: Path, ids: set[str]) -> bool:
    """A moved cell's file is gone, and it shares more than a baseline with this one."""
    if os.path.exists(folder.resolve() / old.cell):
        return False
    own = [job for job in old.jobs if job["draft_length"]] or old.jobs
    return any(job["job_id"] in ids for job in own)


def _planned_path(folder: Path, cell: str) -> Path:
    return folder / "rosters" / f"{digest(cell)}.json"


class RoundJob(msgspec.Struct, frozen=True, omit_defaults=True):
    """A round measures a planned speculative job, and its baseline, as this repeat."""

    first_id: str
    repeat: int
    skip: int = 0
    requests: int = 0
    """These two replace the workload's, if the round has further prompts."""


class RoundLog(msgspec.Struct):
    """With the cell, the log gives the jobs of its rounds again, so that a sweep resumes."""

    jobs: list[RoundJob] = []
    last_given_up: int = 0
    """The repeats from 1 to this may have been stored before a rerun, and are not used again."""

    @classmethod
    def read(cls, folder: Path) -> "RoundLog":
        remedy = "Delete it and run the cell again; only rounds with further prompts are then measured anew."
        return next(iter(read_state(folder, _ROUND_LOG, cls, remedy)), cls())

    def write(self, folder: Path) -> None:
        write_state(folder / _ROUND_LOG, self)


class Curve(msgspec.Struct):
    job_ids: list[str]
    speedups: dict[int, float]
    """The keys are draft lengths."""


class Tuning(msgspec.Struct):
    """This is what `tune` or `repeats: auto` predicted and spent."""

    objective: str
    job_ids: list[str]
    launches: int
    grid_launches: int
    gpu_hours: float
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

    def predictions(self, objectives: Collection[str]) -> Iterator[tuple[str, dict[int, float]]]:
        for curve in self.curves if self.objective in objectives else []:
            yield from ((job_id, curve.speedups) for job_id in curve.job_ids)


def write_tuning(folder: Path, cell: Path, tuning: Tuning) -> None:
    write_state(folder / "tunings" / f"{digest(cell.name)}.json", tuning)


def read_tunings(folder: Path, finished: set[str]) -> list[Tuning]:
    tunings = read_state(folder, "tunings/[!.]*.json", Tuning, "Delete it and run 'tune' again.")
    return [tuning for tuning in tunings if finished.issuperset(tuning.job_ids)]


class Continuation(msgspec.Struct):
    """A detached sweep plans its next round from these arguments. Without their file, no round follows."""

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
    objective: str | None
    limits: dict[str, float] | None

    def path(self, folder: Path) -> Path:
        return folder / "batches" / f"next-{self.key}.json"


def read_continuations(folder: Path) -> list[Continuation]:
    return read_state(folder, _CONTINUATIONS, Continuation, "Delete it and run the cell again.")


def continuation_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(_CONTINUATIONS))


def end_rounds(folder: Path) -> bool:
    """Return whether any sweep was still to go on."""
    for path in (paths := continuation_files(folder)):
        path.unlink(missing_ok=True)
    return bool(paths)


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
    """The user gave the schedule or the length, so it counts whatever the report proposes."""
    refusal: str | None = None
    """The engine refused a schedule with these words, and this setting was launched in its place."""


def with_verification(folder: Path) -> list[Path]:
    inner = folder / VERIFICATION
    return [folder, inner] if any(os.path.exists(inner / name) for name in ("rosters", "jobs.parquet")) else [folder]


def write_trial(folder: Path, trial: Trial) -> None:
    name = digest([trial.setup, [load.measured for load in trial.loads if load.measured]])
    write_state(folder / "trials" / f"{name}.json", trial)


def read_trials(folder: Path) -> list[Trial]:
    return read_state(folder, "trials/[!.]*.json", Trial, "Delete it and run 'verify' again.")
