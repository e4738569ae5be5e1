"""Make an OpenAI request of an entry's fields and messages. Only what is known to belong to a request gets into it."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry, MayBeGrouped, plain_key
from specdec_bench.workloads.paths import from_json

REQUEST_FIELDS = frozenset({
    "messages", "prompt", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call",
    "response_format", "stop", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "n",
    "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort",
    "verbosity", "prediction", "modalities", "audio", "suffix", "echo", "best_of", "service_tier", "prompt_cache_key",
    "user", "top_k", "min_p", "repetition_penalty", "ignore_eos", "min_tokens", "stop_token_ids", "bad_words",
    "chat_template_kwargs", "add_generation_prompt", "continue_final_message", "structured_outputs", "guided_json",
    "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema", "cache_salt", "priority",
    "mm_processor_kwargs", "skip_special_tokens", "include_reasoning", "thinking_token_budget",
    "truncate_prompt_tokens", "length_penalty", "include_stop_str_in_output", "add_special_tokens",
    "spaces_between_special_tokens", "allowed_token_ids",
})  # fmt: skip
_WHOLE_NUMBERS = ("max_tokens", "max_completion_tokens", "top_k", "seed", "n", "best_of", "min_tokens", "top_logprobs")
_FRACTIONS = ("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
_LIMITS = _WHOLE_NUMBERS[:2]
_SWITCHES = {"parallel_tool_calls", "logprobs", "echo", "ignore_eos", "continue_final_message", "add_generation_prompt"}
_STRUCTURES = {"response_format", "tool_choice", "functions", "logit_bias", "stop_token_ids"}
_NOTHING: tuple[Any, ...] = (None, "", [], {})
_NO_LIMIT = (-1, "-1", "inf", "Infinity", math.inf)
_ROLES = {"human": "user", "prompter": "user", "observation": "tool", "function_response": "tool", "ipython": "tool"}
_ROLES |= {"tool_response": "tool", "tool_call": "assistant"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", "function_call"), "assistant")
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MESSAGE_FIELDS = ("name", "tool_calls", "tool_call_id", "function_call", "reasoning", "reasoning_content", "refusal")
_SENT_OF_A_MESSAGE = {"role", "content", "cache_control", "prefix", "audio", *_MESSAGE_FIELDS}
_HARMLESS_IN_A_MESSAGE = {"id", "type", "status", "from", "value", "text", "annotations", "weight", "timestamp"}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "arguments")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_OF_A_FUNCTION = {"name", "type", "id", "index", "description", "strict", "cache_control"}
_TYPES = {"dict": "object", "float": "number", "int": "integer", "str": "string", "bool": "boolean", "list": "array"}
_TYPES |= {"tuple": "array"} | {name: name for name in (*_TYPES.values(), "null")}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+")
_GLAIVE_TURN = re.compile(r"(?m)^ *(USER|ASSISTANT|FUNCTION RESPONSE): ")


def role_of(message: Mapping[str, Any]) -> str:
    written = plain_key(str(message.get("role") or message.get("from") or message.get("type") or ""))
    if not written:
        raise BadEntry(f"a message has no 'role', only {', '.join(message)}. Add it, or reshape it with 'request_key'.")
    if (role := _ROLES.get(written, written)) not in _KNOWN_ROLES:
        raise BadEntry(f"a message with the role '{written}' cannot be sent. Use system, user, assistant or tool.")
    return role


def message_fields(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise BadEntry(f'{brief(message)} is no message. Write {{"role": "user", "content": "…"}}.')
    fields = {plain_key(key): item for key, item in message.items() if item is not None}
    if isinstance(langchains := fields.get("additional_kwargs"), dict):
        del fields["additional_kwargs"]
        fields = {key: item for key, item in langchains.items() if item is not None} | fields
    content = next((fields[key] for key in ("content", "value", "text", "system_prompt") if key in fields), None)
    return fields | ({} if content is None else {"content": content})


def unknown_in(message: Mapping[str, Any]) -> set[str]:
    known = (_SENT_OF_A_MESSAGE, _HARMLESS_IN_A_MESSAGE, ("system_prompt",))
    return {f"a message's {key}" for key in set(message).difference(*known) if message[key] not in _NOTHING}


def glaive_messages(chat: str) -> list[dict[str, str]]:
    _, *parts = _GLAIVE_TURN.split(chat.replace("<|endoftext|>", ""))
    return [{"from": role, "value": text.strip()} for role, text in zip(parts[::2], parts[1::2], strict=True)]


def request_of(
    fields: Mapping[str, Any], messages: list[Any] | None, keeps_reply: bool, also: Collection[str], left_out: set[str]
) -> dict[str, Any]:
    """Without `messages`, the entry's `prompt` is completed as it is. The cell vouches for the fields in `also`."""
    body = {key: item for key, item in fields.items() if key in REQUEST_FIELDS or key in also}
    if messages:
        body.pop("prompt", None)
        body["messages"] = _messages(messages, keeps_reply, left_out)
    if written := from_json(body.pop("tools", None) or fields.get("function")):
        tools = [_tool(each, left_out) for each in (written if isinstance(written, list) else [written])]
        body |= {"tools": list(filter(None, tools))} if any(tools) else {}
        if not any(tools):
            body.pop("tool_choice", None)
    for key in body.keys() & _STRUCTURES:
        body[key] = _without_nulls(from_json(body[key]))
    if isinstance(stops := from_json(body.get("stop")), list) and all(isinstance(each, str) for each in stops):
        body["stop"] = stops
    if "chat_template_kwargs" in body:
        body["chat_template_kwargs"] = from_json(body["chat_template_kwargs"])
    for key in body.keys() & _SWITCHES:
        body[key] = {"true": True, "false": False}.get(str(body[key]).strip().lower(), body[key])
    body = {key: item for key, item in body.items() if not (key in _LIMITS and item in _NO_LIMIT)}
    body |= {key: _number(key, body[key]) for key in (*_WHOLE_NUMBERS, *_FRACTIONS) if key in body}
    if body.get("n", 1) != 1 or body.get("best_of", 1) != 1:
        raise BadEntry("it asks for several replies ('n' or 'best_of'), and only one can be timed.")
    return body


