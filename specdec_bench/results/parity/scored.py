"""Judge the replies that the target has scored. The baseline's, scored alike, show what rounding alone does."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammainc, gammaincinv, stdtr, stdtrit

from specdec_bench.results.parity.evidence import ALPHA, POWER, Judged, Parity, ParityDetail, ScoredReply, one_in
from specdec_bench.results.parity.onset import add_onset

_WARN_ALPHA, _SHIFT_ALPHA, _CONTROL_ALPHA = 0.01, 0.0001, 0.02
_LEAST_RATIO, _LEAST_SHARE = 2, 0.0005
_LEAST_SHIFTS = {"first_choices": 0.01, "surprise": 0.02}
"""The two sides run other kernels, so enough tokens would prove some harmless difference. A fault must exceed these."""
_GROSS_GAP, _FEWEST_ABSURD = 2.0, 3
_SHAPED_DISPERSION = 4

Replies = Sequence[ScoredReply]


class _Shift(NamedTuple):
    value: float
    error: float
    freedom: float
    least: float

    @property
    def is_proven(self) -> bool:
        return abs(self.value) >= self.least and stdtr(self.freedom, -abs(self.value) / self.error) < _SHIFT_ALPHA

    @property
    def detectable(self) -> float:
        proven = max(self.least, -stdtrit(self.freedom, _SHIFT_ALPHA) * self.error)
        return float(proven + stdtrit(self.freedom, POWER) * self.error)


def judge_scored(own: Replies, base: Replies) -> Judged:
    (wrong, tokens), (base_wrong, base_tokens) = _counts(own), _counts(base)
    shaped = [each for each in own if each.shaped]
    dispersion = max(_dispersion(base), _dispersion(shaped), _SHAPED_DISPERSION if shaped else 1)
    to_fail, to_warn = (_fewest(tokens, base_wrong, base_tokens, dispersion, alpha) for alpha in (ALPHA, _WARN_ALPHA))
    first, surprise = (_shift(own, base, name) for name in _LEAST_SHIFTS)
    gross = max(_GROSS_GAP, 2 * max(each.worst_gap for each in base))
    has_gross = any(each.worst_gap > gross for each in own if each.wrong and not each.shaped)
    long_shots = _too_many_long_shots(own, base)
    is_shifted = long_shots or any(shift.is_proven for shift in (first, surprise) if shift)
    # Rounding that reached an absurd token would make many more wrong by less, and the baseline's too.
    absurd = sum(each.absurd for each in own if not (each.shaped or base_wrong))
    fails = wrong >= to_fail or is_shifted or absurd >= max(_FEWEST_ABSURD, _LEAST_SHARE * tokens)
    parity: Parity = "fail" if fails else "warn" if wrong >= to_warn or has_gross else "pass"

    summary = (
        f"{wrong:,} of {tokens:,} scored tokens are wrong, against {base_wrong:,} of the baseline's {base_tokens:,}"
    )
    kinds = Counter("wrong" if each.wrong else "tied" if each.near_ties else "same" for each in own)
    detail = ParityDetail(summary, len(own), method="scored", tokens_checked=tokens)
    detail.wrong_share, detail.baseline_wrong_share = wrong / tokens, base_wrong / base_tokens
    if not any(each.sampled for each in own):
        detail.identical, detail.near_ties, detail.divergences = kinds["same"], kinds["tied"], kinds["wrong"]
        detail.baseline_self_agreement = sum(not (each.wrong or each.near_ties) for each in base) / len(base)
    share = float(gammaincinv(to_fail / dispersion, POWER)) * dispersion / tokens - base_wrong / base_tokens
    if to_fail <= tokens:
        detail.detectable_share = min(share, 1.0)
    elif parity == "pass":
        return Judged(None, ParityDetail(f"{tokens:,} scored tokens are too few to show any fault", method="none"))
    if any(each.cut for each in own):
        detail.scored_up_to = max(each.tokens for each in own)
    if first and surprise:
        detail.first_choice_shift, detail.detectable_shift = first.value, first.detectable
        detail.summary += f"; the share of the target's first choices differs by {100 * first.value:+.1f} points"
        if surprise.is_proven:
            detail.summary += f", and the mean logprob by {-surprise.value:+.2f}"
    if long_shots:
        detail.summary += f"; {long_shots}"
    if parity == "pass":
        detail.summary += f". Scoring would have found {one_in(min(share, 1.0))}"
    elif wrong >= to_warn or has_gross:
        add_onset(detail, [(each, each.first_wrong) for each in own])
        if example := max(own, key=lambda each: (bool(each.wrong), each.worst_gap)).example:
            detail.example = example
    return Judged(parity, detail)


def _counts(replies: Replies) -> tuple[int, int]:
    return sum(each.wrong for each in replies), sum(each.tokens for each in replies)


def _dispersion(replies: Replies) -> float:
    """Return the variance of the count of wrong tokens over Poisson's, since they may crowd into a few replies."""
    wrong, tokens = _counts(replies)
    if not wrong or len(replies) < 2:
        return 1.0
    squares = sum((each.wrong - each.tokens * wrong / tokens) ** 2 for each in replies)
    return squares / wrong * len(replies) / (len(replies) - 1)


def _fewest(tokens: int, base_wrong: int, base_tokens: int, dispersion: float, alpha: float) -> int:
    """Return how many wrong tokens are significantly more than the baseline's, by the binomial test of two rates."""
    counts = np.arange(1, tokens + 1)
    p_values = betainc(counts / dispersion, base_wrong / dispersion + 1, tokens / (tokens + base_tokens))
    enough = (p_values < alpha) & (counts / tokens >= max(_LEAST_SHARE, _LEAST_RATIO * base_wrong / base_tokens))
    return int(counts[enough].min(initial=tokens + 1))


def _too_many_long_shots(own: Replies, base: Replies) -> str | None:
    """Unverified drafts show first as unlikely tokens. Their expected number is known, so the control only confirms."""
    (found, expected), (base_found, base_expected) = (
        np.sum([(0, 0), *(each.long_shots for each in side if not each.shaped)], axis=0) for side in (own, base)
    )
    if not (expected and base_expected) or found < _LEAST_RATIO * expected * max(1, base_found / base_expected):
        return None
    against_control = betainc(found, base_found + 1, expected / (expected + base_expected))
    if gammainc(found, expected) >= _SHIFT_ALPHA or against_control >= _CONTROL_ALPHA:
        return None
    return f"{found:,.0f} tokens had a chance under 1%, where exact sampling would give about {expected:,.0f}"


def _shift(own: Replies, base: Replies, name: str) -> _Shift | None:
    """Return the difference for each token. What is left after the expected value is independent from token to token.

    Where replies differ more than that explains, their own variance counts. For shaped ones, nothing else is known.
    """
    sides = [[each for each in side if getattr(each, name)[1]] for side in (own, base)]
    is_shaped, fewest = any(each.shaped for side in sides for each in side), min(map(len, sides))
    if fewest < 1 + is_shaped:
        return None
    means, variance = [], 0.0
    for side in sides:
        sums, variances, tokens = np.array([(*getattr(each, name), each.tokens) for each in side]).T
        means.append(mean := sums.sum() / tokens.sum())
        between = ((sums - mean * tokens) ** 2).sum() * len(side) / (len(side) - 1) if len(side) > 1 else 0
        variance += max(variances.sum(), between) / tokens.sum() ** 2
    freedom = fewest - 1 if is_shaped else math.inf
    return _Shift(float(means[0] - means[1]), math.sqrt(variance), freedom, _LEAST_SHIFTS[name])
