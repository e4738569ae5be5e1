"""Sum up the target's scores of one reply, in the few numbers that are stored."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from specdec_bench.cells.schema import Sampling
from specdec_bench.engines.protocol import SCORED_CANDIDATES, TokenScore
from specdec_bench.results.parity.evidence import NEAR_TIE, ScoredReply, largest_gap

_COLDEST = 0.3
"""Below this temperature, rounding moves the probabilities too much to expect anything of them."""
_MOST_SURPRISE = 5.0
"""The cap keeps a rare token from outweighing the rest, so that a sum is close to normal."""
_LONG_SHOT = 0.01
_ABSURD_GAP = 5.0
_CONTEXT_TOKENS = 12


def add_scores(reply: ScoredReply, token_ids: Sequence[int], scores: Sequence[TokenScore], sampling: Sampling) -> None:
    gaps = np.array([each.likeliest[0][1] - each.logprob for each in scores])
    is_wrong = gaps > largest_gap(sampling.temperature)
    if sampling.temperature:
        is_wrong |= _is_left_out(scores, sampling)
    wrong = np.flatnonzero(is_wrong).tolist()
    reply.tokens, reply.wrong, reply.sampled = len(scores), len(wrong), bool(sampling.temperature)
    reply.worst_gap = round(float(gaps.max()), 3)
    if not reply.sampled:
        reply.near_ties, reply.absurd = int((gaps > 0).sum()) - len(wrong), int((gaps > _ABSURD_GAP).sum())
    elif sampling.temperature >= _COLDEST:
        _add_sampling(reply, token_ids, scores, sampling)
    if wrong:
        reply.first_wrong, place = wrong[0], max(wrong, key=gaps.__getitem__)
        before, found = "".join(each.text for each in scores[:place][-_CONTEXT_TOKENS:]), scores[place]
        reply.example = (
            f"Prompt {reply.prompt_id!r}, turn {reply.turn + 1}, token {place + 1}: after {before!r} came "
            f"{found.text!r}, whose logprob is {gaps[place]:.1f} below that of {found.likeliest_text!r}"
        )


def _likeliest(scores: Sequence[TokenScore]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the ids and the logprobs, with a row for each place."""
    unknown = [(-1, -np.inf)] * SCORED_CANDIDATES
    table = np.array([(each.likeliest + unknown)[:SCORED_CANDIDATES] for each in scores])
    return table[..., 0], table[..., 1]


def _is_left_out(scores: Sequence[TokenScore], sampling: Sampling) -> NDArray[np.bool_]:
    """Say which tokens top-k, top-p or min-p rules out, even if rounding has lowered them by a near-tie."""
    logprobs, heat = _likeliest(scores)[1], sampling.temperature
    own, first = np.array([[each.logprob + NEAR_TIE] for each in scores]), logprobs[:, :1]
    is_ahead, weights = logprobs > own, np.exp((logprobs - first) / heat)
    left_out = np.exp(np.minimum(own - first, 0)[:, 0] / heat) < sampling.min_p
    if sampling.top_k > 0:
        left_out |= is_ahead.sum(axis=1) >= sampling.top_k
    if sampling.top_p < 1 and heat <= 1:
        # The unlisted tokens weigh most if each is as likely as the last listed one.
        unlisted = np.maximum(1 - np.exp(logprobs).sum(axis=1), 0) / np.exp(first[:, 0])
        behind = (weights * ~is_ahead).sum(axis=1) + unlisted * weights[:, -1] ** (1 - heat)
        ahead = (weights * is_ahead).sum(axis=1) * np.exp(-NEAR_TIE / heat)
        left_out |= ahead > sampling.top_p * (ahead + behind)
    return np.asarray(left_out)


def _add_sampling(
    reply: ScoredReply, token_ids: Sequence[int], scores: Sequence[TokenScore], sampling: Sampling
) -> None:
    """Given that a token is one of the likeliest, their logprobs alone say how an exact sampler chooses among them.

    Top-p is applied to those few as if they were all, which leaves out every token that the sampler may have left out.
    """
    ids, logprobs = (table[:, : max(sampling.top_k, 0) or None] for table in _likeliest(scores))
    weights = np.exp((logprobs - logprobs[:, :1]) / sampling.temperature)
    before = (weights.cumsum(axis=1) - weights) / weights.sum(axis=1, keepdims=True)
    weights *= (before < sampling.top_p) & (weights >= sampling.min_p)
    drawn = (ids == np.array(token_ids[: len(scores)])[:, None]) & (weights > 0)
    weights, drawn = weights[drawn.any(axis=1)], drawn[drawn.any(axis=1)]
    chances = weights / weights.sum(axis=1, keepdims=True)
    found = []
    for values in (weights == 1, -np.log(np.maximum(chances, np.exp(-_MOST_SURPRISE)))):
        centred = values - (chances * values).sum(axis=1, keepdims=True)
        found.append((round(float(centred[drawn].sum()), 4), round(float((chances * centred**2).sum()), 4)))
    reply.first_choices, reply.surprise = found
    is_long_shot = chances < _LONG_SHOT
    reply.long_shots = int(is_long_shot[drawn].sum()), round(float(chances[is_long_shot].sum()), 4)
