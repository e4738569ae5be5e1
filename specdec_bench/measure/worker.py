"""Run a launch in this process, until it ends or is told to stop.

A runner starts this as `python -m specdec_bench.measure.worker FILE FOLDER`. It then reports progress
as JSON lines on stdout, and stops when its stdin closes, which is how it learns that the runner is gone.
"""

import asyncio
import contextlib
import os
import resource
import signal
import sys
from pathlib import Path

import msgspec
import uvloop

from specdec_bench.measure.launch import LaunchWork
from specdec_bench.measure.launch_files import read_launch
from specdec_bench.measure.progress import OnProgress, Progress
from specdec_bench.planning.model import Launch
from specdec_bench.results.launches import engine_log


def work(launch: Launch, folder: Path, on_progress: OnProgress, lifeline: int | None = None) -> None:
    """Raises KeyboardInterrupt after a signal, or when the descriptor `lifeline` closes."""

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(LaunchWork(launch, folder, on_progress).serve())

        def stop() -> None:
            if lifeline is not None:
                loop.remove_reader(lifeline)
            if not task.cancelling():  # A second signal must not cut the engine's shutdown short.
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, stop)
        if lifeline is not None:
            loop.add_reader(lifeline, stop)
        await task

    # Every stream is a socket, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    engine_log(folder, launch.launch_id).parent.mkdir(parents=True, exist_ok=True)
    try:
        uvloop.run(serve())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _print_progress(progress: Progress) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(progress) + b"\n")


if __name__ == "__main__":
    try:
        work(read_launch(Path(sys.argv[1])), Path(sys.argv[2]), _print_progress, sys.stdin.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