def _number(key: str, written: Any) -> float:
    """A table has its numbers as text, and pandas writes a whole one as 64.0."""
    value, is_whole = written, key in _WHOLE_NUMBERS
    if isinstance(value, str):
        is_grouped = is_whole and (isinstance(value, MayBeGrouped) or _GROUPED.fullmatch(value.strip()))
        value = re.sub(r"\D", "", value) if is_grouped else value.replace(",", ".")
    try:
        number = value if isinstance(value, int) else int(value) if str(value).isdecimal() else float(value)
        least = 1 if key in _LIMITS else 0 if key in ("temperature", "top_p") else -math.inf
        if not least <= number < (2**31 if least >= 0 else math.inf) or (is_whole and int(number) != number):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        remedy = f"Give a {'whole ' if is_whole else ''}number, or remove it."
        raise BadEntry(f"'{key}' is {brief(written)}. {remedy}") from None
    return int(number) if is_whole else number


def _messages(written: list[Any], keeps_reply: bool, left_out: set[str]) -> list[dict[str, Any]]:
    """A dataset's chat ends with the reply that it teaches, which the model is to give itself."""
    messages: list[dict[str, Any]] = []
    unanswered: list[str] = []
    for number, each in enumerate(written):
        message = {key: item for key, item in _message(each).items() if key in _SENT_OF_A_MESSAGE}
        if not each.keys() <= _SENT_OF_A_MESSAGE:
            left_out |= unknown_in(message_fields(each))
        if not isinstance(message.get("content"), str | list | None):
            raise BadEntry(f"a message's 'content' is {brief(message['content'])}. Give text, or a list of parts.")
        if calls := message.get("tool_calls"):
            calls = from_json(calls)
            listed = enumerate(calls if isinstance(calls, list) else [calls])
            message["tool_calls"] = [_call(call, f"call{number:03}{index:02}", left_out) for index, call in listed]
            unanswered = [call["id"] for call in message["tool_calls"]]
        elif message["role"] == "tool":
            message.setdefault("tool_call_id", unanswered[0] if unanswered else f"call{number:05}")
            unanswered = [call for call in unanswered if call != message["tool_call_id"]]
        messages.append(message)
    while not keeps_reply and messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return messages


