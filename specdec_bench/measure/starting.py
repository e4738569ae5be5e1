"""Get a server that is ready to be measured: start one, or attach to one that is running."""

import asyncio
import re
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from packaging.version import InvalidVersion, Version

from specdec_bench.engines import protocol
from specdec_bench.engines.control import Address, CallFailed, Control
from specdec_bench.engines.programs import find_program
from specdec_bench.engines.protocol import (
    Engine,
    EngineFailure,
    Facts,
    Invocation,
    NeverReady,
    PortTaken,
    Served,
    Setup,
    Start,
)
from specdec_bench.engines.registry import get_engine
from specdec_bench.engines.versions import is_placeholder
from specdec_bench.machine.claims import reserved_port
from specdec_bench.machine.placement import Allocation, place
from specdec_bench.machine.process import ServerProcess
from specdec_bench.machine.site import Site
from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.secrets import Vault, reveal, revealing
from specdec_bench.traffic.server import Server, health_problem

_POLL_S = 0.2
_PORT_TRIES = 3
_PORT_TAKEN = re.compile(r"(?i)address already in use|failed to bind socket")


def _address(setup: Setup, url: str, own_key: str | None = None) -> Address:
    settings = setup.engine
    key = own_key or settings.api_key or get_engine(settings.name).api_key(settings)
    headers = tuple((name, reveal(value)) for name, value in settings.headers.items())
    return replace(Address.parse(reveal(url), key and reveal(key)), more_headers=headers, ca_file=settings.ca_file)


@asynccontextmanager
async def attach(setup: Setup, patience_s: float) -> AsyncIterator[Server]:
    """Attach to the server at `engine.url`. It gets `patience_s` to finish loading."""
    assert setup.url
    engine, key = get_engine(setup.engine.name), "baseline_url" if setup.url == setup.engine.baseline_url else "url"
    try:
        control = Control(_address(setup, setup.url))
    except OSError as error:
        raise EngineFailure(f"'engine.ca_file' cannot be read as a PEM certificate ({error}). Correct it.") from None
    deadline_s = perf_counter() + patience_s
    while problem := await health_problem(control, engine):
        if problem.status is None or perf_counter() > deadline_s:
            raise EngineFailure(f"no server is ready at {control.address}: {problem}. Check 'engine.{key}'.")
        await asyncio.sleep(_POLL_S)
    yield Server(engine, control, await _describe(engine, control, setup, None))


@asynccontextmanager
async def start(
    setup: Setup, site: Site, version: str | None, allocation: Allocation, log: Path
) -> AsyncIterator[Server]:
    """No process is left behind, however it ends."""
    _check_version(setup, version)
    engine, vault, key = get_engine(setup.engine.name), Vault(), None
    if engine.key_variable and not engine.api_key(setup.engine):  # Loopback is open to every user of a shared node.
        key = vault.hide(secrets.token_hex(16), f"launch_{log.parent.name}_api_key")
        setup = setup if engine.key_in_file else setup.with_env({engine.key_variable: key})
    with revealing(vault):
        for tries_left in reversed(range(_PORT_TRIES)):
            async with AsyncExitStack() as stack:
                try:
                    server = await _start(setup, site, version, allocation, log, key, stack)
                except PortTaken:
                    if tries_left:  # A claim holds among launches. Any other program may still take the port.
                        continue
                    raise
                yield server
                return


async def _start(
    setup: Setup,
    site: Site,
    version: str | None,
    allocation: Allocation,
    log: Path,
    key: str | None,
    stack: AsyncExitStack,
) -> Server:
    port, head_port = (stack.enter_context(reserved_port()) for _ in range(2))
    head = {"head_host": socket.gethostname(), "head_port": str(head_port)}
    chosen = Start.fresh(port, version, folder=str(log.parent.absolute()), api_key=key, **head)
    invocations = [_with_program_found(each) for each in place(setup, site, chosen, allocation)]
    began_s = perf_counter()
    process = ServerProcess(log)
    stack.push_async_callback(process.stop)
    control = Control(_address(setup, f"http://127.0.0.1:{port}", key))
    with _private_files(log.parent, invocations[0].private_files):
        for invocation in invocations:
            process.spawn(invocation)
        await _wait_until_ready(process, control, setup.engine.startup_timeout_s)
    startup_s = perf_counter() - began_s
    process.mark_log()
    engine = get_engine(setup.engine.name)
    served = await _describe(engine, control, setup, chosen.served_name)
    return Server(engine, control, served, process, invocations[0], startup_s)


