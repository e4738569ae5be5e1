"""Read a text file however an editor or spreadsheet saved it."""

import codecs
from pathlib import Path

from specdec_bench.errors import BadInput

# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"\x1f\x8b": "a gzip archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
}


def read_bytes(path: Path, limit_mib: int) -> bytes:
    limit = limit_mib * 2**20
    try:
        with path.open("rb") as file:
            # A pipe or device reports no size, so the read is bounded too.
            size = path.stat().st_size
            if size <= limit and len(data := file.read(size or limit + 1)) <= limit:
                return data
    except FileNotFoundError:
        raise BadInput.at(path, "no such file. Check the path.") from None
    except IsADirectoryError:
        raise BadInput.at(path, "this is a folder. Name the files in it.") from None
    except OSError as error:
        raise BadInput.at(path, f"cannot read this file: {error.strerror}.") from None
    raise BadInput.at(path, f"this file is larger than the limit of {limit_mib} MiB. Use a smaller one.")


def decode(data: bytes, path: Path) -> str:
    """The text without byte-order mark, and with every line ending as a line feed."""
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise BadInput.at(path, f"this is {kind}, not text. Unpack it or save it as UTF-8 text.")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
        raise BadInput.at(path, f"{cause}. Save the file with the UTF-8 encoding.", line) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput.at(path, "a NUL byte: the file is binary or damaged. Save it as UTF-8 text.", line)
    # Joining saved files leaves a mark at the start of later lines too.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:200]
    for nul_bytes, encoding in ((head[1::2], "utf-16-le"), (head[0::2], "utf-16-be")):
        if nul_bytes.count(0) > len(head) / 4:
            return encoding
    return "utf-8"
