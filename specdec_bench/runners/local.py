"""Run launches on this machine, one after another, each in a worker process."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil
import uvloop

from specdec_bench.engines.guard import GRACE_S
from specdec_bench.engines.programs import forget_answers
from specdec_bench.engines.registry import get_engine
from specdec_bench.engines.triage import first_cause
from specdec_bench.measure.fingerprint import Fingerprint, Fingerprinter
from specdec_bench.measure.gpus import visible_gpus
from specdec_bench.measure.launch import LaunchWork
from specdec_bench.measure.launch_files import write_launch
from specdec_bench.measure.progress import OnProgress, Progress
from specdec_bench.measure.reference import missing_package
from specdec_bench.planning.model import Job, Launch
from specdec_bench.secrets import Vault


class LocalRunner:
    def __init__(self) -> None:
        forget_answers()
        self._fingerprinter = Fingerprinter()
        self._lacks: dict[str, list[str]] = {}

    def obstacles(self, launch: Launch, job: Job) -> list[str]:
        if launch.launch_id not in self._lacks:
            self._lacks[launch.launch_id] = _lacks(launch)
        package = job.reference_tokenizer and missing_package(job.reference_tokenizer)
        return self._lacks[launch.launch_id] + ([package] if package else [])

    def fingerprint(self, launch: Launch) -> Fingerprint:
        # On a thread, because a notebook's own thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(uvloop.run, self._fingerprinter.take(launch.setup)).result()

    def run(self, launches: Sequence[Launch], folder: Path, vault: Vault, on_progress: OnProgress) -> None:
        files = [write_launch(folder, launch) for launch in launches]
        for launch, file in zip(launches, files, strict=True):
            _run_worker(launch, file, folder, vault, on_progress)


def _lacks(launch: Launch) -> list[str]:
    settings, needed = launch.setup.engine, launch.setup.gpus
    if settings.url:
        return []
    lacks = []
    if (visible := len(visible_gpus(settings.env))) < needed:
        lacks.append(f"needs {needed} GPU(s), but this machine has {visible}. For a CPU build, set 'gpus: 0'.")
    if settings.container:
        cause = f"needs a container runtime for the image {settings.container}, and this runner has none"
        lacks.append(f"{cause}. To use an installed engine, add --set engine.container=null.")
    if missing := get_engine(settings.name).missing(settings):
        lacks.append(missing)
    return lacks


def _run_worker(launch: Launch, file: Path, folder: Path, vault: Vault, on_progress: OnProgress) -> None:
    unfinished = {job.job_id: job for job in launch.jobs}
    guard: psutil.Process | None = None
    log = file.with_name("worker.log")
    with log.open("wb") as errors:
        # In its own session, the worker gets no Ctrl-C from the terminal: closing its stdin stops it.
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "specdec_bench.measure.worker", file.absolute(), folder.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | vault.environment(),
            start_new_session=True,
        )
    assert worker.stdin and worker.stdout
    try:
        for line in worker.stdout:
            try:
                progress = msgspec.json.decode(line, type=Progress)
            except msgspec.DecodeError:
                continue  # A library printed something.
            if progress.stage in ("done", "failed"):
                del unfinished[progress.job_id or ""]
            if progress.pid:
                with contextlib.suppress(psutil.Error):
                    guard = psutil.Process(progress.pid)
            on_progress(progress)
    finally:
        worker.stdin.close()
        worker.stdout.close()
        status = worker.wait()
        if guard:
            psutil.wait_procs([guard], timeout=3 * GRACE_S)
    if unfinished:
        lines = log.read_text(errors="replace").splitlines()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        rest = LaunchWork(launch.only(list(unfinished.values())), folder, on_progress)
        rest.fail_rest(f"the worker {how}" + (f": {first_cause(lines)}" if lines else ""))
