"""Send conversations at a fixed concurrency, or as Poisson arrivals, and watch the lag and the queue meanwhile."""

import asyncio
import contextlib
import gc
import itertools
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, field, replace
from time import perf_counter

from specdec_bench.engines.control import CallFailed
from specdec_bench.traffic.client import Client
from specdec_bench.traffic.dialogue import Dialogue, promised_tokens
from specdec_bench.traffic.leaving import MissWatch, hopeless
from specdec_bench.traffic.queue import Queue
from specdec_bench.traffic.reply import Reply
from specdec_bench.traffic.server import Server
from specdec_bench.traffic.stagger import Stagger, spread_for
from specdec_bench.workloads.conversation import Conversation, warmup_conversations

_FAILURES_IN_A_ROW = 16
_PROBE_TOKENS = 8
_PROBE_SILENCE_S = 60
_TICK_S = 0.01
_SCRAPE_S = 1.0
_LOOK_S = 0.1


@dataclass
class _Tally:
    total: int = 0

    def __call__(self, more: int) -> int:
        self.total += more
        return self.total


@dataclass(frozen=True)
class Share:
    number: int = 0
    of: int = 1
    tickets: Iterator[int] = field(default_factory=itertools.count)
    """All processes draw these places in the queue of conversations."""
    misses: Callable[[int], int] = field(default_factory=_Tally)
    """All processes add their requests that missed a limit, and get the total."""


async def _now() -> float:
    return perf_counter()


