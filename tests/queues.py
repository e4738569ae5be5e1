"""Simulated servers whose true capacity is known. Shared by the tests and scripts/benchmarks/capacity.py."""

import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from specdec_bench.capacity.backlog import add_keeping_up, service_rate_below
from specdec_bench.cells.schema import Limits
from specdec_bench.results.limits import RequestTimes, add_attainment
from specdec_bench.traffic.leaving import hopeless
from tests.simulated_runner import Simulation, replies_at
from tests.simulation import Noise


@dataclass(frozen=True)
class Batcher:
    """Continuous batching: a step costs a fixed time, a time for each request, and the prefills that it admits."""

    step_ms: float
    request_ms: float
    prefill_ms: float
    slots: int = 256
    tokens: int = 200
    tokens_per_step: float = 1.0
    spread: float = 0.4
    """Of the logarithm of prompts' and replies' lengths."""

    def slowed(self, factor):
        return replace(self, **{name: getattr(self, name) * factor for name in ("step_ms", "request_ms", "prefill_ms")})

    def serve(self, random, limits, duration_s, rate=None, concurrency=None, count=None, leaves=True):
        """Returns the times, whether the client left early, and the tokens by time. A `count` is of plain Poisson."""
        if rate:
            gaps = random.exponential(1 / rate, count or max(1, round(rate * duration_s)))
            due = list((np.cumsum(gaps) - gaps[0]) * (1 if count else duration_s / gaps.sum()))
        planned, due, opened = (len(due), deque(due), 0) if rate else (0, deque([0.0]), 1)
        rows, waiting, running, now, step, misses, left = [], deque(), [], 0.0, 0, 0, False
        sizes = (
            each
            for _ in itertools.count()
            for each in random.lognormal(-(self.spread**2) / 2, self.spread, (512, 2)).tolist()
        )
        ttft_ms, tpot_ms, e2e_ms = (getattr(limits, name) or math.inf for name in ("ttft_ms", "tpot_ms", "e2e_ms"))
        end_s, made = math.inf, [(0.0, 0.0)]
        while due or waiting or running:
            now = now if waiting or running else max(now, due[0])
            while due and due[0] <= now:
                waiting.append(due.popleft())
            admitted, prefill_ms = [], 0.0
            while waiting and len(running) + len(admitted) < self.slots and prefill_ms < 8 * self.prefill_ms + 1:
                prompt, reply = next(sizes)
                admitted.append((waiting.popleft(), max(2, round(self.tokens * reply))))
                prefill_ms += self.prefill_ms * prompt
            step_s, steps = (self.step_ms + self.request_ms * len(running) + prefill_ms) / 1000, 1
            if not admitted and opened == (concurrency or 0):  # Nothing changes until a reply ends or a request comes.
                steps = min(running[0][0] - step, math.ceil((due[0] - now) / step_s) if due else math.inf)
            tokens = made[-1][1] + steps * len(running) * self.tokens_per_step + len(admitted)
            made += [(now, made[-1][1]), (now + steps * step_s, tokens)]
            now, step = now + steps * step_s, step + steps
            for sent, tokens in admitted:
                heapq.heappush(running, (step + math.ceil((tokens - 1) / self.tokens_per_step), sent, now, tokens))
                misses += (now - sent) * 1000 > ttft_ms
            while running and running[0][0] <= step:
                _, sent, first, tokens = heapq.heappop(running)
                rows.append((0, sent, (first - sent) * 1000, (now - sent) * 1000, tokens))
                late = (now - first) * 1000 / (tokens - 1) > tpot_ms or rows[-1][3] > e2e_ms
                misses += late and rows[-1][2] <= ttft_ms
                if concurrency and now < end_s and not left:
                    due.appendleft(now)
            # As in the product, slots open over the length of one reply.
            while opened < (concurrency or 0) and opened <= concurrency * step * self.tokens_per_step / self.tokens:
                due, opened = deque(due if left else [*due, now]), opened + 1
            end_s = min(end_s, now + duration_s) if opened == concurrency else end_s
            expected = (
                planned if rate else (len(rows) + len(running) + len(waiting)) * min(end_s, now + duration_s) / now
            )
            if leaves and due and hopeless(limits, misses, len(waiting) if rate else 0, expected):
                due, left = deque(), True
        return RequestTimes(*np.array(rows).T), left, lambda times_s: np.interp(times_s, *np.array(made).T)


@dataclass(frozen=True)
class Case:
    server: Batcher
    limits: Limits
    key: str = "request_rate"


