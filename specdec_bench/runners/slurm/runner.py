"""Slurm as a `Runner`."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from specdec_bench.engines.protocol import Setup
from specdec_bench.engines.registry import get_engine
from specdec_bench.errors import BadInput
from specdec_bench.machine.containers import is_file_image
from specdec_bench.machine.site import Site
from specdec_bench.measure.provenance import Fingerprinter
from specdec_bench.planning.model import Launch
from specdec_bench.results.settings import Fingerprint
from specdec_bench.results.tables import collect
from specdec_bench.runners.batches import Batch, all_batches
from specdec_bench.runners.board import Board
from specdec_bench.runners.checks import container_obstacles, take_fingerprint
from specdec_bench.runners.profile import Profile, format_minutes
from specdec_bench.runners.protocol import Cancelled, Notify
from specdec_bench.runners.slurm.commands import Cluster, SlurmError, ask_cluster, call, with_retries
from specdec_bench.runners.slurm.fetching import fetch_model
from specdec_bench.runners.slurm.scripts import Scripts, shape_of
from specdec_bench.runners.slurm.submitting import Submission
from specdec_bench.runners.slurm.tracking import Tracker, tracked_in
from specdec_bench.secrets import Vault

_ONLY_ON_NODES = "If only the nodes have it, set 'check_paths: false' in the profile."


class SlurmRunner:
    detaches = True

    def __init__(self, profile: Profile, source: str, notify: Notify | None) -> None:
        self._profile, self._source = profile, source
        self._waits, self._notify = bool(notify), notify or (lambda text: None)
        # After `setup`, a node may have another engine than this machine.
        self._sees_engine = profile.check_paths and not profile.setup
        self._fingerprinter = Fingerprinter(ask_engine=self._sees_engine)
        self._fetched: dict[str, str | None] = {}
        self._unreachable: str | None = None

    @cached_property
    def _scripts(self) -> Scripts:
        scripts = Scripts(self._profile, self._ask_cluster())
        # Slurm would accept such a job, and never start it. A QOS may lift the partition's limit.
        if (limit := scripts.cluster.max_time) and not self._profile.qos and not 0 < scripts.minutes <= limit:
            cause = f"'time' is {format_minutes(scripts.minutes)}, but the partition allows {format_minutes(limit)}"
            raise BadInput.at(self._source, f"{cause}. Lower it: a launch that needs longer is resumed.")
        return scripts

    def _ask_cluster(self) -> Cluster:
        def ask() -> Cluster:
            return ask_cluster(self._profile.partition or os.environ.get("SBATCH_PARTITION"), self._profile.gres)

        if not shutil.which("sbatch"):
            self._unreachable = "needs Slurm, but 'sbatch' is not found. Run this on a login node."
            return Cluster()
        try:
            return with_retries(ask, self._notify) if self._waits else ask()
        except SlurmError as error:
            self._unreachable = f"needs Slurm, which does not answer ({error})."
        except BadInput as error:
            raise BadInput.at(self._source, error.mistakes[0].message) from None
        return Cluster()

    @property
    def gpu(self) -> str | None:
        return self._profile.gpu or self._profile.gres.partition(":")[2] or None

    def localise(self, setup: Setup) -> tuple[Setup, Site]:
        capacity = self._scripts.gpus_per_node
        return self._profile.localise(setup, max(1, math.ceil(setup.gpus / capacity)) if capacity else 1)

    def obstacles(self, launch: Launch) -> list[str]:
        lacks = [self._unreachable] if self._unreachable else []
        return lacks if launch.setup.engine.url else [*lacks, *self._too_small(launch), *self._missing_on_nodes(launch)]

    def _too_small(self, launch: Launch) -> Iterator[str]:
        setup, (nodes, each), offered = launch.setup, shape_of(launch), self._scripts.cluster.nodes
        if "CUDA_VISIBLE_DEVICES" in setup.engine.env and setup.gpus:
            yield "sets CUDA_VISIBLE_DEVICES, but Slurm chooses the GPUs. Remove it from 'env'."
        if nodes > 1 and (setup.gpus % nodes or get_engine(setup.engine.name).default_gpus(setup.engine) < setup.gpus):
            cause = f"needs {setup.gpus} GPUs, which its engine cannot spread evenly over {nodes} nodes"
            yield f"{cause}. Change the parallel sizes."
        if nodes > 1 and (reason := get_engine(setup.engine.name).needs_one_node(setup.engine)):
            yield f"needs {nodes} nodes, but {reason}"
        fitting = sum(gpus >= each or self._profile.gres.lower() == "none" for gpus, _ in offered)
        if offered and fitting < nodes:
            cause = f"needs {nodes} node(s) with {each} GPU(s) each, but the partition has {fitting}"
            yield f"{cause}. Check 'partition', 'gpus_per_node' and 'gres' in the profile."

    def _missing_on_nodes(self, launch: Launch) -> Iterator[str]:
        settings, profile = launch.setup.engine, self._profile
        if not settings.container:
            if self._sees_engine and (missing := get_engine(settings.name).missing(settings)):
                yield f"{missing} {_ONLY_ON_NODES}"
            for name, _ in _checkpoints(launch.setup) if profile.check_paths else []:
                if name.startswith("/") and not os.path.exists(name):
                    yield f"needs {name}, which does not exist. {_ONLY_ON_NODES}"
            return
        yield from container_obstacles(launch, "pyxis or apptainer", profile.check_paths)
        runtime = profile.container_runtime
        if runtime == "pyxis" and not (self._unreachable or self._has_pyxis):
            yield "needs pyxis, but this cluster's srun has no --container-image. Change 'container_runtime'."
        if runtime == "apptainer" and self._sees_engine and not shutil.which(runtime):
            yield f"needs apptainer, which is not found. {_ONLY_ON_NODES}"
        if runtime and not (profile.nodes_online or is_file_image(settings.container)):
            tool = "enroot import -o FILE.sqsh" if runtime == "pyxis" else "apptainer pull FILE.sif"
            remedy = f"Make one with '{tool} docker://IMAGE' and name it under 'images' in the profile"
            yield f"needs the image {settings.container} as a file. {remedy}, or set 'nodes_online: true'."

    @cached_property
    def _has_pyxis(self) -> bool:
        try:
            return "--container-image" in call("srun", "--help")
        except SlurmError:
            return False

    def scripts(self, launches: Sequence[Launch], folder: Path) -> list[str]:
        batch, groups = Batch(folder / "batches" / "BATCH"), self._scripts.arrays(launches)
        ids = [f"ARRAY_{number}" for number in range(len(groups))]
        return [self._scripts.for_array(batch, n, group, ids[:n]).text() for n, group in enumerate(groups)]

    def fingerprint(self, launch: Launch) -> Fingerprint:
        return take_fingerprint(self._fingerprinter, launch)

    def check(self, folder: Path) -> None:
        path = str(folder.absolute())
        if set(path) & {"%", "\\"} or not path.isprintable():
            cause = "Slurm cannot write logs to a path with '%', a backslash or a control character"
            raise BadInput.at(path, f"{cause}. Choose another --out.")

    def fetch(self, launch: Launch) -> list[str]:
        setup, lacks = launch.setup, []
        for name, revision in [] if self._profile.nodes_online or setup.engine.url else _checkpoints(setup):
            if not name.startswith("/") and "://" not in name:
                if (key := repr((name, revision, setup.engine.env))) not in self._fetched:
                    self._notify(f"Making sure that {name} is in the model cache.")
                    self._fetched[key] = fetch_model(name, revision, setup.engine.env)
                lacks.append(self._fetched[key])
        return [lack for lack in lacks if lack]

    def submit(self, launches: Sequence[Launch], folder: Path, vault: Vault, lock: int) -> Board:
        if launches:
            Submission(self._scripts, folder, vault, self._notify).submit(launches, Tracker(folder).array_ids())
        self._tracker = tracker = Tracker(folder)
        with_retries(tracker.look, self._notify)
        tracker.settle(holding_folder=True)
        for batch in tracker.batches:
            if (arrays := tracker.array_ids(batch)) and not batch.is_marked("cancelled"):
                Submission(self._scripts, folder, vault, self._notify).ensure_collector(batch, arrays)
        return self._tracker.board

    def wait(self) -> None:
        self._tracker.follow(self._notify)
        self._tracker.dismiss_collectors()
        if any(batch.is_marked("cancelled") for batch in self._tracker.batches):
            raise Cancelled

    def status(self, folder: Path) -> Board:
        tracker = Tracker(folder)
        try:
            tracker.look()
        except SlurmError as error:
            tracker.board.outage = f"Slurm does not answer ({error})"
        return tracker.board

    def settle(self, folder: Path, holding_folder: bool) -> set[str]:
        tracker = self._current_tracker(folder)
        if holding_folder and tracker.active and all(each.batch.is_marked("cancelled") for each in tracker.active):
            tracker.cancel(self._notify)  # What was cancelled a moment ago is to run again.
        tracker.settle(holding_folder)
        return {job_id for each in tracker.active for job_id in each.state.jobs}

    def cancel(self, folder: Path) -> bool:
        tracker = self._current_tracker(folder)
        tracker.settle()
        if queued := bool(tracker.active):
            tracker.cancel(self._notify)
            collect(folder)
        return queued

    def logs(self, folder: Path) -> dict[str, Path]:
        return {each.state.task.launch_id: each.log for batch in all_batches(folder) for each in tracked_in(batch)}

    def _current_tracker(self, folder: Path) -> Tracker:
        tracker = Tracker(folder)
        try:
            with_retries(tracker.look, self._notify) if self._waits else tracker.look()
        except SlurmError as error:
            cause = f"this folder has a sweep on Slurm, which cannot be asked about it ({error})"
            raise BadInput.at(folder, f"{cause}. Run this on the cluster's login node.") from None
        return tracker


def _checkpoints(setup: Setup) -> list[tuple[str, str | None]]:
    named = [(setup.model, setup.engine.args), (setup.speculation.draft_model, setup.speculation.args)]
    return [(name, str(args["revision"]) if args.get("revision") else None) for name, args in named if name]
