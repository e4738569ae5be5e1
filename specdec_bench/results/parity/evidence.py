"""What a launch stores for the parity check, and the verdict's figures. Only an example holds text."""

import math
from typing import Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

NEAR_TIE = 0.3
"""This gap in logprob is that of TensorRT-LLM's Kimi K3 test."""
_FAR = 14
"""Sampling draws a token that is this far below the first choice about a millionth as often."""
ALPHA = 0.001
"""Each job of a run is tested, and a false alarm bars a good setting."""
POWER = 0.95
HASH_DIGITS = 4

Parity = Literal["pass", "warn", "fail"]


def largest_gap(temperature: float) -> float:
    """A token is wrong if its logprob is further than this below that of the target's first choice."""
    return NEAR_TIE + _FAR * temperature


class TimedReply(msgspec.Struct, kw_only=True, omit_defaults=True):
    prompt_id: str
    turn: int = 0
    lap: int = 0
    tokens: int
    cached: bool = False
    batched: bool = False
    """Other requests were running beside it."""


class ScoredReply(TimedReply, kw_only=True, omit_defaults=True):
    """The target has scored the reply's first `tokens` tokens."""

    sampled: bool = False
    cut: bool = False
    """The rest of the reply did not fit in the memory."""
    shaped: bool = False
    """A penalty or another field moved the logits, which scores do not show."""
    wrong: int = 0
    absurd: int = 0
    """These are the wrong tokens of a greedy reply that the target all but rules out."""
    first_wrong: int | None = None
    near_ties: int = 0
    worst_gap: float = 0.0
    first_choices: tuple[float, float] = (0.0, 0.0)
    surprise: tuple[float, float] = (0.0, 0.0)
    """Each is a sum over sampled tokens, less what exact sampling would give, and the variance of that."""
    long_shots: tuple[int, float] = (0, 0.0)
    """This many sampled tokens had a chance under 1%, and exact sampling would give this many."""
    example: str | None = None


class HashedReply(TimedReply, kw_only=True, omit_defaults=True):
    hashes: str
    """Each few bytes of a greedy reply have a hash, keyed by the prompt."""


class Output(msgspec.Struct):
    token_ids: list[int]
    finish_reason: str | None
    candidates: list[list[tuple[int | None, float | None]]] | None = None
    """Candidates are None if they were not asked for, and empty if they did not come."""


class ParityPass(msgspec.Struct):
    together: dict[str, Output] = {}
    """Where no reply is scored, some prompts are sent again, all at once."""
    reference: dict[str, Output] = {}
    """A baseline also sends them one at a time, with logprobs."""
    error: str | None = None
    scored: list[ScoredReply] = []
    unscored: dict[str, int] = {}
    """Each reason kept this many replies from being scored, or from being scored to their end."""
    hashed: list[HashedReply] = []
    marks: dict[str, bool | None] = {}
    """Each marked reply is right, wrong, or cut off by its limit of tokens."""


class Marks(msgspec.Struct, frozen=True):
    """The counts are of the questions that both sides answered to the end."""

    pairs: float
    baseline_right: float
    gained: float
    lost: float
    cut: float
    baseline_cut: float


class ParityDetail(msgspec.Struct):
    summary: str = ""
    prompts: int | UnsetType = UNSET
    identical: int | UnsetType = UNSET
    near_ties: int | UnsetType = UNSET
    divergences: int | UnsetType = UNSET
    baseline_self_agreement: float | UnsetType | None = UNSET
    method: Literal["scored", "compared", "none"] | UnsetType = UNSET
    """It is unset if the check broke off, or if only prompts that were sent again were compared."""
    tokens_checked: int | UnsetType = UNSET
    wrong_share: float | UnsetType = UNSET
    baseline_wrong_share: float | UnsetType = UNSET
    detectable_share: float | UnsetType = UNSET
    """A fault in this share of the tokens would have been found."""
    scored_up_to: int | UnsetType = UNSET
    """Longer replies were scored only up to this token."""
    first_choice_shift: float | UnsetType = UNSET
    detectable_shift: float | UnsetType = UNSET
    begins_at: int | UnsetType = UNSET
    only_in: list[str] | UnsetType = UNSET
    example: str | UnsetType = UNSET
    lossy: bool | UnsetType = UNSET
    """The setting is lossy on purpose, and its tokens show it."""
    marks: Marks | UnsetType = UNSET


class Judged(NamedTuple):
    parity: Parity | None
    detail: ParityDetail


def one_in(share: float) -> str:
    """Name a fault that is at least as common as this share."""
    tokens = math.floor(float(f"{1 / share:.2g}"))
    return f"1 wrong token in {tokens:,}" if tokens > 1 else "only a fault that affects nearly every token"
