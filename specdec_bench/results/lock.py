"""Hold a results folder for one command at a time."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from specdec_bench.errors import BadInput


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Two runs on one folder would measure the same jobs, at the same time, on the same GPUs."""
    if os.path.exists(folder / "jobs.parquet") and not any((folder / n).is_dir() for n in ("parts", "rosters")):
        raise BadInput.at(
            folder,
            "this folder has tables without their parts, which a run would replace. Choose another --out.",
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise BadInput.at(folder, f"cannot write results here: {error.strerror}. Choose another --out.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput.at(
                folder, "another run is using this folder. Wait for it, or choose another --out."
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield
