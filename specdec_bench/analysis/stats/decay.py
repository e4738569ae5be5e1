"""Weigh again and again whether tokens per step have fallen since a server's start, in constant memory.

Requests differ, and the kind of traffic wanders, both by unknown amounts. So the likelihood of the blocks of traffic is
averaged over those, once with a fall and once without. Unlike a p-value, that Bayes factor may be looked at repeatedly.
"""

import math
from dataclasses import dataclass

import numpy as np

from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate, Floats

FEWEST_BLOCKS, FEWEST_REQUESTS = 16, 10
"""A block has at least this many finished requests, and as many as were running, so that blocks share few."""
_MOST_BLOCKS, _DAY_S = 32, 86_400
_BRIEF_SHARE, _BRIEF_S = 1 / 16, 1800
"""A level that holds for less than both this share of the watch and this long is a burst of other traffic."""
_SCATTERS, _LEAST_SCATTER = np.array([0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.1, 1.35]), 0.2
"""Chance moves a block by one of these shares of how its neighbours differ, over the root of its steps."""
_WANDERS, _MEMORIES_S = np.array([0, 0.01, 0.02, 0.04, 0.08]), np.array([100.0, 600.0, 3600.0])
"""The kind of traffic moves tokens per step by one of these deviations, with one of these correlation times."""
_USUAL_CHANGE = 0.2
_TIME_CONSTANTS = np.array([100, 1 / 2, 1 / 6, 1 / 16, 1 / 48, 1 / 144])
"""A gradual fall is exponential, with one of these shares of the watch. The first makes it a straight line."""


@dataclass(frozen=True)
class Decay:
    early: float
    late: float
    """Both are tokens per step."""
    ratio: Estimate


class DecayTest:
    def __init__(self, odds: float) -> None:
        """A fall must fit `odds` times as well as none. Under a day that bar is higher, as decay has had less time."""
        self._odds, self._edges_s = odds, [0.0]
        self._blocks: list[tuple[float, float]] = []
        self._open = (0.0, 0.0, 0.0, 0.0)
        self.latest: Decay | None = None
        """This is None until there are enough blocks."""
        self.has_decayed = False
        self.recoveries = 0
        """Decay lasts until a restart, so a fall that ends by itself was a change of traffic."""

    def add(self, tokens: float, steps: float, requests: float, running: float, duration_s: float) -> None:
        if not (steps or self._open[1] or self._blocks):
            return
        tokens, steps, requests, duration_s = self._open = (
            self._open[0] + tokens,
            self._open[1] + steps,
            self._open[2] + requests,
            self._open[3] + max(duration_s, 1e-3),
        )
        is_long_enough = duration_s >= _brief_s(self._edges_s[-1]) / 2
        if not (tokens and steps and requests >= max(FEWEST_REQUESTS, running) and is_long_enough):
            return
        self._blocks.append((tokens, steps))
        self._edges_s.append(self._edges_s[-1] + duration_s)
        self._open = (0.0, 0.0, 0.0, 0.0)
        if len(self._blocks) > _MOST_BLOCKS:
            self._join_two()
        if len(self._blocks) >= FEWEST_BLOCKS:
            self._look()

    def _join_two(self) -> None:
        """Blocks stay short at both ends, so that a week's watch still knows its first hour, and its last."""
        angles = np.arccos(1 - 2 * np.array(self._edges_s) / self._edges_s[-1])
        place = int(np.argmin(angles[2:] - angles[:-2]))
        (tokens, steps), (more_tokens, more_steps) = self._blocks[place : place + 2]
        self._blocks[place : place + 2] = [(tokens + more_tokens, steps + more_steps)]
        del self._edges_s[place + 1]

    def _look(self) -> None:
        (tokens, steps), edges_s = np.transpose(self._blocks), np.array(self._edges_s)
        log_odds, fall, change = _weigh(np.log(tokens / steps), steps, edges_s)
        lately = (edges_s[1:] > edges_s[-1] - span_s for span_s in (_brief_s(edges_s[-1]), edges_s[-1] / 8))
        late = min(tokens[part].sum() / steps[part].sum() for part in lately)
        needed = self._odds * max(1, _DAY_S / edges_s[-1])
        if max(late, fall.late) > decide.DECAYED * fall.early:
            self.has_decayed, self.recoveries = False, self.recoveries + self.has_decayed
        elif fall.ratio.value < decide.LARGE_DECAY and log_odds > math.log(needed):
            self.has_decayed = True
        self.latest = fall if self.has_decayed else change


