"""Judge whether greedy speculation changed the output, from the parity passes of a job and its baseline.

In bfloat16 even two baselines differ, at tokens that were nearly tied. So only the first difference of a prompt counts,
and only if the baseline was sure of its token there.
"""

import math
from collections import Counter
from typing import Literal

import msgspec

NEAR_TIE = 0.3
"""This gap in logprob and the rule for failing are those of TensorRT-LLM's Kimi K3 test."""
_FEWEST_TO_FAIL = 2
_SHARE_TO_FAIL = 0.25

Parity = Literal["pass", "warn", "fail"]
Kind = Literal["identical", "near_ties", "divergences"]
_WORDS: dict[Kind, str] = {"near_ties": "differ at a near-tie", "divergences": "really differ"}


class Output(msgspec.Struct):
    token_ids: list[int]
    finish_reason: str | None
    candidates: list[list[tuple[int | None, float | None]]] | None = None
    """Candidates are None if they were not asked for, and empty if they did not come."""


class ParityPass(msgspec.Struct):
    together: dict[str, Output] = {}
    """All prompts were sent at once."""
    reference: dict[str, Output] = {}
    """A baseline sends these one at a time, with logprobs."""
    error: str | None = None


class ParityDetail(msgspec.Struct):
    summary: str = ""
    prompts: int | msgspec.UnsetType = msgspec.UNSET
    identical: int | msgspec.UnsetType = msgspec.UNSET
    near_ties: int | msgspec.UnsetType = msgspec.UNSET
    divergences: int | msgspec.UnsetType = msgspec.UNSET
    baseline_self_agreement: float | msgspec.UnsetType | None = msgspec.UNSET


def judge_parity(own: ParityPass, base: ParityPass) -> tuple[Parity | None, ParityDetail]:
    """Missing data is never a pass. A request that went wrong says nothing of the output, and gives no verdict."""
    if error := own.error or base.error:
        return None, ParityDetail(f"not checked, as the {'job' if own.error else 'baseline'}'s pass failed: {error}")
    if fault := _fault(own, base):
        return "fail", ParityDetail(fault)
    counts, itself = _compare(base.reference, own.together), _compare(base.reference, base.together)
    real, diverging = counts["divergences"], counts["divergences"] + counts["near_ties"]
    summary = f"{_summary(counts)}; the baseline against itself: {_summary(itself)}"
    agreement = itself["identical"] / itself.total() if itself else None
    detail = ParityDetail(summary, counts.total(), counts["identical"], counts["near_ties"], real, agreement)
    fails = real >= _FEWEST_TO_FAIL and real > _SHARE_TO_FAIL * diverging
    return "fail" if fails else "warn" if real else "pass", detail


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


def _compare(reference: dict[str, Output], outputs: dict[str, Output]) -> Counter[Kind]:
    return Counter(_kind(reference[prompt], output) for prompt, output in outputs.items() if prompt in reference)


def _kind(reference: Output, output: Output) -> Kind:
    expected, found = reference.token_ids, output.token_ids
    if expected == found:
        return "identical"
    common = min(len(expected), len(found))
    at = next((n for n in range(common) if expected[n] != found[n]), common)
    # Some engines leave the stop token out, so a reply that stops is the only shorter one that may be a near-tie.
    if at == len(expected) or (at == len(found) and not (found and output.finish_reason == "stop")):
        return "divergences"
    candidates = [(token, logprob) for token, logprob in (reference.candidates or [])[at] if logprob is not None]
    ranked = [*sorted((logprob for _, logprob in candidates), reverse=True), -math.inf, -math.inf]
    other = ranked[1]
    if at < len(found) and all(token is not None for token, _ in candidates):
        other = dict(candidates).get(found[at], -math.inf)  # A tie excuses only a token that took part in it.
    return "near_ties" if ranked[0] - other <= NEAR_TIE + 1e-9 else "divergences"


def _summary(counts: Counter[Kind]) -> str:
    others = [f"{counts[kind]} {words}" for kind, words in _WORDS.items() if counts[kind]]
    return ", ".join([f"{counts['identical']} of {counts.total()} identical", *others])
