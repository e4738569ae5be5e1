"""Send timed requests over a pool of connections. Opening one never counts towards a latency."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from weakref import WeakSet

from specdec_bench.engines.control import Address
from specdec_bench.engines.protocol import Chunk
from specdec_bench.traffic.connection import Connection
from specdec_bench.traffic.reply import Reply

_OPENING_AT_ONCE = 64
_RACE_S = 1.0


class Client:
    def __init__(self, address: Address, decode: Callable[[bytes], Chunk], timeout_s: float) -> None:
        self._address = address
        self._decode = decode
        self._timeout_s = timeout_s
        self._tls = address.tls_context()
        self._idle: deque[Connection] = deque()
        self._all: WeakSet[Connection] = WeakSet()
        self._opening = asyncio.Semaphore(_OPENING_AT_ONCE)
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream", "Accept-Encoding": "identity"}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in (address.headers | headers).items())

    async def prepare(self, connections: int) -> None:
        async def open_one() -> None:
            with contextlib.suppress(OSError):  # The request that needs it will report the cause.
                self._idle.append(await self._open())

        await asyncio.gather(*(open_one() for _ in range(connections - len(self._idle))))

    async def send(self, path: str, body: bytes, reply: Reply) -> None:
        """Fill `reply`. A failure becomes its error and is never raised."""
        head = f"POST {self._address.prefix}{path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        request = head.encode() + body
        reply.sent_s = perf_counter()
        try:
            connection = self._take_idle() or await self._open()
            cause = await connection.exchange(request, reply, self._timeout_s)
            if cause and _was_closed_while_idle(connection, reply, self._timeout_s):
                connection = await self._open()
                cause = await connection.exchange(request, reply, self._timeout_s)
        except OSError as error:
            cause = error.strerror or str(error) or "timed out"
            reply.end(perf_counter(), f"cannot connect to {self._address}: {cause}")
        else:
            reply.end(connection.now_s, cause)

    def close(self) -> None:
        for connection in list(self._all):
            connection.close()

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.popleft()).is_open:
                return connection
        return None

    async def _open(self) -> Connection:
        loop, host, port = asyncio.get_running_loop(), self._address.host, self._address.port
        factory = partial(Connection, self._decode, self._idle.append)
        async with self._opening, asyncio.timeout(self._timeout_s):
            _, connection = await loop.create_connection(factory, host, port, ssl=self._tls)
        self._all.add(connection)
        return connection


def _was_closed_while_idle(connection: Connection, reply: Reply, timeout_s: float) -> bool:
    """HTTP lets a server close an idle connection just as a request sets out. That is no failed request."""
    was_idle = connection.exchanges > 1 or reply.sent_s - connection.opened_s > _RACE_S
    return was_idle and not connection.heard and connection.now_s - reply.sent_s < min(_RACE_S, timeout_s)
