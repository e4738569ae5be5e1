"""Follow submitted batches. The parts say what is finished, and the controller says what may still run."""

import contextlib
import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from specdec_bench.machine.triage import first_cause
from specdec_bench.results.lock import taking_turns
from specdec_bench.results.parts import list_parts
from specdec_bench.runners.batches import ABANDONED, Array, Batch, open_batches
from specdec_bench.runners.board import Board, LaunchState
from specdec_bench.runners.protocol import CancelFailed, Notify
from specdec_bench.runners.slurm.commands import QueueRow, SlurmError, accounted_states, call, queue, with_retries
from specdec_bench.runners.supervisor import fail, unfinished

_LONGEST_PAUSE_S = 30
_COLLECTOR_PATIENCE_S = 60
_CANCEL_PATIENCE_S = 180
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit. Raise 'time' in the profile",
    "OUT_OF_MEMORY": "ran out of host memory. Ask for more with 'sbatch: {mem: …}' in the profile",
    "NODE_FAIL": "lost its node, and was not requeued",
    "PREEMPTED": "was preempted, and not requeued",
    "FAILED": "failed",
}


@dataclass(eq=False)
class SlurmTask:
    batch: Batch
    array: Array
    index: int
    state: LaunchState
    seen: QueueRow | None = None

    @property
    def slurm_id(self) -> str | None:
        if self.seen or not self.array.slurm_id:
            return self.seen.slurm_id if self.seen else None
        return f"{self.array.slurm_id}_{self.index}" if len(self.array.launch_ids) > 1 else self.array.slurm_id

    @property
    def log(self) -> Path:
        return self.batch.slurm_log(self.slurm_id)


def tracked_in(batch: Batch) -> list[SlurmTask]:
    manifest = batch.read()
    tasks = {task.launch_id: task for task in manifest.tasks}
    for array in manifest.arrays:
        array.slurm_id = batch.owner(array) or array.slurm_id
    return [
        SlurmTask(batch, array, index, LaunchState(tasks[launch_id], batch.progress_file(launch_id)))
        for array in manifest.arrays
        if array.slurm_id != ABANDONED
        for index in range(len(array.launch_ids))
        for launch_id in array.served_by(index)
    ]


