"""What a watched server did between its readings, through restarts and outages."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import zip_longest

from specdec_bench.results.readings import Reading

_NEVER_FALL = ("requests", "output_tokens", "verify_steps", "drafted_tokens", "accepted_tokens")
_COUNTERS = (*_NEVER_FALL, "steps", "step_tokens", "decode_s", "decode_tokens")
_TOO_MANY_RESETS, _WITHIN_READINGS = 3, 10


@dataclass(frozen=True, slots=True)
class Activity:
    """These are sums over some readings. A counter that the engine lacks stays at 0."""

    requests: float = 0
    output_tokens: float = 0
    verify_steps: float = 0
    drafted_tokens: float = 0
    accepted_tokens: float = 0
    steps: float = 0
    step_tokens: float = 0
    decode_s: float = 0
    decode_tokens: float = 0
    duration_s: float = 0
    gauged: int = 0
    running: float = 0
    waiting: float = 0
    """Both are sums over the `gauged` readings."""
    accepted_by_position: tuple[int, ...] = ()

    def __add__(self, other: "Activity") -> "Activity":
        positions = zip_longest(self.accepted_by_position, other.accepted_by_position, fillvalue=0)
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMMED}
        return Activity(**sums, accepted_by_position=tuple(map(sum, positions)))

    @property
    def tokens_and_steps(self) -> tuple[float, float]:
        """Where an engine counts only the steps that had a draft, those stand for all."""
        if self.steps or self.step_tokens:
            return self.step_tokens, self.steps
        return self.verify_steps + self.accepted_tokens, self.verify_steps

    @property
    def tokens_per_step(self) -> float | None:
        return _ratio(*self.tokens_and_steps) or None

    @property
    def acceptance_by_position(self) -> list[float]:
        return [count / self.verify_steps for count in self.accepted_by_position] if self.verify_steps else []

    @property
    def tpot_ms(self) -> float | None:
        return _ratio(1000 * self.decode_s, self.decode_tokens)

    @property
    def output_tokens_per_s(self) -> float | None:
        return _ratio(self.output_tokens, self.duration_s) if self.output_tokens or not self.verify_steps else None

    @property
    def requests_running(self) -> float | None:
        return _ratio(self.running, self.gauged)

    @property
    def requests_waiting(self) -> float | None:
        return _ratio(self.waiting, self.gauged)


_SUMMED = [each.name for each in fields(Activity)][:-1]


def _ratio(amount: float, base: float) -> float | None:
    return amount / base if base else None


@dataclass(eq=False)
class Uptime:
    """An uptime lasts from one start of the server to the next, as far as it was watched."""

    first: Reading
    last: Reading
    activity: Activity = field(default_factory=Activity)


class ServerLog:
    def __init__(self, url: str) -> None:
        self.url, self.uptimes = url, list[Uptime]()
        self.outages = 0
        self.error: str | None = None
        """The latest reading failed for this reason."""
        self.is_shared = False
        """Several servers answer at this address in turn, so the differences of its counters mean nothing."""
        self._resets: deque[bool] = deque(maxlen=_WITHIN_READINGS)

    def add(self, reading: Reading) -> Activity | None:
        """Return what was done since the reading before. After a restart, that is all since the start."""
        was_down, self.error = bool(self.error), reading.error
        self.outages += bool(reading.error and not was_down)
        if reading.error or self.is_shared:
            return None
        if not self.uptimes:
            self.uptimes.append(Uptime(reading, reading))
            return None
        before = self.uptimes[-1].last
        restarted = _has_restarted(before, reading)
        # A server that has started since the reading before cannot have been taking turns with that one.
        self._resets.append(restarted and not was_down and (reading.started_s or 0) < before.time_s)
        came_back = restarted and reading.started_s and any(u.last.started_s == reading.started_s for u in self.uptimes)
        if (came_back and reading.started_s != before.started_s) or sum(self._resets) >= _TOO_MANY_RESETS:
            self.is_shared, self.uptimes = True, []
            return None
        if restarted:
            self.uptimes.append(Uptime(reading, reading))
        change, uptime = _change(Reading(time_s=before.time_s) if restarted else before, reading), self.uptimes[-1]
        uptime.last, uptime.activity = reading, uptime.activity + change
        return change

    @property
    def total(self) -> Activity:
        return sum((each.activity for each in self.uptimes), Activity())

    @property
    def as_deployed(self) -> list[Uptime]:
        """Return the uptimes that had work, and the model and draft length of the latest such one."""
        busy = [each for each in self.uptimes if each.activity.tokens_per_step]
        setups = [(each.last.model, len(each.activity.accepted_by_position)) for each in busy]
        return [each for each, setup in zip(busy, setups, strict=True) if setup == setups[-1]]


def server_logs(readings: Iterable[Reading]) -> list[ServerLog]:
    logs: dict[str, ServerLog] = {}
    for reading in readings:
        logs.setdefault(reading.url, ServerLog(reading.url)).add(reading)
    return list(logs.values())


def _has_restarted(before: Reading, now: Reading) -> bool:
    """After a long gap, a new start's counters may have passed the old ones. Its time of start still tells."""
    if before.started_s and now.started_s and before.started_s != now.started_s:
        return True
    return any((getattr(now, name) or 0) < (getattr(before, name) or 0) for name in _NEVER_FALL)


def _change(before: Reading, now: Reading) -> Activity:
    """Some series are missing until they first move, and llama.cpp rounds its own to six digits."""
    counts = {name: max(0, (getattr(now, name) or 0) - (getattr(before, name) or 0)) for name in _COUNTERS}
    if now.requests is None:  # These engines count when a request ends, so at least one has.
        counts["requests"] = bool(counts["output_tokens"] or counts["verify_steps"])
    positions = zip_longest(before.accepted_by_position or (), now.accepted_by_position or (), fillvalue=0)
    return Activity(
        **counts,
        duration_s=max(0.0, now.time_s - before.time_s),
        gauged=int(now.running is not None),
        running=now.running or 0,
        waiting=now.waiting or 0,
        accepted_by_position=tuple(max(0, new - old) for old, new in positions),
    )
