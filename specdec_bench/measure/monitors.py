"""What is watched beside the streams: the client's own lag, and the engine's queue."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from time import perf_counter

from specdec_bench.engines.control import CallFailed
from specdec_bench.measure.server import Server

_TICK_S = 0.01
_SCRAPE_S = 1.0


@dataclass
class Observations:
    lags_ms: list[float] = field(default_factory=list)
    """How late each tick of a timer was. A chunk that arrived then was stamped as late."""
    waiting_peak: int | None = None


@contextlib.asynccontextmanager
async def observing(server: Server) -> AsyncIterator[Observations]:
    seen = Observations()

    async def time_the_loop() -> None:
        while True:
            due_s = perf_counter() + _TICK_S
            await asyncio.sleep(_TICK_S)
            seen.lags_ms.append(max(0.0, perf_counter() - due_s) * 1000)

    async def watch_the_queue() -> None:
        await asyncio.sleep(_SCRAPE_S / 4)
        while True:
            with contextlib.suppress(CallFailed):
                if (waiting := (await server.engine.counters(server.control)).waiting) is not None:
                    seen.waiting_peak = max(seen.waiting_peak or 0, waiting)
            await asyncio.sleep(_SCRAPE_S)

    tasks = [asyncio.create_task(time_the_loop()), asyncio.create_task(watch_the_queue())]
    try:
        yield seen
    finally:
        for task in tasks:
            task.cancel()
