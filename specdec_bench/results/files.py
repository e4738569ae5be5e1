"""The files of a results folder: where they lie, how they are written whole, and how a table is opened."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from specdec_bench.errors import BadInput
from specdec_bench.results.access import file_mode
from specdec_bench.results.schema import FORMAT_VERSION, VERSION_KEY


def launch_file(folder: Path, launch_id: str) -> Path:
    return folder / "launches" / launch_id / "launch.json"


def engine_log(folder: Path, launch_id: str) -> Path:
    return launch_file(folder, launch_id).with_name("engine.log")


def worker_log(folder: Path, launch_id: str) -> Path:
    return launch_file(folder, launch_id).with_name("worker.log")


def folder_of(file: Path) -> Path | None:
    parents = file.resolve().parents
    return parents[2] if len(parents) > 2 and parents[1].name == "launches" else None


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A rename is atomic on cluster file systems too. The file is no more readable than `like`, or than its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        temporary.touch(file_mode(like or path.parent))
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def writer_for(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True)


def remove_leftovers(folder: Path) -> None:
    """Remove the half-written files of killed writers. Nothing else may be writing."""
    for pattern in (".*.tmp", "parts/.*.tmp", "rosters/.*.tmp", "launches/*/.*.tmp"):
        for path in folder.glob(pattern):
            path.unlink(missing_ok=True)


@contextmanager
def opening(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file, page_checksum_verification=True)
            version = int((table.schema_arrow.metadata or {}).get(VERSION_KEY, FORMAT_VERSION))
            if version > FORMAT_VERSION:
                cause = f"this file has format version {version}, and this release reads up to {FORMAT_VERSION}"
                raise BadInput.at(path, f"{cause}. Upgrade specdec-bench.")
            yield table
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        cause, remedy = " ".join(str(error).split()).rstrip("."), "Restore it, or delete it and run its cell again."
        raise BadInput.at(path, f"this file cannot be read ({cause}). {remedy}") from None
