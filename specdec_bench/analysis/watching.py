"""What the readings of a watch show, kept up reading by reading. A live watch and its report use the same code."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from specdec_bench.analysis.stats import decay, decide
from specdec_bench.results.readings import Reading
from specdec_bench.results.served import Activity, ServerLog, Uptime

HARDLY_EVER = 0.05
_FEWEST_STEPS = 200
_MOST_STRETCHES, _MOST_RECENT = 200, 60
_USUAL_LOADS = (0.1, 0.5, 0.95)


@dataclass(frozen=True)
class Period:
    start_s: float
    end_s: float
    restarts: int
    """The server had restarted this often before."""
    activity: Activity


class WatchedServer:
    def __init__(self, url: str, odds: float) -> None:
        self.log, self._odds = ServerLog(url), odds
        self.tests: dict[Uptime, decay.DecayTest] = {}
        """A restart cures decay, so each uptime is compared only with itself."""
        self._periods: dict[tuple[int, int], Period] = {}
        self._width_s, self.loads = 1 / 16, Counter[int]()
        self._recent: deque[Activity] = deque(maxlen=_MOST_RECENT)

    def add(self, reading: Reading) -> None:
        if not (change := self.log.add(reading)):
            if self.log.is_shared:
                for each in (self.tests, self._periods, self.loads, self._recent):
                    each.clear()
            return
        if (uptime := self.log.uptimes[-1]) not in self.tests:
            self.tests[uptime] = decay.DecayTest(self._odds)
            self._recent.clear()
        self.tests[uptime].add(*change.tokens_and_steps, change.requests, change.running, change.duration_s)
        self._recent.append(change)
        # Short requests can begin and end between two readings, and no gauge shows them.
        self.loads[round(change.running + change.waiting) or int(change.requests > 0)] += 1
        self._file(Period(reading.time_s - change.duration_s, reading.time_s, len(self.log.uptimes) - 1, change))
        while len(self._periods) > _MOST_STRETCHES + len(self.log.uptimes):
            periods, self._periods, self._width_s = self.periods, {}, 2 * self._width_s
            for period in periods:
                self._file(period)

    def _file(self, period: Period) -> None:
        key = period.restarts, int(period.end_s // self._width_s)
        if known := self._periods.get(key):
            period = Period(known.start_s, period.end_s, period.restarts, known.activity + period.activity)
        self._periods[key] = period

    @property
    def periods(self) -> list[Period]:
        return list(self._periods.values())

    @property
    def recent(self) -> Activity:
        """Return the latest readings that have enough requests. Some engines count tokens only when a request ends."""
        sums = list(accumulate(reversed(self._recent))) or [Activity()]
        return next((each for each in sums if each.requests >= decay.FEWEST_REQUESTS), sums[-1])

    @property
    def is_idle(self) -> bool:
        """Say whether nothing has run since the reading before. Without a gauge, a long request may be running."""
        last = self._recent[-1] if self._recent else Activity()
        return bool(last.gauged) and not (last.running or last.waiting or last.requests or last.output_tokens)

    @property
    def test(self) -> decay.DecayTest | None:
        return self.tests.get(self.log.uptimes[-1]) if self.log.uptimes else None

    def decayed(self, since_s: float = 0) -> list[Uptime]:
        return [each for each, test in self.tests.items() if test.has_decayed and each.last.time_s >= since_s]

    @property
    def deployed(self) -> Activity:
        return sum((each.activity for each in self.log.as_deployed), Activity())

    @property
    def useful_positions(self) -> int | None:
        """Return how many draft tokens are accepted more than hardly ever, or None if too few steps were seen."""
        shares = self.deployed.acceptance_by_position if self.deployed.verify_steps >= _FEWEST_STEPS else []
        return sum(share >= HARDLY_EVER for share in shares) if shares else None

    @property
    def lengths_to_try(self) -> list[int]:
        """Go one past the last useful position, or two past the deployed length if all of it is useful."""
        useful, length = self.useful_positions, len(self.deployed.accepted_by_position)
        if useful is None:
            return list(range(1, 6))
        return sorted({*range(1, useful + (2 if useful < length else 3)), length})


def usual_loads(servers: Iterable[WatchedServer]) -> list[int]:
    """Return a light, the middle and a heavy number of requests on one server, of the readings that had any."""
    seen = sum((server.loads for server in servers), Counter[int]())
    if not (sizes := sorted(size for size in seen if size)):
        return []
    shares = np.cumsum([seen[size] for size in sizes])
    return sorted({sizes[place] for place in np.searchsorted(shares / shares[-1], _USUAL_LOADS)})


def watched_servers(readings: Callable[[], Iterable[Reading]], more: Iterable[str] = ()) -> dict[str, WatchedServer]:
    """The servers share the allowance for false alarms."""
    urls = dict.fromkeys(each.url for each in readings()) | dict.fromkeys(more)
    servers = {url: WatchedServer(url, decide.WATCH_ODDS * len(urls)) for url in urls}
    for reading in readings():
        if reading.url in servers:  # A watch that is running may have added one since the first pass.
            servers[reading.url].add(reading)
    return servers