class Tracker:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.batches = [batch for batch, _ in open_batches(folder, "slurm")]
        self.active = [tracked for batch in self.batches for tracked in tracked_in(batch)]
        self.board = Board(tracked.state for tracked in self.active)
        self._ended: list[SlurmTask] = []

    def look(self) -> None:
        """Write nothing. Raise SlurmError if the controller cannot be asked, which says nothing of the jobs."""
        listed = queue({tracked.array.name for tracked in self.active})
        # If Slurm accepted an array twice, one of the two ends at once.
        rows = {(row.name, row.index): row for row in sorted(listed, key=lambda row: row.active)}
        still = []
        for tracked in self.active:
            state, row = tracked.state, rows.get((tracked.array.name, tracked.index))
            if row is None or row.state != "PENDING" or tracked.seen is None or tracked.seen.state != "PENDING":
                self.board.read(state)
            tracked.seen = row or tracked.seen
            state.place = f"Slurm job {tracked.slurm_id}" if tracked.slurm_id else "not submitted"
            if row and row.active:
                still.append(tracked)
                if row.state not in ("RUNNING", "COMPLETING"):
                    reason = row.reason if row.state == "PENDING" else row.state
                    self.board.set_stage(state, "waiting", "" if reason == "None" else reason)
            else:
                self._ended.append(tracked)
                self.board.set_stage(state, "ended")
        self.active = still

    def array_ids(self, batch: Batch | None = None) -> list[str]:
        """Return Slurm's ids of the arrays that may still run, in one batch or in all."""
        ids = (each.slurm_id for each in self.active if batch in (None, each.batch))
        return list(dict.fromkeys(slurm_id.partition("_")[0] for slurm_id in ids if slurm_id))

    def settle(self, holding_folder: bool = False) -> None:
        """Store as failed what Slurm ended unfinished, and close the batches of which nothing is left."""
        if holding_folder:
            self._adopt_or_abandon()
        lost = [tracked for tracked in self._ended if tracked.slurm_id and not tracked.batch.is_marked("cancelled")]
        if lost := [tracked for tracked in lost if unfinished(tracked.batch, tracked.state.task)]:
            self._fail(lost)
        # Another command may be about to submit an array that has no id yet.
        self._ended = [] if holding_folder else [tracked for tracked in self._ended if not tracked.slurm_id]
        for batch in set(self.batches) - {tracked.batch for tracked in self.active + self._ended}:
            batch.mark("closed")

    def _adopt_or_abandon(self) -> None:
        """An array without an id is from a command that was cut off. If it is not in the queue, it must never start."""
        for tracked in [each for each in self.active + self._ended if not each.array.slurm_id]:
            owner = tracked.batch.claim(tracked.array, (tracked.slurm_id or ABANDONED).partition("_")[0])
            if owner != ABANDONED and not tracked.seen:  # It has started since the queue was asked.
                tracked.array.slurm_id = owner
                self._ended.remove(tracked)
                self.active.append(tracked)

    def _fail(self, lost: list[SlurmTask]) -> None:
        states = {str(each.slurm_id): each.seen.state for each in lost if each.seen and not each.seen.active}
        states |= accounted_states(str(each.slurm_id) for each in lost if each.slurm_id not in states)
        with taking_turns(self._folder):
            list_parts(self._folder)  # A network file system then forgets which files it took for absent.
            for tracked in lost:
                task, error = tracked.state.task, _cause(tracked, states.get(str(tracked.slurm_id)))
                fail(tracked.batch, task.launch_id, unfinished(tracked.batch, task), "scheduler", error)
                self.board.read(tracked.state)

    def follow(self, notify: Notify, patience_s: float = math.inf) -> None:
        began_s, look_at_s, answering = time.monotonic(), 0.0, True
        while self.active and time.monotonic() - began_s < patience_s:
            time.sleep(0.5)
            started = [tracked.state for tracked in self.active if tracked.seen and tracked.seen.state != "PENDING"]
            for state in started:
                self.board.read(state)
            if time.monotonic() < look_at_s and any(tracked.state.stage != "ended" for tracked in self.active):
                continue
            try:
                self.look()
            except SlurmError as error:
                if answering:
                    notify(f"Slurm does not answer ({error}). Its jobs keep running. Waiting for it.")
                answering = False
                time.sleep(2)
            else:
                answering = True
                self.settle()
            look_at_s = time.monotonic() + min(_LONGEST_PAUSE_S, 1 + (time.monotonic() - began_s) / 60)

    def dismiss_collectors(self) -> None:
        """A command that saw the end collects by itself."""
        names = [batch.job_name("collect") for batch in self.batches]
        deadline = time.monotonic() + _COLLECTOR_PATIENCE_S
        with contextlib.suppress(SlurmError):
            for name in names:
                call("scancel", "--state=PENDING", f"--name={name}")
            while any(row.active for row in queue(names)) and time.monotonic() < deadline:
                time.sleep(0.5)

    def cancel(self, notify: Notify) -> None:
        """Wait until the queue has none of the launches left, or raise CancelFailed."""
        for batch in self.batches:
            batch.mark("cancelled")
        # Last first, or an array that waits for another would start as that one goes.
        for name in reversed(dict.fromkeys(tracked.array.name for tracked in self.active)):
            try:
                with_retries(partial(call, "scancel", f"--name={name}"), notify)
            except SlurmError as error:
                raise CancelFailed(None, f"scancel failed ({error})", str(self._folder)) from None
        self.follow(notify, _CANCEL_PATIENCE_S)
        if self.active:
            left = ", ".join({f"{each.slurm_id} ({each.seen.state})": None for each in self.active[:5] if each.seen})
            cause = f"Slurm still has job {left}, {_CANCEL_PATIENCE_S} s after scancel, so GPUs may be held"
            raise CancelFailed(None, f"{cause}. Ask its owner or the cluster's staff", str(self._folder))
        self.dismiss_collectors()


def _cause(tracked: SlurmTask, state: str | None) -> str:
    ending = _ENDINGS.get(state or "", f"ended as {state}" if state else "has left the queue")
    if state in ("FAILED", "COMPLETED", None) and tracked.log.exists():
        lines = tracked.log.read_text(errors="replace").splitlines()
        ending += f": {first_cause(lines).rstrip('.')}" if lines else ""
    log = f" Its log is {tracked.log.relative_to(tracked.batch.results)}." if tracked.log.exists() else ""
    return f"Slurm job {tracked.slurm_id} {ending}.{log}"
