"""Take the busiest stretches out of a long log while it is read, and hold little else."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

_Item = TypeVar("_Item")
_Times = NDArray[np.float64]
_BATCH = 1024
_TICKS_S = (86_400, 3600, 60, 1)
_MOST_DISORDER_S = 600
"""A log is often in the order in which requests ended, so an entry may come this much too late."""


@dataclass(frozen=True)
class Extent:
    count: int
    span_s: float
    tick_s: int | None = None
    """The clock has this step, if it is so coarse that requests seem to come together."""

    @classmethod
    def of(cls, ordered: _Times) -> "Extent":
        different = 1 + np.count_nonzero(np.diff(ordered))
        ticks_s = (each for each in _TICKS_S if not (ordered % each).any() and (each == 1 or different > 2))
        tick_s = next(ticks_s, None) if different < len(ordered) else None
        return cls(len(ordered), float(ordered[-1] - ordered[0]), tick_s)

    @property
    def rate(self) -> float:
        return (self.count - 1) / self.span_s if self.span_s else 0


@dataclass(frozen=True)
class Stretches(Generic[_Item]):
    whole: Extent
    items: list[tuple[float, _Item]]
    """These lie in one of the stretches, and are in the order of their times."""
    starts_s: dict[float, float | None]
    """Each length maps to when its stretch begins, or to None if the whole log is no longer."""


def busiest_stretches(
    read: Callable[[], Iterable[tuple[float, _Item]]], lengths_s: Sequence[float]
) -> Stretches[_Item]:
    """`read` gives each item with its time. It is called again only if the log is in no order, rising or falling."""
    times_s, most = array("d"), _BATCH
    held: list[tuple[float, _Item]] = []
    for pair in read():
        times_s.append(pair[0])
        held.append(pair)
        if len(held) > most:
            held = _promising(held, lengths_s)
            most = len(held) + max(_BATCH, len(held) // 4)
    if not times_s:
        return Stretches(Extent(0, 0), [], {})
    ordered = np.sort(np.frombuffer(times_s))
    whole = Extent.of(ordered)
    lap_s = whole.count / whole.rate if whole.rate else 0
    starts_s = {length_s: _busiest_start_s(ordered, length_s) if length_s < lap_s else None for length_s in lengths_s}

    def is_wanted(time_s: float) -> bool:
        return any(start_s is None or start_s <= time_s < start_s + each for each, start_s in starts_s.items())

    items = [pair for pair in held if is_wanted(pair[0])]
    if len(items) < (whole.count if None in starts_s.values() else _within(ordered, starts_s).sum()):
        items = [pair for _, pair in zip(times_s, read(), strict=False) if is_wanted(pair[0])]
    return Stretches(whole, sorted(items, key=itemgetter(0)), starts_s)


def _promising(held: list[tuple[float, _Item]], lengths_s: Sequence[float]) -> list[tuple[float, _Item]]:
    """Keep the best stretches so far, and whatever may yet share one with entries to come."""
    times_s = np.array([time_s for time_s, _ in held])
    ordered, now_s = np.sort(times_s), np.median(times_s[-9:])
    kept = _within(times_s, {length_s: _busiest_start_s(ordered, length_s) for length_s in lengths_s})
    latest_s = times_s[-_BATCH:]
    disorder_s = min(np.max(np.maximum.accumulate(each) - each) for each in (latest_s, -latest_s))
    kept |= np.abs(times_s - now_s) <= max(lengths_s) + min(2 * disorder_s, _MOST_DISORDER_S)
    return [pair for pair, keep in zip(held, kept.tolist(), strict=True) if keep]


def _busiest_start_s(ordered: _Times, length_s: float) -> float:
    return float(ordered[np.argmax(ordered.searchsorted(ordered + length_s) - np.arange(len(ordered)))])


def _within(times_s: _Times, starts_s: dict[float, float | None]) -> NDArray[np.bool_]:
    inside = np.zeros(len(times_s), bool)
    for length_s, start_s in starts_s.items():
        inside |= start_s is None or (times_s >= start_s) & (times_s < start_s + length_s)
    return inside
