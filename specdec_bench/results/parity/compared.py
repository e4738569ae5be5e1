"""Compare greedy replies with the baseline's, where the engine cannot score them.

Two healthy replies part at some near-tie and then have nothing in common. So the figure is how often replies part for
each token that they still share, and a fault must far exceed what rounding does.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtri

from specdec_bench.results.parity.evidence import ALPHA, HASH_DIGITS, POWER, HashedReply, Judged, ParityDetail, one_in
from specdec_bench.results.parity.onset import KINDS, add_onset

_LEAST_ALLOWED, _TIMES_THE_CONTROL, _FEWEST_TOKENS = 0.02, 3, 32


class _Pair(NamedTuple):
    reply: HashedReply
    shared: float
    """The two have about this many tokens in common."""
    parts: bool
    blur: float
    """They part within this many tokens after those."""


def judge_compared(own: Sequence[HashedReply], base: Sequence[HashedReply], control: tuple[int, int]) -> Judged | None:
    """In the `control`, healthy replies parted that often within that many tokens. None means too few to tell."""
    pairs = list(_pairs(own, base))
    allowed = max(_LEAST_ALLOWED, _TIMES_THE_CONTROL * (control[0] + 1) / max(control[1], _FEWEST_TOKENS))
    groups = [pairs, *([pair for pair in pairs if getattr(pair.reply, kind)] for kind in KINDS)]
    groups = [group for group in groups if group is pairs or 0 < len(group) < len(pairs)]
    p_value, start = min(_likeliest_start(group, allowed) for group in groups)
    fails = p_value * len(groups) < ALPHA
    detectable = _detectable(pairs, allowed, ALPHA / len(groups))
    if not (fails or detectable):
        return None
    parted, tokens = sum(pair.parts for pair in pairs), round(sum(pair.shared + pair.blur for pair in pairs))
    summary = f"{len(pairs) - parted} of {len(pairs)} timed replies equal the baseline's"
    detail = ParityDetail(summary, len(pairs), len(pairs) - parted, method="compared", tokens_checked=tokens)
    detail.wrong_share, detail.baseline_wrong_share = parted / max(tokens, 1), control[0] / max(control[1], 1)
    if detectable:
        detail.detectable_share = detectable
    if fails:
        detail.summary += ", and the others diverge from it more abruptly than rounding explains"
        later = [pair for pair in pairs if pair.shared >= start]
        add_onset(detail, [(pair.reply, round(pair.shared) if pair.parts else None) for pair in later])
        first = next(pair for pair in later if pair.parts and round(pair.shared) + 1 == detail.begins_at)
        detail.example = f"Prompt {first.reply.prompt_id!r}, turn {first.reply.turn + 1}, from that token on"
    elif detectable:
        detail.summary += f". Comparing would have found {one_in(detectable)}"
    return Judged("fail" if fails else "pass", detail)


def _pairs(own: Sequence[HashedReply], base: Sequence[HashedReply]) -> Iterator[_Pair]:
    """A later turn counts only after equal ones, since its prompt has them."""
    theirs = {(each.prompt_id, each.lap, each.turn): each.hashes for each in base}
    equal: set[tuple[str, int, int]] = set()
    for reply in sorted(own, key=lambda each: each.turn):
        key = reply.prompt_id, reply.lap, reply.turn
        if key not in theirs or (reply.turn and (*key[:2], reply.turn - 1) not in equal):
            continue
        if reply.hashes == theirs[key]:
            equal.add(key)
            yield _Pair(reply, reply.tokens, False, 0)
            continue
        digits = next((n for n, (a, b) in enumerate(zip(reply.hashes, theirs[key], strict=False)) if a != b), None)
        blocks = (min(len(reply.hashes), len(theirs[key])) if digits is None else digits) // HASH_DIGITS
        size = reply.tokens * HASH_DIGITS / len(reply.hashes)
        yield _Pair(reply, blocks * size, True, size)


def _likeliest_start(pairs: Sequence[_Pair], allowed: float) -> tuple[float, float]:
    """Return a p-value and a place. Each place where a reply parts is tried as the start of a fault (Bonferroni)."""
    starts, ends = [pair.shared for pair in pairs if pair.parts], np.array([pair.shared + pair.blur for pair in pairs])

    def p_value(start: float) -> float:
        parted, tokens = sum(place >= start for place in starts), np.maximum(ends - start, 0).sum()
        return len(starts) * float(gammainc(parted, allowed * tokens))

    return min(((p_value(start), start) for start in starts), default=(1.0, 0.0))


def _detectable(pairs: Sequence[_Pair], allowed: float, alpha: float) -> float | None:
    """Return the share of faulty tokens at which enough replies part, and early enough, even with bad luck."""
    lengths = np.array([pair.reply.tokens for pair in pairs])
    blur = sum(pair.reply.tokens * HASH_DIGITS / len(pair.reply.hashes) for pair in pairs) / 2
    for share in np.geomspace(allowed, 1, 40).tolist() if allowed < 1 else []:
        chances = 1 - np.exp(-share * lengths)
        if (parted := chances.sum() - ndtri(POWER) * math.sqrt((chances * (1 - chances)).sum())) >= 1:
            tokens = min(gammaincinv(chances.sum(), POWER) / share + blur, lengths.sum())
            if parted * gammainc(parted, allowed * tokens) < alpha:
                return float(share)
    return None
