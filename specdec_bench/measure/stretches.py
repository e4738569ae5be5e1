"""How well the stretches of a job agree on the time of a step, which shows how steady its machine was."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply

_STRETCHES, _FEWEST_STEPS = 6, 3
_MOST_REPLIES = 2000
_SAME_STEP_MS = 0.2
"""Some servers send each token of a step as an event of its own."""
_SLOW, _STANDS_OUT = 0.05, 4
"""A slow spell is this much slower than the usual stretch, and this many times as far from it as the others are."""


def step_times(job: JobRecord, good: Sequence[Reply]) -> NDArray[np.float64]:
    """Return each stretch's median step on the log scale, less what its batch and context explain.

    A job that has too few steps has no stretches.
    """
    sampled = good[:: -(-len(good) // _MOST_REPLIES)]
    ends_s = np.concatenate([reply.sent_s + np.asarray(reply.chunk_ms)[1:] / 1000 for reply in sampled])
    steps_ms = np.concatenate([np.diff(reply.chunk_ms) for reply in sampled])
    kept = steps_ms > _SAME_STEP_MS
    if job.has_steady_stretch:
        start_s = min(reply.sent_s for reply in good) + (job.steady_start_s or 0)
        kept &= (ends_s >= start_s) & (ends_s <= start_s + (job.steady_s or 0))
    order = np.flatnonzero(kept)[np.argsort(ends_s[kept])]
    if len(order) < _STRETCHES * _FEWEST_STEPS:
        return np.empty(0)
    ratios = steps_ms[order] / _expected_ms(steps_ms[order], _load_at(ends_s[order], good))
    return np.log([np.median(stretch) for stretch in np.array_split(ratios, _STRETCHES)])


def _load_at(times_s: NDArray[np.float64], good: Sequence[Reply]) -> NDArray[np.float64]:
    """Return how many requests were decoding at each time, and how many tokens their prompts had."""
    edges_s = np.array([reply.sent_s + reply.chunk_ms[end] / 1000 for end in (0, -1) for reply in good])
    sizes, order = np.array([(1, reply.prompt_tokens or 0) for reply in good], dtype=float), np.argsort(edges_s)
    totals = np.concatenate([sizes, -sizes])[order].cumsum(axis=0)
    return np.asarray(totals[np.maximum(np.searchsorted(edges_s[order], times_s - 1e-6) - 1, 0)])


def _expected_ms(steps_ms: NDArray[np.float64], loads: NDArray[np.float64]) -> NDArray[np.float64]:
    """A load that hardly changes explains nothing, and could only fit a slow spell by chance."""
    usual_ms, changing = float(np.median(steps_ms)), loads[:, loads.std(axis=0) > 0.2 * loads.mean(axis=0)]
    terms = np.column_stack([np.ones(len(loads)), changing])
    line = np.linalg.lstsq(terms, np.minimum(steps_ms, 3 * usual_ms), rcond=None)[0]
    return np.asarray(np.maximum(terms @ line, usual_ms / 10))


def has_slow_spell(stretches: NDArray[np.float64]) -> bool:
    """Where all stretches scatter, the machine is unsteady, and a second try would be no better."""
    apart = stretches - np.median(stretches) if len(stretches) else np.zeros(1)
    return bool(apart.max() > max(_SLOW, _STANDS_OUT * np.median(np.abs(apart))))
