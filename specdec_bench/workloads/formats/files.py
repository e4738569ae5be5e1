"""Open a file of entries, compressed or not. A known suffix decides the format; otherwise the content does."""

import bz2
import gzip
import io
import itertools
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from specdec_bench.errors import BadInput
from specdec_bench.text_files import opened, text_blocks
from specdec_bench.workloads.formats import delimited, json_values, parquet, plain_text
from specdec_bench.workloads.formats.entry import ID_KEYS, INPUT_LENGTH_KEYS, PROMPT_KEYS, Entry, IsTrace

FORMATS = {".parquet": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
FORMATS |= {".csv": "table", ".tsv": "table", ".txt": "text"}
"""The suffixes are in the order of preference within a folder."""
_TITLES_OF_LOGS = ("request_body", "request", "body", "payload", "proxy_server_request", "attributes", "spanattributes")


def _zstd(file: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _zstd}


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path


@dataclass(frozen=True)
class Expected:
    """This is what a file is opened for."""

    titles: Sequence[str] = PROMPT_KEYS
    """A table's header has one of these."""
    lenient: bool = False
    """A line that is no JSON is then an entry with its fault."""
    records: bool = False
    """Lines of plain text will then not do."""


def entries_in(path: Path, expected: Expected, piped: bytes | None = None) -> Iterator[Entry]:
    form, unpack = FORMATS.get(unpacked_name(path).suffix.lower()), _UNPACKERS.get(path.suffix.lower())
    with opened(path) if piped is None else io.BytesIO(piped) as file:
        if unpack:
            try:
                yield from _from_text(text_blocks(unpack(file), path), path, form, expected)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise BadInput.at(path, f"this file cannot be unpacked ({error}). Copy it again.") from None
        elif form == "parquet" or (not form and parquet.recognises(file.read(4))):
            yield from parquet.entries(file, path)
        else:
            file.seek(0)
            yield from _from_text(text_blocks(file, path), path, form, expected)


def _from_text(rest: Iterator[str], path: Path, form: str | None, expected: Expected) -> Iterator[Entry]:
    head, titles = next(rest, ""), expected.titles
    is_trace, suffix = titles is INPUT_LENGTH_KEYS, unpacked_name(path).suffix.lower()
    blocks = itertools.chain([head], rest)
    if form == "json" or (not form and json_values.recognises(head)):
        return json_values.entries(blocks, path, expected.lenient)
    header = delimited.find_header(head, titles, title_rows=form == "table")
    if form == "text" and header and header.delimiter == "\t":
        raise BadInput.at(path, "this is a table, and a .txt has one prompt on each line. Name it .tsv.", 1)
    if not header and form == "table" and not is_trace:
        header = delimited.find_header(head, _TITLES_OF_LOGS, title_rows=False)
    only_titles = (
        header and len(header.columns) > 1 and set(header.columns) <= {*titles, *ID_KEYS, "category", "system"}
    )
    if header and (form != "text" or only_titles):
        return delimited.entries(blocks, path, header)
    if form != "text" and delimited.find_header(head, INPUT_LENGTH_KEYS, title_rows=form == "table"):
        raise IsTrace
    if form == "table" and head.strip():
        what, other = ("input tokens", "") if is_trace else ("prompts", ", or name it with 'request_key'")
        remedy = f"Give it one of the titles {', '.join(titles)}{other}."
        raise BadInput.at(path, f"no header names a column of {what}. {remedy}", 1)
    if expected.records and head.strip():
        cause = "these are lines of text, such as a server prints, and hold no requests and no times"
        raise BadInput.at(path, f"{cause}. Use a log with a JSON request on each line, as a gateway writes it.", 1)
    if not form and suffix[1:].isalpha() and head.strip():
        cause = f"a {suffix} file is read only if it is JSON or a table, and this one is neither"
        raise BadInput.at(path, f"{cause}. Convert it to JSON, or name it .txt if each line is a prompt.", 1)
    return plain_text.entries(head, blocks, path)
