"""A job's timed replies with the requests that they answered, in the order in which they are checked."""

import hashlib
import itertools
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from specdec_bench.digests import seed_from
from specdec_bench.engines.protocol import Request
from specdec_bench.grouping import grouped
from specdec_bench.planning.model import Job
from specdec_bench.results.parity.evidence import HASH_DIGITS, HashedReply
from specdec_bench.traffic.dialogue import Dialogue
from specdec_bench.traffic.reply import Reply
from specdec_bench.workloads.conversation import Conversation

_BLOCK_BYTES, _MOST_BLOCKS, _MOST_HASHED = 16, 1024, 128


@dataclass(frozen=True)
class Exchange:
    dialogue: Dialogue
    conversation: Conversation
    earlier: Sequence[Reply]
    reply: Reply
    batched: bool

    @cached_property
    def request(self) -> Request:
        """Its salt is new, so that nothing of the timed job's cache is read again."""
        conversation = replace(self.conversation, lap=self.reply.lap)
        return self.dialogue.request(conversation, [each.text.decode() for each in self.earlier])

    @property
    def labels(self) -> dict[str, Any]:
        own = {name: getattr(self.reply, name) for name in ("prompt_id", "turn", "lap", "tokens")}
        return own | {"cached": bool(self.reply.cached_tokens), "batched": self.batched}


def exchanges(job: Job, conversations: Sequence[Conversation], replies: Sequence[Reply]) -> list[Exchange]:
    """Return the good ones, in a shuffled order that a job shares with its baseline. Repeats start elsewhere."""
    by_id, dialogue = (
        {each.prompt_id: each for each in conversations},
        Dialogue(job, job.sampling, secrets.token_hex(16)),
    )
    sent_s, ended_s = np.sort([(reply.sent_s, reply.ended_s) for reply in replies], axis=0).T
    found = []
    for turns in grouped(replies, lambda reply: (reply.prompt_id, reply.lap)).values():
        for reply in (reply for reply in turns if not reply.error):
            middle_s = (reply.sent_s + reply.ended_s) / 2
            running = int(sent_s.searchsorted(middle_s, "right") - ended_s.searchsorted(middle_s))
            found.append(Exchange(dialogue, by_id[reply.prompt_id], turns[: reply.turn], reply, running > 1))
    return sorted(found, key=lambda each: (each.reply.lap, seed_from(job.seed, job.repeat, each.reply.prompt_id)))


def by_turns_of_kind(found: Sequence[Exchange]) -> Iterator[Exchange]:
    """The longest reply comes first. Then each kind of request takes its turn, so that a small sample has them all."""
    longest = max(found, key=lambda each: each.reply.tokens)
    ordered = [longest, *(each for each in found if each is not longest)]
    kinds = grouped(ordered, lambda each: (bool(each.reply.cached_tokens), each.batched))
    yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds.values())))


def hashed_replies(found: Sequence[Exchange]) -> list[HashedReply]:
    """Text is hashed, since some engines stream no token ids."""
    hashed = []
    for each in (each for each in found[:_MOST_HASHED] if not each.request.sampling.temperature):
        reply, key = each.reply, hashlib.blake2b(repr((each.conversation.turns, each.conversation.system)).encode())
        text = reply.reasoning + reply.text + "".join(itertools.chain(*reply.calls)).encode()
        starts, digits = range(0, len(text), _BLOCK_BYTES), []
        for start in starts[:_MOST_BLOCKS]:
            key.update(text[start : start + _BLOCK_BYTES])
            digits.append(key.hexdigest()[:HASH_DIGITS])
        if digits:
            hashed.append(HashedReply(**each.labels, hashes="".join(digits)))
            hashed[-1].tokens = round(reply.tokens * len(digits) / len(starts))
    return hashed
