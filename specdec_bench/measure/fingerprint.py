"""What a launch's names stand for now. A stored job whose fingerprint differs runs again."""

import platform
import re
from pathlib import Path

from specdec_bench.engines.protocol import EngineFailure, Setup
from specdec_bench.engines.registry import get_engine
from specdec_bench.measure.gpus import visible_gpus
from specdec_bench.measure.server import attach
from specdec_bench.planning.checkpoints import checkpoint_state

Fingerprint = dict[str, str | None]
"""None for whatever cannot be known."""


class Fingerprinter:
    """Looks each checkpoint up once, however many launches use it."""

    def __init__(self) -> None:
        self._checkpoints: dict[str, str | None] = {}

    async def take(self, setup: Setup) -> Fingerprint:
        """Starts no engine."""
        if setup.engine.url:
            return {"engine_version": await _running_version(setup), "model": None, "device": None}
        fingerprint = {
            "engine_version": get_engine(setup.engine.name).installed_version(setup.engine),
            "model": self._checkpoint(setup.model, setup.engine.args.get("revision"), setup),
            "device": _device(setup),
        }
        if drafter := setup.speculation.draft_model:
            fingerprint["draft_model"] = self._checkpoint(drafter, setup.speculation.args.get("revision"), setup)
        return fingerprint

    def _checkpoint(self, name: str, revision: object, setup: Setup) -> str | None:
        key = repr((name, revision, setup.engine.env))
        if key not in self._checkpoints:
            self._checkpoints[key] = checkpoint_state(name, str(revision) if revision else None, setup.engine.env)
        return self._checkpoints[key]


async def _running_version(setup: Setup) -> str | None:
    try:
        async with attach(setup, patience_s=0) as server:
            return server.served.version
    except EngineFailure:
        return None


def _device(setup: Setup) -> str | None:
    if setup.gpus:
        return ", ".join(sorted({gpu.name or "" for gpu in visible_gpus(setup.engine.env)[: setup.gpus]})) or None
    return cpu_name()


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()
