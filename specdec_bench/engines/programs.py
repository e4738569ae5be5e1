"""Find an engine's program, and ask it one short question."""

import contextlib
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache

from specdec_bench.secrets import reveal


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """On the PATH, or else in the harness's own environment, which need not be activated."""
    return shutil.which(name, path=env.get("PATH")) or shutil.which(name, path=sysconfig.get_path("scripts"))


def ask(command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> str | None:
    """The output of a command that succeeds in time. Each question is asked once in a process."""
    environment = {**os.environ, **{name: reveal(value) for name, value in env.items()}}
    return _ask(tuple(map(reveal, command)), tuple(environment.items()), timeout_s)


def forget_answers() -> None:
    _ask.cache_clear()


@cache
def _ask(command: tuple[str, ...], env: tuple[tuple[str, str], ...], timeout_s: float) -> str | None:
    try:
        process = subprocess.Popen(
            command,
            env=dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return None
    with process:
        try:
            output, _ = process.communicate(timeout=timeout_s)
            return output.decode(errors="replace") if process.returncode == 0 else None
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
