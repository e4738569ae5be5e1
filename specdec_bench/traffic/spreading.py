"""Spread a job's streams over processes, where one core could not keep up.

They share one clock, since `perf_counter` is the system's monotonic one, and one queue of conversations.
Each helper is `python -m specdec_bench.traffic.spreading`, and ends when its stdin closes.
"""

import asyncio
import math
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import uvloop

from specdec_bench.engines.control import Control
from specdec_bench.engines.registry import get_engine
from specdec_bench.machine.cpu_use import own_cores
from specdec_bench.planning.model import Job
from specdec_bench.traffic.load import Share, Traffic
from specdec_bench.traffic.queue import Queue
from specdec_bench.traffic.server import Server

_STREAMS_PER_PROCESS = 256
_STREAMS_PER_REQUEST_RATE = 10
_CORES_PER_PROCESS = 4
_MOST_PROCESSES = 16


class HelperFailed(Exception):
    pass


def process_count(job: Job, conversations: float) -> int:
    """The load alone decides, so a job and its baseline get the same. Most cores are left to the engine."""
    offered = job.load.concurrency or math.ceil((job.load.request_rate or 0) * _STREAMS_PER_REQUEST_RATE)
    streams = int(min(conversations, offered))
    automatic = min(math.ceil(streams / _STREAMS_PER_PROCESS), own_cores() // _CORES_PER_PROCESS, _MOST_PROCESSES)
    return max(1, min(job.workload.client_processes or automatic, streams))


async def send(traffic: Traffic, queue: Queue) -> None:
    if (count := process_count(traffic.dialogue.job, queue.size)) == 1:
        await traffic.send_share(queue, Share())
        return
    server, pipe, helpers = traffic.server, asyncio.subprocess.PIPE, []
    with tempfile.TemporaryFile() as places, tempfile.TemporaryFile() as misses:
        try:
            command, shared = (sys.executable, "-P", "-m", __name__), (places.fileno(), misses.fileno())
            for number in range(count):
                helper = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, pass_fds=shared)
                helpers.append(helper)
                _send(helper, (server.address, server.served, traffic.dialogue, queue, number, count, shared))
            await _gather(traffic, helpers)
        finally:
            for helper in helpers:
                assert helper.stdin
                helper.stdin.close()
    traffic.replies.sort(key=lambda reply: reply.sent_s)
    if any(reply.error for reply in traffic.replies):
        traffic.gave_up = await server.death() or traffic.gave_up


async def _gather(traffic: Traffic, helpers: Sequence[asyncio.subprocess.Process]) -> None:
    ended = dict.fromkeys(helpers, 0)

    async def follow(helper: asyncio.subprocess.Process) -> None:
        while isinstance(message := await _receive(helper), int):
            ended[helper] = message
            traffic.on_reply(sum(ended.values()))
        results.append(message)

    results: list[Any] = []
    for helper in helpers:
        await _receive(helper)  # Its connections are open.
    start_s = perf_counter()
    for helper in helpers:
        _send(helper, start_s)
    await asyncio.gather(*map(follow, helpers))
    for replies, lags_ms, left_early, *_ in results:
        traffic.left_early |= left_early
        traffic.replies += replies
        traffic.lags_ms += lags_ms
    # A helper knows only its own streams. The engine has stalled only if the others' fell silent too.
    stalled = any(reply.timed_out for reply in traffic.replies) and not traffic.has_heard_lately()
    for *_, gave_up, dead in results:
        traffic.server.dead = traffic.server.dead or (dead if stalled else None)
        traffic.gave_up = traffic.gave_up or (
            gave_up if stalled or not dead else "a request failed, and others were cut"
        )


def _framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(8) + data


def _send(helper: asyncio.subprocess.Process, message: object) -> None:
    assert helper.stdin
    helper.stdin.write(_framed(message))


async def _receive(helper: asyncio.subprocess.Process) -> Any:
    assert helper.stdout
    try:
        return pickle.loads(await helper.stdout.readexactly(int.from_bytes(await helper.stdout.readexactly(8))))
    except asyncio.IncompleteReadError:
        raise HelperFailed(f"a process of the load generator ended with status {await helper.wait()}") from None


def _read() -> Any:
    size = sys.stdin.buffer.read(8) or sys.exit(1)
    return pickle.loads(sys.stdin.buffer.read(int.from_bytes(size)))


def _write(message: object) -> None:
    sys.stdout.buffer.write(_framed(message))
    sys.stdout.buffer.flush()


def _tickets(counter: int) -> Iterator[int]:
    while True:
        yield _add(counter, 1) - 1


def _add(counter: int, more: int) -> int:
    """The offset of a file that all processes have open is an atomic counter."""
    return os.lseek(counter, more, os.SEEK_CUR)


async def _run_helper() -> None:
    address, served, dialogue, queue, number, count, (places, misses) = _read()

    async def wait_for_start() -> float:
        _write("ready")
        start_s = float(_read())
        asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 1)
        return start_s

    server = Server(get_engine(dialogue.job.setup.engine.name), Control(address), served)
    traffic = Traffic(server, dialogue, lambda ended: None if ended % 16 else _write(ended), wait_for_start)
    await traffic.send_share(queue, Share(number, count, _tickets(places), partial(_add, misses)))
    _write((traffic.replies, traffic.lags_ms, traffic.left_early, traffic.gave_up, server.dead))


if __name__ == "__main__":
    uvloop.run(_run_helper())