TOKENS_PER_STEP = [1, 1.83, 2.43, 2.88, 3.24, 3.46, 3.62, 3.71]
CHAT = Limits(ttft_ms=500, tpot_ms=30)
_SERVERS = {
    "bound by TPOT": (Batcher(8, 0.15, 12), CHAT),
    "bound by its slots": (Batcher(10, 0.02, 5, slots=32), CHAT),
    "bound by prefills": (Batcher(8, 0.05, 70, tokens=60), Limits(ttft_ms=1500, attainment=0.9)),
    "small and fast": (Batcher(2, 0.02, 1, slots=128, tokens=100), Limits(ttft_ms=200, tpot_ms=10)),
    "slow": (Batcher(25, 3, 60, slots=16, tokens=50), Limits(e2e_ms=6000, attainment=0.95)),
}
CASES = {(name, key): Case(*each, key) for key in ("request_rate", "concurrency") for name, each in _SERVERS.items()}


SATURATING = {
    "one at a time": (Batcher(5, 0, 280, slots=1, tokens=11, spread=0.01), 1 / 0.335),
    "16 slots": (Batcher(10, 0, 0, slots=16, tokens=100), 16),
    "a batch that slows": (Batcher(8, 0.15, 12, slots=1024), 1000 / (200 * 0.15 + 12)),
    "long prefills": (Batcher(8, 0.05, 70, tokens=60), 1000 / (60 * 0.05 + 70 + 8 / 8)),
}
"""Each server, with the most requests that it can finish in a second."""


def alarms(server, rate, count, trials):
    """The share of jobs that are marked as unable to keep up."""
    random = np.random.default_rng(0)
    jobs = (server.serve(random, Limits(ttft_ms=1e9), 0, rate=rate, count=count) for _ in range(trials))
    return np.mean([bool(service_rate_below(rate, times, delivered)) for times, _, delivered in jobs])


@cache
def true_capacity(case):
    """Bisects over jobs of about 30,000 requests, with plain Poisson arrivals and no part of the product's search."""
    low, high = 0.1, 2000
    while high / low > 1.004 and (case.key == "request_rate" or int(high) > int(low)):
        load, random = math.sqrt(low * high), np.random.default_rng(0)
        if case.key == "request_rate":
            timings, left, _ = case.server.serve(random, case.limits, 0, rate=load, count=30_000)
        else:
            server, slots = case.server, max(1, int(load))
            batch = min(slots, server.slots)
            each_ms = server.prefill_ms + (server.step_ms / batch + server.request_ms) * server.tokens
            timings, left, _ = server.serve(
                random, case.limits, 30 * each_ms / server.tokens_per_step, concurrency=slots
            )
        share = np.mean(timings.limit_ratios(case.limits) <= 1)
        low, high = (load, high) if share >= case.limits.attainment and not left else (low, load)
    return low if case.key == "request_rate" else int(low)


ALIKE = Noise()


class Site(Simulation):
    """Every launch searches for its capacity. `cases` has one for each draft length, and for 0."""

    def __init__(self, cases, seed=0, duration_s=60, noise=ALIKE):
        super().__init__(noise, np.random.default_rng(seed))
        self.cases, self.duration_s = cases, duration_s

    def cell(self):
        workload = {self.cases[0].key: "search", "search_max": 1000, "duration_s": self.duration_s}
        own = {"workload": workload, "limits": self.cases[0].limits.model_dump(exclude_none=True)}
        return [length for length in self.cases if length], 100, own

    def measure(self, job, record, prompt_ids, slowness):
        server = self.cases[record.draft_length].server.slowed(slowness)
        size = {"rate": job.load.request_rate, "concurrency": job.load.concurrency}
        times, left, delivered = server.serve(self.random, job.limits, job.load.duration_s, **size)
        replies = replies_at(record, times, prompt_ids)
        record.left_early, record.tokens_per_step = left, float(server.tokens_per_step)
        record.acceptance_by_position = np.diff(TOKENS_PER_STEP[: record.draft_length + 1]).tolist() or None
        add_attainment(record, times)
        add_keeping_up(record, times, delivered)
        return replies

    def answer(self):
        [row] = self.results.recommend().to_dict("records")
        return row


def speculating(case, length):
    """Each draft token adds 4% to a step's fixed time and 45% to each request's. Acceptance is Kimi-K2.5's."""
    server, tokens = case.server, TOKENS_PER_STEP[length]
    costs = {"step_ms": server.step_ms * (1 + 0.04 * length), "request_ms": server.request_ms * (1 + 0.45 * length)}
    return replace(case, server=replace(server, tokens_per_step=tokens, **costs))


def trial(case, seed, repeats=1, **conditions):
    """Returns the errors of two capacities, the probes of each launch, and whether three intervals hold."""
    site = Site({0: case, 3: speculating(case, 3)}, seed, **conditions).grid(repeats)
    truths = np.array([true_capacity(each) for each in site.cases.values()])
    table = site.results.capacity().set_index("draft_length")
    figures = [(0, "capacity", truths[0]), (3, "capacity", truths[1]), (3, "capacity_gain", truths[1] / truths[0])]
    held = [table.at[k, f"{name}_low"] <= truth <= table.at[k, f"{name}_high"] for k, name, truth in figures]
    return table.loc[[0, 3], "capacity"].to_numpy() / truths - 1, site.ran.groupby("launch_id").size().tolist(), held
