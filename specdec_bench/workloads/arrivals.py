"""When conversations arrive: at random, or at the times that they bring."""

import bisect
import itertools
import random
from collections.abc import Sequence
from dataclasses import replace

from specdec_bench.workloads.conversation import Conversation


def poisson_times_s(rate: float, count: int, seed: int) -> list[float]:
    generator = random.Random(seed)
    return [0.0, *itertools.accumulate(generator.expovariate(rate) for _ in range(count - 1))]


def span_s(conversations: Sequence[Conversation]) -> float:
    """Return the time of one lap, which ends one mean gap after the last arrival."""
    if conversations and conversations[0].stretch_s:
        return conversations[0].stretch_s
    times_s = [each.time_s or 0 for each in (*conversations[:1], *conversations[-1:])] or [0]
    return (times_s[-1] - times_s[0]) * len(conversations) / max(len(conversations) - 1, 1)


def count_within(conversations: Sequence[Conversation], logged_s: float) -> int:
    """Return how many arrive in this much of the log's own time, in as many laps as that takes."""
    laps, rest_s = divmod(logged_s, span_s(conversations))
    first_s = conversations[0].time_s or 0
    return int(laps) * len(conversations) + sum((each.time_s or 0) - first_s < rest_s for each in conversations)


def busiest(conversations: Sequence[Conversation], logged_s: float) -> range:
    """Return the places of the most arrivals within this much of the log's time. A shorter log goes round."""
    if logged_s >= span_s(conversations):
        return range(count_within(conversations, logged_s))
    times_s = [each.time_s or 0 for each in conversations]
    return max((range(place, bisect.bisect_left(times_s, t + logged_s)) for place, t in enumerate(times_s)), key=len)


def recorded_times_s(conversations: Sequence[Conversation], speed: float, count: int) -> list[float]:
    first_s, lap_s = conversations[0].time_s or 0, span_s(conversations)
    laps = (((each.time_s or 0) - first_s + lap * lap_s) / speed for lap in itertools.count() for each in conversations)
    return list(itertools.islice(laps, count))


def spread(conversations: Sequence[Conversation], step_s: int) -> list[Conversation]:
    """Within its tick, each request gets a random time, as in a Poisson process. Their order stays."""
    generator = random.Random(0)
    times_s = sorted((each.time_s or 0) + generator.random() * step_s for each in conversations)
    return [replace(each, time_s=time_s) for each, time_s in zip(conversations, times_s, strict=True)]


def as_stretch(conversations: Sequence[Conversation], length_s: float) -> list[Conversation]:
    """A stretch is sent once, however soon its last request comes."""
    first, *rest = conversations
    return [replace(first, stretch_s=length_s), *(c for c in rest if (c.time_s or 0) < (first.time_s or 0) + length_s)]
