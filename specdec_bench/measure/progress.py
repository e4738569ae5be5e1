"""What a launch tells whoever is watching it."""

from collections.abc import Callable
from typing import Literal

import msgspec


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    launch_id: str
    stage: Literal["starting", "warming up", "measuring", "done", "failed"]
    job_id: str | None = None
    replies: int = 0
    pid: int | None = None
    """With "starting": the process that guards the engine, and outlives a killed worker for a moment."""
    detail: str = ""


OnProgress = Callable[[Progress], None]
