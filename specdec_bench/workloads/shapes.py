"""Make a conversation of one entry, whichever data set's keys it uses, and name what of it is not sent."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from specdec_bench.errors import brief, closest
from specdec_bench.workloads import recorded
from specdec_bench.workloads.conversation import UNCATEGORISED, Conversation, text_of
from specdec_bench.workloads.formats.entry import ID_KEYS, INPUT_LENGTH_KEYS, PROMPT_KEYS, BadEntry, IsTrace
from specdec_bench.workloads.times import TIME_KEYS, seconds, time_key_of

_CHAT_KEYS = ("conversations", "conversation", "trajectory", "traj", "chat")
_CONTEXT_KEYS = ("input", "context")
_CONTENT_KEYS = {"function", "passage", "document", "documents", "article", "choices", "options", "image", "images"}
_CONTENT_KEYS |= {"history", "instructions", "max_output_tokens", "max_new_tokens", "stop_sequences", "parameters"}
"""Data sets and other APIs keep a part of the task under these."""
_NO_PART_OF_A_REQUEST = {
    *ID_KEYS, *recorded.OURS, "category", "system", "system_prompt", "function", "method", "url", "response", "usage",
    "answer", "answers", "output", "reference",
}  # fmt: skip
_OTHER_ROUTE = re.compile(r"/v1/(embeddings|responses|messages|moderations|audio|images|rerank|score|models|files)\b")
_IDS_OF_LOGS = ("request_id",)
_PLAIN_CHARACTERS = 2000


@dataclass(frozen=True)
class ReadOptions:
    """This is how a workload wants its file read."""

    replay: bool = False
    timed: bool = False
    skip_unusable: bool = False


@dataclass
class Shaper:
    reading: ReadOptions
    unused: Counter[str] = field(default_factory=Counter)
    """Each field that is not sent maps to how many entries have it."""
    _categories: dict[str, str] = field(default_factory=dict)

    def conversation(self, value: Any, number: int) -> Conversation | None:
        """Return None for a recorded chat in which the user says nothing, as some of ShareGPT's are."""
        if isinstance(value, BadEntry):
            raise value
        if isinstance(value, str | list):
            value = {"turns": value}
        if not isinstance(value, dict):
            raise BadEntry(f'{brief(value)} is no prompt. Write {{"turns": ["…"]}}.')
        entry = recorded.unwrapped(value)
        if (is_log := self.reading.replay or entry.body) or "body" in entry.fields:
            _refuse_other_routes(entry.fields)
        fields, key = entry.fields, _prompt_key(entry.fields)
        ids = (name for name in ID_KEYS if name in fields and (is_log or name not in _IDS_OF_LOGS))
        prompt_id = next((_label(fields[name], name) for name in ids), "") or str(number)
        category = _label(fields.get("category", ""), "category") or UNCATEGORISED
        bare = Conversation(prompt_id, category, ())
        found, unused = _replayed(bare, entry, key) if self.reading.replay else _asked_anew(bare, fields, key)
        if not found:
            return None
        time_key = time_key_of(fields)
        time_s = _time_s(fields, time_key) if self.reading.timed else None
        unused = unused - {*TIME_KEYS} | entry.left_out | ({time_key} if time_key and time_s is None else set())
        self.unused.update(unused)
        category = self._categories.setdefault(category.casefold(), category)
        return (
            found if (category, time_s) == (found.category, None) else replace(found, category=category, time_s=time_s)
        )


def _refuse_other_routes(fields: dict[str, Any]) -> None:
    for url in (fields.get(key) for key in ("url", "endpoint", "path", "route")):
        if isinstance(url, str) and (found := _OTHER_ROUTE.search(url)):
            raise BadEntry(f"this request went to '{found[0]}', and only chats and completions can be sent.")


def _prompt_key(fields: dict[str, Any]) -> str:
    if key := next((key for key in PROMPT_KEYS if key in fields), None):
        return key
    if fields.keys() & {*INPUT_LENGTH_KEYS}:
        raise IsTrace
    near = next(filter(None, (closest(known, fields) for known in PROMPT_KEYS)), None)
    remedy = f"Rename '{near}'" if near else "Add one"
    raise BadEntry(f"this entry has no prompt under any of {', '.join(PROMPT_KEYS)}. {remedy}.")


def _time_s(fields: dict[str, Any], key: str | None) -> float:
    if key:
        return seconds(fields[key], key)
    if isinstance(response := fields.get("response"), dict) and "created" in response:
        return seconds(response["created"], "created")
    raise BadEntry("this entry has no time, which 'arrivals: recorded' needs. Add 'timestamp'.")


def _items(fields: dict[str, Any], key: str) -> tuple[list[Any], bool]:
    """Return the prompt's turns or messages, and whether they are messages."""
    written = recorded.from_json(fields[key]) if key in ("messages", *_CHAT_KEYS) else fields[key]
    if key == "chat" and isinstance(written, str):
        written = recorded.glaive_messages(written)
    items = written if isinstance(written, list) else [written]
    if items and all(isinstance(item, list) and item and isinstance(item[0], dict) for item in items):
        items = [message for turn in items for message in turn]  # BFCL groups its messages by turn.
    return items, key in _CHAT_KEYS or any(isinstance(item, dict) for item in items)


