"""Engines on one GPU start together, are measured one at a time, and stop together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from specdec_bench.engines.protocol import EngineFailure, Facts, Setup
from specdec_bench.engines.registry import get_engine
from specdec_bench.machine.gpus import Gpu
from specdec_bench.machine.second_context import run_second_context
from specdec_bench.machine.telemetry import GpuWatch
from specdec_bench.planning.footprints import Footprint
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord


class Turns:
    def __init__(self, launch_ids: list[str], gpu: Gpu) -> None:
        self.size, self._gpu = len(launch_ids), gpu
        self._starting, self._unfinished = set(launch_ids), list(launch_ids)
        self._changed = asyncio.Condition()
        self.are_alike = True
        self.watch = GpuWatch([gpu])
        """It is made before any start, so that no engine takes its neighbours for strangers."""

    def is_next(self, launch_id: str) -> bool:
        return self._unfinished[0] == launch_id

    async def all_started(self, launch_id: str) -> None:
        async with self._changed:
            if self._starting == {launch_id}:
                self.are_alike = await asyncio.to_thread(run_second_context, self._gpu) or self.size == 1
            self._starting.discard(launch_id)
            self._changed.notify_all()
            await self._changed.wait_for(lambda: not self._starting)

    async def leave(self, launch_id: str) -> None:
        async with self._changed:
            self._unfinished = [each for each in self._unfinished if each != launch_id]
            self._changed.notify_all()

    @asynccontextmanager
    async def turn(self, launch_id: str) -> AsyncIterator[None]:
        """The block ends only when every launch has had its turn, because an engine that stops disturbs the GPU too."""
        async with self._changed:
            await self._changed.wait_for(lambda: self.is_next(launch_id))
        try:
            yield
        except EngineFailure:
            await self._wait_for_the_rest(launch_id)
            raise
        await self._wait_for_the_rest(launch_id)

    async def _wait_for_the_rest(self, launch_id: str) -> None:
        await self.leave(launch_id)
        async with self._changed:
            await self._changed.wait_for(lambda: not self._unfinished)


@dataclass(frozen=True)
class GpuShare:
    """A launch has this part of a GPU. If it fails there, it is served again with the GPU alone."""

    turns: Turns
    footprint: Footprint

    def sized(self, setup: Setup) -> Setup:
        return get_engine(setup.engine.name).with_kv_cache(setup, self.footprint.kv_bytes)

    def check_room(self, facts: Facts) -> None:
        if facts.kv_cache_tokens is not None and facts.kv_cache_tokens < self.footprint.kv_tokens:
            raise EngineFailure("its KV cache was smaller than its jobs may need")

    def check_job(self, job: JobRecord, death: str | None) -> None:
        """A job that stands loses the figures that show its share, and not its engine."""
        if death:
            raise EngineFailure(death)
        may_lack_room = self.footprint.has_states or job.kv_cache_tokens is None
        if job.preemptions or (job.waiting_requests_peak and may_lack_room):
            raise EngineFailure("requests waited, perhaps for its KV cache")
        if not self.turns.are_alike:
            cause = "a helper process could not use the GPU, so the last engine to start may look up to 4% too slow"
            remedy = "Set 'side_by_side: false' in the runner profile"
            job.warnings.append(WarningKind.UNEQUAL_STARTS.warning(f"{cause}. {remedy}."))
        job.engines_on_gpu, job.kv_cache_tokens, job.peak_gpu_memory_gib = self.turns.size, None, None
