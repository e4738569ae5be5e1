"""vLLM's requests, stream events and Prometheus counters."""

from collections import defaultdict
from typing import Any

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from specdec_bench.engines.control import error_text
from specdec_bench.engines.protocol import Chunk, Counters, Drafts, Message, Request, Served


def prompt_fields(served: Served, request: Request) -> dict[str, Any]:
    """Messages are sent as such: the server's template then writes the BOS token, and only once."""
    if not (isinstance(request.prompt, list) and isinstance(request.prompt[0], Message)):
        return {"model": served.name, "prompt": request.prompt}
    template = {"chat_template_kwargs": request.template_args} if request.template_args else {}
    return {"model": served.name, "messages": request.prompt, **template}


def encode(served: Served, request: Request) -> tuple[str, bytes]:
    body = prompt_fields(served, request) | request.sampling.model_dump()
    body |= {
        "top_k": request.sampling.top_k or -1,  # Old versions refuse 0; all take -1 for "off".
        "seed": request.seed,
        "cache_salt": request.cache_salt,
        "stream": True,
        "return_token_ids": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }
    return "/v1/chat/completions" if "messages" in body else "/v1/completions", msgspec.json.encode(body)


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Speculated(msgspec.Struct, gc=False):
    num_spec_steps: int
    num_draft_tokens: int
    num_accepted_draft_tokens: int
    acceptance_histogram: tuple[int, ...] = ()


class _Metrics(msgspec.Struct, gc=False):
    speculative_decoding: _Speculated | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    metrics: _Metrics | None = None
    error: Any = None
    message: Any = None
    """Old versions send an error's fields at the top level."""


_decode_event = msgspec.json.Decoder(_Event).decode


def decode(data: bytes) -> Chunk:
    event = _decode_event(data)
    if event.error is not None or event.message is not None:
        return Chunk(error=error_text(data))
    chunk = Chunk()
    if event.choices:
        choice = event.choices[0]
        chunk.token_ids, chunk.finish_reason = choice.token_ids, choice.finish_reason
        if (delta := choice.delta) is None:
            chunk.text = choice.text or ""
        else:
            chunk.text, chunk.reasoning = (
                delta.content or "",
                delta.reasoning or delta.reasoning_content or "",
            )
    if event.usage is not None:
        chunk.prompt_tokens, chunk.output_tokens = event.usage.prompt_tokens, event.usage.completion_tokens
    if event.metrics is not None and (counts := event.metrics.speculative_decoding) is not None:
        # Entry j counts the steps that accepted exactly j drafts.
        histogram = counts.acceptance_histogram
        by_position = tuple(sum(histogram[position:]) for position in range(1, len(histogram)))
        chunk.drafts = Drafts(
            counts.num_spec_steps, counts.num_draft_tokens, counts.num_accepted_draft_tokens, by_position
        )
    return chunk


_DRAFTS = "vllm:spec_decode_num_"
_READ = (_DRAFTS, "vllm:generation_tokens_total", "vllm:num_preemptions_total", "vllm:num_requests_waiting")


def read_counters(text: str) -> Counters:
    """Sums over data-parallel engines. Names match whole: each counter has a `_created` twin."""
    # Parsing the histograms too would hold up the timed streams for milliseconds.
    wanted = "\n".join(line for line in text.split("\n") if line.startswith(_READ))
    totals: dict[str, int] = {}
    positions: dict[int, int] = defaultdict(int)
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + round(sample.value)
            if sample.name == f"{_DRAFTS}accepted_tokens_per_pos_total":
                positions[int(sample.labels["position"])] += round(sample.value)
    names = [f"{_DRAFTS}{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")]
    drafts = None
    if all(name in totals for name in names):
        steps, drafted, accepted = (totals[name] for name in names)
        drafts = Drafts(steps, drafted, accepted, tuple(count for _, count in sorted(positions.items())))
    return Counters(drafts, *(totals.get(name) for name in _READ[1:]))
