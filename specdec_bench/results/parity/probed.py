"""Judge the short greedy replies that a job and its baseline gave again, where the engine cannot score the timed ones.

In bfloat16 even two baselines differ, at tokens that were nearly tied. So only the first difference of a prompt counts,
and only if the baseline was sure of its token there.
"""

import math
from collections import Counter
from typing import Literal

from specdec_bench.results.parity.evidence import NEAR_TIE, Judged, Output, ParityDetail, ParityPass

_FEWEST_TO_FAIL = 2
_SHARE_TO_FAIL = 0.25
"""The rule for failing is that of TensorRT-LLM's Kimi K3 test, but for what the baseline does by itself."""

Kind = Literal["identical", "near_ties", "divergences"]
_WORDS: dict[Kind, str] = {"near_ties": "diverged at a near-tie", "divergences": "diverged with no near-tie"}


def judge_probed(own: ParityPass, base: ParityPass) -> Judged:
    if fault := _fault(own, base):
        return Judged("fail", ParityDetail(fault))
    counts, itself = _compare(base, own), _compare(base, base)
    real, diverging = counts["divergences"], counts["divergences"] + counts["near_ties"]
    summary = f"{_summary(counts)}; the baseline against itself: {_summary(itself)}"
    agreement = itself["identical"] / itself.total() if itself else None
    detail = ParityDetail(summary, counts.total(), counts["identical"], counts["near_ties"], real, agreement)
    fails = real >= _FEWEST_TO_FAIL * (1 + itself["divergences"]) and real > _SHARE_TO_FAIL * diverging
    return Judged("fail" if fails else "warn" if real else "pass", detail)


def healthy_partings(own: ParityPass, base: ParityPass) -> tuple[int, int]:
    """Return how often replies part by rounding alone, and within how many tokens."""
    if base.scored:
        return sum(each.wrong + each.near_ties for each in base.scored), sum(each.tokens for each in base.scored)
    if _fault(own, base):
        return 0, 0
    itself = _compare(base, base)
    sides = (_compare(base, own)["near_ties"], own), (itself.total() - itself["identical"], base)
    found = [
        (
            count,
            sum(_shared(base.reference[name], each) for name, each in side.together.items() if name in base.reference),
        )
        for count, side in sides
    ]
    return max(found, key=lambda each: each[0] / max(each[1], 1))


def _shared(reference: Output, output: Output) -> int:
    pairs = list(zip(reference.token_ids, output.token_ids, strict=False))
    return next((n for n, (expected, found) in enumerate(pairs) if expected != found), len(pairs))


def _fault(own: ParityPass, base: ParityPass) -> str | None:
    if not own.together.keys() & base.reference.keys():
        return "the two passes have no prompt in common"
    for output in base.reference.values():
        if output.candidates is None:
            return "the baseline was not asked for logprobs"
        if not output.token_ids or len(output.candidates) != len(output.token_ids) or not all(output.candidates):
            filled = sum(map(bool, output.candidates))
            return f"the baseline was asked for logprobs, but gave them for {filled} of {len(output.token_ids)} tokens"
    return None


def _compare(base: ParityPass, other: ParityPass) -> Counter[Kind]:
    """Where the baseline parts from itself at wider gaps than usual, a near-tie reaches twice as far as those."""
    tie = max([NEAR_TIE, *(2 * gap for gap in _gaps(base, base) if gap and gap < math.inf)]) + 1e-9
    return Counter(
        "identical" if gap is None else "near_ties" if gap <= tie else "divergences" for gap in _gaps(base, other)
    )


def _gaps(base: ParityPass, other: ParityPass) -> list[float | None]:
    return [_gap(base.reference[name], output) for name, output in other.together.items() if name in base.reference]


def _gap(reference: Output, output: Output) -> float | None:
    """Return by how much the baseline preferred its own token where the two part, or None if they never do."""
    expected, found = reference.token_ids, output.token_ids
    if expected == found:
        return None
    at = _shared(reference, output)
    # Some engines leave the stop token out, so a reply that stops is the only shorter one that may be a near-tie.
    if at == len(expected) or (at == len(found) and not (found and output.finish_reason == "stop")):
        return math.inf
    candidates = [(token, logprob) for token, logprob in (reference.candidates or [])[at] if logprob is not None]
    ranked = [*sorted((logprob for _, logprob in candidates), reverse=True), -math.inf, -math.inf]
    other = ranked[1]
    if at < len(found) and all(token is not None for token, _ in candidates):
        other = dict(candidates).get(found[at], -math.inf)  # A tie excuses only a token that took part in it.
    return ranked[0] - other


def _summary(counts: Counter[Kind]) -> str:
    others = [f"{counts[kind]} {words}" for kind, words in _WORDS.items() if counts[kind]]
    return ", ".join([f"{counts['identical']} of {counts.total()} identical", *others])
