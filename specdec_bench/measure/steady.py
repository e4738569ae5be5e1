"""Find the stretch of a job in which its load was fully on, and what each reply did in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specdec_bench.machine.telemetry import GpuReadings
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply

_LIGHT_LOAD = 2
"""With fewer requests than this in flight on average, there is no ramp to leave out."""


def add_steady_figures(job: JobRecord, replies: Sequence[Reply], gpu: GpuReadings) -> None:
    sent_s, ended_s = np.array([(reply.sent_s, reply.ended_s) for reply in replies]).T
    times_s = np.concatenate([ended_s, sent_s])
    order = np.argsort(times_s, kind="stable")
    in_flight = np.cumsum(np.repeat([-1, 1], len(replies))[order])
    job.concurrency_peak = int(in_flight.max())
    if not job.request_rate:
        full = np.flatnonzero(in_flight == job.concurrency_peak)
        start_s, end_s = times_s[order[full[0]]], times_s[order[full[-1] + 1]]
    elif (job.concurrency_mean or 0) < _LIGHT_LOAD:
        start_s, end_s = sent_s.min(), ended_s.max()
    else:
        arrivals_s = [reply.sent_s for reply in replies if not reply.turn]
        start_s, end_s = ended_s.min(), max(arrivals_s)
    job.steady_start_s, job.steady_s = float(start_s - sent_s.min()), float(max(0, end_s - start_s))
    if job.steady_s:
        tokens = sum(_add_overlap(reply, start_s, end_s) for reply in replies if not reply.error)
        job.steady_tokens_per_s, job.steady_energy_j = tokens / job.steady_s, gpu.energy_between_j(start_s, end_s)


def tokens_so_far(reply: Reply) -> NDArray[Any]:
    """Return the total at each chunk. Chunks of unknown size are taken to be equal."""
    sizes_known = sum(reply.chunk_tokens) == reply.tokens
    return np.cumsum(reply.chunk_tokens) if sizes_known else np.linspace(1, reply.tokens, len(reply.chunk_ms))


def _add_overlap(reply: Reply, start_s: float, end_s: float) -> float:
    """Return the reply's tokens in the stretch, its first included. A step that crosses an edge counts in part."""
    edges_ms = (np.array([start_s, end_s]) - reply.sent_s) * 1000
    so_far = tokens_so_far(reply)
    so_far[0] = 1
    reply.steady_tokens = float(np.ptp(np.interp(edges_ms, reply.chunk_ms, so_far)))
    reply.steady_ms = float(np.ptp(np.clip(edges_ms, reply.chunk_ms[0], reply.chunk_ms[-1])))
    first_chunk = 1 if len(reply.chunk_ms) > 1 else reply.tokens
    return reply.steady_tokens + (first_chunk if edges_ms[0] <= reply.chunk_ms[0] <= edges_ms[1] else 0)
