"""The untimed calls, against a server that answers with given bytes."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass, field, replace

import pytest

from specdec_bench.engines import control
from specdec_bench.engines.control import Address, CallFailed, Control
from specdec_bench.measure.remedies import remedy_for

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@dataclass
class Canned:
    """It answers once `together` calls have come, and then keeps the connection until the client closes it."""

    answer: bytes
    together: int = 1
    heads: list = field(default_factory=list)

    async def connection(self, reader, writer):
        with contextlib.closing(writer):
            self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())
            while len(self.heads) < self.together:
                await asyncio.sleep(0.05)
            writer.write(self.answer)
            await reader.read()


def fetch(url, body=None, **changes):
    return asyncio.run(Control(replace(Address.parse(url, "key"), **changes)).fetch("/health", body))


@pytest.fixture
def closed_url():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def test_a_call_has_the_cells_headers_and_ignores_proxy_variables(host, monkeypatch, closed_url):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, closed_url)
    monkeypatch.setenv("no_proxy", "")
    server = host(Canned(OK))
    assert fetch(server.url, {}, more_headers=(("host", "model.example"), ("X-Team", "équipe"))) == b"ok"
    lines = server.heads[0].split("\r\n")
    assert lines[0] == "post /health http/1.1" and sum(line.startswith("host:") for line in lines) == 1
    assert {"host: model.example", "x-team: équipe", "authorization: bearer key", "connection: close"} <= set(lines)


def test_a_redirect_is_not_followed(host):
    server = host(Canned(b"HTTP/1.1 307 Temporary Redirect\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n"))
    with pytest.raises(CallFailed, match=r"answers 307 \(Temporary Redirect\)") as caught:
        fetch(server.url)
    assert caught.value.status == 307 and len(server.heads) == 1


def test_a_refused_connection_names_the_systems_cause(closed_url):
    with pytest.raises(CallFailed, match=r"gives no answer \(\[Errno 111\]") as caught:
        fetch(closed_url)
    assert caught.value.status is None


def test_an_answer_that_never_ends_times_out(host, monkeypatch):
    monkeypatch.setattr(control, "_TIMEOUT_S", 0.5)
    with pytest.raises(CallFailed, match="timed out"):
        fetch(host(Canned(OK[:-1])).url)


def test_tls_to_a_plain_server_gets_its_remedy():
    async def refuse(reader, writer):
        await reader.read(1)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async def call():
        async with await asyncio.start_server(refuse, "127.0.0.1") as server:
            await Control(Address("127.0.0.1", server.sockets[0].getsockname()[1], tls=True)).fetch("/health")

    with pytest.raises(CallFailed) as caught:
        asyncio.run(call())
    assert "does not speak TLS" in remedy_for(str(caught.value), is_standard=False)


def test_parallel_calls_are_all_in_flight_at_once(host):
    caller = Control(Address.parse(host(Canned(OK, together=120)).url, None))

    async def call_all():
        return await asyncio.gather(*(caller.fetch("/health") for _ in range(120)))

    assert asyncio.run(call_all()) == [b"ok"] * 120
