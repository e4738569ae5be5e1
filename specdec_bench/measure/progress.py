"""What a launch tells whoever is watching it."""

import time
from collections.abc import Callable
from typing import Literal

import msgspec

Stage = Literal[
    "waiting", "starting", "warming up", "measuring", "checking parity", "probed", "done", "failed", "ended"
]


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    launch_id: str
    stage: Stage
    """`probed`, `done` and `failed` belong to a job; `waiting`, `starting` and `ended` to the launch."""
    job_id: str | None = None
    replies: int = 0
    detail: str = ""
    at_s: float = msgspec.field(default_factory=time.time)


OnProgress = Callable[[Progress], None]
