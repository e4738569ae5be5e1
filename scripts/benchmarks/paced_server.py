"""A server that streams like vLLM at a fixed pace, cheaply enough to hold thousands of streams on one core.

    python scripts/benchmarks/paced_server.py PORT STEP_MS

GET /pace gives the events sent since the last call, and the server's own mean TTFT and TPOT for them.
GET /arrivals gives the time at which each request came, in the order of their `user` field.
"""

import asyncio
import json
import socket
import sys
from functools import cache
from statistics import fmean
from time import monotonic
from typing import Any, cast

import httptools
import uvloop

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
finished: list[tuple[int, float, float]] = []
arrivals_s: dict[int, float] = {}


def framed(data: str) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data.encode())


def event(choices: list[dict[str, Any]], tokens: int | None) -> bytes:
    head = {"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    usage = (
        {}
        if tokens is None
        else {"usage": {"prompt_tokens": 9, "total_tokens": 9 + tokens, "completion_tokens": tokens}}
    )
    return framed(json.dumps(head | {"choices": choices} | usage, separators=(",", ":")))


@cache
def events(count: int, with_ids: bool, with_totals: bool) -> list[bytes]:
    """Each client gets the fields that it asks for."""
    made = []
    for number in range(1, count + 1):
        choice = {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": None}
        choice |= {"finish_reason": "length"} if number == count else {}
        choice |= {"token_ids": [number * 7919 % 49_000]} if with_ids else {}
        made.append(event([choice], number if with_totals else None))
    made[-1] += event([], count) + framed("[DONE]") + b"0\r\n\r\n"
    return made


class Stream(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.loop = cast(asyncio.Transport, transport), asyncio.get_running_loop()
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self.path, self.body = url.decode(), b""

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        if not self.path.endswith("completions"):
            body = self.answer().encode()
            self.transport.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
            )
            return
        request = json.loads(self.body)
        if "user" in request:
            arrivals_s[int(request["user"])] = monotonic()
        totals = request.get("stream_options", {}).get("continuous_usage_stats", False)
        count = request.get("max_tokens") or request["max_completion_tokens"]
        self.events, self.began_s = events(count, request.get("return_token_ids", False), totals), monotonic()
        self.transport.write(HEAD)
        self.loop.call_later(step_s, self.send, 1)

    def send(self, number: int) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(self.events[number - 1])
        now_s = monotonic()
        if number == 1:
            self.first_s = now_s
        if number < len(self.events):
            self.loop.call_later(self.first_s + number * step_s - now_s, self.send, number + 1)
        else:
            finished.append((number, self.first_s - self.began_s, (now_s - self.first_s) / max(number - 1, 1)))

    def answer(self) -> str:
        if self.path == "/arrivals":
            return json.dumps([time_s for _, time_s in sorted(arrivals_s.items())])
        if self.path == "/pace":
            counts, ttfts, tpots = zip(*finished, strict=True)
            finished.clear()
            return json.dumps({"events": sum(counts), "ttft_ms": 1000 * fmean(ttfts), "tpot_ms": 1000 * fmean(tpots)})
        return "" if self.path == "/metrics" else json.dumps({"data": [{"id": MODEL}], "version": "0.32.0", "count": 9})


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Stream, "127.0.0.1", port, backlog=socket.SOMAXCONN)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    step_s = float(sys.argv[2]) / 1000
    uvloop.run(serve(int(sys.argv[1])))