@dataclass
class Traffic:
    """A pass over some conversations goes on after failed requests while the engine lives."""

    server: Server
    dialogue: Dialogue
    on_reply: Callable[[int], None] = lambda count: None
    wait_for_start: Callable[[], Awaitable[float]] = _now
    is_enough: Callable[[Reply], bool] = lambda reply: False
    """It sees each reply that ends. Once it says so, no further request is sent."""
    replies: list[Reply] = field(default_factory=list)
    lags_ms: list[float] = field(default_factory=list)
    gave_up: str | None = None
    left_early: bool = False

    def __post_init__(self) -> None:
        self._client = Client(self.server.address, self.server.engine.decode, self.dialogue.job.workload.timeout_s)
        self._failures_in_a_row = self._in_flight = self._peak = self._ended = 0
        self._probing = asyncio.Lock()
        self._probed_s = self._start_s = 0.0
        self._end_s = math.inf

    @property
    def _has_ended(self) -> bool:
        return bool(self.gave_up or self.left_early) or perf_counter() > self._end_s

    async def at_concurrency(
        self, conversations: Iterable[Conversation], slots: int, spread: float = 0, duration_s: float = math.inf
    ) -> None:
        """A probe's time counts from when all its slots are open: it must not pass at a load that it never reached."""
        queue, stagger = iter(conversations), Stagger(self.replies, self.dialogue.sampling.max_tokens)
        upcoming: Conversation | None = None

        async def fill_slot(conversation: Conversation | None) -> None:
            nonlocal upcoming
            while conversation and not self._has_ended:
                await self._converse(conversation)
                conversation, upcoming = upcoming, next(queue, None)
                stagger.hurry = not upcoming  # Slots will now fall empty, so it is the last chance of a full load.

        firsts = list(itertools.islice(queue, slots))
        async with self._connected(slots) as start_s, asyncio.TaskGroup() as group:
            if not self.dialogue.job.load.searched:
                self._end_s, stagger.latest_s = start_s + duration_s, start_s + duration_s / 2
            upcoming = next(queue, None)  # Only now do all processes have their first conversations.
            for slot, first in enumerate(firsts):
                await stagger.wait_for(0 if self._has_ended else spread * slot / slots)
                group.create_task(fill_slot(first))
            self._end_s = min(self._end_s, perf_counter() + duration_s)

    async def at_times(self, arrivals: Iterable[tuple[Conversation, float]], connections: int) -> None:
        async with self._connected(connections) as start_s, asyncio.TaskGroup() as group:
            for conversation, time_s in arrivals:
                # Against the start, not the last arrival, so that delays do not add up.
                if (early_s := start_s + time_s - perf_counter()) > 0:
                    await asyncio.sleep(early_s)
                if self._has_ended:
                    break
                group.create_task(self._converse(conversation, start_s + time_s))

    async def send_share(self, queue: Queue, share: Share) -> None:
        load, mine = self.dialogue.job.load, slice(share.number, None, share.of)
        async with _meanwhile(self._leave_if_hopeless(queue, share)):
            if rate := load.request_rate:
                times_s = queue.arrival_times_s()
                places = range(len(times_s))[mine]
                arrivals = ((queue[place], times_s[place]) for place in places)
                busiest = max(Counter(map(int, times_s)).values()) if load.speed else 0
                await self.at_times(arrivals, min(math.ceil(max(rate, busiest) / share.of), len(places)))
            else:
                slots = range(int(min(load.concurrency or 1, queue.size)))
                drawn = map(queue.__getitem__, itertools.takewhile(lambda place: place < queue.size, share.tickets))
                spread = spread_for(queue.size, len(slots))
                await self.at_concurrency(drawn, len(slots[mine]), spread, load.duration_s or math.inf)

    async def _leave_if_hopeless(self, queue: Queue, share: Share) -> None:
        """Requests that are running then go on to their end, which drains the engine."""
        job = self.dialogue.job
        if not (job.load.searched and job.limits):
            return
        duration_s = job.load.duration_s or queue.size / (job.load.request_rate or 1)
        watch, planned = MissWatch(job.limits, self.replies, share.misses), queue.turns if job.load.request_rate else 0
        while not self.left_early:
            await asyncio.sleep(_LOOK_S)
            (misses, waiting), now_s = watch.look(), perf_counter()
            end_s = self._start_s + duration_s if planned else min(self._end_s, now_s + duration_s)
            passed = (now_s - self._start_s) / (end_s - self._start_s)
            expected = planned or len(self.replies) * share.of / passed
            self.left_early = passed < 1 and hopeless(job.limits, misses, waiting * share.of * bool(planned), expected)

    @contextlib.asynccontextmanager
    async def _connected(self, connections: int) -> AsyncIterator[float]:
        """Give the time of the start. Garbage collection skips what exists by then, or it would stall the streams."""
        try:
            await self._client.prepare(connections)
            gc.freeze()
            self._start_s = start_s = await self.wait_for_start()
            with timing_the_loop(self.lags_ms):
                yield start_s
        finally:
            gc.unfreeze()
            self._client.close()

    async def _converse(self, conversation: Conversation, due_s: float | None = None) -> None:
        replies: list[str] = []
        for turn in range(len(conversation.turns)):
            if self._has_ended:
                return
            request = self.dialogue.request(conversation, replies)
            reply = Reply(conversation.prompt_id, turn, conversation.category, request.seed, conversation.lap)
            reply.due_s, reply.traced_tokens = None if turn else due_s, conversation.traced_tokens
            reply.asked = conversation.request or request.sampling.extra_body
            self.replies.append(reply)
            self._in_flight += 1
            self._peak = max(self._peak, self._in_flight)
            await self._client.send(*self.server.engine.encode(self.server.served, request), reply)
            self._in_flight -= 1
            self._ended += 1
            self._fail_if_shortened(reply, promised_tokens(request))
            self.on_reply(self._ended)
            if self.is_enough(reply):
                self._end_s = 0.0
            if reply.error:
                await self._consider_giving_up(reply)
                return  # The later turns would lack their history.
            self._failures_in_a_row = 0
            replies.append(reply.text.decode())

    def _fail_if_shortened(self, reply: Reply, wanted: int) -> None:
        limit = self.server.served.max_seq_len
        needed = (reply.prompt_tokens or 0) + wanted
        if not reply.error and reply.finish_reason == "length" and reply.tokens < wanted and needed > (limit or 0):
            cause = f"the context{f' of {limit} tokens' if limit else ''} cut the reply at {reply.tokens} of {wanted}"
            reply.error = f"{cause}. Raise engine.max_seq_len to {needed}"

    async def _consider_giving_up(self, reply: Reply) -> None:
        self._failures_in_a_row += 1
        # One hiccup can fail everything in flight, so it takes two such rounds.
        if self._failures_in_a_row >= max(_FAILURES_IN_A_ROW, 2 * self._peak):
            self.gave_up = self.gave_up or f"gave up after {self._failures_in_a_row} failures in a row: {reply.error}"
        if reply.timed_out:
            await self._check_for_stall(reply)
        if death := await self.server.death():
            self.gave_up = death

    async def _check_for_stall(self, silent: Reply) -> None:
        """An engine whose core hangs still answers /health, so a short request has to show that it generates."""
        async with self._probing:
            if self.server.dead or self._probed_s > silent.ended_s or self.has_heard_lately():
                return
            job, server = self.dialogue.job, self.server
            sampling = job.sampling.model_copy(update={"max_tokens": _PROBE_TOKENS, "ignore_eos": True})
            request = replace(self.dialogue, sampling=sampling).request(warmup_conversations(1)[0], [])
            probe, patience_s = Reply("probe", 0, "probe", request.seed), min(job.workload.timeout_s, _PROBE_SILENCE_S)
            with contextlib.closing(Client(server.address, server.engine.decode, patience_s)) as client:
                await client.send(*server.engine.encode(server.served, request), probe)
            self._probed_s = perf_counter()
            if probe.timed_out and not self.has_heard_lately():
                seen = f"a request was silent for {job.workload.timeout_s:g} s (the workload's timeout_s)"
                server.dead = f"the engine stopped answering: {seen}, and then a short one for {patience_s:g} s"
                self._client.close()  # The other streams need not wait for their own timeouts.

    def has_heard_lately(self) -> bool:
        """An engine that still serves other streams is only overloaded."""
        since_s = perf_counter() - self.dialogue.job.workload.timeout_s
        return any(each.chunk_ms and each.sent_s + each.chunk_ms[-1] / 1000 > since_s for each in self.replies)


@contextlib.contextmanager
def timing_the_loop(lags_ms: list[float]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(due_s: float) -> None:
        nonlocal timer
        now_s = perf_counter()
        lags_ms.append(max(0.0, now_s - due_s) * 1000)
        timer = loop.call_later(_TICK_S, tick, now_s + _TICK_S)

    timer = loop.call_later(_TICK_S, tick, perf_counter() + _TICK_S)
    try:
        yield
    finally:
        timer.cancel()


def watching_the_queue(server: Server, waiting: list[int]) -> contextlib.AbstractAsyncContextManager[None]:
    async def scrape() -> None:
        await asyncio.sleep(_SCRAPE_S / 4)
        while True:
            with contextlib.suppress(CallFailed):
                if (count := (await server.engine.counters(server.control)).waiting) is not None:
                    waiting.append(count)
            await asyncio.sleep(_SCRAPE_S)

    return _meanwhile(scrape())


@contextlib.asynccontextmanager
async def _meanwhile(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
