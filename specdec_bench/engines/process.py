"""An engine's server as a guarded process."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from specdec_bench.engines.guard import GRACE_S
from specdec_bench.engines.protocol import Invocation
from specdec_bench.engines.triage import first_cause
from specdec_bench.secrets import reveal


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class ServerProcess:
    def __init__(self, invocation: Invocation, log: Path) -> None:
        self._log = log
        command = [reveal(argument) for argument in invocation.command]
        environment = os.environ | {name: reveal(value) for name, value in invocation.env.items()}
        for name, text in invocation.files.items():
            (log.parent / name).write_text(text)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._guard = subprocess.Popen(
                [sys.executable, "-P", "-m", "specdec_bench.engines.guard"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )
        assert self._guard.stdin
        self._lifeline = self._guard.stdin
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(json.dumps(command).encode() + b"\n")
            self._lifeline.flush()

    @property
    def pid(self) -> int:
        return self._guard.pid

    def ended(self) -> str | None:
        """How the server ended, or None while it runs."""
        status = self._guard.poll()
        if status is None:
            return None
        number = -status if status < 0 else status - 128
        if number in signal.valid_signals() and number < 32:
            hint = ", often for lack of memory" if number == signal.SIGKILL else ""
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
        with contextlib.suppress(OSError):
            self._lifeline.close()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(3 * GRACE_S):
                    while self._guard.poll() is None:
                        await asyncio.sleep(0.02)
        finally:
            # For the case that the guard itself was killed.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.wait()
