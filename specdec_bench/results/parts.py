"""Parts: one file for each attempt at a job, holding its requests, with its row in the metadata.

Being one file, an attempt is stored whole or not at all. Parts are never changed or deleted.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from specdec_bench.errors import BadInput
from specdec_bench.results.files import opening, replacing, writer_for
from specdec_bench.results.schema import JOBS, REQUESTS, conform

Row = dict[str, Any]
"""A row of the jobs table. A column that it lacks is null."""

PARITY_PASS = "parity_pass"
"""The one key of a part's row that is no column: the verdict is made from it when the tables are combined."""

_ROW_KEY = b"specdec_bench.job"
_TOKENS_PER_GROUP = 50_000
"""A part is written and read in row groups, so that a large job is never copied whole."""
_NAME = re.compile(r"(?P<job_id>\w+)\.(?P<attempt>\d+)\.parquet")


@dataclass(frozen=True)
class Part:
    path: Path
    job_id: str
    attempt: int

    def row(self) -> Row:
        with opening(self.path) as file:
            stored = (file.metadata.metadata or {}).get(_ROW_KEY)
        if stored is None:
            raise BadInput.at(self.path, "this file is no job's part. Move it out of the folder.")
        return dict(json.loads(stored))

    def requests(self, schema: pa.Schema = REQUESTS) -> Iterator[pa.Table]:
        with opening(self.path) as file:
            names = [name for name in schema.names if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                yield conform(file.read_row_group(group, names, use_threads=False), schema)

    @property
    def stale(self) -> bool:
        """The engine, a checkpoint or the device has changed since, so this must not meet newer results."""
        return self.path.with_suffix(".stale").exists()

    def mark(self, stale: bool) -> None:
        if stale:
            self.path.with_suffix(".stale").touch()
        elif self.stale:
            self.path.with_suffix(".stale").unlink()


def part_path(folder: Path, job_id: str, attempt: int) -> Path:
    return folder / "parts" / f"{job_id}.{attempt}.parquet"


def latest_part(folder: Path, job_id: str, since: int = 0) -> Part | None:
    """The last attempt from `since` on. This does not list the folder, which is slow on a cluster."""
    attempt = since
    while part_path(folder, job_id, attempt).exists():
        attempt += 1
    return Part(part_path(folder, job_id, attempt - 1), job_id, attempt - 1) if attempt > since else None


def next_attempts(folder: Path) -> dict[str, int]:
    return {job_id: parts[-1].attempt + 1 for job_id, parts in list_parts(folder).items()}


def list_parts(folder: Path) -> dict[str, list[Part]]:
    """By job id, oldest attempt first."""
    parts: dict[str, list[Part]] = defaultdict(list)
    for path in sorted((folder / "parts").glob("*.parquet")):
        if name := _NAME.fullmatch(path.name):
            parts[name["job_id"]].append(Part(path, name["job_id"], int(name["attempt"])))
    return {job_id: sorted(found, key=lambda part: part.attempt) for job_id, found in parts.items()}


class PartWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._attempts = next_attempts(folder)

    def write(self, row: Row, requests: Mapping[str, Sequence[Any]] | None = None) -> None:
        """`requests` are columns, without the job's id and attempt."""
        if unknown := (row.keys() - {*JOBS.names, PARITY_PASS}) | ((requests or {}).keys() - set(REQUESTS.names)):
            raise KeyError(f"columns outside the schema: {sorted(unknown)}")
        job_id = row["job_id"]
        attempt = self._attempts.get(job_id, 0)
        while part_path(self._folder, job_id, attempt).exists():
            attempt += 1
        count = len(requests["prompt_id"]) if requests else 0
        columns = {**(requests or {}), "job_id": [job_id] * count, "attempt": [attempt] * count}
        schema = REQUESTS.with_metadata(REQUESTS.metadata | {_ROW_KEY: json.dumps(row | {"attempt": attempt})})
        tokens = sum(filter(None, columns.get("output_tokens", [])))
        step = max(1, count * _TOKENS_PER_GROUP // max(tokens, 1))
        with replacing(part_path(self._folder, job_id, attempt)) as file, writer_for(file, schema) as writer:
            for start in range(0, count, step):
                group = {
                    name: pa.array(cells[start : start + step], schema.field(name).type)
                    for name, cells in columns.items()
                }
                writer.write_table(conform(pa.table(group), schema))
        self._attempts[job_id] = attempt + 1
