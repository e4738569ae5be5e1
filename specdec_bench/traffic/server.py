"""A server that takes requests, and whether it is still alive."""

import asyncio
from dataclasses import dataclass, field

from specdec_bench.engines.control import Address, CallFailed, Control
from specdec_bench.engines.protocol import Engine, Invocation, Served
from specdec_bench.machine.process import ServerProcess

_DYING_S = 2.0


@dataclass
class Server:
    engine: Engine
    control: Control
    served: Served
    process: ServerProcess | None = None
    invocation: Invocation | None = None
    startup_s: float | None = None
    dead: str | None = None
    _checking: "asyncio.Task[None] | None" = field(default=None, repr=False)

    @property
    def address(self) -> Address:
        return self.control.address

    async def death(self) -> str | None:
        """Say how the engine died, or None if it lives. Requests that fail together share one check."""
        if not self.dead:
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._check())
            await self._checking
        return self.dead

    async def _check(self) -> None:
        if not await health_problem(self.control, self.engine):
            return
        # A dying engine needs a moment to log its cause, and a busy one to recover.
        await asyncio.sleep(_DYING_S)
        ended = self.process and self.process.ended()
        if how := ended or await health_problem(self.control, self.engine):
            cause = f": {self.process.cause()}" if self.process else ""
            self.dead = f"the engine died ({f'it {how}' if ended else how}){cause}"


async def health_problem(control: Control, engine: Engine) -> CallFailed | None:
    try:
        await control.fetch("/health")
    except CallFailed as failure:
        # A gateway in front of a server may hide the route.
        is_hidden = failure.status and (failure.status < 500 or engine.is_generic)
        return None if is_hidden else failure
    return None
