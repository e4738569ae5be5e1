"""Start slots one after another, so that replies of equal length do not move in waves.

In a wave no prefill ever interrupts a decode. A baseline stays in step, while speculation drifts apart and pays for it.
The first reply is the clock: its tokens tell how far into a reply the engine is, however fast that is.
"""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from specdec_bench.traffic.reply import Reply

_POLL_S = 0.002


def spread_for(conversations: float, slots: int) -> float:
    """Return the share of a reply that the starts are spread over. With few conversations, the load must still fill."""
    return min(1.0, max(0.0, conversations / slots - 1))


@dataclass
class Stagger:
    replies: Sequence[Reply]
    max_tokens: int
    hurry: bool = False
    """Once it is set, no slot waits."""
    latest_s: float = math.inf

    async def wait_for(self, phase: float) -> None:
        while not self.hurry and self._phase() < phase and perf_counter() < self.latest_s:
            await asyncio.sleep(_POLL_S)

    def _phase(self) -> float:
        if not self.replies:
            return 0.0
        first = self.replies[0]
        received = max(len(first.token_ids), first.tokens, len(first.chunk_ms)) / self.max_tokens
        if not first.ended_s:
            return received
        took_s = first.ended_s - first.sent_s
        return math.inf if first.error or not took_s else received + (perf_counter() - first.ended_s) / took_s
