"""Notice that a probe of a search can no longer keep its limits, so that no more GPU time goes into it."""

from collections.abc import Callable, Sequence
from time import perf_counter

from specdec_bench.cells.schema import Limits
from specdec_bench.traffic.reply import Reply

_TOKENS_FOR_A_PACE = 16
_SHORTEST_QUEUE = 8


def hopeless(limits: Limits, misses: int, waiting: int, expected: float) -> bool:
    """A near miss runs on, since how near it was steers the search. A limit on TPOT alone never sees a queue."""
    unseen_queue = not (limits.ttft_ms or limits.e2e_ms) and waiting > max(_SHORTEST_QUEUE, expected / 4)
    allowed = limits.misses_allowed(expected)
    return unseen_queue or misses > allowed + 2 + min(allowed, expected / 50)


class MissWatch:
    """A request that is still running counts as soon as it is sure to miss, or runs at twice the TPOT limit."""

    def __init__(self, limits: Limits, replies: Sequence[Reply], tally: Callable[[int], int]) -> None:
        """`tally` adds to the misses of all processes, and returns their total."""
        self._limits, self._replies, self._tally = limits, replies, tally
        self._open: list[Reply] = []
        self._seen = 0

    def look(self) -> tuple[int, int]:
        """Return the misses so far, and how many requests wait for their first token."""
        now_s, fresh = perf_counter(), self._replies[self._seen :]
        self._seen += len(fresh)
        looked_at = [*self._open, *fresh]
        in_time = [reply for reply in looked_at if not self._misses(reply, now_s)]
        self._open = [reply for reply in in_time if not reply.ended_s]
        return self._tally(len(looked_at) - len(in_time)), sum(not reply.chunk_ms for reply in self._open)

    def _misses(self, reply: Reply, now_s: float) -> bool:
        if reply.error:
            return True
        so_far_ms = reply.e2e_ms if reply.ended_s else (now_s - reply.sent_s) * 1000
        latencies = {"ttft_ms": reply.chunk_ms[0] if reply.chunk_ms else so_far_ms, "e2e_ms": so_far_ms}
        if reply.ended_s:
            latencies["tpot_ms"] = reply.tpot_ms
        elif (tokens := max(len(reply.token_ids), reply.tokens)) >= _TOKENS_FOR_A_PACE and reply.chunk_ms:
            latencies["tpot_ms"] = (reply.chunk_ms[-1] - reply.chunk_ms[0]) / (tokens - 1) / 2
        return any((latencies.get(name) or 0) > most for name, most in self._limits.latencies.items())
