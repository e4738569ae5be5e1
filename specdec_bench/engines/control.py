"""The untimed calls to an engine's server: health, version, counters, token counts."""

import asyncio
import base64
import json
import ssl
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import httpx2
import msgspec

_CONNECTING = httpx2.Timeout(None, connect=10)
_TIMEOUT_S, _SLOW_S = 60, 900
_Shape = TypeVar("_Shape")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool = False
    prefix: str = ""
    authorization: str | None = None
    more_headers: tuple[tuple[str, str], ...] = ()
    ca_file: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        """A header that the cell gives wins, however it is spelt."""
        usual = {"Host": self.authority, "Authorization": self.authorization}
        given = {name.lower() for name, _ in self.more_headers}
        own = {name: value for name, value in usual.items() if value and name.lower() not in given}
        return {name: " ".join(value.split()) for name, value in (*own.items(), *self.more_headers)}

    def tls_context(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=self.ca_file) if self.tls else None

    @classmethod
    def parse(cls, url: str, api_key: str | None) -> "Address":
        parts = urlsplit(url)
        authorization = f"Bearer {api_key}" if api_key else None
        if parts.username is not None:
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            authorization = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        tls = parts.scheme == "https"
        return cls(parts.hostname or "", parts.port or (443 if tls else 80), tls, parts.path, authorization)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.prefix}"


class CallFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def error_text(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    for key in ("error", "message", "detail"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return " ".join(str(value).split()).encode(errors="replace").decode()[:500]


def _system_error(error: BaseException | None) -> OSError | None:
    """The client's own text may be empty, or say only "All connection attempts failed"."""
    while error and not (isinstance(error, OSError) and error.errno):
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
    return error if isinstance(error, OSError) else None


class Control:
    """Proxy variables and redirects are ignored, as by the timed client, so that both reach the same server."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._tls = address.tls_context()

    async def fetch(self, path: str, body: object = None, slow: bool = False) -> bytes:
        """GET, or POST if there is a body. A `slow` call generates text."""
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        headers = httpx2.Headers(self.address.headers | {"Connection": "close"}, encoding="utf-8")
        headers.update({"Content-Type": "application/json"} if data else {})
        # Each call has a client of its own, since the server may close a kept connection just as it is used again.
        client = httpx2.AsyncClient(verify=self._tls or False, trust_env=False, timeout=_CONNECTING)
        try:
            async with asyncio.timeout(_SLOW_S if slow else _TIMEOUT_S), client:
                reply = await client.request(method, f"{self.address}{path}", content=data, headers=headers)
        except (httpx2.TimeoutException, TimeoutError):
            raise CallFailed(f"{path} gives no answer (timed out)") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise CallFailed(f"{path} gives no answer ({_system_error(error) or error})") from None
        if (status := reply.status_code) != 200:
            raise CallFailed(f"{path} answers {status} ({error_text(reply.content) or reply.reason_phrase})", status)
        return reply.content

    async def text(self, path: str) -> str:
        return (await self.fetch(path)).decode(errors="replace")

    async def json(self, path: str, shape: type[_Shape], body: object = None, slow: bool = False) -> _Shape:
        try:
            return msgspec.json.decode(await self.fetch(path, body, slow), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise CallFailed(f"{path} gives an answer that is not this engine's ({error})", 200) from None
