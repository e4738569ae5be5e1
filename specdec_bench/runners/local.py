"""Run launches on this machine, at once where there are GPUs for them."""

import contextlib
import itertools
import math
import os
import signal
import socket
import time
from collections.abc import Sequence
from pathlib import Path

from specdec_bench.engines.programs import find_program
from specdec_bench.engines.protocol import Setup
from specdec_bench.engines.registry import get_engine
from specdec_bench.errors import BadInput
from specdec_bench.machine.gpus import shareable_bytes
from specdec_bench.machine.site import Site
from specdec_bench.measure.launch_files import write_launch
from specdec_bench.measure.progress import Progress
from specdec_bench.measure.provenance import Fingerprinter, device_name
from specdec_bench.measure.serving import most_engines
from specdec_bench.planning.footprints import side_by_side
from specdec_bench.planning.model import Launch
from specdec_bench.results.lock import holder
from specdec_bench.results.settings import Fingerprint
from specdec_bench.runners.batches import (
    Manifest,
    all_batches,
    new_batch,
    open_batches,
    remove_private_prompts,
    tasks_for,
)
from specdec_bench.runners.board import Board, LaunchState
from specdec_bench.runners.checks import LocalImages, container_obstacles, take_fingerprint
from specdec_bench.runners.gpu_pool import GpuPool, Lease
from specdec_bench.runners.profile import Profile
from specdec_bench.runners.protocol import CancelFailed, Notify
from specdec_bench.runners.supervisor import Supervisor, report
from specdec_bench.runners.watchdog import describe_survivors, end_launches, launch_processes
from specdec_bench.secrets import Vault

_POLL_S = 0.1
_LOOK_AGAIN_S = 1.0
_LOOK_AHEAD = 64
_STOP_PATIENCE_S = 60
_KILL_PATIENCE_S = 5


