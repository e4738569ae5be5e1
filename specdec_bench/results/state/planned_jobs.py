"""For each cell that ran into a folder, the jobs that it plans now and those that it once did."""

import os
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from specdec_bench.digests import digest
from specdec_bench.results.records import JobRecord, Row
from specdec_bench.results.state.json_files import read_state, write_state


class PlannedJobs(msgspec.Struct):
    cell: str
    """The path is relative to the results folder, so that the two can move together."""
    written_ns: int
    jobs: list[Row]
    """Each job has the status to show while it has no result."""
    retired: list[str]
    unexplored: list[str] = []
    """Rounds have neither asked for these jobs nor ruled them out."""


def read_planned_jobs(folder: Path) -> list[PlannedJobs]:
    """The oldest comes first."""
    found = read_state(folder, "rosters/[!.]*.json", PlannedJobs, "Delete it and run its cell again.")
    return sorted(found, key=lambda planned: planned.written_ns)


def write_planned_jobs(
    folder: Path, jobs_by_cell: dict[Path, list[JobRecord]], unexplored: Collection[str] | None = None
) -> set[str]:
    """Return the ids that these cells planned before and that none of them plans now.

    Without `unexplored`, the jobs that were so remain so until they are asked for.
    """
    previous = read_planned_jobs(folder)
    dropped: set[str] = set()
    for path, jobs in jobs_by_cell.items():
        cell = os.path.relpath(path.resolve(), folder.resolve())
        ids = {job.job_id for job in jobs}
        earlier = [old for old in previous if old.cell == cell or _was_moved(old, folder, ids)]
        before = {job["job_id"]: job for old in earlier for job in old.jobs}
        rows = [job.as_row() | ({} if job.status else _state(before.get(job.job_id))) for job in jobs]
        retired = {*before, *(job_id for old in earlier for job_id in old.retired)} - ids
        wanted = {job_id for old in earlier for job_id in old.unexplored} if unexplored is None else unexplored
        unasked = [row["job_id"] for row in rows if row["job_id"] in wanted and not row["status"]]
        write_state(_path(folder, cell), PlannedJobs(cell, time.time_ns(), rows, sorted(retired), unasked))
        for old in earlier:
            if old.cell != cell:
                _path(folder, old.cell).unlink(missing_ok=True)
        dropped |= before.keys() - ids
    return dropped - {job["job_id"] for roster in read_planned_jobs(folder) for job in roster.jobs}


def _state(job: Row | None) -> Row:
    return {"status": job["status"], "error": job.get("error")} if job else {}


def _was_moved(old: PlannedJobs, folder: Path, ids: set[str]) -> bool:
    """A moved cell's file is gone, and it shares more than a baseline with this one."""
    if os.path.exists(folder.resolve() / old.cell):
        return False
    own = [job for job in old.jobs if job["draft_length"]] or old.jobs
    return any(job["job_id"] in ids for job in own)


def _path(folder: Path, cell: str) -> Path:
    return folder / "rosters" / f"{digest(cell)}.json"
