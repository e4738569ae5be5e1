"""A user's working folder, with short ways to write cells and to run them."""

import contextlib
import io
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
import yaml

import specdec_bench
from specdec_bench.cli.main import main
from specdec_bench.measure.worker import work
from tests.standins import strict_servers

ROOT = Path(__file__).parent.parent
STANDIN = [sys.executable, str(ROOT / "tests/standins/vllm_server.py")]
COMMAND = str(Path(sys.executable).with_name("specdec-bench"))
SHARED = ROOT.parent / "shared/data"
CAPTURES = ROOT / "tests/engines/captures"
H200_WHAT_IF = ROOT / "tests/results/frozen/h200-what-if"


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    result = base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in result.items() if changes.get(key, True) is not None}


def cli(*arguments):
    """Runs the command in this process, which saves the second or two that its imports take."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        contextlib.redirect_stdout(streams[0]),
        contextlib.redirect_stderr(streams[1]),
        mock.patch("sys.argv", ["specdec-bench", *map(str, arguments)]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(arguments, ended.value.code, *(s.buffer.getvalue().decode() for s in streams))


def cli_process(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Bench:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.out = folder / "results/local"
        self.prompts("first prompt", "second prompt")
        self.standin()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return Path(name)

    def prompts(self, *entries, name="prompts.jsonl"):
        rows = [e if isinstance(e, dict) else {"turns": e if isinstance(e, list) else [e]} for e in entries]
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def cell(self, file="cell.yaml", workload=None, **changes):
        """MTP at draft length 3 on the stand-in, with `changes` merged in. None removes a key."""
        cell = {
            "model": "acme/tiny",
            "gpus": 0,
            "engine": {"name": "vllm", "command": STANDIN},
            "speculation": {"method": "mtp", "draft_length": 3},
            "sampling": {"max_tokens": 9},
            "workloads": [merged({"dataset": str(self.folder / "prompts.jsonl")}, workload or {})],
        }
        return self.write(file, yaml.safe_dump(merged(cell, changes), sort_keys=False))

    def standin(self, **behaviour):
        """How stand-ins that a run starts will behave."""
        self.monkeypatch.setenv("STANDIN", json.dumps({"journal": str(self.folder / "journal"), **behaviour}))

    def install(self, engine, version):
        """Installs a strict stand-in of that version, and returns the `engine` of a cell for it."""
        for name, value in strict_servers.install(self.folder / "engines", engine, version).items():
            self.monkeypatch.setenv(name, value)
        return {"name": engine, "command": None}

    def starts(self):
        journal = self.folder / "journal"
        return [json.loads(line) for line in journal.read_text().splitlines()] if journal.exists() else []

    def survivors(self):
        return [pid for start in self.starts() for pid in start["pids"] if is_alive(pid)]

    def mistakes(self, *cells, **options):
        with pytest.raises(specdec_bench.BadInput) as caught:
            specdec_bench.plan(cells, **options)
        return [str(mistake) for mistake in caught.value.mistakes]

    def run(self, **changes):
        return specdec_bench.run(self.cell(**changes))

    def measure(self, server, **changes):
        """Measures a running stand-in from this process, which is quicker than a run."""
        length = server.behaviour.draft_length
        own = {"engine": {"url": server.url, "command": None}, "speculation": {"method": "mtp", "draft_length": length}}
        for launch in specdec_bench.plan(self.cell(**merged(own, changes))).launches:
            work([launch], self.out, lambda progress: None)
        return specdec_bench.load(self.out)
