import contextlib
import gc
import os

import pytest
from hypothesis import settings

from tests.bench import Bench
from tests.standins.vllm_server import Behaviour, Server, on_a_thread
from tests.sweep import GatedSweep

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # At the default, collections take a seventh of the simulations' time.


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow suites, and fail if one is skipped")


def _is_for_all(item):
    return any(map(item.get_closest_marker, ("slow", "long")))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=list(filter(_is_for_all, items)))
        items[:] = [item for item in items if not _is_for_all(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("slow"):
        report.outcome, report.longrepr = "failed", f"a slow test must not be skipped: {report.longrepr}"
    return report


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """A user's empty working folder, on a machine with no GPU and no hub."""
    for name in [name for name in os.environ if name.startswith("VLLM_") or name in ("SPEED_BENCH", "STANDIN")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def gated(bench):
    with contextlib.ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(contextlib.closing(GatedSweep(bench, *given, **options)))


@pytest.fixture
def serve():
    """Starts stand-in servers in this process. Each has its `url`."""
    with contextlib.ExitStack() as stack:

        def start(**behaviour):
            server = Server(Behaviour(**behaviour))
            server.url = stack.enter_context(on_a_thread(server.connection))
            return server

        yield start


@pytest.fixture
def host():
    """Serves anything that has a `connection`, in this process."""
    with contextlib.ExitStack() as stack:

        def start(server, tls=None):
            server.url = stack.enter_context(on_a_thread(server.connection, tls))
            return server

        yield start
