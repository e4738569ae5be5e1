"""Whether an engine keeps up with a request rate. A backlog need not be long to show that it does not.

A backlog is either a queue, or a batch that gets slower as it grows. Each gives the most that the engine can finish.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from specdec_bench.results.limits import RequestTimes, Times
from specdec_bench.results.records import JobRecord

_FEWEST_IN_A_QUEUE, _FEWEST_IN_A_BATCH = 4, 24
_SHORTFALL = 0.98
_BATCH_DOUBT = 2.5
"""What a batch shows is off by up to this, over the root of the number of requests."""
_MOMENTS = 48
_SLOWDOWN = 1.1

Delivered = Callable[[Times], Times]
"""It gives the tokens that had arrived by each of these times."""


def add_keeping_up(job: JobRecord, times: RequestTimes, delivered: Delivered | None = None) -> None:
    """Without the times of the tokens, only a queue can be seen."""
    if job.request_rate and job.tokens_per_s and job.output_tokens:
        job.request_rate_reached = job.tokens_per_s / job.output_tokens * times.conversations
    if job.request_rate and times.conversations > _FEWEST_IN_A_QUEUE:
        job.service_rate = service_rate_below(job.request_rate, times, delivered)
        job.keeps_up = job.service_rate is None


def service_rate_below(rate: float, times: RequestTimes, delivered: Delivered | None = None) -> float | None:
    """Return the most conversations a second that the engine could finish, if that is clearly less than the rate."""
    sent_s, ttft_ms, e2e_ms = (each[times.good] for each in (times.start_s, times.ttft_ms, times.e2e_ms))
    found = [_from_queue(sent_s, sent_s + ttft_ms / 1000)]
    if delivered and len(sent_s) >= _FEWEST_IN_A_BATCH:
        tokens_per_s = _from_batch(sent_s, sent_s + e2e_ms / 1000, delivered)
        found.append((tokens_per_s / times.output_tokens[times.good].mean(), _BATCH_DOUBT / math.sqrt(len(sent_s))))
    own = ((float(most * times.conversations / len(sent_s)), doubt) for most, doubt in found)
    return min((most for most, doubt in own if most * (1 + doubt) < _SHORTFALL * rate), default=None)


def _from_queue(sent_s: Times, first_s: Times) -> tuple[float, float]:
    """While requests wait, first tokens come as fast as the engine can take requests on. Return that, and its doubt.

    In a queue, each waits about as long as the one before. That tells it from prompts that only differ in length.
    """
    waits_s, order = (first_s - sent_s)[np.argsort(sent_s)], np.argsort(first_s)
    waited = sent_s[order][1:] + waits_s.min() < first_s[order][:-1]
    gaps_s = np.diff(first_s[order])[waited]
    if len(gaps_s) < max(_FEWEST_IN_A_QUEUE, len(sent_s) / 3) or gaps_s.sum() < 1e-6:
        return math.inf, 0
    ranks, scatter = waits_s.argsort().argsort(), gaps_s.std() / gaps_s.mean()
    if scatter > 0.2 and np.corrcoef(ranks[1:], ranks[:-1])[0, 1] < max(0.6, 3 / math.sqrt(len(ranks))):
        return math.inf, 0
    return float(1 / gaps_s.mean()), float(scatter / math.sqrt(len(gaps_s)) / 2)


def _from_batch(sent_s: Times, ended_s: Times, delivered: Delivered) -> float:
    """By Little's law, a token takes the number in flight over the tokens per second.

    Each further request in flight adds to that time, and this is the time in which the engine makes a token at best.
    Only the time of the arrivals counts, since steps are faster once no prefill interrupts them.
    """
    edges_s = np.linspace(min(ended_s.min(), np.quantile(sent_s, 0.2)), sent_s.max(), _MOMENTS + 1)
    if (span_s := edges_s[1] - edges_s[0]) <= 0:
        return math.inf
    in_flight = np.diff([np.sum(np.clip(edge_s, sent_s, ended_s) - sent_s) for edge_s in edges_s]) / span_s
    tokens_per_s, order = np.diff(delivered(edges_s)) / span_s, np.argsort(in_flight)
    (few, slow), (many, fast) = ((in_flight[half].mean(), tokens_per_s[half].mean()) for half in np.split(order, 2))
    # Where the larger batch makes fewer tokens, prefills are holding it up, and that shows in the queue.
    if not (fast > slow > 0 and many / fast > _SLOWDOWN * few / slow):
        return math.inf
    return float(max(fast, (many - few) / (many / fast - few / slow)))


def is_overloaded(jobs: Sequence[JobRecord]) -> bool:
    return bool(jobs) and 2 * sum(job.keeps_up is False for job in jobs) >= len(jobs)