def _message(written: Any) -> dict[str, Any]:
    fields = message_fields(written)
    role = role_of(fields)
    if written.get("role") == role and not fields.keys() & {"value", "text", "system_prompt"}:
        # Parquet fills in, as nulls, the keys that only other messages have.
        own = {key: item for key, item in written.items() if item is not None or key == "content"}
        own |= {key: fields[key] for key in _MESSAGE_FIELDS if key in fields}
        if isinstance(parts := own.get("content"), list):
            own["content"] = [_without_nulls(part) for part in parts]
        return own
    if str(fields.get("role", fields.get("from"))) in ("function_call", "tool_call"):
        return {"role": role, "content": None, "tool_calls": fields.get("content")}
    return {"role": role, "content": fields.get("content", "")} | {k: fields[k] for k in _MESSAGE_FIELDS if k in fields}


def _without_nulls(part: Any) -> Any:
    """In a schema, a null means something only as a value."""
    if not isinstance(part, dict):
        return [_without_nulls(each) for each in part] if isinstance(part, list) else part
    return {key: _without_nulls(item) for key, item in part.items() if item is not None or key in ("default", "const")}


def _one_of(keys: tuple[str, ...], function: Mapping[str, Any], whose: str, left_out: set[str]) -> Any:
    """Return the function's schema or arguments, and name whatever else it has."""
    given = [key for key, item in function.items() if item not in _NOTHING]
    taken = next((key for key in keys if key in given), "")
    left_out.update(f"{whose} {key}" for key in given if key != taken and key not in _OF_A_FUNCTION)
    return function.get(taken)


def _call(written: Any, default_id: str, left_out: set[str]) -> dict[str, Any]:
    function = written.get("function") or written if isinstance(written, dict) else None
    if isinstance(written, dict) and written.get("type") == "custom":
        return {"id": default_id} | written
    if not (isinstance(function, dict) and function.get("name")):
        raise BadEntry(f"{brief(written)} is not a tool call: it names no function.")
    arguments = _one_of(_ARGUMENT_KEYS, function, "a tool call's", left_out) or function.get("arguments", "{}")
    function = {
        "name": function["name"],
        "arguments": arguments if isinstance(arguments, str) else json.dumps(_without_nulls(arguments)),
    }
    return {"id": written.get("id") or default_id, "type": "function", "function": function}


def _tool(written: Any, left_out: set[str]) -> dict[str, Any] | None:
    """Other APIs and datasets give bare functions, the latter with Python's names for types."""
    written = from_json(written)
    if not (isinstance(written, dict) and any(map(written.get, ("function", "name", "type")))):
        raise BadEntry(f"{brief(written)} is not a tool. Give it a 'name' and 'parameters'.")
    kind, schema = str(written.get("type") or "function"), written.get("input_schema") or written.get("inputSchema")
    if kind in ("function", "custom") and written.get(kind):
        return {key: _without_nulls(item) for key, item in written.items() if key in ("type", kind) and item}
    if not (written.get("name") and (kind == "function" or schema)):
        left_out.add(f"{kind} tools")  # The provider runs these itself, and they may hold its credentials.
        return None
    parameters = from_json(_one_of(_SCHEMA_KEYS, written, "a tool's", left_out)) or {}
    if schema or written.get("type"):
        described = {key: written[key] for key in ("name", "description", "strict") if written.get(key)}
        return {"type": "function", "function": described | {"parameters": _without_nulls(parameters)}}
    if isinstance(parameters, dict) and not isinstance(parameters.get("type"), str):
        parameters = {"type": "object", "properties": parameters.get("properties", parameters)}
    described = {key: written[key] for key in ("name", "description") if written.get(key)}
    return {"type": "function", "function": described | {"parameters": _schema(parameters)}}


def _schema(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    schema = {key: _schema(item) for key, item in written.items() if item is not None}
    if isinstance(kind := schema.get("type"), str):
        del schema["type"]
        schema = ({"type": known} if (known := _TYPES.get(re.split(r"\W", kind.lower())[0])) else {}) | schema
    return schema
