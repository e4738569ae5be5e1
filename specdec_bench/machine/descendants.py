"""Keep hold of every process below this one, and end them all.

An engine's own workers outlive their parent and keep the GPU, and some leave its process group.
"""

import contextlib
import ctypes
import sys
import time

import psutil

GRACE_S = 10
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    deadline = time.monotonic() + GRACE_S
    asked: set[psutil.Process] = set()
    while living := [process for process in psutil.Process().children(recursive=True) if is_alive(process)]:
        for process in living:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        if time.monotonic() > deadline + GRACE_S:
            break  # Stuck in a driver, or another user's.
        time.sleep(0.05)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie once its main thread ends, while the others may still hold the GPU.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
