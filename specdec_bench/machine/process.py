"""An engine's server as guarded processes, one for each node."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from specdec_bench.engines.protocol import Invocation
from specdec_bench.machine.descendants import GRACE_S
from specdec_bench.machine.guard import clean_up
from specdec_bench.machine.triage import NO_CAUSE, first_cause
from specdec_bench.secrets import reveal


class ServerProcess:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._guards: list[tuple[subprocess.Popen[bytes], Invocation]] = []
        log.touch()
        self.mark_log()

    def spawn(self, invocation: Invocation) -> None:
        for name, text in invocation.files.items():
            (self._log.parent / name).write_text(text)
        with self._log.open("ab") as output:
            self._guards.append((_start_guard(invocation, output), invocation))

    def ended(self) -> str | None:
        """Say how the server ended, or None while it runs."""
        status = next((guard.returncode for guard, _ in self._guards if guard.poll() is not None), None)
        if status is None:
            return None
        number = -status if status < 0 else status - 128
        if 0 < number < 32:
            # SGLang kills itself after any failure of a child, which its log then explains.
            unexplained = number == signal.SIGKILL and self.cause().startswith(NO_CAUSE)
            hint = ", often for lack of memory" if unexplained else ""
            return f"was killed by {signal.Signals(number).name}{hint}"
        return f"exited with status {status}"

    def mark_log(self) -> None:
        """Errors that the engine logged up to here did not stop it, so they cause no later failure."""
        self._log_start = self._log.stat().st_size

    def cause(self) -> str:
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return first_cause(line.decode(errors="replace") for line in log)

    async def stop(self) -> None:
        for guard, _ in self._guards:
            assert guard.stdin
            with contextlib.suppress(OSError):
                guard.stdin.close()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(5 * GRACE_S):
                    while any(guard.poll() is None for guard, _ in self._guards):
                        await asyncio.sleep(0.02)
        finally:
            for guard, invocation in self._guards:
                if guard.poll() is None or guard.returncode < 0:  # The guard hangs, or was itself killed.
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(guard.pid, signal.SIGKILL)
                    clean_up(invocation.cleanup)
                    guard.wait()


def _start_guard(invocation: Invocation, output: BinaryIO) -> "subprocess.Popen[bytes]":
    command = [reveal(argument) for argument in invocation.command]
    guard = subprocess.Popen(
        [sys.executable, "-P", "-m", "specdec_bench.machine.guard"],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=os.environ | {name: reveal(value) for name, value in invocation.env.items()},
        start_new_session=True,
        # What the runner handed down (its claims on GPUs and the folder) then lasts until the engine is gone.
        close_fds=False,
    )
    assert guard.stdin
    with contextlib.suppress(BrokenPipeError):
        guard.stdin.write(json.dumps([command, invocation.cleanup]).encode() + b"\n")
        guard.stdin.flush()
    return guard
