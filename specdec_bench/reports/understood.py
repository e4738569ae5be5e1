"""What a plan understood of each prompt file, so that a person sees a misread before any GPU is spent."""

import json
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from specdec_bench.planning.model import Job
from specdec_bench.planning.prompts import Prompts
from specdec_bench.reports.text import amount, at_most, counted
from specdec_bench.results.settings import Load
from specdec_bench.workloads.arrivals import span_s
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.traces import estimated_tokens

_CHARACTERS, _ITEMS, _DEEPEST, _MODELS = 70, 4, 5, 6
_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def understood(job: Job, prompts: Prompts) -> Iterator[str]:
    """The first line is of this job's load, and the others hold for all loads."""
    sent, source = prompts.conversations, prompts.source
    lengths = sorted(map(estimated_tokens, sent))
    sizes = f"{lengths[0]:,} to {lengths[-1]:,} tokens (median {statistics.median_low(lengths):,})"
    sizes = f"{lengths[0]:,} tokens each" if lengths[0] == lengths[-1] else sizes
    if job.workload.arrivals:
        yield f"{_replayed(job.load, sent)}. Their prompts have about {sizes}."
    else:
        yield f"A job uses {len(sent):,} of {counted(source.count, 'conversation')}, of about {sizes}."
    if log := source.extent:
        whole = _traffic(log.count, log.span_s, log.rate)
        yield f"The whole log has {whole}. Its times are read from {source.time_source}."
    if source.left_out:
        yield f"Left out: {', '.join(f'{count:,} {what}' for what, count in source.left_out.items())}."
    if source.models:
        yield f"Models: {at_most([f'{name} ({count:,})' for name, count in source.models], _MODELS)}."
    if not job.workload.store_text:
        yield from (f"Skipped: {mistake}" for mistake in source.skipped)
        yield "No text of a prompt or reply is stored."


def sample_request(job: Job, prompts: Prompts) -> str | None:
    if (first := prompts.conversations[0]).random_tokens:
        return None
    return f"Entry '{first.prompt_id}' is sent as {json.dumps(_shortened(_body(job, first)), ensure_ascii=False)}"


def _replayed(load: Load, sent: Sequence[Conversation]) -> str:
    if not (load.speed and load.request_rate):
        return f"The search varies the speed of {_traffic(len(sent), span_s(sent), len(sent) / span_s(sent))}"
    seconds = load.duration_s or span_s(sent) / load.speed
    traffic = _traffic(round(load.request_rate * seconds), seconds, load.request_rate)
    return f"At speed {load.speed:g}, a job sends {traffic}"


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
