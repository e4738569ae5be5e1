"""A runner that makes up its measurements, so that a real cell goes through the real planner, loop and policy."""

import atexit
import json
import multiprocessing
import os
import socket
import tempfile
from abc import ABC, abstractmethod
from array import array
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

import specdec_bench
from specdec_bench.machine.site import Site
from specdec_bench.machine.telemetry import GpuReadings
from specdec_bench.measure.figures import request_records
from specdec_bench.measure.probes import Probes
from specdec_bench.measure.steady import add_steady_figures
from specdec_bench.results.parts import PartWriter
from specdec_bench.results.schema import STATISTICS
from specdec_bench.results.settings import LOAD_SHAPE, Provenance
from specdec_bench.runners.board import Board
from specdec_bench.runners.registry import RUNNERS
from specdec_bench.traffic.reply import Reply
from specdec_bench.workloads.reading import read_dataset

FINGERPRINT = {"device": "simulated", "load_shape": LOAD_SHAPE}
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_read_once = cache(read_dataset)


class Simulation(ABC):
    """A made-up machine, whose results folder lasts as long as it does. Each command goes on from the one before."""

    def __init__(self, noise, random, drift=0.0):
        """With `drift`, each launch is that much slower than the one before."""
        self.noise, self.random, self.drift = noise, random, drift
        self.launches = self.rounds = 0
        self._directory = tempfile.TemporaryDirectory(prefix="simulation-", dir=_IN_MEMORY)
        self.folder = Path(self._directory.name)
        self.results = None

    @abstractmethod
    def cell(self):
        """Return the draft lengths, the number of prompts in the dataset, and the cell's other keys."""

    @abstractmethod
    def measure(self, job, record, prompt_ids, slowness):
        """Fill in the record of one job or probe, and return its replies."""

    def tune(self, budget=None, **options):
        return self._command(specdec_bench.tune, 1, budget=budget, **options)

    def auto(self, budget=None, **options):
        return self._command(specdec_bench.run, "auto", budget=budget, **options)

    def grid(self, repeats, **options):
        return self._command(specdec_bench.run, repeats, **options)

    @property
    def ran(self):
        return self.results.jobs.query("status == 'done'")

    @property
    def tuning(self):
        [file] = (self.results.folder / "tunings").glob("*.json")
        return json.loads(file.read_text())

    def serve(self, launch, folder):
        """Store the launch's jobs as a worker does."""
        speculates = launch.setup.speculation.enabled
        slowness, parts = (
            self.noise.slowness(self.random, speculates) * (1 + self.drift) ** self.launches,
            PartWriter(folder),
        )
        self.launches += 1
        for planned in launch.jobs:
            prompt_ids = [each.prompt_id for each in launch.prompts[planned.prompts_hash]]
            probes, is_last = planned.load.searched and Probes(planned, launch, folder, FINGERPRINT), False
            while not is_last:
                job, record = probes.next() if probes else (planned, planned.record())
                replies = self.measure(job, record, prompt_ids, slowness)
                for column, value in self.noise.columns(speculates).items():
                    setattr(record, column, value)
                record.status, record.host = "done", socket.gethostname()
                now = datetime.now(UTC).isoformat(timespec="seconds")
                record.provenance = Provenance(finished_at=now, prompts_hash=job.prompts_hash, fingerprint=FINGERPRINT)
                is_last = probes.add(record) if probes else True
                parts.write(record, request_records(replies))

    def _command(self, command, repeats, **options):
        lengths, prompts, own = self.cell()
        cell = {
            "name": "k{{ k }}",
            "model": "acme/tiny",
            "engine": "vllm",
            "matrix": {"k": list(lengths)},
            "speculation": {"method": "mtp", "draft_length": "{{ k }}"},
            "repeats": repeats,
            "parity": False,
            "workloads": [{"dataset": str(_prompts_file(prompts)), "draw": "first"} | own.pop("workload")],
        }
        (file := self.folder / "cell.yaml").write_text(yaml.safe_dump(cell | own))
        with _running_on(self):
            self.results = command(file, out=self.folder / "results", **options)
        return self


@cache
def _prompts_file(count):
    directory = tempfile.TemporaryDirectory(prefix="simulation-", dir=_IN_MEMORY)
    atexit.register(directory.cleanup)
    rows = (json.dumps({"question_id": number, "turns": [f"Prompt {number:06}"]}) for number in range(count))
    (file := Path(directory.name, "prompts.jsonl")).write_text("\n".join(rows))
    return file


@contextmanager
def _running_on(simulation):
    """To save time, a dataset is read once, and the combined tables, which nothing here reads, are not built."""
    with (
        mock.patch.dict(RUNNERS, {"local": lambda *_: SimulatedRunner(simulation)}, clear=True),
        mock.patch("specdec_bench.sweeps.loop.collect", lambda folder: None),
        mock.patch("specdec_bench.planning.prompts.read_dataset", lambda files, how: _read_once(tuple(files), how)),
    ):
        yield


class SimulatedRunner:
    """It has all that a sweep asks of a `Runner`."""

    detaches, gpu = False, None

    def __init__(self, simulation):
        self._simulation = simulation

    def localise(self, setup):
        return setup, Site()

    def obstacles(self, launch):
        return []

    def fingerprint(self, launch):
        return FINGERPRINT

    def check(self, folder):
        """Any folder will do."""

    def fetch(self, launch):
        return []

    def settle(self, folder, holding_folder):
        return set()

    def submit(self, launches, folder, vault, lock):
        self._launches, self._folder = launches, folder
        return Board()

    def wait(self):
        self._simulation.rounds += 1
        for launch in self._launches:
            self._simulation.serve(launch, self._folder)


def replies_at(record, times, prompt_ids):
    """Give the record the figures of requests with these `RequestTimes`, and return their replies.

    A reply has only its first and last chunk, so the figures of single steps stay unknown.
    """
    ends_s, replies = times.start_s + times.e2e_ms / 1000, []
    for place, number in enumerate(np.argsort(times.start_s, kind="stable")):
        lap, index = divmod(place, len(prompt_ids))
        reply = Reply(prompt_ids[index], 0, "chat", 0, lap, finish_reason="stop")
        reply.sent_s, reply.ended_s = float(times.start_s[number]), float(ends_s[number])
        reply.chunk_ms = array("d", (times.ttft_ms[number], times.e2e_ms[number]))
        reply.chunk_tokens, reply.output_tokens = array("i", (0, 0)), int(times.output_tokens[number])
        replies.append(reply)
    record.requests, record.failed_requests, record.output_tokens = len(replies), 0, int(times.output_tokens.sum())
    record.duration_s = float(ends_s.max() - times.start_s.min())
    record.output_tokens_per_s = record.output_tokens / record.duration_s
    record.concurrency_mean = float(times.e2e_ms.sum()) / 1000 / record.duration_s
    for name in ("ttft_ms", "tpot_ms", "e2e_ms"):
        values = getattr(times, name)
        for statistic, figure in zip(STATISTICS, [values.mean(), *np.percentile(values, [50, 90, 99])], strict=True):
            setattr(record, f"{name}_{statistic}", float(figure))
    add_steady_figures(record, replies, GpuReadings())
    return replies


@contextmanager
def on_all_cores():
    """Yield a `map` for the benchmarks. Its processes are spawned, since forked ones would leave their folders."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"), ProcessPoolExecutor(mp_context=context) as pool:
        yield pool.map
