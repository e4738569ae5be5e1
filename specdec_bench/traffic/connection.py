"""One HTTP/1.1 connection that times a reply's events. This is the fast path."""

import asyncio
import zlib
from collections.abc import Callable
from time import perf_counter
from typing import cast

import httptools
import msgspec

from specdec_bench.engines.control import error_text
from specdec_bench.engines.protocol import Chunk
from specdec_bench.errors import brief
from specdec_bench.traffic.reply import Reply
from specdec_bench.traffic.sse import MAX_EVENT_MIB, EventParser, EventTooLarge

_LONGEST_REFUSAL = 65_536
_LINGER_S = 1.0


class Connection(asyncio.Protocol):
    """`on_idle` gets the connection back once a response has ended and another may follow."""

    def __init__(self, decode: Callable[[bytes], Chunk], on_idle: Callable[["Connection"], None]) -> None:
        self._decode = decode
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._reply: Reply | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.opened_s = perf_counter()
        self.is_open = True
        self.exchanges = 0
        self.heard = False
        self.on_message_begin()

    def exchange(self, request: bytes, reply: Reply, timeout_s: float) -> "asyncio.Future[str | None]":
        """Send, and fill `reply`. The future has the cause if the stream broke."""
        self._reply, self._timeout_s, self.heard = reply, timeout_s, False
        self._ended: asyncio.Future[str | None] = self._loop.create_future()
        self._timer = self._loop.call_later(timeout_s, self._check_silence)
        self.exchanges += 1
        self.now_s = self._last_event_s = reply.sent_s = perf_counter()
        self._transport.write(request)
        return self._ended

    def close(self) -> None:
        """Closing is also what makes an engine drop a request that is still running."""
        self.is_open = False
        self._transport.abort()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.now_s = perf_counter()
        self.heard = True
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            self._fail(f"the stream cannot be read: {error.__context__}")
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"the server's answer is not valid HTTP: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self.now_s = perf_counter()
        framed = b"chunked" in self._headers.get(b"transfer-encoding", b"") or b"content-length" in self._headers
        if self._status and (self._refusal is not None or not (framed or error)):
            self._end(self._refused())
        else:
            self._end("the connection was cut " + ("in mid-reply" if self.heard else "before any answer"))

    # What the HTTP parser calls.

    def on_message_begin(self) -> None:
        self._status = 0
        self._headers: dict[bytes, bytes] = {}
        self._events = EventParser()
        self._refusal: bytearray | None = None
        self._inflater: zlib._Decompress | None = None

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.strip().lower()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        content_type = self._headers.get(b"content-type", b"")
        if self._status != 200 or content_type.startswith((b"application/json", b"text/html")):
            self._refusal = bytearray()
        if self._headers.get(b"content-encoding") in (b"gzip", b"x-gzip", b"deflate"):
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def on_body(self, body: bytes) -> None:
        if self._inflater is not None:
            body = self._inflater.decompress(body, MAX_EVENT_MIB * 2**20 + 1)
            if self._inflater.unconsumed_tail:
                raise EventTooLarge(f"it unpacks beyond the limit of {MAX_EVENT_MIB} MiB at once")
        if self._refusal is not None:
            self._refusal += body
            if len(self._refusal) > _LONGEST_REFUSAL:
                self._fail(self._refused())
            return
        for kind, data in self._events.feed(body):
            if (reply := self._reply) is None:
                return
            if (kind or data[:1] != b"{") and self._handle_without_decoding(kind, data):
                continue
            self._last_event_s = self.now_s
            try:
                chunk = self._decode(data)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._fail(f"the server sent an event that cannot be read ({error}): {brief(data)}")
                return
            if chunk.error is None:
                reply.add(chunk, self.now_s)
            else:
                self._fail(f"the server sent an error: {chunk.error}")

    def on_message_complete(self) -> None:
        status, refusal = self._status, self._refused()
        self.on_message_begin()
        if 100 <= status < 200:
            return
        self._end(refusal)
        self._stop_timer()
        if self.is_open and self._parser.should_keep_alive():
            self._on_idle(self)
        else:
            self.close()

    def _handle_without_decoding(self, kind: bytes, data: bytes) -> bool:
        """Return False for an event that has a chunk after all."""
        if kind == b"error":
            self._fail(f"the server sent an error: {error_text(data)}")
        elif (kind and kind != b"message") or not data:
            pass  # A keep-alive is no progress: the silence limit still runs.
        elif data.startswith(b"[DONE]"):
            self._end(None)
            self._timer = self._loop.call_later(_LINGER_S, self.close)
        else:
            return False
        return True

    def _refused(self) -> str | None:
        if self._refusal is None:
            return None
        what = "no stream" if self._status == 200 else f"HTTP {self._status}"
        return f"the server answered with {what}: {error_text(bytes(self._refusal)) or 'no message'}"

    def _check_silence(self) -> None:
        self.now_s = perf_counter()
        left_s = self._last_event_s + self._timeout_s - self.now_s
        if left_s > 0:
            self._timer = self._loop.call_later(max(left_s, 0.001), self._check_silence)
        elif self._reply is not None:
            self._reply.timed_out = True
            self._fail(self._refused() or f"the server was silent for {self._timeout_s:g} s (the workload's timeout_s)")

    def _fail(self, cause: str | None) -> None:
        self._end(cause)
        self.close()

    def _end(self, cause: str | None) -> None:
        if self._reply is not None:
            self._reply = None
            self._stop_timer()
            if not self._ended.done():
                self._ended.set_result(cause)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
