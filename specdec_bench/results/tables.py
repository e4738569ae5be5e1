"""The combined tables. They are derived from parts and rosters, and can always be rebuilt."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from specdec_bench.errors import BadInput
from specdec_bench.results.files import opening, replacing, writer_for
from specdec_bench.results.lock import taking_turns
from specdec_bench.results.parity import parity_columns
from specdec_bench.results.parts import PARITY_PASS, Part, Row, list_parts
from specdec_bench.results.rosters import read_rosters
from specdec_bench.results.schema import JOBS, REQUESTS, conform

# These follow the cell as it is now; a renamed job does not run again.
_LABELS = ("name", "workload", "matrix", "baseline_id")
_ROW_GROUP_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Snapshot:
    """A folder's jobs at one moment, and the way to their requests."""

    folder: Path
    jobs: pa.Table
    current: list[bool]
    """For each job: false if it was replaced, or is no longer planned."""
    parts: list[Part] | None
    """None for a folder that holds only the combined tables."""

    def requests(self, columns: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema([REQUESTS.field(name) for name in columns], REQUESTS.metadata)
        yield schema.empty_table()
        if self.parts is None:
            with opening(self.folder / "requests.parquet") as file:
                yield conform(file.read([name for name in columns if name in file.schema_arrow.names]), schema)
        for part in self.parts or []:
            yield from part.requests(schema)


def read_folder(folder: Path, everything: bool = False) -> Snapshot:
    """Reads the parts, not the combined tables, which lag behind a run that is going on or was killed."""
    if not os.path.isdir(folder):
        cause = "this is a file" if os.path.exists(folder) else "no such folder"
        raise BadInput.at(folder, f"{cause}. Name the folder that 'run' wrote to, such as results/local.")
    if (folder / "parts").is_dir() or (folder / "rosters").is_dir():
        found = [entry for entry in _entries(folder) if everything or entry[2]]
        _add_parity([row for row, _, current in found if current])
        jobs = pa.Table.from_pylist([row for row, _, _ in found], JOBS)
        return Snapshot(folder, jobs, [current for *_, current in found], [part for _, part, _ in found if part])
    if not (folder / "jobs.parquet").exists():
        inside = sorted(str(table.parent) for table in folder.glob("*/jobs.parquet"))
        remedy = f"Did you mean {' or '.join(inside)}?" if inside else "Run a cell first."
        raise BadInput.at(folder, f"this folder holds no results. {remedy}")
    with opening(folder / "jobs.parquet") as file:
        jobs = conform(file.read(), JOBS)
    return Snapshot(folder, jobs, [True] * len(jobs), None)


def _entries(folder: Path) -> Iterator[tuple[Row, Part | None, bool]]:
    planned: dict[str, Row] = {}
    retired: set[str] = set()
    for roster in read_rosters(folder):
        retired.update(roster.retired)
        for job in roster.jobs:
            kept = {key: value for key, value in planned.get(job["job_id"], {}).items() if key == "baseline_id"}
            planned[job["job_id"]] = job if job["baseline_id"] else job | kept
    parts = list_parts(folder)
    for job_id in planned | parts:
        plan, attempts = planned.get(job_id), parts.get(job_id, [])
        labels = {key: plan[key] for key in _LABELS} if plan else {}
        shown = False
        for part in attempts:
            row = part.row() | labels
            if plan and plan["status"] == "waived" and row["status"] != "done":
                row |= {"status": "waived", "error": f"{plan['error']}. Last result: {row['error']}"}
            superseded = part is not attempts[-1] or part.stale
            moot = plan["status"] == "unavailable" and row["status"] != "done" if plan else job_id in retired
            shown = not (superseded or moot)
            yield row, part, shown
        if plan and plan["status"] and not shown:
            yield plan, None, True


def _add_parity(rows: list[Row]) -> None:
    passes = {row["job_id"]: row[PARITY_PASS] for row in rows if row.get(PARITY_PASS)}
    for row in rows:
        if row["job_id"] in passes and row.get("baseline_id") in passes:
            row |= parity_columns(passes[row["job_id"]], passes[row["baseline_id"]])


def collect(folder: Path) -> None:
    """Rebuild `jobs.parquet` and `requests.parquet`, holding little more than one row group in memory."""
    with taking_turns(folder):
        _write_tables(read_folder(folder))


def _write_tables(snapshot: Snapshot) -> None:
    folder = snapshot.folder
    with (
        replacing(folder / "requests.parquet") as file,
        writer_for(file, REQUESTS) as out,
    ):
        group: list[pa.Table] = []
        size = 0
        for table in snapshot.requests(REQUESTS.names):
            if size > _ROW_GROUP_BYTES:
                out.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
            size += table.nbytes
        out.write_table(pa.concat_tables(group))
    with replacing(folder / "jobs.parquet") as file:
        pq.write_table(snapshot.jobs, file, compression="zstd")
