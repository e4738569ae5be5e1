"""Find an engine's program, and ask it one short question."""

import contextlib
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence

from specdec_bench.secrets import reveal

_POINT_AT_IT = "point 'engine.command' at it"


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """Look on the PATH, or else in the harness's own environment, which need not be activated."""
    return shutil.which(name, path=env.get("PATH")) or shutil.which(name, path=sysconfig.get_path("scripts"))


def missing_program(engine: str, program: str, env: Mapping[str, str], or_else: str = _POINT_AT_IT) -> str | None:
    found = find_program(program, env)
    return None if found else f"needs {engine}, but '{program}' is not found. Install it, or {or_else}."


def version_question(python: Sequence[str], distribution: str) -> list[str]:
    """An engine's `--version` imports torch, which takes many seconds. Its package's metadata says the same."""
    return [*python, "-c", f"import importlib.metadata as m; print(m.version({distribution!r}))"]


def ask(command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> str | None:
    ended = run(command, env, timeout_s)
    return None if ended.returncode else ended.stdout


def run(command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> subprocess.CompletedProcess[str]:
    """Leave no process behind. A program that cannot start or does not end has failed like any other."""
    try:
        process = subprocess.Popen(
            [reveal(argument) for argument in command],
            env=os.environ | {name: reveal(value) for name, value in env.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", f"Error: cannot run {command[0]}: {error.strerror}")
    with process:
        try:
            output, errors = process.communicate(timeout=timeout_s)
            return subprocess.CompletedProcess(command, process.returncode, output, errors)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", f"Error: it did not end in {timeout_s:g} s")
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
