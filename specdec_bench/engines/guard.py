"""Run an engine, pass on its output without secrets, and end all its processes when the worker goes.

    python -m specdec_bench.engines.guard   (first line of stdin: the command, as a JSON list)

The guard learns of the worker's end, even by SIGKILL, when its stdin closes. An engine's own
workers outlive their parent and keep the GPU, so the guard adopts orphans and ends them too.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from typing import IO

import psutil

from specdec_bench.secrets import known_secrets, scrub

GRACE_S = 10
_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    command = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        engine = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        print(f"{type(error).__name__}: cannot run {command[0]}: {error.strerror}", flush=True)
        return 127
    copier = threading.Thread(target=_copy, args=(engine.stdout,), daemon=True)
    copier.start()
    while engine.poll() is None and not signals and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    _end_all(engine)
    copier.join(timeout=5)
    status = engine.wait()
    return status if status >= 0 else 128 - status


def _copy(output: IO[bytes]) -> None:
    secrets = known_secrets(os.environ)
    for line in output:
        # A full disk must not stop the reading, or the engine would block on its next line.
        with contextlib.suppress(OSError):
            os.write(1, scrub(line.decode(errors="replace"), secrets).encode())


def _end_all(engine: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + GRACE_S
    asked: set[psutil.Process] = set()
    while living := [process for process in psutil.Process().children(recursive=True) if _is_alive(process)]:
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
    engine.poll()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie once its main thread ends, while the others may still hold the GPU.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.exit(main())
