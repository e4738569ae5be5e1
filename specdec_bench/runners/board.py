"""Where each launch of a sweep stands, from the progress that its worker writes."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import msgspec

from specdec_bench.measure.progress import Progress, Stage
from specdec_bench.runners.batches import Slot, Task


@dataclass(eq=False)
class Standing:
    task: Task
    file: Path | None = None
    place: str = ""
    """Its GPUs, or its Slurm job."""
    stage: Stage = "waiting"
    """Of the launch, so never `done` or `failed`."""
    reason: str = ""
    """Why it waits, or how it ended."""
    current: Slot | None = None
    replies: int = 0
    since_s: float = 0
    """When its engine, or then its current job, began."""
    startup_s: float | None = None
    outcomes: dict[str, Stage] = field(default_factory=dict)
    durations_s: dict[Slot, float] = field(default_factory=dict)
    _read: int = 0

    def __post_init__(self) -> None:
        self.slots = {slot.job_id: slot for slot in self.task.slots}

    @property
    def running(self) -> bool:
        return self.stage not in ("waiting", "ended")

    def apply(self, event: Progress) -> None:
        slot = self.slots.get(event.job_id or "")
        if slot and event.stage in ("done", "failed"):
            self.outcomes[slot.job_id] = event.stage
            if event.stage == "done":
                self.durations_s[slot] = event.at_s - self.since_s
            self.current, self.replies = None, 0
            return
        if event.stage == "warming up" and self.stage == "starting":
            self.startup_s = event.at_s - self.since_s
        if event.stage in ("starting", "warming up"):
            self.since_s = event.at_s
        self.stage, self.reason, self.current, self.replies = event.stage, event.detail, slot, event.replies

    def unread(self) -> list[Progress]:
        data = b""
        if self.file:
            with contextlib.suppress(OSError), self.file.open("rb") as file:
                file.seek(self._read)
                data = file.read()
        whole, newline, _ = data.rpartition(b"\n")
        self._read += len(whole + newline)
        events = []
        for line in whole.splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # A library printed something, or a kill cut the line.
                events.append(msgspec.json.decode(line, type=Progress))
        return events


class Board:
    def __init__(self, standings: Iterable[Standing] = ()) -> None:
        self.standings = list(standings)
        self.on_event: Callable[[Standing, Progress], None] = lambda standing, event: None

    def tell(self, standing: Standing, event: Progress) -> None:
        standing.apply(event)
        self.on_event(standing, event)

    def read(self, standing: Standing) -> None:
        for event in standing.unread():
            self.tell(standing, event)

    def set_stage(self, standing: Standing, stage: Stage, reason: str = "") -> None:
        if (standing.stage, standing.reason) != (stage, reason):
            self.tell(standing, Progress(standing.task.launch_id, stage, detail=reason))

    def seconds_left(self) -> float | None:
        """At the pace so far and with as many launches side by side as now. Time in a queue is not known."""
        timed = [pair for standing in self.standings for pair in list(standing.durations_s.items())]
        pace = [(slot.weight * 1.0, seconds) for slot, seconds in timed if slot.weight]
        running = [standing for standing in self.standings if standing.running]
        for standing in running:
            if (slot := standing.current) and slot.weight and standing.replies:
                pace.append((slot.weight * standing.replies / slot.turns, time.time() - standing.since_s))
        startups = [standing.startup_s for standing in self.standings if standing.startup_s is not None]
        if not (running and startups and (pace or timed)):
            return None
        per_step_s = sum(seconds for _, seconds in pace) / sum(steps for steps, _ in pace) if pace else 0
        startup_s = fmean(startups)
        left = [_seconds_left(each, startup_s, per_step_s) for each in self.standings if each.stage != "ended"]
        return max(0, *left, sum(left) / len(running))


def _seconds_left(standing: Standing, startup_s: float, per_step_s: float) -> float:
    spent_s = time.time() - standing.since_s if standing.stage == "starting" else 0
    seconds = max(0, startup_s - spent_s) if standing.stage in ("waiting", "starting") else 0
    for slot in standing.task.slots:
        if slot.job_id not in standing.outcomes:
            share = 1 - standing.replies / slot.turns if slot is standing.current else 1
            seconds += share * (slot.weight * per_step_s + slot.paced_s)
    return seconds
