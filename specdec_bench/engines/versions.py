"""Find and compare engines' versions."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from specdec_bench.engines.programs import ask, find_program, version_question

_VERSION_LINE = re.compile(r"^(?:[\w -]+:? )?v?(\d+\.\d+\S*)\s*$", re.MULTILINE)
_TIMEOUT_S = 180


def version_in(answer: str | None) -> str | None:
    return next(reversed(_VERSION_LINE.findall(answer or "")), None)


def version_of_program(command: Sequence[str], distribution: str, env: Mapping[str, str]) -> str | None:
    name, *rest = command
    program = find_program(name, env) or name
    python = None if rest else interpreter_of(Path(program), distribution)
    question = version_question([python], distribution) if python else [program, *rest, "--version"]
    return version_in(ask(question, env, _TIMEOUT_S))


def is_placeholder(version: str | None) -> bool:
    """A build without a release tag calls itself 0.0.0 or 0.1.devN, however new it is."""
    return bool(re.match(r"0\.0\.0(?!\d)|0\.[01](\.0)?\.dev", version or ""))


def release(version: str | None) -> tuple[int, ...]:
    """An unknown version sorts below every real one."""
    try:
        return Version(version or "").release
    except InvalidVersion:
        return ()


def is_since(version: str | None, first: str) -> bool:
    """Release candidates count, as engines change between them. An unknown version is taken for the newest."""
    try:
        return is_placeholder(version) or Version(version or "") >= Version(first)
    except InvalidVersion:
        return True


def is_newer(version: str | None, newest: str) -> bool:
    """A local suffix, as in `0.36.0+cu130`, makes no new version. One that cannot be read may be any."""
    try:
        return is_placeholder(version) or Version(Version(version or "").public) > Version(newest)
    except InvalidVersion:
        return True


def python_of(command: Sequence[str], distribution: str, env: Mapping[str, str]) -> list[str]:
    """Return the command of the Python that an engine's own command runs in, or none if that does not show."""
    if "-m" in command:
        return list(command[: command.index("-m")])
    python = None if command[1:] else interpreter_of(Path(find_program(command[0], env) or command[0]), distribution)
    return [python] if python else []


def interpreter_of(program: Path, distribution: str) -> str | None:
    try:
        with program.open("rb") as file:
            head = file.read(1000).decode(errors="replace")
    except OSError:
        return None
    shebang = re.match(r"#!(\S*python[\d.]*)\n", head)
    return shebang[1] if shebang and f"from {distribution}." in head else None
