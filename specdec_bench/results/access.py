"""Keep a results folder no more readable than the cells and the prompt files that it comes from."""

import contextlib
import stat
from collections.abc import Iterable
from pathlib import Path

from specdec_bench.errors import BadInput

_FOLDERS = ("parts", "rosters", "launches", "batches")
_TABLES = ("jobs.parquet", "requests.parquet")
_FILES = (*_TABLES, "parts/*", "rosters/*", "launches/*/launch.json", "launches/*/*.log", "batches/*/*.json")
_OURS = {*_FOLDERS, *_TABLES, "tunings", "trials", "verify", "settings", "rounds.json", ".lock", ".turns"}


def restrict(folder: Path, sources: Iterable[str | Path]) -> None:
    """Files that are written later take their mode from these folders. One that holds other things keeps its own."""
    closed = 0
    for source in set(sources):
        closed |= _closed_to(Path(source).resolve(), folder.resolve())
    if not closed:
        return
    whole = [folder] if all(each.name in _OURS or each.match(".claim *") for each in folder.iterdir()) else []
    for path in (*whole, *(folder / name for name in _FOLDERS)):
        try:
            path.mkdir(exist_ok=True)
            _close(path, closed)
        except PermissionError:
            cause = "others can read this folder, but not the cell or its prompts, and its mode cannot be changed"
            raise BadInput.at(path, f"{cause}. Choose another --out.") from None
    for path in (path for pattern in _FILES for path in folder.glob(pattern)):
        with contextlib.suppress(PermissionError, FileNotFoundError):  # Its folder is closed all the same.
            _close(path, closed)


def make_restricted(folder: Path, sources: Iterable[str | Path]) -> None:
    """Make a folder for something other than results, which is as private as they would be."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in set(sources):
        _close(folder, _closed_to(Path(source).resolve(), folder.resolve()))


def file_mode(like: Path) -> int:
    """Return the mode of a file for those who may read `like`. The umask still applies."""
    try:
        return 0o600 | like.stat().st_mode & 0o066
    except FileNotFoundError:
        return 0o666


def _close(path: Path, bits: int) -> None:
    if (mode := stat.S_IMODE(path.stat().st_mode)) & bits:
        path.chmod(mode & ~bits)


def _closed_to(source: Path, folder: Path) -> int:
    """Return the bits of those who cannot read the source. A folder above both guards both."""
    closed, group = 0, folder.stat().st_gid
    guards = ((each, stat.S_IXOTH) for each in source.parents if not folder.is_relative_to(each))
    for path, right in ((source, stat.S_IROTH), *guards):
        with contextlib.suppress(FileNotFoundError):
            found = path.stat()
            if not found.st_mode & right:
                closed |= stat.S_IRWXO
            if not found.st_mode & (right << 3 if found.st_gid == group else right):
                closed |= stat.S_IRWXG
    return closed
