"""Cut real prompts to their `prompt_tokens` by the engine's own count, with the chat template included."""

import asyncio
import contextlib
from collections.abc import Sequence

from specdec_bench.engines.control import CallFailed
from specdec_bench.traffic.dialogue import Dialogue
from specdec_bench.traffic.server import Server
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.documents import cut, document_size

_AT_ONCE, _MOST_COUNTS = 8, 16
_BYTES_PER_TOKEN = 4
_CLOSE_ENOUGH, _TOO_SHORT = 0.998, 0.95


class CannotCut(Exception):
    pass


async def cut_to_length(server: Server, dialogue: Dialogue, prompts: Sequence[Conversation]) -> list[Conversation]:
    turn = asyncio.Semaphore(_AT_ONCE)

    async def one(prompt: Conversation) -> Conversation | CannotCut:
        async with turn:
            try:
                return await _cut(server, dialogue, prompt)
            except CannotCut as failure:
                return failure

    found = await asyncio.gather(*map(one, prompts))
    if failure := next((each for each in found if isinstance(each, CannotCut)), None):
        raise failure
    return [each for each in found if isinstance(each, Conversation)]


async def _cut(server: Server, dialogue: Dialogue, prompt: Conversation) -> Conversation:
    """Search by interpolation, for the most that does not exceed the length. Every launch finds the same."""
    assert prompt.to_cut
    wanted, most = prompt.to_cut[0], document_size(prompt)

    async def count(characters: int) -> int | None:
        request = dialogue.request(cut(prompt, characters), [])
        return await server.engine.count_tokens(server.control, server.served, request)

    fewest = None
    with contextlib.suppress(CallFailed):
        fewest = await count(0)
    if fewest is None:  # The replies tell how far off this is.
        in_all = len(prompt.turns[0]) * _BYTES_PER_TOKEN * wanted // len(prompt.turns[0].encode())
        return cut(prompt, max(0, in_all - (len(prompt.turns[0]) - most)))
    if fewest > wanted:
        cause = f"'{prompt.prompt_id}' has {fewest:,} tokens without its document"
        raise CannotCut(f"{cause}, and 'prompt_tokens' is {wanted:,}. Raise it.")
    (low, at_low), above, pace = (0, fewest), most + 1, _BYTES_PER_TOKEN / 2
    for _ in range(_MOST_COUNTS):
        if at_low >= _CLOSE_ENOUGH * wanted or low + 1 >= above:
            break
        tried = min(low + max(1, int(pace * (wanted - at_low))), above - 1)
        try:
            found = await count(tried) or 0
        except CallFailed as failure:
            raise CannotCut(f"the engine cannot count '{prompt.prompt_id}': {failure}. Run again.") from None
        pace = (tried - low) / (found - at_low) if found > at_low else 2 * pace
        low, at_low, above = (tried, found, above) if found <= wanted else (low, at_low, tried)
    if low == most and at_low < _TOO_SHORT * wanted:
        cause = f"the text for '{prompt.prompt_id}' has only {at_low:,} of {wanted:,} tokens, and none is repeated"
        raise CannotCut(f"{cause}. Use a dataset with more text, or lower 'prompt_tokens'.")
    return cut(prompt, low)
