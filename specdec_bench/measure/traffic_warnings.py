"""The warnings that come from a job's replies: about its prompts, and about a running server's surroundings."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from specdec_bench.results.kinds import JobWarning
from specdec_bench.results.kinds import WarningKind as Kind
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.queue import Queue
from specdec_bench.traffic.reply import Reply
from specdec_bench.workloads.conversation import Conversation

_MORE_THAN_STEPS = 1.5
_SMALLEST_TOKEN = re.compile(rb" ?[A-Za-z]{1,3}|.", re.DOTALL)
"""A tokenizer makes fewer tokens of a whole text than these pieces: three letters, or one byte of anything else."""
_LENGTH_MAY_DIFFER = 0.05
_FEWEST_EVENTS, _TOGETHER_MS = 3, 0.2


def prompt_warnings(job: JobRecord, queue: Queue, replies: Sequence[Reply]) -> list[JobWarning]:
    count, first = queue.fresh, queue.conversations[0]
    sent_s = [reply.sent_s for reply in replies if not reply.turn]
    if queue.may_run_out and len(sent_s) == count:
        seen = f"the job ended after {count:,} conversations and {max(sent_s) - min(sent_s):.3g} s"
        cause = "No prompt is sent twice, because this engine would have it cached"
        return [Kind.OUT_OF_PROMPTS.warning(f"{seen}. {cause}. Use more prompts.")]
    if first.traced_tokens:
        return _trace_warnings([reply for reply in replies if not reply.error])
    if (laps := max(reply.lap for reply in replies)) and not (first.random_tokens or job.is_soak):
        seen = f"the {count:,} conversations were sent up to {laps + 1:,} times"
        return [Kind.REUSED_PROMPTS.warning(f"{seen}. More prompts would represent your traffic better.")]
    return []


def length_warnings(like: Conversation, good: Sequence[Reply]) -> Iterator[JobWarning]:
    counts = [reply.prompt_tokens for reply in good if reply.prompt_tokens and not reply.turn]
    if like.to_cut and counts and np.median(np.abs(np.divide(counts, like.to_cut[0]) - 1)) > _LENGTH_MAY_DIFFER:
        seen = f"the prompts had {min(counts):,} to {max(counts):,} tokens, and not {like.to_cut[0]:,}"
        yield Kind.PROMPT_LENGTH.warning(f"{seen}, as this engine cannot count them beforehand. Scale 'prompt_tokens'.")


def _trace_warnings(good: Sequence[Reply]) -> list[JobWarning]:
    lengths = [(r.prompt_tokens, r.tokens, *r.traced_tokens) for r in good if r.traced_tokens and r.prompt_tokens]
    if not lengths:
        return []
    prompts, replies, traced_prompts, traced_replies = np.array(lengths).T
    seen = f"prompt lengths differ from the trace's by {np.median(abs(prompts / traced_prompts - 1)):.0%}"
    totals = f"{prompts.sum() / traced_prompts.sum():.0%} of its input and {replies.sum() / traced_replies.sum():.0%}"
    return [Kind.TRACE.warning(f"{seen} at the median. The job had {totals} of its output tokens.")]


def _held_back(good: Sequence[Reply], draft_length: int) -> float | None:
    """Return the size of the bursts, if steps cannot explain them.

    Some servers send each token of a step as an event of its own. But the first step has one token, however long
    the draft is. Only a tool parser holds that back.
    """
    long = [reply for reply in good if (reply.e2e_ms or 0) > len(reply.chunk_ms) > _FEWEST_EVENTS]
    if not long:
        return None
    together = [np.diff(reply.chunk_ms) <= _TOGETHER_MS for reply in long]
    size = sum(len(gaps) + 1 for gaps in together) / sum(int((~gaps).sum()) + 1 for gaps in together)
    late_firsts = sum(gaps[:2].all() and not reply.tool_calls for reply, gaps in zip(long, together, strict=True))
    return size if size > max(3, 1.5 * (draft_length + 1)) or (size > 2.5 and late_firsts >= 0.8 * len(long)) else None


def unstreamed_tokens(good: Sequence[Reply], draft_length: int) -> str | None:
    """Say why the job fails if the server counts more tokens than its events could hold, by number and by size."""
    blind = [reply for reply in good if not (reply.token_ids or reply.tool_calls)]
    tokens, events = sum(reply.tokens - 1 for reply in blind), sum(len(reply.chunk_ms) for reply in blind)
    if tokens <= _MORE_THAN_STEPS * events * (draft_length + 1):
        return None
    texts = [bytes(part) for reply in blind for part in (reply.text, reply.reasoning)]
    if tokens <= sum(len(_SMALLEST_TOKEN.findall(text)) for text in texts):
        return None
    size = sum(map(len, texts))
    seen = f"the server counts {tokens + len(blind):,} tokens, but streamed only {size:,} bytes in {events:,} events"
    return f"{seen}, so TTFT and TPOT would be wrong. Have it stream its reasoning, or turn reasoning off."


def server_warnings(
    job: JobRecord, good: Sequence[Reply], has_replicas: bool, starts_cold: bool
) -> Iterator[JobWarning]:
    """These concern a running server, and whatever stands before it."""
    if has_replicas:
        seen = "the server's counters do not match this job's replies, as when several servers share an address"
        used = "each request's own counts are used" if job.acceptance_source else "they are not used"
        yield Kind.REPLICAS.warning(f"{seen}, so {used}. For the counters, set 'engine.url' to one replica.")
    if job.draft_length and not (job.acceptance_source or job.error):
        seen = "the server reports no drafts, so acceptance is unknown, and so is whether it speculates"
        yield Kind.NO_COUNTS.warning(f"{seen}. The speed is measured. For acceptance, make /metrics reachable.")
    if size := _held_back(good, job.draft_length):
        seen = f"events came {size:.0f} at a time, so a gateway is buffering them, and TTFT and TPOT are wrong"
        yield Kind.BUFFERING.warning(
            f"{seen}. Turn its buffering off, or set 'engine.url' to the server's own address."
        )
    if not starts_cold and (first := good[0]).cached_tokens:
        seen = f"the job's first request found {first.cached_tokens:,} tokens in the server's cache, which lowers TTFT"
        yield Kind.WARM_CACHE.warning(f"{seen}. Use other prompts, or name the server's engine in 'engine.name'.")
