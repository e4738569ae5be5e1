"""How well the stretches of a job agree on the time of a step, which shows how steady its machine was."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from specdec_bench.measure.steady import tokens_so_far
from specdec_bench.results.records import STRETCHES, JobRecord
from specdec_bench.traffic.reply import Reply

_FEWEST_STEPS = 3
_MOST_CHUNKS = 100_000
SAME_STEP_MS = 0.2
"""Some servers send each token of a step as an event of its own."""
_BUSY = 0.7
_SLOW, _STANDS_OUT = 0.05, 4
"""A slow spell is this much slower than the usual stretch, and this many times as far from it as the others are."""


def step_times(job: JobRecord, good: Sequence[Reply]) -> NDArray[np.float64]:
    """Return each stretch's pace on the log scale, less what its batch and context explain. A tiny job has none.

    A slow spell shows both in the median gap between chunks and in the time per token. The first also moves when a
    busy server merges steps into one chunk, and the second with acceptance, so the one that agrees better is taken.
    """
    sampled = good[:: math.ceil(sum(len(reply.chunk_ms) for reply in good) / _MOST_CHUNKS)]
    ends_s = np.concatenate([reply.sent_s + np.asarray(reply.chunk_ms)[1:] / 1000 for reply in sampled])
    gaps_ms = np.concatenate([np.diff(reply.chunk_ms) for reply in sampled])
    tokens = np.concatenate([np.diff(tokens_so_far(reply)) for reply in sampled])
    kept = gaps_ms > SAME_STEP_MS
    if job.has_steady_stretch:
        start_s = min(reply.sent_s for reply in good) + (job.steady_start_s or 0)
        kept &= (ends_s >= start_s) & (ends_s <= start_s + (job.steady_s or 0))
    order = np.flatnonzero(kept)[np.argsort(ends_s[kept])]
    if len(order) < STRETCHES * _FEWEST_STEPS:
        return np.empty(0)
    gaps_ms, tokens, loads = gaps_ms[order], np.maximum(tokens[order], 1), _load_at(ends_s[order], good)
    by_gap, by_token = gaps_ms / _expected(gaps_ms, loads), tokens * _expected(gaps_ms / tokens, loads)
    stretches = np.array_split(np.arange(len(order)), STRETCHES)
    paces = np.log([(np.median(by_gap[each]), gaps_ms[each].sum() / by_token[each].sum()) for each in stretches])
    return np.asarray(paces[:, paces.std(axis=0).argmin()])


def _load_at(times_s: NDArray[np.float64], good: Sequence[Reply]) -> NDArray[np.float64]:
    """Return how many requests were decoding at each time, and how many tokens their prompts had."""
    edges_s = np.array([reply.sent_s + reply.chunk_ms[end] / 1000 for end in (0, -1) for reply in good])
    sizes, order = np.array([(1, reply.prompt_tokens or 0) for reply in good], dtype=float), np.argsort(edges_s)
    totals = np.concatenate([sizes, -sizes])[order].cumsum(axis=0)
    return np.asarray(totals[np.maximum(np.searchsorted(edges_s[order], times_s - 1e-6) - 1, 0)])


def _expected(steps_ms: NDArray[np.float64], loads: NDArray[np.float64]) -> NDArray[np.float64]:
    """A load that hardly changes explains nothing, and could only fit a slow spell by chance."""
    usual_ms, changing = float(np.median(steps_ms)), loads[:, loads.std(axis=0) > 0.2 * loads.mean(axis=0)]
    terms = np.column_stack([np.ones(len(loads)), changing])
    line = np.linalg.lstsq(terms, np.minimum(steps_ms, 3 * usual_ms), rcond=None)[0]
    return np.asarray(np.maximum(terms @ line, usual_ms / 10))


def waits_for_host(job: JobRecord) -> bool:
    """Such launches vary by far more than further requests or a second try could take away."""
    return job.gpu_utilization is not None and job.gpu_utilization < _BUSY and not job.request_rate


def has_slow_spell(stretches: NDArray[np.float64]) -> bool:
    """Where all stretches scatter, the machine is unsteady, and a second try would be no better."""
    apart = stretches - np.median(stretches) if len(stretches) else np.zeros(1)
    return bool(apart.max() > max(_SLOW, _STANDS_OUT * np.median(np.abs(apart))))
