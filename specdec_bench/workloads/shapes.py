"""Make a conversation of one entry, whichever dataset's keys it uses, and name what of it is not sent."""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from specdec_bench.errors import brief, closest
from specdec_bench.workloads import altered, dialects, exports, recorded
from specdec_bench.workloads.conversation import UNCATEGORISED, Conversation, text_of
from specdec_bench.workloads.formats.entry import (
    ID_KEYS,
    INPUT_LENGTH_KEYS,
    PROMPT_KEYS,
    BadEntry,
    IsTrace,
    NoModelCall,
)
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.paths import from_json
from specdec_bench.workloads.references import REFERENCE_KEYS, references_in
from specdec_bench.workloads.tally import EntryTally, is_harmless, is_of_logs
from specdec_bench.workloads.times import TIME_KEYS, Clock

_CHAT_KEYS = ("conversations", "conversation", "trajectory", "traj", "chat")
_CONTEXT_KEYS = ("input", "context")
_IDS_OF_LOGS = ("request_id", "span_id", "spanid")
_USED = {*ID_KEYS, "category", "system", "system_prompt"}
_LOOKS_LIKE_MESSAGES = re.compile(
    r"""\s*(\[+\s*\{|\{[^\n]{0,200}["']messages["']\s*:\s*\[\s*\{)[^\n]{0,200}?["']role["']"""
)
_PLAIN_CHARACTERS = 2000


class Located(NamedTuple):
    """This much is known of every entry. Only one that may be sent is made a conversation."""

    entry: exports.Unwrapped
    number: int
    category: str
    time_s: float | None


class Shaper:
    def __init__(self, reading: ReadOptions) -> None:
        self.reading, self.tally, self.clock = reading, EntryTally(), Clock(reading.time_key, reading.time_unit)
        self._categories: dict[str, str] = {}

    def locate(self, value: Any, number: int) -> Located | None:
        """Return None for an entry that is not meant."""
        if isinstance(value, BadEntry):
            raise value
        if isinstance(value, str | list):
            value = {"turns": value}
        if not isinstance(value, dict):
            raise BadEntry(f'{brief(value)} is no prompt. Write {{"turns": ["…"]}}.')
        try:
            entry = exports.unwrapped(value, self.reading.path("request_key"))
        except NoModelCall:
            self.tally.no_calls += 1
            return None
        except BadEntry:
            if self.tally.admits(self.reading, value, None):
                raise
            return None
        fields = entry.fields
        if not self.tally.admits(self.reading, fields | value if self.reading.where else value, entry.model):
            return None
        if self._is_log(entry) or "body" in fields:
            exports.refuse_other_calls(fields)
        _prompt_key(fields)
        category = (_label(fields["category"], "category") if "category" in fields else "") or UNCATEGORISED
        time_s = self.clock.seconds(value, fields) if self.reading.timed else None
        return Located(entry, number, self._categories.setdefault(category.casefold(), category), time_s)

    def conversation(self, located: Located) -> Conversation | None:
        """Return None for a recorded chat in which the user says nothing, as some of ShareGPT's are."""
        entry, is_log = located.entry, self._is_log(located.entry)
        fields = dialects.chat_fields(entry.fields)
        key, unused = _prompt_key(fields), set(entry.left_out)
        ids = (name for name in ID_KEYS if name in fields and (is_log or name not in _IDS_OF_LOGS))
        prompt_id = next((_label(fields[name], name) for name in ids), "") or str(located.number)
        bare = Conversation(prompt_id, located.category, (), time_s=located.time_s)
        used = {key, *_USED, *((*self.clock.used, *TIME_KEYS) if self.reading.timed else ())}
        if self.reading.replay:
            found = self._replayed(bare, replace(entry, fields=fields), key, unused)
            used |= {*recorded.REQUEST_FIELDS, *self.reading.keep_fields, "function"}
        else:
            found = _asked_anew(bare, fields, key, unused)
            if found and is_log:
                altered.refuse_stumps((*found.turns, found.system or ""))
        if found and self.reading.score:
            found = replace(found, references=references_in(fields, len(found.turns), self.reading.score))
            used |= {*REFERENCE_KEYS}
        if found:
            for text in (found.request,) if found.request else (*found.turns, found.system or ""):
                altered.refuse_loggers_marks(text)
            beside = fields.keys() - used - _within_prompt(fields, key)
            names = unused | {name for name in beside if not is_harmless(name, fields[name])}
            self.tally.leave_unused({name for name in names if not (is_log and is_of_logs(name))})
        return found

    def _is_log(self, entry: exports.Unwrapped) -> bool:
        return self.reading.replay or self.reading.timed or entry.is_wrapped

    def _replayed(
        self, bare: Conversation, entry: exports.Unwrapped, key: str, unused: set[str]
    ) -> Conversation | None:
        """The conversation's one turn is the last text of the user's. It serves the parity pass and the warm-up."""
        fields, (items, is_chat) = entry.fields, _items(entry.fields, key, unused)
        keeps_reply, also = bool(entry.is_wrapped or fields.get("continue_final_message")), self.reading.keep_fields
        is_completion = key == "prompt" and not is_chat and not (_system(fields) or _context_keys(fields, key))
        is_completion &= not fields.keys() & {"tools", "function"}
        if is_completion and items and all(type(item) is int for item in items):
            return replace(
                bare, turns=("Go on.",), request=_json(recorded.request_of(fields, None, True, also, unused))
            )
        if not is_chat:
            first, *later = _plain_turns(fields, key, items)
            if later:
                raise BadEntry("its later turns have no recorded replies to follow. Remove 'replay' for such a file.")
            if key == "input" and not entry.is_wrapped and isinstance(from_json(first), dict):
                raise BadEntry("'input' is not a request. Point to the request with 'request_key'.")
            items = [{"role": "user", "content": first}]
        elif key != "prompt" and "prompt" in fields:
            unused.add("prompt")
        # Langfuse lists LangChain's tools among the messages.
        if tools := [each["content"] for each in items if _is_definition(each)]:
            fields, items = {"tools": tools} | fields, [each for each in items if not _is_definition(each)]
        messages = [*([{"role": "system", "content": system}] if (system := _system(fields)) else []), *items]
        body = recorded.request_of(fields, None if is_completion else messages, keeps_reply, also, unused)
        sent = body.get("messages", messages)
        if entry.model and len(sent) < len(messages):
            unused.add("a final reply")
        altered.refuse_stumps(text_of(each.get("content")) for each in sent if each["role"] in ("user", "system"))
        asked = [text_of(each.get("content")) for each in sent if each["role"] == "user"]
        if (said := [each for each in sent if each["role"] == "user"]) and not any(map(_has_content, said)):
            raise BadEntry("the user's messages have no content, as if a logger had left it out. Log whole requests.")
        if not asked and not ((entry.is_wrapped or entry.model) and sent):
            return None
        last = next(filter(str.strip, reversed(asked)), "Go on.")
        return replace(bare, turns=(last[:_PLAIN_CHARACTERS],), request=_json(body))


