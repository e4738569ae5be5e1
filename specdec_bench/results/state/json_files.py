"""The one reader and the one writer of a folder's small JSON files."""

from pathlib import Path
from typing import TypeVar

import msgspec

from specdec_bench.errors import BadInput
from specdec_bench.results.files import replacing

_Shape = TypeVar("_Shape")


def read_state(folder: Path, pattern: str, shape: type[_Shape], remedy: str) -> list[_Shape]:
    """Return what each matching file holds, in the order of their names."""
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