def _plain_turns(fields: dict[str, Any], key: str, items: list[Any]) -> list[str]:
    turns = [_text(item, key) for item in items]
    if not turns or not all(turn.strip() for turn in turns):
        raise BadEntry(f"'{key}' is empty, or has an empty turn. Fill it in, or remove the entry.")
    turns[0] = "\n\n".join([turns[0], *(fields[name] for name in _context_keys(fields, key))])
    return turns


def _context_keys(fields: dict[str, Any], key: str) -> list[str]:
    """Beside `text` or `prompt`, an `input` is usually a part of it already."""
    known = [
        name for name in _CONTEXT_KEYS if name != key and isinstance(fields.get(name), str) and fields[name].strip()
    ]
    return [name for name in known if key == "instruction" or _text(fields[name], name) not in str(fields[key])]


def _system(fields: dict[str, Any]) -> Any:
    system = fields.get("system_prompt", fields.get("system"))
    return system.removeprefix("SYSTEM: ") if "chat" in fields and isinstance(system, str) else system


def _asked_anew(bare: Conversation, fields: dict[str, Any], key: str) -> tuple[Conversation | None, set[str]]:
    (items, is_chat), system = _items(fields, key), _system(fields)
    unused = (fields.keys() & (recorded.REQUEST_FIELDS | _CONTENT_KEYS)) - {key, "user", "prompt", "messages"}
    unused |= {"context"} if "context" in fields and (is_chat or not isinstance(fields["context"], str)) else set()
    if is_chat:
        turns, system = _from_messages(items, system, unused)
    else:
        turns = _plain_turns(fields, key, items)
    found = Conversation(bare.prompt_id, bare.category, tuple(turns), _text(system, "system") if system else None)
    return found if turns else None, unused


def _replayed(bare: Conversation, entry: recorded.Unwrapped, key: str) -> tuple[Conversation | None, set[str]]:
    """The conversation's one turn is the last text of the user's. It serves the parity pass and the warm-up."""
    fields, (items, is_chat) = entry.fields, _items(entry.fields, key)
    unused = fields.keys() - recorded.REQUEST_FIELDS - _NO_PART_OF_A_REQUEST - {key, *(entry.body or ())}
    is_completion = key == "prompt" and not is_chat and not (_system(fields) or _context_keys(fields, key))
    is_completion &= not fields.keys() & {"tools", "function"}
    if is_completion and items and all(type(item) is int for item in items):
        return replace(bare, turns=("Go on.",), request=_json(recorded.request_of(entry, None))), unused
    if not is_chat:
        first, *later = _plain_turns(fields, key, items)
        if later:
            raise BadEntry("its later turns have no recorded replies to follow. Remove 'replay' for such a file.")
        items, unused = [{"role": "user", "content": first}], unused - {*_CONTEXT_KEYS}
    messages = [*([{"role": "system", "content": system}] if (system := _system(fields)) else []), *items]
    body = recorded.request_of(entry, None if is_completion else messages)
    if "model" in fields and len(body.get("messages", messages)) < len(messages):
        unused |= {"a final reply"}
    asked = [text_of(each.get("content")) for each in body.get("messages", messages) if each["role"] == "user"]
    if not asked and not (entry.body and body.get("messages")):
        return None, unused
    last = next(filter(str.strip, reversed(asked)), "Go on.")
    return replace(bare, turns=(last[:_PLAIN_CHARACTERS],), request=_json(body)), unused


def _json(body: dict[str, Any]) -> str:
    try:
        return _text(json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":")), "the request")
    except (TypeError, ValueError, RecursionError) as error:
        raise BadEntry(f"its request cannot be written as JSON ({error}).") from None


def _from_messages(messages: list[Any], system: Any, unused: set[str]) -> tuple[list[str], Any]:
    """Return the user's turns and the system prompt. Recorded replies give way to the model's own."""
    turns: list[str] = []
    answered = True
    for fields in map(recorded.message_fields, messages):
        if (role := recorded.role_of(fields)) in ("assistant", "tool", "function"):
            answered = True
            unused |= set() if role == "assistant" else {"tool messages"}
            continue
        if "content" not in fields:
            raise BadEntry(f"a {role} message has no 'content'. Add it.")
        content = _content(fields["content"])
        if role != "user":
            system = f"{system}\n\n{content}" if system else content
        elif content.strip():
            # Chat templates want the roles to alternate, so messages in a row make one turn.
            turns.append(content if answered else f"{turns.pop()}\n\n{content}")
            answered = False
    return turns, system


def _content(content: Any) -> str:
    if not isinstance(content, list):
        return _text(content, "content")
    if not all(isinstance(part, dict) and part.get("text") is not None for part in content):
        raise BadEntry("a message has a part that is not text, such as an image. 'replay: true' sends it.")
    return "\n".join(_text(part["text"], "text") for part in content)


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise BadEntry(f"'{key}' should be text, but has {brief(value)}. Put it in quotes.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadEntry(f"'{key}' has half a surrogate pair, such as a cut emoji. Remove it.") from None
    return value


def _label(value: Any, key: str) -> str:
    """pandas writes the id 81 as 81.0, and a missing one as NaN."""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else "" if value != value else value
    return _text(str(value), key).strip()
