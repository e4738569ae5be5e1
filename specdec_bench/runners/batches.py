"""The manifest of what one `run` handed to its runner. Any terminal can follow a sweep from it."""

import math
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from specdec_bench.errors import BadInput
from specdec_bench.planning.loads import WAVES
from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.parts import next_attempts
from specdec_bench.results.state import write_state
from specdec_bench.workloads.arrivals import span_s

ABANDONED = "abandoned"


class QueuedJob(msgspec.Struct, frozen=True):
    job_id: str
    title: str
    attempt: int
    """The job's part will get this number. Any lower one is from an earlier run."""
    turns: int
    """It is 0 if a duration decides, or if the job may stop early."""
    weight: int
    """The time left is estimated from this, the most decode steps. It is 0 if a request rate sets the time."""
    paced_s: float
    probes: int = 1


class Task(msgspec.Struct, frozen=True):
    """A task is a launch within a batch."""

    launch_id: str
    label: str
    jobs: list[QueuedJob] = msgspec.field(name="slots")
    at_url: bool = False


class Array(msgspec.Struct):
    name: str
    """The unique name is recorded before `sbatch` runs, so that no submitted job can be lost from sight."""
    launch_ids: list[str]
    slurm_id: str | None = None
    beside: dict[str, list[str]] = {}
    """The Slurm job of a launch in `launch_ids` serves these launches too."""

    def served_by(self, index: int) -> list[str]:
        return [self.launch_ids[index], *self.beside.get(self.launch_ids[index], [])]


class Manifest(msgspec.Struct):
    runner: str
    tasks: list[Task]
    arrays: list[Array] = []


@dataclass(frozen=True)
class Batch:
    path: Path

    @property
    def results(self) -> Path:
        return self.path.parent.parent

    @property
    def private(self) -> Path:
        return self.path / "private"

    def progress_file(self, launch_id: str) -> Path:
        return self.path / f"{launch_id}.progress"

    def tag(self, launch_id: str) -> str:
        """The tag marks the processes of one launch of this batch. A copy of the folder has other tags."""
        return str(self.path.resolve() / launch_id)

    def job_name(self, suffix: int | str) -> str:
        return f"specdec-{self.path.name}-{suffix}"

    def slurm_log(self, slurm_id: str | None) -> Path:
        return self.path / "slurm" / f"{slurm_id}_0_log.out"

    def read(self) -> Manifest:
        file = self.path / "batch.json"
        try:
            return msgspec.json.decode(file.read_bytes(), type=Manifest)
        except msgspec.DecodeError as error:
            remedy = "Make sure that none of its jobs is in the queue, then delete its folder."
            raise BadInput.at(file, f"this manifest of a sweep cannot be read ({error}). {remedy}") from None

    def write(self, manifest: Manifest) -> None:
        write_state(self.path / "batch.json", manifest)

    def claim(self, array: Array, owner: str) -> str | None:
        """Return the array's owner, who is whoever claimed it first: a Slurm job's id, or ABANDONED.

        Slurm may accept a job after its `sbatch` was given up for lost. Such a job finds the array taken.
        """
        if not self.owner(array):
            with (self.path / f"{array.name}.owner").open("a") as file:
                file.write(f"{owner}\n")
        return self.owner(array)

    def owner(self, array: Array) -> str | None:
        try:
            return (self.path / f"{array.name}.owner").read_text().partition("\n")[0] or None
        except FileNotFoundError:
            return None

    def mark(self, state: str) -> None:
        """A batch is `closed` when nothing of it runs any more, and `cancelled` when the user asked for that."""
        if state == "closed":
            shutil.rmtree(self.private, ignore_errors=True)
        (self.path / state).touch()

    def is_marked(self, state: str) -> bool:
        return (self.path / state).exists()


def new_batch(folder: Path) -> Batch:
    return Batch(folder / "batches" / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}")


def remove_private_prompts(folder: Path) -> None:
    """A command that was killed leaves them. Those of a batch that Slurm may still run stay."""
    needed = {batch.private for batch, _ in open_batches(folder, "slurm")}
    for private in set(folder.glob("batches/*/private")) - needed:
        shutil.rmtree(private, ignore_errors=True)


def all_batches(folder: Path) -> list[Batch]:
    return [Batch(manifest.parent) for manifest in sorted(folder.glob("batches/*/batch.json"))]


def open_batches(folder: Path, runner: str) -> list[tuple[Batch, Manifest]]:
    found = [(batch, batch.read()) for batch in all_batches(folder) if not batch.is_marked("closed")]
    return [(batch, manifest) for batch, manifest in found if manifest.runner == runner]


def tasks_for(launches: Sequence[Launch], folder: Path) -> list[Task]:
    attempts = next_attempts(folder)

    def task(launch: Launch) -> Task:
        jobs = [_queued(launch, job, attempts.get(job.job_id, 0)) for job in launch.jobs]
        return Task(launch.launch_id, launch.label, jobs, bool(launch.setup.url))

    return list(map(task, launches))


def _queued(launch: Launch, job: Job, attempt: int) -> QueuedJob:
    prompts, load = launch.prompts[job.prompts_hash], job.load
    title = f"{job.name}, {job.workload.name}, {load}"
    if load.duration_s or load.searched:
        probes = job.workload.search_probes if load.searched else 1
        return QueuedJob(job.job_id, title, attempt, 0, 0, probes * (load.duration_s or span_s(prompts)), probes)
    turns = sum(len(conversation.turns) for conversation in prompts)
    if job.is_auto and any(e.prompts_hash == job.prompts_hash and e.load.size > load.size for e in launch.jobs):
        steps = (WAVES + 1) * job.sampling.max_tokens if load.concurrency else 0
        return QueuedJob(job.job_id, title, attempt, 0, steps, 0 if steps else len(prompts) / load.size)
    steps = math.ceil(turns / load.concurrency) * job.sampling.max_tokens if load.concurrency else 0
    paced_s = len(prompts) / load.request_rate if load.request_rate else 0
    return QueuedJob(job.job_id, title, attempt, turns, steps, paced_s)
