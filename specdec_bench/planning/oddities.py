"""Remark on what no real traffic looks like, since that is how a misread file shows."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.workloads.conversation import Conversation, text_of
from specdec_bench.workloads.stretches import Extent

_ENOUGH = 8
"""Fewer prompts than this show no pattern."""
_MOST_TURNS = 50
_HIGHEST_RATE, _LOWEST_RATE = 1000, 1 / 600
_SHORTEST_STUMP, _STUMPS = 200, 0.03
_TEMPLATE = re.compile(
    r"\s*(<s>|<bos>|<\|begin_of_text\|>|<.begin.of.sentence.>|\[gMASK\]<sop>)?\s*"
    r"(<\|(im_start|start_header_id|start|user|system|im_system|im_user|header_start)\|>|\[INST\]|\[SYSTEM_PROMPT\]"
    r"|<start_of_turn>|<\uff5cUser\uff5c>)|\s*<.begin.of.sentence.>"
)
_STRUCTURE = re.compile(r"""\s*\[?\s*\{\s*["']""")
_LOG_LINE = re.compile(r"\W{0,2}(\d{4}-\d\d-\d\d[ T]\d\d:|(INFO|DEBUG|WARNING|ERROR)\b[ :\]]|\w+ pid=\d+\))")


def templated(conversations: Sequence[Conversation]) -> int:
    """Return how many would be wrapped in a chat template that they have already."""
    return sum(bool(_TEMPLATE.match(each.turns[0])) for each in conversations if not _is_completion(each))


def odd_prompts(conversations: Sequence[Conversation]) -> Iterator[JobWarning]:
    count, firsts = len(conversations), [each.turns[0] for each in conversations]
    if count == 1 and (turns := len(conversations[0].turns)) > _MOST_TURNS:
        yield _odd(f"the file is read as one conversation of {turns:,} turns. If each is a prompt, set 'entries_key'.")
    if sum(bool(_LOG_LINE.match(text)) for text in firsts) > count / 2:
        yield _odd("most prompts look like lines of a server's log. Use the requests themselves.")
    if sum(bool(_STRUCTURE.match(text)) for text in firsts) > count / 2:
        yield _odd("most prompts are JSON, which is sent as text. If the prompt is inside it, set 'request_key'.")
    if count < _ENOUGH:
        return
    texts = [_texts(each) for each in conversations]
    if (different := len(set(map(hash, texts)))) <= count / 2:
        cause = f"only {different:,} of {count:,} prompts differ, and a cache or a drafter gains from repeats"
        yield _odd(f"{cause}. Check that the right key is read.")
    if sum(not any(map(str.isalpha, text)) for text in firsts) > count * 0.9:
        yield _odd("the prompts have no letters. Check that the right key is read.")
    lengths = Counter(map(len, {text for each in texts for text in each}))
    longest = max(lengths, default=0)
    piles_up = lengths[longest] >= max(_ENOUGH / 2, lengths.total() * _STUMPS) and not lengths[longest - 1]
    if longest >= _SHORTEST_STUMP and piles_up and len(lengths) > _ENOUGH / 2:
        cause = f"{lengths[longest]:,} different texts have exactly {longest:,} characters, and none has more"
        yield _odd(f"{cause}. If a logger has cut them, log whole requests.")


def odd_times(log: Extent, conversations: Sequence[Conversation]) -> Iterator[JobWarning]:
    if log.count >= _ENOUGH and log.rate and not _LOWEST_RATE <= log.rate <= _HIGHEST_RATE:
        pace = f"{log.rate:,.0f} requests a second" if log.rate > 1 else f"a request every {1 / log.rate:,.0f} s"
        yield _odd(f"these times come to {pace}. Check 'time_key' and 'time_unit'.")
    different = len({each.time_s for each in conversations})
    if len(conversations) >= _ENOUGH and different < len(conversations) / 2:
        cause = f"{len(conversations):,} requests have only {different:,} different times, so they are sent in bursts"
        yield WarningKind.COARSE_TIMES.warning(f"{cause}. If they did not come so, use 'request_rate'.")


def _is_completion(conversation: Conversation) -> bool:
    return bool(conversation.request and '"messages":[' not in conversation.request)


def _texts(conversation: Conversation) -> tuple[str, ...]:
    if not conversation.request:
        return (conversation.system or "", *conversation.turns)
    body = json.loads(conversation.request)
    return tuple(text_of(each.get("content")) for each in body.get("messages", ())) or (str(body.get("prompt")),)


def _odd(detail: str) -> JobWarning:
    return WarningKind.UNUSUAL.warning(detail)
