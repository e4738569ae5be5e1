"""What OpenAI-compatible servers have in common. Each engine adds its own fields."""

from typing import Any

import msgspec

from specdec_bench.digests import digest
from specdec_bench.engines.control import CallFailed, Control, error_text
from specdec_bench.engines.protocol import Candidate, Chunk, Message, Probe, Request, Served

STREAMING = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_ENDINGS = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "stop_token", "complete"), "stop"),
    **dict.fromkeys(("max_tokens", "max_length", "model_length", "max_output_tokens", "token_limit"), "length"),
    **dict.fromkeys(("tool_use", "tool_call"), "tool_calls"),
    **dict.fromkeys(("null", "none"), None),
}
"""Other servers have these words for OpenAI's."""
_TEMPLATED = ("messages", "prompt", "tools", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")


def prompt_fields(served: Served, request: Request) -> dict[str, Any]:
    """Messages are sent as such: the server's template then writes the BOS token, and only once."""
    if not (isinstance(request.prompt, list) and isinstance(request.prompt[0], Message)):
        return {"model": served.name, "prompt": request.prompt}
    template = {"chat_template_kwargs": request.template_args} if request.template_args else {}
    return {"model": served.name, "messages": request.prompt, **template}


def request_fields(served: Served, request: Request) -> dict[str, Any]:
    return with_own_fields(
        served, request, request.sampling.model_dump(exclude={"extra_body"}) | {"seed": request.seed}
    )


def with_own_fields(served: Served, request: Request, sampling: dict[str, Any]) -> dict[str, Any]:
    """`sampling` is in the engine's words. A replayed request gets none of it. A null in `extra_body` omits one."""
    if request.recorded is not None:
        return {"model": served.name, **request.recorded}
    body = prompt_fields(served, request) | sampling
    if extra := request.sampling.extra_body:
        return {key: value for key, value in (body | extra).items() if value is not None}
    return body


def salt_field(request: Request) -> dict[str, str]:
    """A log's own salts keep its tenants apart, as they did."""
    own = request.recorded.get("cache_salt") if request.recorded else None
    return {"cache_salt": f"{request.cache_salt}-{digest(own)}" if own else request.cache_salt}


def path_for(body: dict[str, Any]) -> str:
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCall(msgspec.Struct, gc=False):
    index: int | None = None
    function: _Function | None = None


class _DeltaPart(msgspec.Struct, gc=False):
    """Mistral and Databricks stream parts in place of a text, and OpenRouter does so for reasoning."""

    type: str | None = None
    text: str | None = None
    thinking: "str | list[_DeltaPart] | None" = None
    summary: "str | list[_DeltaPart] | None" = None


class Delta(msgspec.Struct, gc=False):
    content: str | list[_DeltaPart] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[_DeltaPart] | None = None
    thinking: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | _ToolCall | None = None
    function_call: _Function | None = None


class _PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class StreamChoice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    """Moonshot counts here."""


class _Groqs(msgspec.Struct, gc=False):
    usage: Usage | None = None


class Event(msgspec.Struct, gc=False):
    choices: tuple[StreamChoice, ...] | None = None
    usage: Usage | None = None
    x_groq: _Groqs | None = None
    error: Any = None
    message: Any = None
    """Some versions send an error's fields at the top level."""


def chunk_of(event: Event, data: bytes) -> Chunk:
    if event.error is not None or (event.message is not None and not event.choices):
        return Chunk(error=error_text(data))
    chunk, usage = Chunk(), event.usage
    if event.choices:
        choice = event.choices[0]
        chunk.token_ids, usage = choice.token_ids, usage or choice.usage
        if ending := choice.finish_reason:
            chunk.finish_reason = _ENDINGS.get(ending.lower(), ending.lower())
        if (delta := choice.delta) is None:
            chunk.text = choice.text or ""
        else:
            _add_delta(chunk, delta)
    if usage := usage or (event.x_groq.usage if event.x_groq else None):
        chunk.prompt_tokens, chunk.output_tokens = usage.prompt_tokens, usage.completion_tokens
        if usage.prompt_tokens_details is not None:
            chunk.cached_tokens = usage.prompt_tokens_details.cached_tokens
    return chunk


def _add_delta(chunk: Chunk, delta: Delta) -> None:
    chunk.reasoning = delta.reasoning or delta.reasoning_content or delta.reasoning_text or delta.thinking or ""
    if delta.reasoning_details and not chunk.reasoning:
        chunk.reasoning = _text_in(delta.reasoning_details)
    if isinstance(content := delta.content, list):
        chunk.text = _text_in([part for part in content if part.type in (None, "text")])
        chunk.reasoning += _text_in([part for part in content if part.type not in (None, "text")])
    else:
        chunk.text = content or delta.refusal or ""
    if delta.tool_calls or delta.function_call:
        chunk.tool_calls = _calls_in(delta.tool_calls or _ToolCall(0, delta.function_call))


def _text_in(parts: str | list[_DeltaPart] | None) -> str:
    if not isinstance(parts, list):
        return parts or ""
    return "".join(part.text or _text_in(part.thinking or part.summary) for part in parts)


def _calls_in(written: list[_ToolCall] | _ToolCall) -> list[tuple[int, str, str]]:
    def as_text(arguments: str | dict[str, Any] | None) -> str:
        return msgspec.json.encode(arguments).decode() if isinstance(arguments, dict) else arguments or ""

    calls = enumerate(written if isinstance(written, list) else [written])
    functions = ((place if call.index is None else call.index, call.function or _Function()) for place, call in calls)
    return [(index, each.name or "", as_text(each.arguments)) for index, each in functions]


class ModelCard(msgspec.Struct):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class _Models(msgspec.Struct):
    data: list[ModelCard]


class _Version(msgspec.Struct):
    version: str


class _Tokens(msgspec.Struct):
    count: int


class _TokenIds(msgspec.Struct):
    tokens: list[int]


async def list_models(control: Control, root: str = "/v1") -> list[ModelCard]:
    return (await control.json(f"{root}/models", _Models)).data


async def ask_version(control: Control) -> str | None:
    try:
        return (await control.json("/version", _Version)).version
    except CallFailed:
        return None


async def count_tokens(control: Control, served: Served, request: Request) -> int:
    return (await control.json("/tokenize", _Tokens, _to_tokenize(served, request))).count


async def prompt_ids(control: Control, served: Served, request: Request) -> list[int]:
    body = _to_tokenize(served, request)
    if isinstance(ids := body.get("prompt"), list):
        return ids
    return (await control.json("/tokenize", _TokenIds, body)).tokens


def _to_tokenize(served: Served, request: Request) -> dict[str, Any]:
    fields = with_own_fields(served, request, {})
    return {key: value for key, value in fields.items() if key in ("model", *_TEMPLATED)}


def is_same_model(reported: str, model: str) -> bool:
    """Offline, a server reports a hub model by its folder in the cache."""
    return reported.rstrip("/") == model.rstrip("/") or f"models--{model.replace('/', '--')}/" in reported


class _Alternative(msgspec.Struct):
    token: str
    logprob: float


class _Position(msgspec.Struct):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Position] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None


