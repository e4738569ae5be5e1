"""Measure one job on a server that is ready."""

import asyncio
import json
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from specdec_bench.engines.control import CallFailed
from specdec_bench.engines.protocol import Caveat, CaveatKind, Counters, EngineFailure
from specdec_bench.machine.cpu_use import cpu_times, cpu_use_since
from specdec_bench.machine.telemetry import GpuWatch
from specdec_bench.measure import acceptance as counting
from specdec_bench.measure import figures, reference, steady
from specdec_bench.measure.context import Overflow, find_overflow
from specdec_bench.measure.cutting import CannotCut, cut_to_length
from specdec_bench.measure.early_stop import EarlyStop, FullJob
from specdec_bench.measure.stretches import has_slow_spell, step_times
from specdec_bench.measure.traffic_warnings import length_warnings, prompt_warnings, server_warnings, unstreamed_tokens
from specdec_bench.measure.validity import add_validity
from specdec_bench.measure.warnings import Evidence, find_warnings
from specdec_bench.planning.loads import may_send_again
from specdec_bench.planning.model import Job
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic import spreading
from specdec_bench.traffic.dialogue import Dialogue
from specdec_bench.traffic.load import Traffic, watching_the_queue
from specdec_bench.traffic.queue import Queue
from specdec_bench.traffic.reply import Reply
from specdec_bench.traffic.server import Server
from specdec_bench.workloads.conversation import Conversation, random_conversations, warmup_conversations

_DRAIN_POLL_S, _DRAIN_POLLS = 0.5, 60
_WARMUP_TOKENS = 16
_WARMUP_SPREAD = 0.5
"""The batch then grows to its full size and shrinks again, and prefills meet running decodes."""
_LAZY_FIELDS = ("tools", "tool_choice", "response_format")
_LOOKED_AT = 200


def _with_recorded_fields(conversations: Sequence[Conversation], length: int) -> list[Conversation]:
    """An engine sets up its tool parser and its grammars when they are first asked for."""
    bodies = (json.loads(each.request) for each in conversations[:_LOOKED_AT] if each.request)
    kinds = {tuple(own): own for body in bodies if (own := {key: body[key] for key in _LAZY_FIELDS if key in body})}
    [prompt] = warmup_conversations(1)
    usual = {"messages": [{"role": "user", "content": prompt.turns[0]}], "max_tokens": length}
    return [replace(prompt, request=json.dumps(usual | own)) for own in kinds.values()]


