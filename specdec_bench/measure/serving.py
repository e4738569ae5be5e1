"""Serve the launches of one worker, side by side on its GPU as far as they fit."""

import asyncio
import contextlib
import os
from collections.abc import Coroutine, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

import psutil

from specdec_bench.machine.cpu_use import own_cores
from specdec_bench.machine.gpus import (
    RELEASE_PATIENCE_S,
    RELEASED_BYTES,
    Gpu,
    shareable_bytes,
    used_bytes,
    visible_gpus,
)
from specdec_bench.machine.second_context import run_second_context
from specdec_bench.measure.launch import LaunchWork
from specdec_bench.measure.progress import OnProgress, Progress
from specdec_bench.measure.turns import GpuShare, Turns
from specdec_bench.planning.footprints import footprint, may_share, side_by_side
from specdec_bench.planning.model import Launch

_CORES_EACH, _HOST_BYTES_EACH = 2, 6 * 2**30
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


async def serve(launches: Sequence[Launch], folder: Path, on_progress: OnProgress) -> None:
    """A launch that could have neighbours is served in the same way without any, so that all lengths compare."""
    gpu = next(iter(visible_gpus(launches[0].setup.engine.env) if launches[0].setup.gpus else []), Gpu(""))
    idle_bytes, most = used_bytes(gpu), most_engines()
    while launches:
        await _wait_for_release(gpu, idle_bytes)
        memory_bytes = shareable_bytes(gpu) - idle_bytes
        group = side_by_side(launches[:most], memory_bytes)
        works = [LaunchWork(launch, folder, on_progress) for launch in group]
        sizes = [size for each in group if most > 1 and (size := footprint(each)) and size.is_small(memory_bytes)]
        if len(sizes) == len(group):
            turns = Turns([launch.launch_id for launch in group], gpu)
            await _all_of(
                [work.serve_beside_others(GpuShare(turns, size)) for work, size in zip(works, sizes, strict=True)]
            )
        for launch, work in zip(group, works, strict=True):
            if not work.is_finished:
                await _wait_for_release(gpu, idle_bytes)
                await work.serve(partial(run_second_context, gpu) if most > 1 and may_share(launch) else None)
            if launch is not launches[-1]:
                on_progress(Progress(launch.launch_id, "ended"))
        launches = launches[len(group) :]


def most_engines() -> int:
    """Return how many engines this host can start at once."""
    cores, limits = own_cores(), [psutil.virtual_memory().available]
    limits += [int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20]
    limits += [int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * 2**20 * cores]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return max(1, min(cores // _CORES_EACH, min(filter(None, limits)) // _HOST_BYTES_EACH))


async def _all_of(works: Sequence[Coroutine[None, None, None]]) -> None:
    """If one raises, the others stop their engines first."""
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(work)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _wait_for_release(gpu: Gpu, idle_bytes: int) -> None:
    deadline_s = perf_counter() + RELEASE_PATIENCE_S
    while used_bytes(gpu) > idle_bytes + RELEASED_BYTES and perf_counter() < deadline_s:
        await asyncio.sleep(0.1)