def _has_content(message: dict[str, Any]) -> bool:
    content = message.get("content")
    return bool(text_of(content).strip()) or (isinstance(content, list) and any("text" not in each for each in content))


def _is_definition(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) and message.get("role") == "tool" else None
    return isinstance(content, dict) and "function" in content


def _prompt_key(fields: dict[str, Any]) -> str:
    for key in PROMPT_KEYS:
        if key in fields:
            return "input" if key != "turns" and dialects.is_responses(fields) else key
    if "contents" in fields:
        raise BadEntry("this request is in the form of Google's Gemini API. Convert it to OpenAI's.")
    if fields.get("type") == "GENERATION":
        raise BadEntry("this observation has no 'input'. Export the observations with their inputs.")
    texts = [key for key, item in fields.items() if isinstance(item, str) and " " in item and key not in TIME_KEYS]
    if fields.keys() & {*INPUT_LENGTH_KEYS} and fields.keys().isdisjoint((*ID_KEYS, "text_input")) and len(texts) < 2:
        raise IsTrace
    names = [key for key, item in fields.items() if key not in ID_KEYS and isinstance(item, str | list)]
    near = next(filter(None, (closest(known, names) for known in PROMPT_KEYS)), None)
    remedy = f"Rename '{near}', or name" if near else "Name"
    remedy += " the prompt's key with 'request_key', or that of a list of entries with 'entries_key'"
    raise BadEntry(f"this entry has no prompt that can be found among {brief(', '.join(fields), 200)}. {remedy}.")


def _items(fields: dict[str, Any], key: str, unused: set[str]) -> tuple[list[Any], bool]:
    """Return the prompt's turns or messages, and whether they are messages."""
    written = fields[key]
    if isinstance(written, str):
        parsed = from_json(written)
        if key in ("messages", *_CHAT_KEYS) or _are_messages(parsed):
            written = parsed
        if isinstance(written, str) and _LOOKS_LIKE_MESSAGES.match(written) and key in ("messages", "input"):
            raise BadEntry(f"'{key}' holds messages as JSON text that a logger has cut short. Log whole requests.")
    if key == "chat" and isinstance(written, str):
        written = recorded.glaive_messages(written)
    if written == {}:
        raise BadEntry(f"'{key}' is empty. Have the logger store prompts, as with store_prompts_in_spend_logs.")
    if isinstance(written, dict) and not written.keys() & {"role", "from"}:
        cause = f"'{key}' holds {brief(', '.join(written))}, and no messages"
        raise BadEntry(f"{cause}. Point to the prompt with 'request_key'.")
    items = written if isinstance(written, list) else [written]
    if items and all(isinstance(item, list) and item and isinstance(item[0], dict) for item in items):
        items = [message for turn in items for message in turn]  # BFCL groups its messages by turn.
    is_chat = key in _CHAT_KEYS or any(isinstance(item, dict) for item in items)
    return dialects.chat_messages(items, unused) if is_chat else items, is_chat


def _are_messages(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and _are_messages(value[0])
    return isinstance(value, dict) and "role" in value and ("content" in value or "parts" in value)


def _within_prompt(fields: dict[str, Any], key: str) -> set[str]:
    """Return the keys whose text is sent as a part of the prompt."""
    names = {name for name in _CONTEXT_KEYS if name != key and isinstance(fields.get(name), str)}
    return set() if names and _items(fields, key, set())[1] else names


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
    if isinstance(parts := from_json(system), list) and all(isinstance(part, dict) for part in parts):
        return "\n".join(text_of(each["content"]) for each in dialects.chat_messages([{"content": parts}], set()))
    return system.removeprefix("SYSTEM: ") if "chat" in fields and isinstance(system, str) else system


def _asked_anew(bare: Conversation, fields: dict[str, Any], key: str, unused: set[str]) -> Conversation | None:
    (items, is_chat), system = _items(fields, key, unused), _system(fields)
    if is_chat:
        turns, system = _from_messages(items, system, unused)
    else:
        turns = _plain_turns(fields, key, items)
    return replace(bare, turns=tuple(turns), system=_text(system, "system") if system else None) if turns else None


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
        unused |= recorded.unknown_in(fields)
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
