"""Find the OpenAI request in an entry of a log, or make one of an entry of a function-calling data set."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry, MayBeGrouped, plain_key

REQUEST_FIELDS = frozenset({
    "messages", "prompt", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call",
    "response_format", "stop", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "n",
    "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "reasoning_effort",
    "verbosity", "prediction", "modalities", "audio", "suffix", "echo", "best_of", "service_tier", "prompt_cache_key",
    "user", "top_k", "min_p", "repetition_penalty", "ignore_eos", "min_tokens", "stop_token_ids", "bad_words",
    "chat_template_kwargs", "add_generation_prompt", "continue_final_message", "structured_outputs", "guided_json",
    "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema", "cache_salt", "priority",
    "mm_processor_kwargs", "skip_special_tokens", "include_reasoning", "thinking_token_budget",
    "truncate_prompt_tokens", "extra_body",
})  # fmt: skip
"""Beside other keys of an entry, these are known to belong to its request."""
OURS = ("model", "stream", "stream_options")
_WRAPPERS = ("body", "request", "request_body", "proxy_server_request", "payload", "kwargs", "inputs", "input")
_PARAMETERS = ("model_parameters", "modelparameters", "optional_params", "sampling_params", "params", "extra_body")
_LIKE_A_REQUESTS = REQUEST_FIELDS | {"system", "system_prompt", "function"}
_CLIENT_KEYS = {"api_key", "api_base", "api_version", "base_url", "headers", "extra_headers", "extra_query", "timeout"}
_NO_LIMIT = (-1, "-1", "inf", math.inf)
_DEEPEST = 3
_ROLES = {"human": "user", "prompter": "user", "observation": "tool", "function_response": "tool", "ipython": "tool"}
_ROLES |= {"tool_response": "tool", "tool_call": "assistant"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", "function_call"), "assistant")
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MESSAGE_FIELDS = ("name", "tool_calls", "tool_call_id", "function_call", "reasoning", "reasoning_content", "refusal")
_SENT_OF_A_MESSAGE = {"role", "content", "cache_control", "prefix", "audio", *_MESSAGE_FIELDS}
_TYPES = {"dict": "object", "float": "number", "int": "integer", "str": "string", "bool": "boolean", "list": "array"}
_TYPES |= {"tuple": "array"} | {name: name for name in (*_TYPES.values(), "null")}
_GLAIVE_TURN = re.compile(r"(?m)^ *(USER|ASSISTANT|FUNCTION RESPONSE): ")


@dataclass(frozen=True)
class Unwrapped:
    fields: dict[str, Any]
    """All keys are plain, and none is null. A wrapper's own keys are here too, unless a request could have them."""
    body: dict[str, Any] | None
    """This is what the wrapper held, as it was."""
    left_out: frozenset[str] = frozenset()


def from_json(value: Any) -> Any:
    """Tables and hub data sets keep structures as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value
    except (ValueError, RecursionError):
        return value


def unwrapped(value: Mapping[str, Any], depth: int = 0) -> Unwrapped:
    fields = {plain_key(key): item for key, item in value.items() if item is not None}
    has_prompt = any(fields.get(key) not in (None, {}, "{}") for key in ("messages", "prompt", "turns"))
    # LiteLLM logs the messages beside the whole request.
    for key in () if depth == _DEEPEST else ("proxy_server_request",) if has_prompt else _WRAPPERS:
        if isinstance(inner := from_json(fields.get(key)), dict):
            found = unwrapped(inner, depth + 1)
            if found.fields.keys() & {"messages", "prompt"}:
                del fields[key]
                apart, body = _parameters(fields), found.body or inner
                # The wrapper's id and time are the entry's, whatever the request calls its own.
                own = {name: item for name, item in fields.items() if name not in _LIKE_A_REQUESTS}
                left_out = (fields.keys() - own.keys() - body.keys()) | found.left_out | {*filter(_is_clients, body)}
                return Unwrapped(found.fields | apart | own, body, frozenset(left_out))
    return Unwrapped(_parameters(fields) | fields, None)


def _is_clients(key: str) -> bool:
    """An SDK's arguments hold its address and credentials too."""
    return key in _CLIENT_KEYS or key.startswith("litellm_")


def _parameters(fields: dict[str, Any]) -> dict[str, Any]:
    """Take out the request's fields that a log keeps apart from its messages, and return them."""
    apart = [fields.pop(key) for key in _PARAMETERS[:-1] if isinstance(fields.get(key), dict)]
    return {key: item for each in apart for key, item in each.items() if item is not None}


def role_of(message: Mapping[str, Any]) -> str:
    written = plain_key(str(message.get("role", message.get("from", ""))))
    if (role := _ROLES.get(written, written)) not in _KNOWN_ROLES:
        raise BadEntry(f"a message with the role '{written}' cannot be sent. Use system, user, assistant or tool.")
    return role


