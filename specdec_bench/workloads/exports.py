"""Find the entries in what a gateway or an observability tool exports, and the request in each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jmespath

from specdec_bench.workloads import dialects, spans
from specdec_bench.workloads.formats.entry import PROMPT_KEYS, BadEntry, BadFile, NoModelCall, plain_key
from specdec_bench.workloads.paths import EntryPath, from_json
from specdec_bench.workloads.recorded import REQUEST_FIELDS

_LISTS = {
    "resourceSpans": jmespath.compile("resourceSpans[].scopeSpans[].spans[]"),
    "resource_spans": jmespath.compile("resource_spans[].scope_spans[].spans[]"),
    "batches": jmespath.compile("batches[].scopeSpans[].spans[]"),
    **{key: jmespath.compile(key) for key in ("spans", "data", "observations")},
}
_BODIES = ("body", "request", "request_body", "proxy_server_request")
_WRAPPERS = (*_BODIES, "payload", "kwargs", "inputs", "input", "inputbodyjson")
_PARAMETERS = (
    "model_parameters", "modelparameters", "optional_params", "sampling_params", "params", "inferenceconfig",
    "extra_body",
)  # fmt: skip
_LIKE_A_REQUESTS = REQUEST_FIELDS | {"system", "system_prompt", "function", "instructions", *PROMPT_KEYS}
_MODEL_KEYS = ("model", "request_model", "provided_model_name", "providedmodelname", "model_name", "modelid")
_ROUTE_KEYS = ("url", "endpoint", "path", "route", "request_path", "target_url")
_OTHER_ROUTE = re.compile(r"/v1/(embeddings|moderations|audio|images|rerank|score|models|files|\w+/count_tokens)\b")
_OTHER_CALL = re.compile(r"embed|moderation|image|speech|transcription|rerank|mcp")
_OTHER_OBSERVATIONS = {"SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"}
_AROUND_A_CALL = re.compile(r"\bai\.(generate|stream)(Text|Object)$")
"""Vercel's AI SDK also reports these as generations. The calls themselves lie within them."""
_TRACE_IDS = ("traceId", "traceid", "trace_id")
_PROVIDER = re.compile(r"[a-z\d.-]+")
_DEEPEST = 3


@dataclass(frozen=True, slots=True)
class Unwrapped:
    fields: dict[str, Any]
    """All keys are plain, and none is null. A wrapper's own keys are here too, unless a request could have them."""
    is_wrapped: bool = False
    left_out: frozenset[str] = frozenset()

    @property
    def model(self) -> str | None:
        return next((name for key in _MODEL_KEYS if isinstance(name := self.fields.get(key), str)), None)


def entries_within(value: Any, path: EntryPath | None) -> list[Any]:
    """An API's answer, or a batch of spans, is one JSON value that holds many entries."""
    if not isinstance(value, dict):
        return [value]
    if path:
        if isinstance(found := path.find(value), list):
            return found
        raise BadFile(f"'entries_key' finds no list here. The keys are {', '.join(value)}.")
    # The input of a trace is that of the application, and not of a model.
    is_trace = isinstance(steps := value.get("observations"), list) and any(map(_is_observation, steps))
    if is_trace or (not value.keys().isdisjoint(_LISTS) and value.keys().isdisjoint((*PROMPT_KEYS, *_WRAPPERS))):
        for expression in _LISTS.values():
            found = expression.search(value)
            if isinstance(found, list) and all(isinstance(each, dict) and "role" not in each for each in found):
                return found
    return [value]


