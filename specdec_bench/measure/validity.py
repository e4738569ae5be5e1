"""Whether a reply is the JSON, or makes the tool calls, that its request asked for."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.dialogue import without_reasoning
from specdec_bench.traffic.reply import Reply


def add_validity(job: JobRecord, good: Sequence[Reply]) -> None:
    """A call that a parser misses comes as plain text. So the share of calls is of all requests that offer tools."""
    for reply in (reply for reply in good if reply.asked):
        asked = json.loads(reply.asked) if isinstance(reply.asked, str) else reply.asked
        if (schema := _output_schema(asked)) is not None and not reply.tool_calls:
            reply.valid_json = _fits(without_reasoning(reply.text.decode()), schema)
        if tools := _tools(asked):
            fits = [name in tools and _fits(arguments or "{}", tools[name]) for name, arguments in reply.calls]
            reply.valid_tool_call = bool(fits) and all(fits)
    for name in ("valid_json", "valid_tool_call"):
        judged = [valid for reply in good if (valid := getattr(reply, name)) is not None]
        setattr(job, f"{name}_requests", len(judged) or None)
        setattr(job, f"{name}_share", sum(judged) / len(judged) if judged else None)


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _output_schema(asked: Any) -> Any:
    if _inside(asked, "response_format", "type") in ("json_object", "json_schema"):
        return _inside(asked, "response_format", "json_schema", "schema") or {}
    return _inside(asked, "structured_outputs", "json") or asked.get("guided_json") or asked.get("json_schema")


def _tools(asked: Any) -> dict[str, Any]:
    offered = asked.get("tools") or asked.get("functions")
    if asked.get("tool_choice") == "none" or not isinstance(offered, list):
        return {}
    functions = (_inside(tool, "function") or tool for tool in offered)
    return {str(name): _inside(each, "parameters") or {} for each in functions if (name := _inside(each, "name"))}


def _fits(text: str, schema: Any) -> bool:
    """A schema that cannot be applied is no fault of the reply's. The empty registry keeps it from fetching any."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    try:
        return bool(Draft202012Validator(schema, registry=Registry()).is_valid(value))
    except Exception:  # A faulty schema raises whatever its keywords happen to meet.
        return True