def message_fields(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise BadEntry(f'{brief(message)} is no message. Write {{"role": "user", "content": "…"}}.')
    fields = {plain_key(key): item for key, item in message.items() if item is not None}
    content = next((fields[key] for key in ("content", "value", "text", "system_prompt") if key in fields), None)
    return fields | ({} if content is None else {"content": content})


def glaive_messages(chat: str) -> list[dict[str, str]]:
    _, *parts = _GLAIVE_TURN.split(chat.replace("<|endoftext|>", ""))
    return [{"from": role, "value": text.strip()} for role, text in zip(parts[::2], parts[1::2], strict=True)]


def request_of(entry: Unwrapped, messages: list[Any] | None) -> dict[str, Any]:
    """`messages` are the entry's, wherever it keeps them. Without any, its `prompt` is completed as it is."""
    fields = entry.fields
    body = {key: item for key, item in fields.items() if key in REQUEST_FIELDS and (key != "prompt" or not messages)}
    body |= {key: item for key, item in (entry.body or {}).items() if key not in _PARAMETERS[:-1] and item is not None}
    body = body | extra if isinstance(extra := from_json(body.pop("extra_body", None)), dict) else body
    body = {key: item for key, item in body.items() if key not in (*OURS, "system") and not _is_clients(key)}
    if str(body.get("n", 1)) != "1" or str(body.get("best_of", 1)) != "1":
        raise BadEntry("it asks for several replies ('n' or 'best_of'), and only one can be timed.")
    if messages:
        body["messages"] = _messages(messages, keeps_final_reply(entry), is_whole=bool(entry.body))
    if tools := from_json(body.pop("tools", None) or fields.get("function")):
        body["tools"] = [_tool(each) for each in (tools if isinstance(tools, list) else [tools])]
    for key in body.keys() & {"response_format", "tool_choice", "functions", "logit_bias", "chat_template_kwargs"}:
        body[key] = _without_nulls(from_json(body[key])) if key != "chat_template_kwargs" else from_json(body[key])
    _refuse_anthropics(body)
    return _with_numbers(body)


def keeps_final_reply(entry: Unwrapped) -> bool:
    """A data set's chat ends with the reply that it teaches, which the model is to give itself."""
    return bool(entry.body or entry.fields.get("continue_final_message"))


def _refuse_anthropics(body: dict[str, Any]) -> None:
    contents = (each.get("content") for each in body.get("messages", ()) if isinstance(each, dict))
    parts = [body.get("tool_choice"), *(part for each in contents if isinstance(each, list) for part in each)]
    if any(isinstance(part, dict) and part.get("type") in ("tool_use", "tool_result", "any", "auto") for part in parts):
        raise BadEntry("this request is in Anthropic's form. Convert it to OpenAI's.")


def _with_numbers(body: dict[str, Any]) -> dict[str, Any]:
    """A table has its numbers as text, and pandas writes a whole one as 64.0."""
    for key, kind in (("max_tokens", int), ("max_completion_tokens", int), ("temperature", float), ("top_p", float)):
        if kind is int and body.get(key) in _NO_LIMIT:
            del body[key]
        if kind is int and isinstance(body.get(key), MayBeGrouped):
            body[key] = body[key].replace(".", "")
        if kind is float and isinstance(body.get(key), str):
            body[key] = body[key].replace(",", ".")
        try:
            if key in body and not (
                0 <= (number := float(body[key])) < 2**31 and (kind is float or kind(number) == number > 0)
            ):
                raise ValueError
        except (TypeError, ValueError):
            raise BadEntry(
                f"'{key}' is {brief(body[key])}. Give a {'whole ' if kind is int else ''}number, or remove it."
            ) from None
        if key in body and not isinstance(body[key], int):
            body[key] = kind(number)
    return body


def _messages(written: list[Any], keeps_reply: bool, is_whole: bool) -> list[dict[str, Any]]:
    """Outside a wrapper, messages may have notes of a data set's, such as a time or a language."""
    messages: list[dict[str, Any]] = []
    unanswered: list[str] = []
    for number, each in enumerate(written):
        message = {key: item for key, item in _message(each).items() if is_whole or key in _SENT_OF_A_MESSAGE}
        if calls := message.get("tool_calls"):
            calls = from_json(calls)
            listed = enumerate(calls if isinstance(calls, list) else [calls])
            message["tool_calls"] = [_call(call, f"call{number:03}{index:02}") for index, call in listed]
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


def _call(written: Any, default_id: str) -> dict[str, Any]:
    function = written.get("function") or written if isinstance(written, dict) else None
    if isinstance(written, dict) and written.get("type") == "custom":
        return {"id": default_id} | written
    if not (isinstance(function, dict) and function.get("name")):
        raise BadEntry(f"{brief(written)} is no tool call: it names no function.")
    arguments = function.get("arguments", "{}")
    function = {
        "name": function["name"],
        "arguments": arguments if isinstance(arguments, str) else json.dumps(_without_nulls(arguments)),
    }
    return {"id": written.get("id") or default_id, "type": "function", "function": function}


def _tool(written: Any) -> Any:
    """An OpenAI tool stays as it is. Data sets give bare functions, with Python's names for types."""
    written = from_json(written)
    if isinstance(written, dict) and ("function" in written or "name" not in written or "type" in written):
        return _without_nulls(written)
    if not isinstance(written, dict):
        raise BadEntry(f"{brief(written)} is no tool. Give it a 'name' and 'parameters'.")
    parameters = from_json(written.get("parameters") or written.get("input_schema")) or {}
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
