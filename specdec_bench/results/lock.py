"""Hold a results folder for one command at a time."""

import contextlib
import fcntl
import os
import random
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from specdec_bench.errors import BadInput

_LEFTOVERS_S = 90
_CLAIM, _TRIES = ".claim ", 5


@contextlib.contextmanager
def holding(folder: Path, patient: bool = False) -> Iterator[int]:
    """Two runs on one folder would measure the same jobs. Workers that inherit the descriptor hold it too.

    A `patient` command waits a while for another, which on Slurm may be planning the same sweep's next round.
    """
    if os.path.exists(folder / "jobs.parquet") and not any((folder / n).is_dir() for n in ("parts", "rosters")):
        cause = "this folder has combined tables but no parts/ folder, and a run would replace them"
        raise BadInput.at(folder, f"{cause}. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise BadInput.at(folder, f"cannot write results here: {error.strerror}. Choose another --out.") from None
    with lock, contextlib.ExitStack() as claims:
        deadline = time.monotonic() + _LEFTOVERS_S
        while not (locked := _try_lock(lock, fcntl.LOCK_EX)) and not (locked is None and _claim(folder, claims)):
            # The engines of a run that was killed take some seconds to stop.
            if ((locked is None or _named_holder(folder)) and not patient) or time.monotonic() > deadline:
                ended = "" if locked is False else " If it was killed on another host, delete its .claim file here."
                remedy = f"Wait for it, or choose another --out.{ended}"
                raise BadInput.at(folder, f"another run is using this folder. {remedy}")
            time.sleep(0.1)
        lock.truncate(0)
        print(_this_process(), file=lock, flush=True)
        try:
            yield lock.fileno()
        finally:
            lock.truncate(0)


def holder(folder: Path) -> tuple[str, int] | None:
    with contextlib.suppress(OSError), (folder / ".lock").open() as lock:
        if (locked := _try_lock(lock, fcntl.LOCK_SH)) is None:
            return next(iter(_claims(folder).values()), None)
        return None if locked else _named_holder(folder)
    return None


def wait_for_holder(folder: Path) -> None:
    deadline = time.monotonic() + _LEFTOVERS_S
    while holder(folder) and time.monotonic() < deadline:
        time.sleep(0.1)


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """When files are derived from the parts, a slow writer must not replace a newer result."""
    with (folder / ".turns").open("w") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_lock(file: IO[str], kind: int) -> bool | None:
    """Return None on a file system that has no locks, as some on clusters do."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _claim(folder: Path, claims: contextlib.ExitStack) -> bool:
    """Each run leaves its claim before it looks for others, so no two can both find none. On a tie, both try again."""
    own = folder / f"{_CLAIM}{_this_process()} {secrets.token_hex(4)}"
    for _ in range(_TRIES):
        own.touch()
        if _claims(folder).keys() <= {own}:
            claims.callback(own.unlink, missing_ok=True)
            return True
        own.unlink()
        time.sleep(random.random() / 10)
    return False


def _claims(folder: Path) -> dict[Path, tuple[str, int]]:
    found = ((path, _alive(path.name.removeprefix(_CLAIM))) for path in folder.glob(f"{_CLAIM}*"))
    return {path: process for path, process in found if process}


def _this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time()}"


def _named_holder(folder: Path) -> tuple[str, int] | None:
    return _alive((folder / ".lock").read_text())


def _alive(name: str) -> tuple[str, int] | None:
    """A process on another host is taken to be."""
    with contextlib.suppress(ValueError, psutil.NoSuchProcess):
        host, pid, born, *_ = name.split()
        if host != socket.gethostname():
            return host, int(pid)
        process = psutil.Process(int(pid))
        if abs(process.create_time() - float(born)) < 2 and process.status() != psutil.STATUS_ZOMBIE:
            return host, int(pid)
    return None
