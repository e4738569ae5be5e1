"""Every threshold of a decision, and the one test behind "proven". Each test is one-sided."""

import math
from collections.abc import Sequence
from dataclasses import replace

from scipy.special import stdtrit

from specdec_bench.analysis.stats.estimate import CONFIDENCE, Estimate

ALPHA = (1 - CONFIDENCE) / 2
"""A single estimate passes at this level exactly when its interval clears the bound."""
EARLY_ALPHA = 0.005
"""Testing after every round raises the false-positive rate, so stopping early needs this level."""
TREND_ALPHA, LIKELY_TREND_ALPHA = 0.05, 0.005
SIDE_ALPHA = 0.005
"""A gate's main test, at `ALPHA`, is of the speculative jobs together. The others have this level."""
FAILURES_ALPHA, VALIDITY_ALPHA = 0.05, 0.01
"""Sampling alone moves the share of valid replies, so that test is the stricter."""
WORTH_HAVING = 1.03
"""The answer is "off" only if every choice is proven to be below this speed-up. A change from today's must reach it."""
NEAR_BEST = 0.99
"""Within this share of the best speed, the shortest draft wins."""
MATCHES, MATCH_FLOOR = 0.97, 0.90
"""One setting matches another if its estimate is at least the first share of that, and is proven above the second."""
OPEN_CHANCE = 0.1
"""Rounds go on while the chance is above this that another choice beats the leader by a gain worth having."""
LIKELY, UNLIKELY = 1 / 3, 0.02
"""A calm search launches a further length that has the first chance of that, or with rough costs the second."""
ROUGH = 0.55
"""Costs count as rough once the measurements have raised the chance that they scatter or jump to this."""
OUT_OF_REACH = 3
"""Rounds give a load up if "off" and two lengths or more all take this many times a limit."""
ERRORS_TO_PROVE = 2.2 + 0.84
"""An interval reaches about 2.2 standard errors. With 0.84 more, it clears its bound four times in five."""
NOISY = 0.04
"""A cause that makes launches deviate by this much is named beside an answer in doubt."""
ALLOWED_LOSS = 0.05
"""This is the gates' default threshold."""
DECAYED, DECAY_ALPHA = 0.97, 0.005
"""In a soak, tokens per step have decayed if they are proven to be below this share of their start."""
LARGE_DECAY, WATCH_ODDS = 0.95, 20
"""Live traffic wanders, so a watch needs a fall to below this share, with this Bayes factor after a day."""


def proven_above(estimates: Sequence[Estimate], bound: float = 1.0, alpha: float = ALPHA) -> list[bool]:
    """Say which are above the bound, by Benjamini and Hochberg's test, which allows for how many were tried."""
    p_values = [estimate.p_above(bound) for estimate in estimates]
    if len(p_values) > 1:
        from scipy.stats import false_discovery_control  # It takes half a second to import.

        p_values = false_discovery_control(p_values).tolist()
    return [p < alpha for p in p_values]


def is_above(estimate: Estimate | None, bound: float = 1.0, alpha: float = ALPHA) -> bool:
    return estimate is not None and proven_above([estimate], bound, alpha)[0]


def is_below(estimate: Estimate | None, bound: float = 1.0, alpha: float = ALPHA) -> bool:
    return is_above(estimate and estimate.inverse, 1 / bound, alpha)


def has_no_gain(estimate: Estimate) -> bool:
    return is_below(estimate, WORTH_HAVING)


def matches(estimate: Estimate) -> bool:
    return estimate.value >= MATCHES and is_above(estimate, MATCH_FLOOR)


def has_more_faults(ours: tuple[int, int], theirs: tuple[int, int], alpha: float) -> bool:
    """Each side has its faults and its requests. Counts take Fisher's exact test."""
    if not ours[0]:
        return False
    from scipy.stats import fisher_exact

    table = [[faults, sent - faults] for faults, sent in (ours, theirs)]
    return bool(fisher_exact(table, alternative="greater").pvalue < alpha)


def as_best_of(estimate: Estimate, count: int) -> Estimate:
    """The best of several close figures was probably lucky, so its lower end must hold for all of them (Bonferroni).

    A gain that is proven stays so.
    """
    more = (stdtrit(estimate.freedom, 1 - ALPHA / count) - stdtrit(estimate.freedom, 1 - ALPHA)) * estimate.error
    most = math.log(estimate.low) if estimate.low > 1 else math.inf
    return replace(estimate, below=estimate.below + min(more, most)) if more > 0 else estimate
