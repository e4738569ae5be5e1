"""Parts: one file for each attempt at a job, holding its requests, with its row in the metadata.

Being one file, an attempt is stored whole or not at all. Parts are never changed or deleted.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa

from specdec_bench.errors import BadInput
from specdec_bench.results.files import opening, replacing, writer_for
from specdec_bench.results.records import JobRecord, RequestRecord
from specdec_bench.results.schema import REQUESTS, conform, table_of

_ROW_KEY = b"specdec_bench.job"
_GROUP_BYTES = 2**20
"""A part is written and read in row groups, so that a large job is never copied whole."""
_NAME = re.compile(r"(?P<job_id>\w+)\.(?P<attempt>\d+)\.parquet")


@dataclass(frozen=True)
class Part:
    path: Path
    job_id: str
    attempt: int

    def record(self) -> JobRecord:
        with opening(self.path) as file:
            if (stored := (file.metadata.metadata or {}).get(_ROW_KEY)) is None:
                raise BadInput.at(self.path, "this file does not belong to any job. Move it out of the folder.")
            try:
                return JobRecord.from_row(json.loads(stored))
            except (KeyError, TypeError, msgspec.DecodeError) as error:
                raise ValueError(f"its row is damaged at {error}") from None

    def requests(self, schema: pa.Schema = REQUESTS) -> Iterator[pa.Table]:
        with opening(self.path) as file:
            names = [name for name in file.schema_arrow.names if name in schema.names]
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
    """Return the last attempt from `since` on. This does not list the folder, which is slow on a cluster."""
    attempt = since
    while part_path(folder, job_id, attempt).exists():
        attempt += 1
    return Part(part_path(folder, job_id, attempt - 1), job_id, attempt - 1) if attempt > since else None


def next_attempts(folder: Path) -> dict[str, int]:
    return {job_id: parts[-1].attempt + 1 for job_id, parts in list_parts(folder).items()}


def list_parts(folder: Path) -> dict[str, list[Part]]:
    parts: dict[str, list[Part]] = defaultdict(list)
    for path in sorted((folder / "parts").glob("*.parquet")):
        if name := _NAME.fullmatch(path.name):
            parts[name["job_id"]].append(Part(path, name["job_id"], int(name["attempt"])))
    return {job_id: sorted(found, key=lambda part: part.attempt) for job_id, found in parts.items()}


class PartWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._attempts = next_attempts(folder)

    def write(self, job: JobRecord, requests: Iterable[RequestRecord] = ()) -> None:
        job.attempt = self._attempts.get(job.job_id, 0)
        while (path := part_path(self._folder, job.job_id, job.attempt)).exists():
            job.attempt += 1
        row = job.as_row() | {"parity_pass": msgspec.to_builtins(job.parity_pass)}
        schema, lines = REQUESTS.with_metadata(REQUESTS.metadata | {_ROW_KEY: json.dumps(row)}), bytearray()
        with replacing(path) as file, writer_for(file, schema) as writer:
            for request in requests:
                if len(lines) > _GROUP_BYTES:
                    writer.write_table(table_of(lines, schema))
                    lines = bytearray()
                request.job_id, request.attempt = job.job_id, job.attempt
                lines += msgspec.json.encode(request) + b"\n"
            writer.write_table(table_of(lines, schema))
