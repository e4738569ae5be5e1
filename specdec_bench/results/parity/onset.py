"""Say where a fault begins: at which token, and in which kind of request."""

from collections.abc import Sequence

from specdec_bench.results.parity.evidence import ParityDetail, TimedReply

KINDS = {"cached": "requests with cache hits", "batched": "requests that ran in a batch"}
_STRAYS = 0.1
"""This share of the faulty replies may be rounding's."""
_CHANCE = 0.05


def add_onset(detail: ParityDetail, replies: Sequence[tuple[TimedReply, int | None]]) -> None:
    """Each reply comes with the place of its first fault, counted from 0."""
    if not (places := sorted(place for _, place in replies if place is not None)):
        return
    start = places[int(_STRAYS * len(places))]
    long_enough = [(reply, place is not None) for reply, place in replies if reply.tokens > start]
    detail.begins_at, detail.only_in = start + 1, [kind for kind in KINDS if _is_only_in(kind, long_enough)]
    where = "".join(f", only in {KINDS[kind]}" for kind in detail.only_in)
    detail.summary += f". It begins at about token {detail.begins_at:,} of a reply{where}"


def _is_only_in(kind: str, replies: Sequence[tuple[TimedReply, bool]]) -> bool:
    inside, outside = ([bad for reply, bad in replies if getattr(reply, kind) == side] for side in (True, False))
    if not (any(inside) and outside) or sum(outside) > _STRAYS * sum(inside):
        return False
    return (1 - sum(inside) / len(inside)) ** (len(outside) - sum(outside)) < _CHANCE
