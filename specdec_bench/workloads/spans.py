"""Turn an OpenTelemetry span into an entry: by the GenAI conventions, their older numbered form, or OpenInference's."""

import re
from collections.abc import Mapping
from typing import Any

import jmespath

from specdec_bench.workloads.formats.entry import BadEntry, NoModelCall
from specdec_bench.workloads.paths import from_json

_CALLS = ("chat", "text_completion", "generate_content", "completion", "LLM")
_KINDS = ("gen_ai.operation.name", "llm.request.type", "openinference.span.kind")
_RENAMED = {
    "gen_ai.input.messages": "messages",
    "gen_ai.prompt": "input",
    "input.value": "input",
    "gen_ai.system_instructions": "system",
    "gen_ai.tool.definitions": "tools",
    "gen_ai.request.choice.count": "n",
    "llm.invocation_parameters": "model_parameters",
    "llm.model_name": "model",
}
_NUMBERED = re.compile(
    r"(gen_ai\.prompt|llm\.input_messages|(?P<tools>llm\.request\.functions|llm\.tools))\.(?P<rest>\d+\..+)"
)
_HARMLESS = re.compile(
    r"gen_ai\.(usage|response|completion|provider|system$|output\.(?!type))|llm\.(usage|token_count|output|system|prov)"
    r"|(server|http|url|otel|output)\.|input\.mime_type"
)
_WRAPPING = re.compile(r"\b(message|tool_call|function)\.|message_content\.|\.tool\.json_schema$")
_HAS_ROLES = jmespath.compile("messages[0].role")
_PARTS = ("text", "input_text", "output_text", "image", "image_url", "tool_use", "tool_result", "thinking")


def is_span(fields: Mapping[str, Any]) -> bool:
    has_id = "span_id" in fields or "spanid" in fields or "context" in fields
    return has_id and ("attributes" in fields or "spanattributes" in fields or "starttimeunixnano" in fields)


def span_fields(span: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(span)
    written = from_json(fields.pop("attributes", None) or fields.pop("spanattributes", None))
    attributes = _pairs(written) if isinstance(written, list) else _dotted(written) if isinstance(written, dict) else {}
    kind = next((attributes[key] for key in _KINDS if attributes.get(key)), None)
    lists: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        if numbered := _NUMBERED.fullmatch(key):
            *path, last = _WRAPPING.sub("", numbered["rest"]).split(".")
            place = lists.setdefault("tools" if numbered["tools"] else "messages", {})
            for name in path:
                place = place.setdefault(name, {}) if isinstance(place.get(name, {}), dict) else {}
            place["content" if last == "contents" else last] = _parts_in(value) if last == "content" else value
        elif value is not None and key not in _KINDS and not _HARMLESS.match(key):
            fields[_RENAMED.get(key) or key.removeprefix("gen_ai.request.")] = value
    # OpenInference's `input.value` is the whole request, if it is one at all.
    whole, listed = from_json(fields.get("input")), {name: _listed(each) for name, each in lists.items()}
    if isinstance(whole, dict) and "messages" in whole:
        if "messages" in listed and not _HAS_ROLES.search(whole):
            del whole["messages"]  # LangChain's own objects stand there.
        fields.pop("messages", None)
        fields["input"] = listed | whole
    else:
        fields = listed | fields
        if "messages" in listed and isinstance(whole, list):
            del fields["input"]
    has_prompt = "messages" in fields or "input" in fields
    if kind not in _CALLS and (kind or not (fields.keys() & {"messages", "model"})):
        raise NoModelCall
    if not has_prompt:
        cause = "this span of a model call holds no messages"
        raise BadEntry(f"{cause}. Export with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT set.")
    fields.pop("context", None)
    return fields


def _parts_in(content: Any) -> Any:
    """OpenLLMetry writes a message's parts as JSON text."""
    parts = from_json(content)
    are_parts = isinstance(parts, list) and all(isinstance(part, dict) and part.get("type") in _PARTS for part in parts)
    return parts if parts and are_parts else content


def _pairs(written: list[Any]) -> dict[str, Any]:
    return {str(each.get("key")): _value(each.get("value")) for each in written if isinstance(each, dict)}


def _value(typed: Any) -> Any:
    """OTLP names the type of each value, and writes integers as text."""
    if not (isinstance(typed, dict) and len(typed) == 1):
        return typed or None if isinstance(typed, dict) else typed
    [(kind, value)] = typed.items()
    if isinstance(value, dict) and isinstance(values := value.get("values", []), list):
        return _pairs(values) if kind.startswith("kvlist") else list(map(_value, values))
    return int(value) if kind.startswith("int") and str(value).removeprefix("-").isdecimal() else value


def _dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Some stores nest the attributes by the dots in their names."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_group = isinstance(value, dict) and f"{prefix}{key}" not in _RENAMED and prefix != "gen_ai.request."
        flat |= _dotted(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def _listed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_listed(value[key]) for key in sorted(value, key=int)]
    return {"content" if key == "contents" else key: _listed(item) for key, item in value.items()}
