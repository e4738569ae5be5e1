"""Check before measuring that every prompt leaves room for `max_tokens`.

vLLM shortens a reply that does not fit, with status 200, and the job would look normal.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from specdec_bench.engines.control import CallFailed
from specdec_bench.traffic.dialogue import Dialogue, promised_tokens
from specdec_bench.traffic.server import Server
from specdec_bench.workloads.conversation import Conversation

_AT_ONCE = 8
_NAMED = 5


@dataclass(frozen=True)
class Overflow:
    limit: int
    needs: dict[str, int]
    """Each prompt id needs this much context if every reply runs to `max_tokens`."""
    certain: bool
    """This is false if these conversations fit as long as their earlier replies are short."""
    is_replay: bool = False

    @property
    def named(self) -> str:
        worst = sorted(self.needs.items(), key=lambda item: -item[1])
        more = f" and {len(worst) - _NAMED} more" if len(worst) > _NAMED else ""
        return ", ".join(f"'{prompt_id}' ({tokens})" for prompt_id, tokens in worst[:_NAMED]) + more

    @property
    def remedy(self) -> str:
        limit = "those requests' own max_tokens" if self.is_replay else "sampling.max_tokens"
        return f"Raise engine.max_seq_len to {max(self.needs.values())}, or lower {limit}."


async def find_overflow(server: Server, dialogue: Dialogue, conversations: Sequence[Conversation]) -> Overflow | None:
    limit = server.served.max_seq_len
    if limit is None:
        return None
    certain: dict[str, int] = {}
    possible: dict[str, int] = {}
    queue = iter(conversations)

    async def check_some() -> None:
        for conversation in queue:
            turns = len(conversation.turns)
            last_turn = dialogue.request(conversation, [""] * (turns - 1))
            tokens, max_tokens = conversation.random_tokens, promised_tokens(last_turn)
            with contextlib.suppress(CallFailed):
                tokens = tokens or await server.engine.count_tokens(server.control, server.served, last_turn)
            if tokens is None:
                return  # The server cannot count. A shortened reply still fails when it comes.
            if (needed := tokens + turns * max_tokens) > limit:
                (certain if tokens + max_tokens > limit else possible)[conversation.prompt_id] = needed

    await asyncio.gather(*(check_some() for _ in range(_AT_ONCE)))
    needs = certain or possible
    return Overflow(limit, needs, bool(certain), dialogue.job.workload.replay) if needs else None
