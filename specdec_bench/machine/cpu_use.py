"""How much of this process's cores other programs take."""

import contextlib
import os
import sys
from typing import NamedTuple

import psutil

_SHORTEST_S = 2.0
"""The kernel counts in ticks, so a shorter time says little."""


class CpuTimes(NamedTuple):
    cores: int
    total_s: float
    busy_s: float
    own_s: float
    """This process and its descendants have used this much."""


class CpuUse(NamedTuple):
    busy_share: float
    foreign_share: float


def own_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cpu_times() -> CpuTimes:
    me, cores, own_s = psutil.Process(), psutil.cpu_times(percpu=True), 0.0
    if hasattr(me, "cpu_affinity"):
        allowed = set(me.cpu_affinity() or ())
        cores = [core for number, core in enumerate(cores) if number in allowed]
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            used = process.cpu_times()
            own_s += used.user + used.system + used.children_user + used.children_system
    busy_s = sum(core.user + core.nice + core.system + getattr(core, "steal", 0) for core in cores)
    idle_s = sum(core.idle + getattr(core, "iowait", 0) for core in cores)
    return CpuTimes(len(cores), busy_s + idle_s, busy_s, own_s)


def cpu_use_since(before: CpuTimes) -> CpuUse | None:
    now = cpu_times()
    total_s, busy_s = now.total_s - before.total_s, now.busy_s - before.busy_s
    if total_s <= _SHORTEST_S * now.cores:
        return None
    return CpuUse(busy_s / total_s, max(0, busy_s - (now.own_s - before.own_s)) / total_s)
