"""Notice a worker that has stopped responding, and end its processes so that they free their GPUs."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Collection

import psutil

from specdec_bench.machine.descendants import is_alive
from specdec_bench.measure.heartbeat import BEAT

LAUNCH_VARIABLE = "SPECDEC_LAUNCH"
"""A launch's processes inherit this tag, by which they are found after their parents have gone."""
SILENCE_S = 60
_FIRST_BEAT_S = 600
_SILENCE_WHEN_STOPPING_S = 5
_STOPPING_S = 60
_GUARD_S = 35
_KILLED_S = 10
_POLL_S = 0.2


class Watchdog(threading.Thread):
    """This lives until the pipe has no writer left. As a thread, it acts even if a dead mount blocks the runner too."""

    def __init__(self, pipe: int, tag: str) -> None:
        super().__init__(daemon=True)
        self._pipe, self._tag = pipe, tag
        self.stopping = False
        """The worker has been told to stop, so there is less patience."""
        self.message = b""
        self.fired = False
        self.survivors: list[int] = []

    def run(self) -> None:
        silent_s, stopping_s, patience_s = 0.0, 0.0, _FIRST_BEAT_S
        # Waits are added up, and no clock is read, so that a suspension of both sides is no silence.
        poll = select.poll()
        poll.register(self._pipe)
        with os.fdopen(self._pipe, "rb", buffering=0) as pipe:
            while silent_s < (_SILENCE_WHEN_STOPPING_S if self.stopping else patience_s) and stopping_s < _STOPPING_S:
                if not poll.poll(_POLL_S * 1000):
                    silent_s, stopping_s = silent_s + _POLL_S, stopping_s + _POLL_S * self.stopping
                elif data := pipe.read(4096):
                    self.message += data.replace(BEAT, b"")
                    silent_s, patience_s = 0, SILENCE_S
                else:
                    return
        self.fired = True
        self.survivors = end_launches([self._tag])


def launch_processes(tags: Collection[str]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in psutil.process_iter() if tags else []:
        with contextlib.suppress(psutil.Error):
            # An engine that renames its processes overwrites their environment, but they stay below its guard.
            if process not in found and process.environ().get(LAUNCH_VARIABLE) in tags:
                found |= {process, *process.children(recursive=True)}
    return found


def end_launches(tags: Collection[str]) -> list[int]:
    """Return the ids of the processes that outlive SIGKILL. Guards go first, since they remove containers."""
    processes = launch_processes(tags)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            command = process.cmdline()
            if "specdec_bench.measure.worker" in command:
                process.kill()
            elif "specdec_bench.machine.guard" in command:
                process.terminate()
            process.send_signal(signal.SIGCONT)
    processes = _wait_for_end(processes, _GUARD_S) | launch_processes(tags)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return sorted(process.pid for process in _wait_for_end(processes, _KILLED_S))


def _wait_for_end(processes: set[psutil.Process], patience_s: float) -> set[psutil.Process]:
    """Return those that still run. Unlike psutil's wait, this leaves a child's exit status to its owner."""
    deadline = time.monotonic() + patience_s
    while (processes := set(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return processes


def describe_survivors(pids: Collection[int]) -> str:
    listed = f"process {', '.join(map(str, pids))} on {os.uname().nodename} could not be killed, and may hold a GPU"
    return f"{listed}. Look for a dead mount or a stuck driver, or end it as its owner"
