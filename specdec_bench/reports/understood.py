"""What a plan understood of each prompt file, so that a person sees a misread before any GPU is spent."""

import json
import statistics
from collections.abc import Iterator
from typing import Any

from specdec_bench.planning.model import Job
from specdec_bench.planning.prompts import Prompts
from specdec_bench.reports.text import amount, at_most, counted
from specdec_bench.workloads.arrivals import span_s
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.traces import estimated_tokens

_CHARACTERS, _ITEMS, _DEEPEST, _MODELS = 70, 4, 5, 6
_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def understood(job: Job, prompts: Prompts) -> Iterator[str]:
    sent, source = prompts.conversations, prompts.source
    lengths = sorted(map(estimated_tokens, sent))
    taken = f"{len(sent):,} of {counted(source.count, 'conversation')}"
    if job.workload.arrivals:
        taken = _traffic(len(sent), span_s(sent), len(sent) / span_s(sent))
    sizes = f"{lengths[0]:,} to {lengths[-1]:,} tokens (median {statistics.median_low(lengths):,})"
    sizes = f"{lengths[0]:,} tokens each" if lengths[0] == lengths[-1] else sizes
    yield f"{taken}, of about {sizes}." + ("" if job.workload.store_text else " No text is stored.")
    if log := source.extent:
        yield f"Times are read from {source.time_source}. The log has {_traffic(log.count, log.span_s, log.rate)}."
    if source.left_out:
        yield f"Left out: {', '.join(f'{count:,} {what}' for what, count in source.left_out.items())}."
    if source.models:
        yield f"Models: {at_most([f'{name} ({count:,})' for name, count in source.models], _MODELS)}."
    if not job.workload.store_text:
        yield from (f"Skipped: {mistake}" for mistake in source.skipped)
    if not sent[0].random_tokens:
        yield f"'{sent[0].prompt_id}' is sent as {json.dumps(_shortened(_body(job, sent[0])), ensure_ascii=False)}"


def _traffic(count: int, seconds: float, rate: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 3 * size), ("s", 1))
    return f"{counted(count, 'request')} over {amount(seconds / size)} {unit}, {amount(rate)} per second"


def _body(job: Job, conversation: Conversation) -> Any:
    if conversation.request:
        return json.loads(conversation.request)
    system = conversation.system if job.workload.system_prompt is None else job.workload.system_prompt
    texts = {role: text for role, text in (("system", system), ("user", conversation.turns[0])) if text}
    limit = {"max_tokens": conversation.traced_tokens[1] if conversation.traced_tokens else job.sampling.max_tokens}
    if not job.workload.chat_template:
        return {"prompt": "\n\n".join(texts.values())} | limit
    return {"messages": [{"role": role, "content": text} for role, text in texts.items()]} | limit


def _shortened(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return value if len(value) <= _CHARACTERS else f"{value[: _CHARACTERS - 20]}…{value[-19:]}"
    if isinstance(value, dict | list) and depth >= _DEEPEST:
        return "…"
    if isinstance(value, dict):
        return {key: "…" if key == "parameters" else _shortened(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        items = value if len(value) <= _ITEMS else [*value[:2], f"… {len(value) - 3:,} more", value[-1]]
        return [_shortened(item, depth + 1) for item in items]
    return value
