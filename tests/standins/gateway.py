"""What people run beside or before an engine: a plain OpenAI server, and a gateway with its faults."""

import asyncio
import contextlib
import itertools
import json
import re
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.standins.vllm_server import answer, event

STANDARD = {"model", "messages", "prompt", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed",
            "stop", "stream", "stream_options", "tools", "tool_choice", "response_format"}  # fmt: skip


async def requests_on(reader):
    with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            yield head, await reader.readexactly(int(length[1]) if length else 0)


@dataclass
class PlainServer:
    """It knows only OpenAI's fields, has no other route, and sends no token ids. A token comes every `step_ms`."""

    step_ms: float = 0
    tokens: int = 10
    unsent: int = 0
    """It counts this many more tokens, as a server does that keeps its reasoning to itself."""
    broken_every: int = 0
    """Every so many replies lose their last character."""
    requests: list = field(default_factory=list)
    arrivals_s: list = field(default_factory=list)

    async def connection(self, reader, writer):
        with contextlib.closing(writer):
            async for head, data in requests_on(reader):
                if not head.split()[1].endswith(b"completions"):
                    answer(writer, 404, {})
                elif extra := (body := json.loads(data)).keys() - STANDARD:
                    answer(
                        writer, 400, {"error": {"message": f"Unrecognized request argument: {min(extra)} in {body}"}}
                    )
                else:
                    await self.complete(body, writer)

    async def complete(self, body, writer):
        self.requests.append(body)
        self.arrivals_s.append(began_s := time.monotonic())
        text = '{"city": "Oslo", "days": 3}' if body.keys() & {"tools", "response_format"} else "so many words " * 9
        text = text[:-1] if self.broken_every and not len(self.requests) % self.broken_every else text
        cuts = [len(text) * number // self.tokens for number in range(self.tokens + 1)]
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        event(writer, json.dumps({"choices": [{"delta": {"role": "assistant"}}]}))
        for number, (start, end) in enumerate(itertools.pairwise(cuts)):
            await asyncio.sleep(began_s + (2 + number) * self.step_ms / 1000 - time.monotonic())
            function = {"arguments": text[start:end]} | ({} if number else {"name": "weather"})
            delta = (
                {"tool_calls": [{"index": 0, "function": function}]}
                if "tools" in body
                else {"content": text[start:end]}
            )
            event(writer, json.dumps({"choices": [{"delta": delta}]}))
        event(
            writer,
            json.dumps({"choices": [{"delta": {}, "finish_reason": "tool_calls" if "tools" in body else "stop"}]}),
        )
        usage = {"prompt_tokens": 5, "completion_tokens": self.tokens + self.unsent}
        event(writer, json.dumps({"choices": [], "usage": usage}))
        event(writer, "[DONE]", last=True)


@dataclass
class Gateway:
    """It gives each request to the next of its servers."""

    urls: list
    holds_bytes: int = 0
    hides: tuple = ()
    wants: str = ""
    """A request without this line is refused."""

    def __post_init__(self):
        self.turns = {True: itertools.cycle(self.urls), False: itertools.cycle(self.urls)}

    async def connection(self, reader, writer):
        with contextlib.closing(writer):
            async for head, data in requests_on(reader):
                path = head.split()[1].decode()
                if self.wants.lower() not in head.decode().lower():
                    answer(writer, 401, {"error": "Unauthorized"})
                elif path in self.hides:
                    answer(writer, 404, {})
                else:
                    await self.forward(next(self.turns[path == "/metrics"]), head, data, writer)

    async def forward(self, url, head, data, writer):
        reader, upstream = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        upstream.write(head[:-2] + b"connection: close\r\n\r\n" + data)
        held = b""
        while part := await reader.read(65536):
            if len(held := held + part) >= self.holds_bytes:
                writer.write(held)
                held = b""
        writer.write(held)
        upstream.close()
