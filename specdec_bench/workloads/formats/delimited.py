"""Prompts as a spreadsheet saves them: a header, then cells between commas, semicolons, tabs or bars."""

import ast
import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from specdec_bench.errors import BadInput
from specdec_bench.workloads.formats.entry import ID_KEYS, LONGEST_ENTRY, Entry, MayBeGrouped, lines_of, plain_key
from specdec_bench.workloads.references import REFERENCE_KEYS

_TITLE_ROWS = 20
_LONGEST_TITLE = 40
_LONGEST_CELL = 200
_LIST_COLUMNS = ("turns", "messages", "conversations", "conversation")
_TEXT = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LISTED_TEXTS = re.compile(rf"\[+{_TEXT}(?:[][,\s]+{_TEXT})*\]+")
_BEFORE_A_SPACE = re.compile(rf"({_TEXT}\]*)(\s+)?")
# Stands in as the delimiter of a single column, whose commas a spreadsheet may have left unquoted.
_NO_DELIMITER = "\0"


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    columns: list[str]


def find_header(text: str, known: Sequence[str], title_rows: bool) -> Header | None:
    """Find the first line that names a `known` column. Only a file that is called a table may have a title above."""
    headers = list(_headers(text, known, title_rows))
    if headers and sum(map(bool, headers[0].columns)) == 1:
        # A title such as "Prompts" reads as a header too, but a real one follows it.
        for header in headers[1:]:
            is_real = set(header.columns) & {*ID_KEYS, "category"} or set(header.columns) <= {*known, ""}
            if is_real and header.columns != headers[0].columns:
                return header
    return next(iter(headers), None)


def _headers(text: str, known: Sequence[str], title_rows: bool) -> Iterator[Header]:
    lines = text[:100_000].split("\n")
    filled = [(index, line) for index, line in enumerate(lines) if line.strip()]
    for index, line in filled[: _TITLE_ROWS if title_rows else 1]:
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = [plain_key(cell[:_LONGEST_CELL]) for cell in cells]
            titles = all(
                len(cell) <= _LONGEST_TITLE and cell.count("_") < 4 and not cell.endswith(("?", ".", "!"))
                for cell in columns
            )
            if set(columns) & set(known) and (titles or title_rows):
                yield Header(index, delimiter if len(columns) > 1 else _NO_DELIMITER, columns)
                break


def entries(blocks: Iterable[str], path: Path, header: Header) -> Iterator[Entry]:
    named = [column for column in header.columns if column]
    if repeated := {column for column in named if named.count(column) > 1}:
        raise BadInput.at(path, f"two columns are called '{min(repeated)}'. Rename one.", header.lines_above + 1)
    body = itertools.islice(lines_of(blocks, path), header.lines_above + 1, None)
    previous_limit = csv.field_size_limit(LONGEST_ENTRY)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.lines_above + 2
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not _is_header(cells, header):
                if any(map(str.strip, cells[len(header.columns) :])):
                    cause = f"this row has {len(cells)} cells, but the header has {len(header.columns)}"
                    remedy = f"Put double quotes around text that contains {header.delimiter!r}."
                    raise BadInput.at(path, f"{cause}. {remedy}", line)
                pairs = zip(header.columns, cells, strict=False)
                yield Entry(line, {column: _value(column, cell, header) for column, cell in pairs if cell.strip()})
            line = header.lines_above + 2 + reader.line_num
    except csv.Error as error:
        remedy = 'Close the quote, and write a quote inside a cell twice ("").'
        raise BadInput.at(path, f"the quotes of this row do not match ({error}). {remedy}", line) from None
    finally:
        csv.field_size_limit(previous_limit)


def _is_header(cells: list[str], header: Header) -> bool:
    """Files that were joined repeat it."""
    titles = (plain_key.__wrapped__(cell[:_LONGEST_CELL]) for cell in cells)  # Cells would flood its cache.
    return len(cells) == len(header.columns) and all(map(str.__eq__, titles, header.columns))


def _value(column: str, cell: str, header: Header) -> Any:
    """A list of turns in one cell is JSON, or a Python list if pandas wrote it."""
    if header.delimiter == ";" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
        return MayBeGrouped(cell)
    if column in REFERENCE_KEYS and _LISTED_TEXTS.fullmatch(cell):
        cell = _BEFORE_A_SPACE.sub(lambda found: found[1] + "," * bool(found[2]), cell)  # NumPy writes no commas.
    elif column not in _LIST_COLUMNS or not cell.startswith("["):
        return cell
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            continue
    return cell