@dataclass
class Measurement:
    job: Job
    record: JobRecord
    conversations: Sequence[Conversation]
    server: Server
    full_job: FullJob | None = None
    """With this job of a higher load, it may stop early."""
    overflow: Overflow | None = None
    replies: list[Reply] = field(default_factory=list)
    had_slow_spell: bool = False

    @property
    def _caveats(self) -> set[CaveatKind]:
        return {kind for kind, _ in self.server.engine.caveats(self.job.setup)}

    def _dialogue(self, **sampling: object) -> Dialogue:
        # A fresh salt keeps this pass from any prefix that an earlier one left in the cache.
        return Dialogue(self.job, self.job.sampling.model_copy(update=sampling), secrets.token_hex(16))

    async def prepare(self) -> None:
        """Check the context, warm up, and check the experiment. Raise EngineFailure if the launch must end."""
        if self.conversations[0].to_cut:
            try:
                self.conversations = await cut_to_length(self.server, self._dialogue(), self.conversations)
            except CannotCut as failure:
                self.record.fail("prompts", str(failure))
                return
        sent = Queue(self.job, self.conversations).different
        self.overflow = overflow = await find_overflow(self.server, self._dialogue(), sent)
        if overflow and overflow.certain:
            cause = f"with max_tokens, {len(overflow.needs)} prompt(s) need more than the context of {overflow.limit}"
            self.record.fail("context", f"{cause} tokens: {overflow.named}. {overflow.remedy}")
            return
        count, tokens = self.job.load.warmup, self.conversations[0].random_tokens
        if count:
            await self._warm_up(count, tokens)
        try:
            await self.server.engine.forget(self.server.control)
            if self.job.setup.engine.prefix_cache:
                await self.server.engine.empty_prefix_cache(self.server.control, self.server.served)
        except CallFailed as failure:
            self.record.fail("engine", f"the engine's caches cannot be emptied: {failure}")

    async def _warm_up(self, count: int, tokens: int | None) -> None:
        slots = min(self.job.load.concurrency or count, count)
        length = min(self.job.sampling.max_tokens, _WARMUP_TOKENS * min(slots, 2))
        short = self._dialogue(max_tokens=length, ignore_eos=True)
        traffic = Traffic(self.server, short)
        before = await self._counters()
        prompts = (
            random_conversations(count, tokens, "warmup") if tokens else warmup_conversations(count, self.conversations)
        )
        await traffic.at_concurrency(
            [*prompts, *_with_recorded_fields(self.conversations, length)], slots, _WARMUP_SPREAD
        )
        good = [reply for reply in traffic.replies if not reply.error]
        if self.server.dead:
            raise EngineFailure(self.server.dead)
        if not good:
            self.record.fail("requests", f"every warm-up request failed: {traffic.replies[0].error}")
            return
        try:
            self._checked_acceptance(good, before, await self._counters())
        except counting.ImpossibleCounts:
            return  # If they stay so, the job says it, and keeps its rows.

    def _checked_acceptance(
        self, good: list[Reply], before: Counters, after: Counters
    ) -> tuple[Counters | None, counting.Acceptance | None]:
        """A running server may keep its counts to itself. That is no sign that it does not speculate."""
        url = self.job.setup.url
        change = counting.change_at_url(before, after, good) if url else counting.counter_change(before, after)
        found = counting.find_acceptance(good, change or Counters(), self._caveats)
        if found or not url or (change and change.output_tokens is not None):
            counting.check_experiment(self.job.setup.speculation, found, good, self._caveats)
        return change, found

    async def run(
        self, gpus: GpuWatch, caveats: Iterable[Caveat], unfingerprinted: list[str], on_reply: Callable[[int], None]
    ) -> None:
        record, traffic = self.record, Traffic(self.server, self._dialogue(), on_reply)
        if early := self._early_stop():
            traffic.is_enough = early.is_enough
        before = await self._counters()
        queue = Queue(
            self.job, self.conversations, may_send_again(self.server.engine, self.job.setup, self.job.workload)
        )
        waiting: list[int] = []
        cpu_before = cpu_times() if self._engine_is_descendant() else None
        with gpus.watching() as gpu:
            async with watching_the_queue(self.server, waiting):
                try:
                    await spreading.send(traffic, queue)
                except spreading.HelperFailed as failure:
                    record.fail("harness", str(failure))
                    return
        cpu = cpu_before and cpu_use_since(cpu_before)
        if self.job.load.searched:
            record.left_early = traffic.left_early or bool(traffic.gave_up)
            if not self.server.dead and not all(reply.error for reply in traffic.replies):
                traffic.gave_up = None  # The engine only sheds what is too much.
            await self._drain(traffic.replies)
        after = Counters() if self.server.dead else await self._counters()
        self.replies = traffic.replies
        figures.add_figures(record, self.replies)
        if error := traffic.gave_up or self._too_many_failed():
            record.fail("engine" if self.server.dead else "requests", error)
        if good := [reply for reply in self.replies if not reply.error]:
            steady.add_steady_figures(record, self.replies, gpu)
        figures.add_service_figures(record, self.replies)
        if not good:
            return
        own_change, acceptance = self._count_drafts(good, before, after)
        if unseen := unstreamed_tokens(good, record.draft_length):
            record.fail("counts", unseen)
        if len(stretches := step_times(record, good)):
            record.stretch_deviation, self.had_slow_spell = float(stretches.std(ddof=1)), has_slow_spell(stretches)
        change = own_change or Counters()
        figures.add_cache_figures(record, good, change.cached_tokens)
        add_validity(record, good)
        record.preemptions, record.waiting_requests_peak = change.preemptions, max(waiting, default=None)
        record.client_lag_ms_p99 = float(np.percentile(traffic.lags_ms, 99)) if traffic.lags_ms else None
        record.energy_j, record.peak_gpu_memory_gib = gpu.energy_j, gpu.peak_memory_gib
        record.throttled_share, record.gpu_utilization = gpu.throttled_share, gpu.utilization
        record.foreign_gpu_processes = None if gpu.foreign_pids is None else len(gpu.foreign_pids)
        if self.job.reference_tokenizer:
            reference.add_reference_counts(record, self.job.reference_tokenizer, good)
        evidence = Evidence(
            record, acceptance, change, gpu, self.overflow, caveats, unfingerprinted, self.job.text_matters, cpu
        )
        record.warnings += find_warnings(evidence) + prompt_warnings(record, queue, self.replies)
        record.warnings += length_warnings(self.conversations[0], good)
        if early:
            early.take_acceptance(record, self.replies)
        if record.warns_of(WarningKind.OUT_OF_PROMPTS) and self.job.load.searched:
            self._fail_if_too_brief(queue)
        if self.job.setup.url:
            record.warnings += server_warnings(record, good, own_change is None, not self.server.engine.is_generic)

    def _early_stop(self) -> EarlyStop | None:
        """Some settings make acceptance depend on the load, or on what came before."""
        if not self.full_job or self._caveats & {"shortens", "adapts", "remembers"}:
            return None
        return EarlyStop(self.full_job, self.job.load.concurrency or 1)

    def _fail_if_too_brief(self, queue: Queue) -> None:
        """A probe that broke its limits is evidence however soon it ended. One that kept them for a moment is none."""
        load, sent_s = self.job.load, [reply.sent_s for reply in self.replies]
        kept = (self.record.limit_ratio or 0) <= 1 and self.record.keeps_up is not False
        if kept and max(sent_s) - min(sent_s) < (load.duration_s or math.inf) / 2:
            cause = f"the {queue.fresh:,} conversations ran out within {max(sent_s) - min(sent_s):.2g} s at {load}"
            why = "this engine caches prompts, so none is sent twice"
            self.record.fail("prompts", f"{cause}, and {why}. Use more prompts, or lower 'duration_s' or 'search_max'.")

    async def _drain(self, replies: Sequence[Reply]) -> None:
        """An engine may go on with requests whose streams were cut, and they must not weigh on the next probe."""
        before = None
        for _ in range(_DRAIN_POLLS if any(reply.error for reply in replies) and not self.server.dead else 0):
            now = await self._counters()
            if before and not now.waiting and now.output_tokens == before.output_tokens:
                return
            before = now
            await asyncio.sleep(_DRAIN_POLL_S)

    def _engine_is_descendant(self) -> bool:
        """At a URL, in a container or under srun, the engine's use of the CPU would pass for another program's."""
        started = self.server.invocation
        return bool(started and not self.job.setup.engine.container and PurePath(started.command[0]).name != "srun")

    def _count_drafts(
        self, good: list[Reply], before: Counters, after: Counters
    ) -> tuple[Counters | None, counting.Acceptance | None]:
        speculation = self.job.setup.speculation
        try:
            change, acceptance = self._checked_acceptance(good, before, after)
        except (counting.ImpossibleCounts, EngineFailure) as error:
            kind = error.kind if isinstance(error, EngineFailure) else "counts"
            self.record.fail(kind, f"no acceptance figure: {error}")
            for reply in good:
                reply.drafts = None
            return Counters(), None
        if not speculation.enabled:
            acceptance, self.record.tokens_per_step = None, 1.0 if any(reply.tokens > 1 for reply in good) else None
        elif acceptance:
            counting.add_acceptance(self.record, acceptance, good, self._caveats)
        for reply in good if self.record.acceptance_source != "derived" else []:
            if reply.drafts and reply.drafts.drafted is None:
                reply.drafts = None  # Counts derived from an average must not mix with exact ones.
        return change, acceptance

    def _too_many_failed(self) -> str | None:
        failed, count = [reply for reply in self.replies if reply.error], len(self.replies)
        # In a search, a failed request only misses the limits.
        if len(failed) <= (count - 1 if self.job.load.searched else count * self.job.workload.max_failed_share + 1e-9):
            return None
        return f"{len(failed)} of {count} requests failed; the first, '{failed[0].prompt_id}': {failed[0].error}"

    async def _counters(self) -> Counters:
        try:
            return await self.server.engine.counters(self.server.control)
        except CallFailed:
            return Counters()