@contextmanager
def _private_files(folder: Path, texts: Mapping[str, str]) -> Iterator[None]:
    try:
        for name, text in texts.items():
            (folder / name).unlink(missing_ok=True)
            (folder / name).touch(0o600, exist_ok=False)
            (folder / name).write_text(reveal(text))
        yield
    finally:
        for name in texts:
            (folder / name).unlink(missing_ok=True)


def _with_program_found(invocation: Invocation) -> Invocation:
    name, *arguments = invocation.command
    return replace(invocation, command=[find_program(name, invocation.env) or name, *arguments])


async def _wait_until_ready(process: ServerProcess, control: Control, timeout_s: float) -> None:
    async def poll_health() -> None:
        while True:
            try:
                await control.fetch("/health")
                return
            except CallFailed:
                await asyncio.sleep(_POLL_S)

    # vLLM listens long before it answers, so a health call can hang while the process dies.
    healthy = asyncio.create_task(poll_health())
    deadline_s = perf_counter() + timeout_s
    try:
        while not (await asyncio.wait([healthy], timeout=_POLL_S))[0]:
            if ended := process.ended():
                failure = PortTaken if _PORT_TAKEN.search(cause := process.cause()) else EngineFailure
                raise failure(f"the engine {ended} while starting: {cause}")
            if perf_counter() > deadline_s:
                limit = f"{timeout_s:g} s (engine.startup_timeout_s)"
                raise NeverReady(f"the engine timed out, not ready after {limit}: {process.cause()}")
    finally:
        healthy.cancel()


async def _describe(engine: Engine, control: Control, setup: Setup, served_name: str | None) -> Served:
    try:
        served = await engine.describe(control, setup, served_name)
    except CallFailed as failure:
        raise EngineFailure(f"the server at {control.address} does not answer as {engine.name}: {failure}") from None
    _check_version(setup, served.version)
    asked = setup.engine.max_seq_len
    if asked and served.max_seq_len and served.max_seq_len < asked:
        cause = f"the server's context is {served.max_seq_len} tokens"
        raise protocol.WrongExperiment(f"{cause}, but engine.max_seq_len is {asked}.")
    return served


def start_warnings(server: Server, setup: Setup, facts: Facts) -> Iterator[JobWarning]:
    """Engines change their words, so say where ours may no longer fit."""
    engine, version = server.engine, server.served.version
    if version and not is_placeholder(version) and not engine.knows(version):
        seen = f"{engine.name} {version} is newer than {engine.versions[0]}, the last that this release knows"
        yield WarningKind.NEWER_ENGINE.warning(f"{seen}. Its defaults may have changed; upgrade specdec-bench.")
    without_graphs = {"graph_tokens"} if facts.cuda_graphs == "off" else set()
    unread = [name for name in engine.tells if getattr(facts, name) is None and name not in without_graphs]
    if unread and setup.gpus and not setup.engine.url:
        seen = f"{engine.name} did not tell {', '.join(unread)} in a form that this release can read"
        yield WarningKind.UNREAD_FACTS.warning(
            f"{seen}, so the report's explanations cannot use that. Keep its log level at 'info'."
        )


def _check_version(setup: Setup, found: str | None) -> None:
    """`0.32` stands for every 0.32.x."""
    if not (setup.engine.version and found) or is_placeholder(found):
        return
    declared = Version(setup.engine.version).release
    try:
        matches = (*Version(found).release, 0, 0)[: len(declared)] == declared
    except InvalidVersion:
        matches = False
    if not matches:
        cause = f"the engine is version {found}, but engine.version is {setup.engine.version}"
        raise protocol.WrongExperiment(f"{cause}. Correct the cell, or use the other engine.")
