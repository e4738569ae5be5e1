"""Energy, memory, use, throttling and strangers on a launch's own GPUs, through NVML."""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import pynvml

from specdec_bench.machine.gpus import Gpu

_INTERVAL_S = 0.25
_FIRST_INTERVAL_S, _FIRST_SAMPLES = 0.1, 10
"""Samples come faster at first, so that a short job has some."""
_FEWEST_SAMPLES = 2
# Bits of NVML's reasons for a lowered clock. The others mean idle, or a clock that someone set.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass
class GpuReadings:
    """A reading is None where there is no GPU, or NVML cannot say."""

    energy_trace: list[tuple[float, float]] = field(default_factory=list)
    """Each entry is a time and the GPUs' counter of joules."""
    peak_memory_gib: float | None = None
    """The peak is that of the fullest GPU."""
    utilizations: list[float] = field(default_factory=list)
    """Each is the share of a moment in which a kernel ran, averaged over the GPUs."""
    throttled: list[bool] = field(default_factory=list)
    throttle_reasons: set[str] = field(default_factory=set)
    foreign_pids: set[int] | None = None

    @property
    def throttled_share(self) -> float | None:
        return float(np.mean(_after_lag(self.throttled))) if self.throttled else None

    @property
    def utilization(self) -> float | None:
        later = _after_lag(self.utilizations)
        return float(np.median(later)) if len(later) >= _FEWEST_SAMPLES else None

    @property
    def energy_j(self) -> float | None:
        return self.energy_between_j(-math.inf, math.inf)

    def energy_between_j(self, start_s: float, end_s: float) -> float | None:
        """The counter moves some ten times a second, so a very short job may see no change."""
        if not self.energy_trace:
            return None
        times_s, joules = zip(*sorted(self.energy_trace), strict=True)
        before_j, after_j = np.interp([start_s, end_s], times_s, joules)
        return float(after_j - before_j) if after_j > before_j else None


class GpuWatch:
    """A watch is made before the engine starts, so that it knows which processes were there already."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._handles = [gpu.handle for gpu in gpus if gpu.handle is not None]
        self._before = self._pids() or set()
        self._own: set[int] = set()

    def engine_is_ready(self) -> None:
        # In a container NVML gives the host's process ids. Then whatever came with the engine counts as ours.
        arrived = (self._pids() or set()) - self._before
        self._own = (arrived & _descendants()) or arrived

    def free_bytes(self) -> int | None:
        """Return the free memory of the fullest GPU."""
        return min(
            self._each(lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).free), default=None
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[GpuReadings]:
        """The readings are complete when the block ends. A thread takes them, as an NVML call can block."""
        readings = GpuReadings()
        if not self._handles:
            yield readings
            return
        finished = threading.Event()

        def sample_until_finished() -> None:
            intervals_s = itertools.chain([_FIRST_INTERVAL_S] * _FIRST_SAMPLES, itertools.repeat(_INTERVAL_S))
            while not finished.wait(next(intervals_s)):
                self._sample(readings)

        sampler = threading.Thread(target=sample_until_finished, daemon=True)
        self._sample_energy(readings)
        sampler.start()
        try:
            yield readings
        finally:
            finished.set()
            sampler.join()
        self._sample(readings)
        if readings.foreign_pids:
            readings.foreign_pids -= _descendants()

    def _sample_energy(self, readings: GpuReadings) -> None:
        if millijoules := self._each(pynvml.nvmlDeviceGetTotalEnergyConsumption):
            readings.energy_trace.append((perf_counter(), sum(millijoules) / 1000))

    def _sample(self, readings: GpuReadings) -> None:
        self._sample_energy(readings)
        # Version 2 leaves out what the driver reserves, as nvidia-smi does.
        if memory := self._each(lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used):
            readings.peak_memory_gib = max(readings.peak_memory_gib or 0, max(memory) / 2**30)
        if percents := self._each(lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu):
            readings.utilizations.append(sum(percents) / len(percents) / 100)
        if masks := self._each(pynvml.nvmlDeviceGetCurrentClocksEventReasons):
            reasons = {reason for bit, reason in _THROTTLES.items() if any(mask & bit for mask in masks)}
            readings.throttled.append(bool(reasons))
            readings.throttle_reasons |= reasons
        if (pids := self._pids()) is not None:
            readings.foreign_pids = (readings.foreign_pids or set()) | (pids - self._own)

    def _pids(self) -> set[int] | None:
        lists = self._each(pynvml.nvmlDeviceGetComputeRunningProcesses)
        return {process.pid for processes in lists for process in processes} if lists else None

    def _each(self, query: Callable[[Any], Any]) -> list[Any]:
        """Every GPU must answer: a sum over some of them would be a wrong number."""
        try:
            return [query(handle) for handle in self._handles]
        except pynvml.NVMLError:
            return []


def _after_lag(samples: Sequence[float]) -> Sequence[float]:
    """NVML's figures and the power cap lag by up to a second, so the earliest samples show the time before the job."""
    return samples[min(len(samples) // 2, _FIRST_SAMPLES) :]


def _descendants() -> set[int]:
    return {process.pid for process in psutil.Process().children(recursive=True)}
