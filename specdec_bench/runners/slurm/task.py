"""What runs inside a Slurm job: one launch, resumed wherever an earlier try of the same job stopped."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

import msgspec

from specdec_bench.machine.descendants import adopt_orphans, end_descendants
from specdec_bench.measure.progress import Progress
from specdec_bench.results.files import replacing
from specdec_bench.runners.batches import Batch, Task
from specdec_bench.runners.board import Board, LaunchState
from specdec_bench.runners.profile import format_minutes
from specdec_bench.runners.slurm.commands import SlurmError, call
from specdec_bench.runners.supervisor import Supervisor, fail, report, statuses

_TRIES = 2
_STOP_PATIENCE_S = 5
_START = "start"


class EarlierTries(msgspec.Struct):
    timeouts: dict[str, int] = {}
    """The time limit has cut each job, or the engine's start, this often."""
    failed_for_good: list[str] = []
    """Any other failure may have come from the signal that ended the try."""


class _TaskAttempt:
    def __init__(self, batch: Batch, task: Task, minutes: int) -> None:
        self._batch, self._task, self._minutes = batch, task, minutes
        self._file = batch.path / f"{task.launch_id}.tries"
        earlier = self._file.read_bytes() if self._file.exists() else b"{}"
        self._memory = msgspec.json.decode(earlier, type=EarlierTries)
        self._signals: set[int] = set()
        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, lambda received, _: self._signals.add(received))

    def run(self) -> None:
        adopt_orphans()
        if rest := self._rest():
            supervisor = Supervisor(self._batch, self._task, rest)
            try:
                self._watch(supervisor)
            finally:
                supervisor.stop()
                end_descendants()
        report(self._batch, Progress(self._task.launch_id, "ended"))

    def _watch(self, supervisor: Supervisor) -> None:
        while not (self._signals or supervisor.has_ended()):
            time.sleep(0.1)
        supervisor.stop()
        deadline = time.monotonic() + _STOP_PATIENCE_S
        while not supervisor.has_ended() and time.monotonic() < deadline:
            time.sleep(0.05)
        if signal.SIGUSR2 in self._signals:
            self._count_timeout()
            if self._rest():
                self._requeue("the time limit was near")
        elif self._rest():
            # An engine in a step of its own is told of a preemption first, and seems to have died.
            if self._signals or supervisor.was_stopped or _is_preempted() or self._signals:
                self._requeue("it was stopped")
            supervisor.conclude()

    def _rest(self) -> list[str]:
        found, settled = statuses(self._batch, self._task), self._memory.failed_for_good
        return [job for job, status in found.items() if status != "done" and job not in settled]

    def _count_timeout(self) -> None:
        state, memory = LaunchState(self._task, self._batch.progress_file(self._task.launch_id)), self._memory
        Board().read(state)
        found = statuses(self._batch, self._task)
        memory.failed_for_good = [job_id for job_id, status in found.items() if status == "failed"]
        if rest := self._rest():
            busy = state.stage in ("warming up", "measuring", "checking parity")
            current = state.current.job_id if state.current and state.current.job_id in rest else rest[0]
            cut = current if busy else _START
            if busy and state.probes:  # A search keeps its probes, so only a try without any was in vain.
                memory.timeouts.pop(cut, None)
            memory.timeouts[cut] = memory.timeouts.get(cut, 0) + 1
            if cut != _START:
                memory.timeouts.pop(_START, None)
            if memory.timeouts[cut] >= _TRIES:
                lost, what = (rest, "the engine's start") if cut == _START else ([cut], "this job")
                cause = f"{what} did not fit Slurm's time limit of {format_minutes(self._minutes)} in {_TRIES} tries"
                remedy = "Raise 'time' in the profile" + ("." if cut == _START else ", or send fewer requests.")
                fail(self._batch, self._task.launch_id, lost, "scheduler", f"{cause}. {remedy}")
                memory.failed_for_good += lost
        with replacing(self._file) as file:
            file.write(msgspec.json.encode(memory))

    def _requeue(self, why: str) -> NoReturn:
        """A job that exits while Slurm still takes it for running is not run again, even if it was preempted."""
        report(self._batch, Progress(self._task.launch_id, "waiting", detail=why))
        while True:
            with contextlib.suppress(SlurmError):
                # If it is cancelled or requeued already, a requeue would bring it back or hold it up.
                if "JobState=RUNNING" not in _own_record():
                    raise SystemExit(1)
                call("scontrol", "requeue", _own_id())
            time.sleep(2)


def _own_id() -> str:
    """One task's SLURM_JOB_ID is also that of the whole array."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def _own_record() -> str:
    return call("scontrol", "show", "job", _own_id())


def _is_preempted() -> bool:
    try:
        return bool(re.search(r"\bPreemptTime=(?!None)", _own_record()))
    except SlurmError:
        return False


def main(batch_folder: str, array_number: str, minutes: str) -> None:
    manifest = (batch := Batch(Path(batch_folder))).read()
    array, own = manifest.arrays[int(array_number)], _own_id().partition("_")[0]
    if batch.claim(array, own) != own:
        print("This submission was given up for lost, and another has taken its place.")
        return
    launch_id = array.launch_ids[int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))]
    _TaskAttempt(batch, next(task for task in manifest.tasks if task.launch_id == launch_id), int(minutes)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