def _brief_s(watched_s: float) -> float:
    return min(_BRIEF_S, _BRIEF_SHARE * watched_s)


def _shapes(edges_s: Floats) -> tuple[Floats, Floats]:
    """Return a column for each way to go from 0 to 1, and its prior. Gradual and sudden ways have half of that each."""
    watched_s, brief_s, widths_s = edges_s[-1], _brief_s(edges_s[-1]), np.diff(edges_s)
    constants_s = np.unique(np.maximum(_TIME_CONSTANTS * watched_s, brief_s))
    gradual = np.diff(np.expm1(-edges_s[:, None] / constants_s), axis=0) * constants_s / widths_s[:, None]
    gradual = (gradual - gradual[0]) / (gradual[-1] - gradual[0])
    moments_s = edges_s[(edges_s >= brief_s) & (edges_s <= watched_s - brief_s)]
    kinds = [each for each in (gradual, 1.0 * (edges_s[1:, None] > moments_s)) if each.size]
    return np.hstack(kinds), np.hstack([np.full(each.shape[1], 1 / each.shape[1] / len(kinds)) for each in kinds])


def _wander(edges_s: Floats) -> Floats:
    """Return the covariance of the blocks' means of a unit Ornstein-Uhlenbeck process, for each correlation time."""
    edges = edges_s / _MEMORIES_S[:, None]
    apart, widths = abs(edges[:, :, None] - edges[:, None, :]), np.diff(edges)
    sums = -np.diff(np.diff(np.expm1(-apart) + apart, axis=1), axis=2)
    return np.asarray(sums / widths[:, :, None] / widths[:, None, :])


def _weigh(paces: Floats, steps: Floats, edges_s: Floats) -> tuple[float, Decay, Decay]:
    """Return the log of the Bayes factor for a fall, the fall if there is one, and the change in either direction.

    Each kind of noise and each shape make one generalised least-squares fit, which the wander's eigenvectors simplify.
    """
    (shapes, priors), roots, centre = _shapes(edges_s), np.sqrt(steps), paces.mean()
    sizes, vectors = np.linalg.eigh(_wander(edges_s) * np.outer(roots, roots))
    columns = vectors.swapaxes(1, 2) @ (roots[:, None] * np.column_stack([np.ones_like(paces), paces - centre, shapes]))
    scatter = math.sqrt(np.mean(np.diff(paces) ** 2 / (1 / steps[1:] + 1 / steps[:-1]))) + _LEAST_SCATTER
    variances = (scatter * _SCATTERS[:, None, None]) ** 2 + _WANDERS[:, None] ** 2 * sizes.clip(0)[:, None, None, :]
    weights = 1 / variances.reshape(len(sizes), -1, len(paces))
    one, y, x = columns[..., :1], columns[..., 1:2], columns[..., 2:]
    total = weights @ (one * one)
    mean_y, mean_x = weights @ (one * y) / total, weights @ (one * x) / total
    misfit = weights @ (y * y) - total * mean_y**2
    steady = -(misfit + np.log(total) - np.log(weights).sum(axis=2, keepdims=True)) / 2
    precision = weights @ (x * x) - total * mean_x**2 + _USUAL_CHANGE**-2
    change = (weights @ (x * y) - total * mean_x * mean_y) / precision
    score, start = change * np.sqrt(precision), centre + mean_y - change * mean_x
    changed = steady + np.log(priors / _USUAL_CHANGE) + (score**2 - np.log(precision)) / 2
    fallen = changed + math.log(2) - np.maximum(score, 0) ** 2 / 2

    def averaged(likelihoods: Floats) -> Decay:
        shares = np.exp(likelihoods - _log_sum(likelihoods))
        early, mean = math.exp((shares * start).sum()), float((shares * change).sum())
        error = math.sqrt((shares * ((change - mean) ** 2 + 1 / precision)).sum())
        return Decay(early, early * math.exp(mean), Estimate(math.exp(mean), error, len(paces) - 2))

    return _log_sum(fallen) - _log_sum(steady), averaged(fallen), averaged(changed)


def _log_sum(logs: Floats) -> float:
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