def _is_observation(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value and not value.keys().isdisjoint(_TRACE_IDS)


def _is_other_step(fields: dict[str, Any]) -> bool:
    """Langfuse's observations and ingestion events, and LangSmith's runs, say what they are."""
    kind = str(fields.get("type"))
    if _is_observation(fields):
        return kind in _OTHER_OBSERVATIONS or bool(_AROUND_A_CALL.search(str(fields.get("name"))))
    if "body" in fields and kind.endswith(("-create", "-update")):
        return not kind.startswith(("generation", "observation"))
    return "inputs" in fields and fields.get("run_type", "llm") != "llm"


def plain_fields(value: Mapping[str, Any]) -> dict[str, Any]:
    return {plain_key(key): item for key, item in value.items() if item is not None}


def unwrapped(value: Mapping[str, Any], path: EntryPath | None = None) -> Unwrapped:
    """Without a `path`, the request is looked for where the known exports keep it."""
    fields = plain_fields(value)
    if path:
        return _at_path(fields, path.find(value), path)
    if spans.is_span(fields) and fields.keys().isdisjoint(PROMPT_KEYS):
        fields = spans.span_fields(fields)
    elif _is_other_step(fields):
        raise NoModelCall
    return _looked_for(fields, 0)


def _at_path(fields: dict[str, Any], found: Any, path: EntryPath) -> Unwrapped:
    if found is None:
        raise BadEntry(f"'request_key' finds nothing here. The entry's keys are {', '.join(fields)}.")
    rest = {key: item for key, item in fields.items() if key not in path.names}
    if isinstance(found, dict):
        return _joined(rest, _looked_for(plain_fields(found), 1))
    others = rest.keys() & PROMPT_KEYS
    rest = {key: item for key, item in rest.items() if key not in others}
    return Unwrapped(_parameters(rest) | rest | {"turns": found}, left_out=frozenset(others))


def _looked_for(fields: dict[str, Any], depth: int) -> Unwrapped:
    has_prompt = any(fields.get(key) not in (None, {}, "{}") for key in ("messages", "prompt", "turns"))
    # LiteLLM logs the messages beside the whole request.
    for key in () if depth == _DEEPEST else ("proxy_server_request",) if has_prompt else _WRAPPERS:
        if key in fields and isinstance(inner := from_json(fields[key]), dict):
            found = _looked_for(plain_fields(inner), depth + 1)
            own = found.fields
            is_responses = "input" in own and (key in _BODIES or dialects.is_responses(own))
            if "messages" in own or "prompt" in own or "contents" in own or is_responses:
                del fields[key]
                return _joined(fields, found)
    return Unwrapped(_parameters(fields) | fields)


def _joined(wrapper: dict[str, Any], found: Unwrapped) -> Unwrapped:
    """The wrapper's id and time are the entry's, whatever the request calls its own."""
    apart = _parameters(wrapper)
    own = {name: item for name, item in wrapper.items() if name not in _LIKE_A_REQUESTS}
    unsent = {name for name in wrapper.keys() - own.keys() - found.fields.keys() if wrapper[name] not in ({}, "{}")}
    more = {name: item for name, item in apart.items() if name not in found.fields}
    return Unwrapped(found.fields | more | own, True, found.left_out | unsent)


def _parameters(fields: dict[str, Any]) -> dict[str, Any]:
    """Take out the request's fields that a log keeps apart from its messages, and return them."""
    found: dict[str, Any] = {}
    for key in _PARAMETERS:
        if key in fields and isinstance(apart := from_json(fields[key]), dict):
            del fields[key]
            more = plain_fields(apart)
            found |= _parameters(more) | more
    if _is_observation(fields) and _PROVIDER.fullmatch(str(found.get("system", ""))):
        found["provider"] = found.pop("system")  # Langfuse keeps OpenTelemetry's `gen_ai.system` here.
    return found


def refuse_other_calls(fields: Mapping[str, Any]) -> None:
    routes = (_OTHER_ROUTE.search(url) for key in _ROUTE_KEYS if isinstance(url := fields.get(key), str))
    other = next((found[0] for found in routes if found), None)
    if "call_type" in fields and _OTHER_CALL.search(str(fields["call_type"])):
        other = str(fields["call_type"])
    if "input" in fields and ("encoding_format" in fields or "embed" in str(fields.get("model")).lower()):
        other = other or "embeddings"
    if other:
        raise BadEntry(f"this request went to '{other}', and only chats and completions can be sent.")
