"""Any OpenAI-compatible server that is already running, as an `Engine`. It is sent standard fields only."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from specdec_bench.cells.schema import EngineSettings, Sampling, Speculation
from specdec_bench.digests import digest
from specdec_bench.engines import openai_api
from specdec_bench.engines.control import CallFailed, Control
from specdec_bench.engines.protocol import Counters, Engine, Remark, Request, Served, Setup
from specdec_bench.engines.vllm import wire

_NOT_STANDARD = ("top_k", "min_p", "repetition_penalty", "ignore_eos")
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_ROOT = "api_root"


class OpenAi(Engine):
    name = "openai"
    key_variable = "OPENAI_API_KEY"
    sends_any_field = caches_prefixes = is_generic = True
    decode = staticmethod(wire.decode)  # A server that gives vLLM's counts unasked has them read.

    def review(self, settings: EngineSettings, speculation: Speculation, sampling: Sampling) -> Iterator[Remark]:
        for key in (key for key in _NOT_STANDARD if getattr(sampling, key) != getattr(Sampling(), key)):
            remedy = "If the server takes it, move it under 'sampling.extra_body'."
            yield Remark("refuse", ("sampling", key), f"'{key}' is not a field of OpenAI's API. {remedy}")
        cause = "OpenAI's API cannot empty a cache, so each job's prompts begin with a unique prefix"
        yield Remark("adjust", ("engine", "name"), f"{cause}, such as '[3f9a1c]'.")

    async def describe(self, control: Control, setup: Setup, served_name: str | None) -> Served:
        """A gateway may hide its models or list them under other names, so the first request is the check."""
        root = "" if re.search(r"/v\d", control.address.prefix) else "/v1"
        try:
            cards = await openai_api.list_models(control, root)
        except CallFailed:
            cards = []
        context = next((card.max_model_len for card in cards if card.id == setup.model), None)
        return Served(setup.model, None, context or setup.engine.max_seq_len, {_ROOT: root})

    async def counters(self, control: Control) -> Counters:
        return wire.read_counters(await control.text("/metrics"))

    def encode(self, served: Served, request: Request) -> tuple[str, bytes]:
        usual: dict[str, Any] = request.sampling.model_dump(include={"max_tokens", "temperature", "top_p"})
        usual |= request.sampling.model_dump(include={"presence_penalty", "frequency_penalty"}, exclude_defaults=True)
        body = openai_api.with_own_fields(served, request, usual | {"seed": request.seed}) | _STREAMING
        body |= _marked(body, digest(request.cache_salt, 6))
        return served.settings[_ROOT] + openai_api.path_for(body).removeprefix("/v1"), msgspec.json.encode(body)


def _marked(body: dict[str, Any], mark: str) -> dict[str, Any]:
    """The mark does what a cache salt would: prompts of one pass share their prefixes, and no other pass has them."""
    if "messages" not in body:
        prompt = body["prompt"]
        if isinstance(prompt, str):
            return {"prompt": f"[{mark}] {prompt}"}
        return {"prompt": [*(1000 + byte for byte in bytes.fromhex(mark)), *prompt[3:]]}
    first, *rest = body["messages"]
    content = (first := msgspec.to_builtins(first)).get("content") or ""
    marked = f"[{mark}] {content}" if isinstance(content, str) else [{"type": "text", "text": f"[{mark}]"}, *content]
    return {"messages": [first | {"content": marked}, *rest]}
