"""llama.cpp's requests, stream events and counters."""

from typing import Any

import msgspec

from specdec_bench.cells.schema import MAX_CONCURRENCY
from specdec_bench.engines import openai_api
from specdec_bench.engines.control import Control
from specdec_bench.engines.llamacpp.steps import StepCounter, Timings
from specdec_bench.engines.prometheus import draft_counts, read_series
from specdec_bench.engines.protocol import Candidate, Chunk, Counters, Probe, Request, Served
from specdec_bench.results.readings import Reading

_READ = ("llamacpp:tokens_predicted_total", "llamacpp:requests_deferred")


def _request_fields(served: Served, request: Request) -> dict[str, Any]:
    """Unknown fields are ignored in silence. Without `repeat_last_n`, penalties look back only 64 tokens."""
    fields = openai_api.request_fields(served, request)
    if "repetition_penalty" in fields:
        fields.setdefault("repeat_penalty", fields.pop("repetition_penalty"))
    if fields.get("repeat_penalty", 1) != 1 or fields.get("presence_penalty") or fields.get("frequency_penalty"):
        fields.setdefault("repeat_last_n", served.max_seq_len or -1)
    if request.recorded is None and "seed" not in request.sampling.extra_body:
        fields["seed"] = request.seed % (2**32 - 1)  # It has 32 bits, and the highest asks for a random one.
    return fields | {"cache_prompt": request.prefix_cache}


def encode(served: Served, request: Request) -> tuple[str, bytes]:
    body = _request_fields(served, request) | openai_api.STREAMING | {"timings_per_token": True}
    return openai_api.path_for(body), msgspec.json.encode(body)


class _LlamaCppEvent(openai_api.Event, gc=False):
    id: str = ""
    timings: Timings | None = None


_decode_event = msgspec.json.Decoder(_LlamaCppEvent).decode


class Decoder:
    """A decoder follows each reply by its id, and gives a step's tokens as one chunk, as other engines send them."""

    def __init__(self) -> None:
        self._replies: dict[str, StepCounter] = {}

    def decode(self, data: bytes) -> Chunk:
        event = _decode_event(data)
        chunk = openai_api.chunk_of(event, data)
        if chunk.error is not None:
            return chunk
        if (steps := self._replies.get(event.id)) is None:
            if len(self._replies) >= MAX_CONCURRENCY:  # Replies that broke off are never removed otherwise.
                del self._replies[next(iter(self._replies))]
            steps = self._replies[event.id] = StepCounter()
        if event.timings:
            steps.add(event.timings)
        if event.usage is None:
            chunk.output_tokens = steps.tokens
        else:
            chunk.drafts = self._replies.pop(event.id).drafts()
        return chunk


def read_counters(text: str) -> Counters:
    output_tokens, waiting = map(read_series(text, _READ).totals.get, _READ)
    return Counters(output_tokens=output_tokens, waiting=waiting)


def reading(text: str) -> Reading | None:
    """Passes times their mean of busy slots are the steps. A prefill is one of them, and so its token counts too."""
    # Its gauges of speed are left out. They divide by a time, and need not be finite.
    kinds = ("tokens_predicted_", "n_decode_", "n_busy_", "requests_", "spec_decode_")
    series = read_series(text, tuple(f"llamacpp:{kind}" for kind in kinds), "position")
    own = {name.removeprefix("llamacpp:"): value for name, value in series.unrounded.items()}
    if (tokens := series.totals.get("llamacpp:tokens_predicted_total")) is None:
        return None
    return msgspec.structs.replace(
        draft_counts(series, "llamacpp:spec_decode_num_"),
        **dict.fromkeys(("output_tokens", "step_tokens", "decode_tokens"), tokens),
        steps=round(own.get("n_decode_total", 0) * own.get("n_busy_slots_per_decode", 0)),
        decode_s=own.get("tokens_predicted_seconds_total"),
        running=series.totals.get("llamacpp:requests_processing"),
        waiting=series.totals.get("llamacpp:requests_deferred"),
    )


class _Templated(msgspec.Struct):
    prompt: str


class _Tokenized(msgspec.Struct):
    tokens: list[int]


async def _prompt_ids(control: Control, served: Served, request: Request) -> list[int]:
    fields = openai_api.with_own_fields(served, request, {})
    prompt = fields.get("prompt")
    if isinstance(prompt, list):
        return prompt
    if prompt is None:
        prompt = (await control.json("/apply-template", _Templated, fields)).prompt
    return (await control.json("/tokenize", _Tokenized, {"content": prompt, "add_special": True})).tokens


async def count_tokens(control: Control, served: Served, request: Request) -> int:
    return len(await _prompt_ids(control, served, request))


class _Likely(msgspec.Struct):
    id: int
    logprob: float


class _Sampled(msgspec.Struct):
    id: int
    top_logprobs: list[_Likely] = []


class _Completion(msgspec.Struct):
    tokens: list[int]
    stop_type: str
    completion_probabilities: list[_Sampled] = []


async def probe(control: Control, served: Served, request: Request, candidates: int) -> Probe:
    """Only the server's own route gives token ids."""
    body = {key: value for key, value in _request_fields(served, request).items() if key != "messages"}
    body |= {"prompt": await _prompt_ids(control, served, request), "return_tokens": True, "n_probs": candidates}
    reply = await control.json("/completion", _Completion, body, slow=True)
    finish_reason = "length" if reply.stop_type == "limit" else "stop"
    return Probe(reply.tokens, finish_reason, _candidates(reply) if candidates else None)


def _candidates(reply: _Completion) -> list[list[Candidate]]:
    """A token that ends within a character has no logprobs. It counts as certain, which excuses no difference there."""
    given = reply.completion_probabilities[::-1]
    found: list[list[Candidate]] = []
    for token in reply.tokens if given else []:
        is_given = bool(given) and given[-1].id == token
        found.append([(each.id, each.logprob) for each in given.pop().top_logprobs] if is_given else [(token, 0.0)])
    return found
