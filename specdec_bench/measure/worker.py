"""Run launches in this process, until they end or it is told to stop.

A runner starts this as `python -m specdec_bench.measure.worker FOLDER FILE...`, with an `Assignment` as the first line
of stdin. It reports progress as JSON lines, and stops when stdin closes, which means that the runner is gone.
"""

import asyncio
import contextlib
import errno
import gc
import os
import resource
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import uvloop

from specdec_bench.machine.descendants import adopt_orphans, end_descendants
from specdec_bench.measure.heartbeat import Heartbeat
from specdec_bench.measure.launch_files import read_launch
from specdec_bench.measure.progress import OnProgress, Progress
from specdec_bench.measure.serving import serve
from specdec_bench.planning.model import Launch
from specdec_bench.results.files import engine_log

STOPPED = 130


def work(
    launches: Sequence[Launch],
    folder: Path,
    on_progress: OnProgress,
    lifeline: int | None = None,
    heartbeat: Heartbeat | None = None,
) -> None:
    """Raise KeyboardInterrupt after a signal, or when the descriptor `lifeline` closes."""

    async def serve_until_stopped() -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(serve(launches, folder, on_progress))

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
        if heartbeat:
            following = asyncio.create_task(heartbeat.follow_loop())
            task.add_done_callback(lambda _: following.cancel())
        await task

    # Every stream is a socket, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for launch in launches:
        engine_log(folder, launch.launch_id).parent.mkdir(parents=True, exist_ok=True)
    try:
        uvloop.run(serve_until_stopped())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


class Assignment(msgspec.Struct):
    job_ids: list[str]
    progress_files: dict[str, str]
    """Each launch's id maps to its file."""
    gpus: list[str] | None
    """None leaves the choice to CUDA_VISIBLE_DEVICES."""
    pipe: int
    """This descriptor takes the heartbeat, and the number of an error that a full disk could not take."""


def _as_assigned(launch: Launch, assignment: Assignment) -> Launch:
    wanted, setup = set(assignment.job_ids), launch.setup
    if assignment.gpus is not None:
        setup = setup.with_env({"CUDA_VISIBLE_DEVICES": ",".join(assignment.gpus)})
    return launch.only([job for job in launch.jobs if job.job_id in wanted]).model_copy(update={"setup": setup})


def main() -> int:
    adopt_orphans()
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    heartbeat = Heartbeat(assignment.pipe)
    launches = [_as_assigned(read_launch(Path(file)), assignment) for file in sys.argv[2:]]
    files = {launch_id: Path(file) for launch_id, file in assignment.progress_files.items()}
    # A write to a cluster's file system can take long enough to show in the latencies.
    with ThreadPoolExecutor(1) as writer:

        def on_progress(progress: Progress) -> None:
            writer.submit(progress.append_to, files[progress.launch_id])

        try:
            work(launches, Path(sys.argv[1]), on_progress, sys.stdin.fileno(), heartbeat)
        except KeyboardInterrupt:
            return STOPPED
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise
            os.write(assignment.pipe, str(error.errno).encode())
            return 1
        finally:
            end_descendants()  # Those of a guard that was killed.
            gc.freeze()  # Otherwise the exit collects all that was imported, while the next launch waits.
    return 0


if __name__ == "__main__":
    sys.exit(main())