class LocalRunner:
    detaches = False

    def __init__(self, profile: Profile, source: str, notify: Notify | None) -> None:
        self._profile, self._notify = profile, notify or (lambda text: None)
        self._fingerprinter = Fingerprinter()
        self._images = LocalImages(self._notify)
        self._pool = GpuPool(profile.gpu, profile.wait_for_idle_gpus)
        self._waiting: dict[LaunchState, Launch] = {}
        self._running: dict[tuple[LaunchState, ...], tuple[Supervisor, Lease]] = {}

    @property
    def gpu(self) -> str | None:
        return self._profile.gpu or next((gpu.name for gpu in self._pool.usable(self._profile.env)), None)

    def localise(self, setup: Setup) -> tuple[Setup, Site]:
        return self._profile.localise(setup)

    def obstacles(self, launch: Launch) -> list[str]:
        settings, needed, runtime = launch.setup.engine, launch.setup.gpus, launch.site.container_runtime
        if settings.url:
            return []
        lacks: list[str] = []
        if settings.container:
            lacks += container_obstacles(launch, "docker, podman or apptainer")
        if settings.container and runtime:
            if not find_program(runtime, {}):
                lacks.append(f"needs {runtime}, which is not found. Install it, or change 'container_runtime'.")
        elif missing := get_engine(settings.name).missing(settings):
            lacks.append(missing)
        if needed and (usable := len(self._pool.usable(settings.env))) < needed:
            has = f"only {usable} of one type" if usable else "none"
            # A CPU can stand in for one GPU at most, and only if the engine is here.
            remedy = " If the engine is a CPU build, add '--set gpus=0'." if needed == 1 and not lacks else ""
            lacks.insert(0, f"needs {needed} GPU{'s' * (needed > 1)}, but this machine has {has}.{remedy}")
        return lacks

    def scripts(self, launches: Sequence[Launch], folder: Path) -> list[str]:
        return []

    def fingerprint(self, launch: Launch) -> Fingerprint:
        gpus = self._pool.usable(launch.setup.engine.env) if launch.setup.gpus else []
        return {"device": device_name(gpus)} | take_fingerprint(self._fingerprinter, launch)

    def check(self, folder: Path) -> None:
        """Any folder will do."""

    def fetch(self, launch: Launch) -> list[str]:
        return self._images.fetch(launch)

    def submit(self, launches: Sequence[Launch], folder: Path, vault: Vault, lock: int) -> Board:
        self._batch, self._vault, self._lock = new_batch(folder), vault, lock
        tasks = tasks_for(launches, folder)
        for launch, task in zip(launches, tasks, strict=True):
            write_launch(folder, launch, self._batch.private)
            self._waiting[LaunchState(task, self._batch.progress_file(task.launch_id))] = launch
        if tasks:
            self._batch.write(Manifest("local", tasks))
        self._board = Board(self._waiting)
        return self._board

    def wait(self) -> None:
        look_at_s = 0.0
        try:
            while self._waiting or self._running:
                if self._reap() or time.monotonic() > look_at_s:
                    self._start_what_fits()
                    look_at_s = time.monotonic() + _LOOK_AGAIN_S
                time.sleep(_POLL_S)
        finally:
            self._stop_all()

    def status(self, folder: Path) -> Board:
        batches = open_batches(folder, "local") if holder(folder) else []
        tasks = [(batch, task) for batch, manifest in batches for task in manifest.tasks]
        board = Board(LaunchState(task, batch.progress_file(task.launch_id)) for batch, task in tasks)
        for state in board.states:
            board.read(state)
        return board

    def settle(self, folder: Path, holding_folder: bool) -> set[str]:
        for batch, _ in open_batches(folder, "local") if holding_folder else []:
            batch.mark("closed")
        if holding_folder:
            remove_private_prompts(folder)
        return set()

    def cancel(self, folder: Path) -> bool:
        """The run is asked first. Launches are looked for even without one, since it may have been killed."""
        if running := holder(folder):
            _end_run(folder, *running)
        manifests = ((batch, batch.read()) for batch in all_batches(folder))
        tags = {batch.tag(task.launch_id) for batch, each in manifests if each.runner == "local" for task in each.tasks}
        left = launch_processes(tags)
        survivors = end_launches(tags) if left else []
        if running and holder(folder) == running:
            survivors.append(running[1])
        if survivors:
            raise CancelFailed(None, describe_survivors(survivors), str(folder))
        if not holder(folder):
            remove_private_prompts(folder)
        return bool(running or left)

    def logs(self, folder: Path) -> dict[str, Path]:
        return {}

    def _reap(self) -> bool:
        ended = [states for states, (supervisor, _) in self._running.items() if supervisor.has_ended()]
        for state in itertools.chain(*self._running):
            self._board.read(state)
        for states in ended:
            supervisor, lease = self._running.pop(states)
            self._pool.give_back(lease)
            supervisor.conclude()
            for state in states:
                report(self._batch, Progress(state.task.launch_id, "ended"))
                self._board.read(state)
        return bool(ended)

    def _start_what_fits(self) -> None:
        """Start in order. A smaller launch may pass one that waits for GPUs, but not into the next repeat."""
        blocked: Launch | None = None
        for state, launch in list(itertools.islice(self._waiting.items(), _LOOK_AHEAD)):
            if state not in self._waiting:
                continue
            needed = 0 if launch.setup.engine.url else launch.setup.gpus
            if (blocked and launch.repeat != blocked.repeat) or not self._has_room(on_gpus=bool(needed)):
                return
            lease = self._pool.take(needed, launch.setup.engine.env) if needed else Lease()
            if isinstance(lease, Lease):
                self._start(self._beside(state, lease), lease)
                continue
            if not blocked and lease != state.reason:
                report(self._batch, Progress(launch.launch_id, "waiting", detail=lease))
                self._board.read(state)
            blocked = blocked or launch

    def _has_room(self, on_gpus: bool) -> bool:
        """An engine on the CPU takes every core, and a running server may be any launch's: these run alone."""
        if self._profile.max_parallel:
            return len(self._running) < self._profile.max_parallel
        return not self._running or (on_gpus and all(lease.gpus for _, lease in self._running.values()))

    def _beside(self, first: LaunchState, lease: Lease) -> tuple[LaunchState, ...]:
        """Return the launches that start together. A GPU that would stand idle gets launches of its own."""
        if len(lease.gpus) != 1:
            return (first,)
        gpus = len(self._pool.usable(self._waiting[first].setup.engine.env))
        places = min(gpus, self._profile.max_parallel or gpus) - sum(
            len(each.gpus) for _, each in self._running.values()
        )
        most = min(math.ceil(len(self._waiting) / max(places, 1)), most_engines())
        states = list(itertools.islice(itertools.dropwhile(lambda state: state is not first, self._waiting), most))
        memory_bytes = shareable_bytes(lease.gpus[0]) - lease.used_before[0]
        return tuple(states[: len(side_by_side([self._waiting[state] for state in states], memory_bytes))])

    def _start(self, states: tuple[LaunchState, ...], lease: Lease) -> None:
        gpus = [gpu.selector for gpu in lease.gpus]
        held = [self._lock, *(claim.fileno() for claim in lease.claims)]
        tasks, job_ids = [state.task for state in states], [job_id for state in states for job_id in state.jobs]
        supervisor = Supervisor(self._batch, tasks, job_ids, gpus or None, self._vault.environment(), held)
        self._running[states] = supervisor, lease
        for state in states:
            state.place = f"GPU {','.join(gpus)}" if gpus else ""
            del self._waiting[state]

    def _stop_all(self) -> None:
        for supervisor, _ in self._running.values():
            supervisor.stop()
        for supervisor, lease in self._running.values():
            while not supervisor.has_ended():
                with contextlib.suppress(KeyboardInterrupt):  # A second Ctrl-C cannot make the engine stop sooner.
                    time.sleep(_POLL_S)
            if supervisor.survivors:
                self._notify(f"Not all has stopped: {describe_survivors(supervisor.survivors)}.")
            self._pool.give_back(lease)
        self._running.clear()
        with contextlib.suppress(OSError):
            self._batch.mark("closed")


def _end_run(folder: Path, host: str, pid: int) -> None:
    if host != socket.gethostname():
        raise BadInput.at(folder, f"its run is process {pid} on {host}. Cancel it from there.")
    for number, patience_s in ((signal.SIGTERM, _STOP_PATIENCE_S), (signal.SIGKILL, _KILL_PATIENCE_S)):
        deadline = time.monotonic() + patience_s
        try:
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)  # After Ctrl-Z, it would never hear.
        except (ProcessLookupError, PermissionError):
            return
        while time.monotonic() < deadline:
            if holder(folder) != (host, pid):
                return
            time.sleep(_POLL_S)
