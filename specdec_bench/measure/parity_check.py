"""After each job, gather what shows whether speculation changed its timed replies."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

from specdec_bench.engines.control import CallFailed
from specdec_bench.engines.protocol import Engine, Facts, Request, Scoring, Unscorable
from specdec_bench.measure.job import Measurement
from specdec_bench.measure.marking import MarkerFailed, mark_replies
from specdec_bench.measure.parity_pass import ParityPasses
from specdec_bench.measure.timed_replies import Exchange, by_turns_of_kind, exchanges, hashed_replies
from specdec_bench.measure.token_scores import add_scores
from specdec_bench.planning.model import Job
from specdec_bench.results.parity.evidence import ParityPass, ScoredReply
from specdec_bench.traffic.server import Server

_SHARE_OF_TIME, _SHORTEST_JOB_S = 0.1, 2.0
_MOST_TOKENS, _MOST_TRIED, _MOST_REFUSALS = 32_768, 1024, 3
_UNKNOWN_SPARE_BYTES = 2**31
_SMALLEST_VOCABULARY = 32_000
_KEEP_THE_LOGITS = {
    "messages", "prompt", "max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "min_p", "seed",
    "stop", "ignore_eos", "user", "n", "cache_salt", "tools", "chat_template_kwargs", "add_generation_prompt",
    "continue_final_message", "logprobs", "top_logprobs", "priority", "parallel_tool_calls", "service_tier",
    "prompt_cache_key", "stop_token_ids", "skip_special_tokens", "include_stop_str_in_output", "include_reasoning",
}  # fmt: skip
_NEUTRAL = {"repetition_penalty": 1, "tool_choice": "auto", "response_format": {"type": "text"}}


class ParityCheck:
    """The jobs of one start of an engine share the time that scoring may take."""

    def __init__(self, server: Server, facts: Facts, free_bytes: Callable[[], int | None]) -> None:
        self._server, self._facts, self._free_bytes = server, facts, free_bytes
        self._passes = ParityPasses(server)
        self._spare_bytes: int | None = None
        self._left_s = 0.0
        self._seconds_per_token: float | None = None
        self._vocabulary = _SMALLEST_VOCABULARY

    def earn(self, measured_s: float) -> None:
        self._left_s += _SHARE_OF_TIME * max(measured_s, _SHORTEST_JOB_S)

    async def of(self, measurement: Measurement, checks_tokens: bool) -> ParityPass:
        job, record, made = measurement.job, measurement.record, ParityPass()
        found = exchanges(job, measurement.conversations, measurement.replies)
        reply_s = (record.e2e_ms_p99 or 0) / 1000
        try:
            if job.workload.score and (job.parity_asked or not record.what_if):
                made.marks = await mark_replies(record, job.workload.score, found)
            if checks_tokens:
                # A server that may cache gets a mark before each prompt, so the two sides' replies differ.
                made.hashed = [] if self._server.engine.is_generic else hashed_replies(found)
                await self._score_some(job, found, made, job.workload.timeout_s + 2 * reply_s)
        except MarkerFailed as failure:
            made.error = str(failure)
        except CallFailed as failure:
            made.error = f"{await self._server.death() or failure}. If scoring fails again, set 'parity: false'"
        is_greedy = job.workload.replay or not job.sampling.temperature
        wants_pass = checks_tokens and is_greedy and not (made.scored or made.error)
        began_s = perf_counter()
        if wants_pass and (again := await self._passes.of(job, measurement.conversations, reply_s, self._left_s)):
            made.together, made.reference, made.error = again.together, again.reference, again.error
            self._left_s -= perf_counter() - began_s
        return made

    async def _score_some(self, job: Job, found: Sequence[Exchange], made: ParityPass, patience_s: float) -> None:
        if type(engine := self._server.engine).score is Engine.score:
            made.unscored = {f"{engine.name} cannot score a given text": len(found)}
            return
        if job.setup.url and not job.parity_asked:
            made.unscored = {"a running server scores replies only with 'parity: true'": len(found)}
            return
        if self._spare_bytes is None:  # Only once, since the engine keeps what it took, and uses it again.
            self._spare_bytes = _UNKNOWN_SPARE_BYTES if (free := self._free_bytes()) is None else free // 2
        # No server tells its vocabulary's size, but special and rare tokens lie near its end.
        highest = max(max(each.reply.token_ids, default=0) for each in found[:_MOST_TRIED])
        self._vocabulary = max(self._vocabulary, highest + highest // 5)
        unscored, tokens, refusals = Counter[str](), 0, 0
        for tried, each in enumerate(by_turns_of_kind(found)):
            is_owed = len(made.scored) < max(job.least_scored, 1)
            if (tokens >= _MOST_TOKENS and not is_owed) or tried >= _MOST_TRIED or refusals >= _MOST_REFUSALS:
                break
            if (self._seconds_per_token or 0) * _size(each) > self._left_s and not is_owed:
                continue
            began_s = perf_counter()
            try:
                made.scored.append(scored := await self._score(job, each, patience_s))
            except Unscorable as why:
                unscored[str(why)] += 1
                refusals += perf_counter() - began_s > self._left_s
                self._left_s -= perf_counter() - began_s
                continue
            except CallFailed as failure:
                if not failure.status or failure.status >= 500:
                    raise
                unscored[f"the engine gave no scores (status {failure.status})"] += 1
                refusals += 1
                continue
            tokens += scored.tokens
            if scored.cut:
                unscored["memory or context had no room for the end"] += 1
            self._charge(perf_counter() - began_s, _size(each))
        made.unscored = dict(unscored)

    def _charge(self, seconds: float, tokens: int) -> None:
        """The first call compiles kernels, which belongs to the engine's start and says nothing of the next."""
        if self._seconds_per_token is None:
            self._seconds_per_token = 0.0
        else:
            self._left_s, self._seconds_per_token = self._left_s - seconds, seconds / tokens

    async def _score(self, job: Job, each: Exchange, patience_s: float) -> ScoredReply:
        server, reply, request = self._server, each.reply, each.request
        # A cell shapes all its requests alike, so the baseline allows for it. A log may shape only a few.
        is_shaped = _is_shaped(request)
        if is_shaped and request.recorded is not None:
            raise Unscorable("the request has a grammar, a penalty, an image or an unknown field")
        if len(reply.token_ids) != reply.tokens or not reply.prompt_tokens:
            raise Unscorable(f"{server.engine.name} did not stream every token's id")
        ids, speculates = reply.token_ids.tolist(), job.setup.speculation.enabled
        scoring = Scoring(
            request, reply.prompt_tokens, ids, self._vocabulary, self._spare_bytes or 0, self._facts, speculates
        )
        if not scoring.most_rows:
            raise Unscorable("the GPU has no free memory")
        try:
            scores = await asyncio.wait_for(server.engine.score(server.control, server.served, scoring), patience_s)
        except TimeoutError:
            server.dead = f"the engine stopped answering for {patience_s:.0f} s"
            raise CallFailed(server.dead) from None
        if not scores:
            raise Unscorable("the context has no room")
        scored = ScoredReply(**each.labels, shaped=is_shaped, cut=len(scores) < len(ids))
        add_scores(scored, ids, scores, request.sampling)
        return scored


def _size(each: Exchange) -> int:
    return (each.reply.prompt_tokens or 0) + each.reply.tokens


def _is_shaped(request: Request) -> bool:
    """Say whether the tokens may have come from other logits than those of the prompt's text alone."""
    own = request.sampling.model_dump(exclude={"extra_body"})
    if request.recorded is None and request.sampling.extra_body.keys() & {"temperature", "top_p", "top_k", "min_p"}:
        return True
    fields: Mapping[str, Any] = request.recorded or own | request.sampling.extra_body
    contents = (message.get("content") for message in fields.get("messages", ()))
    if any("text" not in part for content in contents if isinstance(content, list) for part in content):
        return True
    return any(key not in _KEEP_THE_LOGITS and value and value != _NEUTRAL.get(key) for key, value in fields.items())
