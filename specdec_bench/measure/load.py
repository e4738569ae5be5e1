"""Send conversations at a fixed concurrency, or as Poisson arrivals."""

import asyncio
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from specdec_bench.measure.client import Client
from specdec_bench.measure.dialogue import Dialogue
from specdec_bench.measure.reply import Reply
from specdec_bench.measure.server import Server
from specdec_bench.workloads.conversation import Conversation

_FAILURES_IN_A_ROW = 16


def arrival_times_s(rate: float, count: int, seed: int) -> list[float]:
    """A Poisson process whose first request is at 0."""
    generator = random.Random(seed)
    return [0.0, *itertools.accumulate(generator.expovariate(rate) for _ in range(count - 1))]


@dataclass
class Traffic:
    """One pass over some conversations. It goes on after failed requests while the engine lives."""

    server: Server
    dialogue: Dialogue
    on_reply: Callable[[int], None] = lambda count: None
    replies: list[Reply] = field(default_factory=list)
    gave_up: str | None = None

    def __post_init__(self) -> None:
        self._client = Client(self.server.address, self.server.engine.decode, self.dialogue.job.workload.timeout_s)
        self._failures_in_a_row = self._in_flight = self._peak = self._ended = 0

    async def at_concurrency(self, conversations: Sequence[Conversation], slots: int) -> None:
        async def fill_slot(queue: Iterator[Conversation]) -> None:
            for conversation in queue:
                await self._converse(conversation)

        queue, slots = iter(conversations), min(slots, len(conversations))
        try:
            await self._client.prepare(slots)
            async with asyncio.TaskGroup() as group:
                for _ in range(slots):
                    group.create_task(fill_slot(queue))
        finally:
            self._client.close()

    async def at_rate(self, conversations: Sequence[Conversation], rate: float, seed: int) -> None:
        times_s = arrival_times_s(rate, len(conversations), seed)
        try:
            await self._client.prepare(min(math.ceil(rate), len(conversations)))
            start_s = perf_counter()
            async with asyncio.TaskGroup() as group:
                for conversation, time_s in zip(conversations, times_s, strict=True):
                    # Against the start, not the last arrival, so that delays do not add up.
                    await asyncio.sleep(start_s + time_s - perf_counter())
                    if self.gave_up:
                        break
                    group.create_task(self._converse(conversation))
        finally:
            self._client.close()

    async def _converse(self, conversation: Conversation) -> None:
        said: list[str] = []
        for turn in range(len(conversation.turns)):
            if self.gave_up:
                return
            request = self.dialogue.request(conversation, said)
            reply = Reply(conversation.prompt_id, turn, conversation.category, request.seed)
            self.replies.append(reply)
            self._in_flight += 1
            self._peak = max(self._peak, self._in_flight)
            await self._client.send(*self.server.engine.encode(self.server.served, request), reply)
            self._in_flight -= 1
            self._ended += 1
            self._fail_if_shortened(reply)
            self.on_reply(self._ended)
            if reply.error:
                await self._consider_giving_up(reply)
                return  # The later turns would lack their history.
            self._failures_in_a_row = 0
            said.append(reply.text.decode())

    def _fail_if_shortened(self, reply: Reply) -> None:
        wanted, limit = self.dialogue.sampling.max_tokens, self.server.served.max_seq_len
        needed = (reply.prompt_tokens or 0) + wanted
        if not reply.error and reply.finish_reason == "length" and reply.tokens < wanted and needed > (limit or 0):
            cause = f"the context{f' of {limit} tokens' if limit else ''} cut the reply at {reply.tokens} of {wanted}"
            reply.error = f"{cause}. Raise engine.max_seq_len to {needed}"

    async def _consider_giving_up(self, reply: Reply) -> None:
        self._failures_in_a_row += 1
        # One hiccup can fail everything in flight, so it takes two such rounds.
        if self._failures_in_a_row >= max(_FAILURES_IN_A_ROW, 2 * self._peak):
            self.gave_up = self.gave_up or f"gave up after {self._failures_in_a_row} failures in a row: {reply.error}"
        if death := await self.server.death():
            self.gave_up = death
