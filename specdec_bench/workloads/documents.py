"""Bring real prompts to a length: keep the question, and cut the document or join others to it.

No sentence or line is used twice in a prompt, since a lookup method would draft from the repeat.
"""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from specdec_bench.digests import seed_from
from specdec_bench.workloads.conversation import Conversation

SPARE_CHARACTERS_PER_TOKEN = 8
"""A plan has no tokenizer, so it takes more text than any needs. The engine's own count cuts it at the launch."""
_QUESTION, _PART_OF_A_LINE = 500, 200
_MAY_RECUR = 30
"""A shorter line, such as a closing bracket, recurs in any text."""
_SENTENCE_ENDS = re.compile(r"(?<=[.!?] )|(?<=[\n。！？])")  # noqa: RUF001
_POOL_CHARACTERS, _MOST_DOCUMENTS = 2**24, 20_000


def split(text: str) -> tuple[str, str, str]:
    """Return the start, the document and the end. The question may be at either end, so both are kept.

    Each is a paragraph if that is short enough, or else a line, or else some words. A short prompt is all question.
    """
    if len(text) <= _QUESTION:
        return "", "", text
    start = _kept(text)
    end = len(text) - _kept(text[start:][::-1])
    return text[:start], text[start:end], text[end:]


def _kept(text: str) -> int:
    for pattern in (r"\S[ \t]*\n[ \t]*\n\s*", r"\S[ \t]*\n\s*"):
        if found := re.compile(pattern).search(text, 0, _QUESTION):
            return found.end()
    return min(text.rfind(" ", 0, _PART_OF_A_LINE) + 1 or _PART_OF_A_LINE, len(text))


def documents_of(conversations: Iterable[Conversation], tokens: int) -> list[str]:
    """Return the first different documents of a dataset, without their questions."""
    found: dict[str, None] = {}
    room = max(_POOL_CHARACTERS, 2 * SPARE_CHARACTERS_PER_TOKEN * tokens)
    for conversation in conversations:
        if (document := split(conversation.turns[0])[1].strip()) and document not in found:
            found[document], room = None, room - len(document)
        if room < 0 or len(found) >= max(_MOST_DOCUMENTS, tokens):
            break
    return list(found)


def with_length(conversation: Conversation, tokens: int, documents: Sequence[str], seed: int) -> Conversation:
    """The prompt's own document comes first. The others follow in an order that is the same at every length."""
    start, own, end = split(conversation.turns[0])
    room, seen = tokens * SPARE_CHARACTERS_PER_TOKEN, _SeenSentences()
    seen.add(conversation.turns[0])
    seen.add(own)
    parts, left = [own], room - len(own)
    for document in _shuffled(documents, seed_from(seed, conversation.prompt_id)):
        if left <= 0:
            break
        if new := seen.take_new(document):
            parts.append(new)
            left -= len(new)
    middle = own if len(parts) == 1 else "\n\n".join(filter(None, parts))
    if middle[:room] != own:
        end = end if end[:1].isspace() else f"\n\n{end}"
    turns = (start + middle[:room] + end, *conversation.turns[1:])
    return replace(conversation, turns=turns, to_cut=(tokens, len(start), len(end)))


class _SeenSentences:
    def __init__(self) -> None:
        self._whole, self._ends = set[str](), set[str]()

    def add(self, document: str) -> None:
        for text in map(str.strip, _SENTENCE_ENDS.split(document)):
            self._whole.add(text)
            self._ends.update((text[:_MAY_RECUR], text[-_MAY_RECUR:]))

    def take_new(self, document: str) -> str:
        """Return the document without what was seen, or nothing if it is a copy, as under another question."""
        sentences = _SENTENCE_ENDS.split(document)

        def is_repeat(place: int, text: str) -> bool:
            # Taking the question off may have cut the first and the last sentence, so their ends must be new too.
            ends = (text[:_MAY_RECUR], text[-_MAY_RECUR:]) if place in (0, len(sentences) - 1) else ()
            return len(text) >= _MAY_RECUR and (text in self._whole or not self._ends.isdisjoint(ends))

        kept = [each for place, each in enumerate(sentences) if not is_repeat(place, each.strip())]
        unseen = sum(len(each) for each in kept if each.strip() not in self._whole)
        if unseen < min(_QUESTION, len(document) / 4):
            return ""
        self.add(document)
        return "".join(kept)


def _shuffled(documents: Sequence[str], seed: int) -> Iterator[str]:
    """Few are needed, so they are drawn one by one."""
    left, chance = list(documents), random.Random(seed)
    while left:
        place = chance.randrange(len(left))
        left[place], left[-1] = left[-1], left[place]
        yield left.pop()


def document_size(conversation: Conversation) -> int:
    assert conversation.to_cut
    return len(conversation.turns[0]) - sum(conversation.to_cut[1:])


def cut(conversation: Conversation, characters: int) -> Conversation:
    """Keep this many characters of the document."""
    assert conversation.to_cut
    text, (tokens, start, end) = conversation.turns[0], conversation.to_cut
    kept = text[: start + min(characters, document_size(conversation))] + text[len(text) - end :]
    return replace(conversation, turns=(kept, *conversation.turns[1:]), to_cut=(tokens, start, end))
