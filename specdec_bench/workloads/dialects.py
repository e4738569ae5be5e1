"""Translate into OpenAI's chat form: its Responses API, Anthropic's Messages, and OpenTelemetry's messages.

What has no counterpart is added to `left_out` by name, or makes the entry unusable.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry
from specdec_bench.workloads.paths import from_json
from specdec_bench.workloads.recorded import REQUEST_FIELDS

_SYNONYMS = {
    "max_output_tokens": "max_tokens", "max_new_tokens": "max_tokens", "maxoutputtokens": "max_tokens",
    "stop_sequences": "stop", "stopsequences": "stop",
    **{name.replace("_", ""): name for name in REQUEST_FIELDS if "_" in name},
}  # fmt: skip
_TEXTS = (None, "text", "input_text", "output_text")
_MEDIA = ("image_url", "input_audio", "audio_url", "video_url", "file", "refusal", "image_embeds")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output")
_OF_RESPONSES = ("model", "instructions", "max_output_tokens", "previous_response_id")
_IN_METADATA = ("tools", "response_format")
_ON_THE_SERVER = ("previous_response_id", "conversation", "prompt")


def is_responses(fields: Mapping[str, Any]) -> bool:
    """A dataset may have an `input` too, but then no `model`, or an instruction that goes before it."""
    if "input" not in fields or "messages" in fields or "instruction" in fields:
        return False
    if any(isinstance(fields.get(key), str) for key in ("prompt", "question", "text")):
        return False
    has_settings = any(isinstance(fields.get(key), dict) for key in ("text", "reasoning"))
    return has_settings or not fields.keys().isdisjoint(_OF_RESPONSES)


def chat_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields under the names that a chat request has for them."""
    found = dict(fields)
    for key in [key for key in found if key in _SYNONYMS and _SYNONYMS[key] not in found]:
        found[_SYNONYMS[key]] = found.pop(key)
    if fields.get("type") == "GENERATION" and isinstance(noted := from_json(fields.get("metadata")), dict):
        # Langfuse has no column for these.
        found = {key: noted[key] for key in _IN_METADATA if isinstance(noted.get(key), list | dict)} | found
    if is_responses(fields):
        _from_responses(found)
    if isinstance(choice := from_json(found.get("tool_choice")), dict) and "function" not in choice:
        if choice.get("disable_parallel_tool_use"):
            found["parallel_tool_calls"] = False
        if choice.get("name"):
            found["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        elif choice.get("type") in ("auto", "none", "any", "required"):
            found["tool_choice"] = choice["type"].replace("any", "required")
    return found


def _from_responses(fields: dict[str, Any]) -> None:
    if key := next((key for key in _ON_THE_SERVER if fields.get(key)), None):
        cause = f"this request of OpenAI's Responses API has '{key}', so a part of its prompt is stored on the server"
        raise BadEntry(f"{cause}. Log requests with their whole input.")
    if "instructions" in fields and "system" not in fields:
        fields["system"] = fields.pop("instructions")
    if isinstance(reasoning := fields.get("reasoning"), dict) and reasoning.get("effort"):
        fields["reasoning_effort"] = fields.pop("reasoning")["effort"]
    if isinstance(fields.get("text"), dict):
        text = fields.pop("text")
        fields |= {"verbosity": text["verbosity"]} if text.get("verbosity") else {}
        if isinstance(form := text.get("format"), dict) and form.get("type") != "text":
            schema = {key: item for key, item in form.items() if key != "type"}
            fields["response_format"] = {"type": form.get("type")} | ({"json_schema": schema} if schema else {})


def chat_messages(items: list[Any], left_out: set[str]) -> list[Any]:
    messages: list[Any] = []
    for item in items:
        if not isinstance(item, dict):
            messages.append(item)
        elif item.get("type") in (*_CALLS, *_RESULTS, *_THOUGHTS) and not item.get("role"):
            # The Responses API lists each call by itself, after the reply that it belongs to.
            before = messages[-1] if messages and isinstance(messages[-1], dict) else {}
            for message in _split({"role": "assistant"}, [item], left_out):
                if message["role"] == before.get("role") == "assistant":
                    messages[-1] = before | {"tool_calls": [*(before.get("tool_calls") or ()), *message["tool_calls"]]}
                else:
                    messages.append(message)
        elif key := next((key for key in ("content", "parts") if isinstance(item.get(key), list)), None):
            messages += _split({name: value for name, value in item.items() if name != "parts"}, item[key], left_out)
        else:
            messages.append(item)
    return messages


def _split(message: dict[str, Any], parts: list[Any], left_out: set[str]) -> Iterator[dict[str, Any]]:
    """Other APIs keep calls and their results among a message's parts."""
    content, calls = [], []
    for part in ({"text": each} if isinstance(each, str) else each for each in parts):
        if not isinstance(part, dict):
            raise BadEntry(f'{brief(part)} is not a valid part of a message. Write {{"type": "text", "text": "…"}}.')
        if (kind := part.get("type")) in _CALLS:
            call = {"name": part.get("name"), "arguments": _first(part, "arguments", "args", "input") or "{}"}
            calls.append(from_json(part.get("value")) or call | {"id": _first(part, "call_id", "id")})
        elif kind in _RESULTS:
            name = _first(part, "tool_use_id", "call_id", "id")
            result = _result(_first(part, "content", "output", "response", "result"), left_out)
            yield {"role": "tool", "content": result} | ({"tool_call_id": name} if name else {})
        elif kind in _THOUGHTS:
            left_out.add("earlier reasoning")
        else:
            content.append(_part(part))
    if calls:
        yield message | {"content": content or None, "tool_calls": calls}
    elif content or not parts:
        yield message | {"content": content}


def _first(part: Mapping[str, Any], *keys: str) -> Any:
    return next((part[key] for key in keys if part.get(key) is not None), None)


def _result(value: Any, left_out: set[str]) -> Any:
    if isinstance(value, list) and value and all(isinstance(each, dict) and "type" in each for each in value):
        return [part for each in _split({}, value, left_out) for part in each["content"] or ()]
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, default=str)


def _part(part: dict[str, Any]) -> dict[str, Any]:
    kind, source = part.get("type"), part.get("source") if isinstance(part.get("source"), dict) else part
    if kind in _TEXTS and (text := _first(part, "text", "value", "content")) is not None:
        return {"type": "text", "text": text}
    if kind in _MEDIA:
        return {"type": kind} | ({} if part.get(kind) is None else {kind: part[kind]})
    if kind in ("image", "input_image") or (kind in ("blob", "uri") and part.get("modality") == "image"):
        assert source is not None
        form, data = _first(source, "media_type", "mime_type"), _first(source, "data", "content")
        if url := _first(source, "url", "uri", "image_url") or (form and data and f"data:{form};base64,{data}"):
            return {"type": "image_url", "image_url": {"url": url}}
        raise BadEntry("a message has an image whose data is not in the entry. Give it as an 'image_url' part.")
    name = kind or ", ".join(part)
    raise BadEntry(f"a message has a part of the kind '{name}', which a chat request cannot carry. Remove the entry.")