class _WholeChoice(msgspec.Struct):
    token_ids: list[int] | None = None
    response_token_ids: list[int] | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Whole(msgspec.Struct):
    choices: tuple[_WholeChoice]


async def probe(control: Control, body: dict[str, Any], candidates: int) -> Probe:
    """`body` must ask for token ids, in its engine's way."""
    if candidates:
        chat = {"logprobs": True, "top_logprobs": candidates}
        body = body | (chat if "messages" in body else {"logprobs": candidates})
    choice = (await control.json(path_for(body), _Whole, body, slow=True)).choices[0]
    token_ids = choice.response_token_ids if choice.token_ids is None else choice.token_ids
    if token_ids is None:
        raise CallFailed("the server gives no token ids", 200)
    return Probe(token_ids, choice.finish_reason, _candidates(choice.logprobs or _Logprobs()) if candidates else None)


def _candidates(logprobs: _Logprobs) -> list[list[Candidate]]:
    def token_id(token: str) -> int | None:
        number = token.removeprefix("token_id:")
        return int(number) if number != token and number.isdecimal() else None

    chat = [[(each.token, each.logprob) for each in position.top_logprobs or []] for position in logprobs.content or []]
    positions = chat or [list((top or {}).items()) for top in logprobs.top_logprobs or []]
    return [[(token_id(token), logprob) for token, logprob in position] for position in positions]
