"""Open a file of entries, compressed or not. A known suffix decides the format; otherwise the content does."""

import bz2
import gzip
import io
import itertools
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from specdec_bench.errors import BadInput
from specdec_bench.text_files import opened, text_blocks
from specdec_bench.workloads.formats import delimited, json_values, parquet, plain_text
from specdec_bench.workloads.formats.entry import ID_KEYS, INPUT_LENGTH_KEYS, PROMPT_KEYS, Entry, IsTrace

FORMATS = {".parquet": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
FORMATS |= {".csv": "table", ".tsv": "table", ".txt": "text"}
"""The suffixes are in the order of preference within a folder."""


def _zstd(file: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _zstd}


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path


def entries_in(
    path: Path, piped: bytes | None = None, titles: Sequence[str] = PROMPT_KEYS, lenient: bool = False
) -> Iterator[Entry]:
    """A table's header has one of the `titles`. If `lenient`, a line that is no JSON is an entry with its fault."""
    form, unpack = FORMATS.get(unpacked_name(path).suffix.lower()), _UNPACKERS.get(path.suffix.lower())
    with opened(path) if piped is None else io.BytesIO(piped) as file:
        if unpack:
            try:
                yield from _from_text(text_blocks(unpack(file), path), path, form, titles, lenient)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise BadInput.at(path, f"this file cannot be unpacked ({error}). Copy it again.") from None
        elif form == "parquet" or (not form and parquet.recognises(file.read(4))):
            yield from parquet.entries(file, path)
        else:
            file.seek(0)
            yield from _from_text(text_blocks(file, path), path, form, titles, lenient)


def _from_text(
    rest: Iterator[str], path: Path, form: str | None, titles: Sequence[str], lenient: bool
) -> Iterator[Entry]:
    head = next(rest, "")
    blocks = itertools.chain([head], rest)
    if form == "json" or (not form and json_values.recognises(head)):
        return json_values.entries(blocks, path, lenient)
    header = delimited.find_header(head, titles, title_rows=form == "table")
    if form == "text" and header and header.delimiter == "\t":
        raise BadInput.at(path, "this is a table, and a .txt has one prompt on each line. Name it .tsv.", 1)
    if not header and form == "table" and titles is PROMPT_KEYS:
        header = delimited.find_header(head, ("request_body", "request", "body", "payload"), title_rows=False)
    only_titles = (
        header and len(header.columns) > 1 and set(header.columns) <= {*titles, *ID_KEYS, "category", "system"}
    )
    if header and (form != "text" or only_titles):
        return delimited.entries(blocks, path, header)
    if form != "text" and delimited.find_header(head, INPUT_LENGTH_KEYS, title_rows=form == "table"):
        raise IsTrace
    if form == "table" and head.strip():
        what = "prompts" if titles is PROMPT_KEYS else "input tokens"
        raise BadInput.at(
            path, f"no header names a column of {what}. Give it one of the titles {', '.join(titles)}.", 1
        )
    return plain_text.entries(head, blocks, path)
