"""Jobs, launches and findings: what a plan is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from specdec_bench.cells.fields import PassThrough, Section
from specdec_bench.cells.points import axis_label
from specdec_bench.cells.schema import AUTO, Limits, Sampling, Workload
from specdec_bench.engines.protocol import Invocation, Setup, Start
from specdec_bench.machine.placement import Allocation, place
from specdec_bench.machine.site import Site
from specdec_bench.planning.prompts import Origin, Prompts
from specdec_bench.results.kinds import WarningKind, with_kinds
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, JobSettings, Load
from specdec_bench.rules.applying import adjust, shaping_rules
from specdec_bench.rules.conditions import Demands, Machine
from specdec_bench.rules.waivers import Waiver
from specdec_bench.secrets import Vault
from specdec_bench.workloads.conversation import Conversation


class Job(Section):
    job_id: str
    name: str
    launch_id: str
    baseline_id: str | None = None
    matrix: PassThrough
    repeat: int
    seed: int
    setup: Setup
    sampling: Sampling
    workload: Workload
    load: Load
    limits: Limits | None = None
    prompts_hash: str
    reference_tokenizer: str | None = None
    parity_prompts: int = 0
    """It is 0 if no token is checked."""
    parity_asked: bool = False
    """The cell has `parity: true`, and so accepts what the check costs."""
    least_scored: int = 0
    """This many replies are scored, however long that takes."""
    warnings: tuple[str, ...] = ()
    warning_kinds: tuple[WarningKind, ...] = ()
    adjustments: tuple[str, ...] = ()
    unavailable: str | None = None
    """This says why the job's prompts cannot be had. Its id is then provisional."""
    asks: Demands = Demands()
    """Only what it says of the requests' fields is set here."""
    text_matters: bool = True
    """It does not in a what-if, nor in its baseline."""
    sources: tuple[str, ...] = ()
    """What is stored of the job is no more readable than these files."""
    secret_fields: PassThrough = Field(default_factory=dict)
    """These are the fields of `sampling.extra_body` that hold secrets, with the markers that a worker knows."""
    baseline_attempt: int | None = None
    first_prompts_hash: str | None = None
    continues_auto: bool = False
    """It has a number of further prompts, in place of the first round's `requests: auto`."""
    deployed: bool = False
    current_command: str | None = None

    @property
    def is_auto(self) -> bool:
        return self.workload.requests == AUTO or self.continues_auto

    @property
    def settings(self) -> JobSettings:
        setup, traffic = self.setup, (self.seed, self.sampling, self.reference_tokenizer, self.workload, self.load)
        return JobSettings(
            setup.model,
            setup.engine,
            setup.speculation,
            setup.gpus,
            *traffic,
            shaping_rules(setup),
            self.prompts_hash,
            first_prompts_hash=self.first_prompts_hash,
            limits=self.limits,
        )

    def record(self) -> JobRecord:
        return JobRecord(
            job_id=self.job_id,
            name=self.name,
            launch_id=self.launch_id,
            baseline_id=self.baseline_id,
            warnings=with_kinds(self.warnings, self.warning_kinds),
            engine=self.setup.engine.name,
            model=self.setup.model,
            method=self.setup.speculation.method,
            draft_model=self.setup.speculation.draft_model,
            draft_length=self.setup.speculation.draft_length or 0,
            temperature=None if self.workload.replay else self.sampling.temperature,
            workload=self.workload.name,
            concurrency=self.load.concurrency,
            request_rate=self.load.request_rate,
            speed=self.load.speed,
            repeat=self.repeat,
            matrix=self.matrix,
            baseline_attempt=self.baseline_attempt,
            what_if=bool(self.setup.speculation.assume_acceptance),
            deployed=self.deployed,
            current_command=self.current_command,
            settings=self.settings,
        )

    def columns(self) -> dict[str, Any]:
        unmeasured = ("baseline_id", "draft_model", "concurrency", "request_rate")
        row = self.record().as_row()
        return {key: value for key, value in row.items() if key in unmeasured or isinstance(value, str | int | float)}


def _by_axis(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    return {axis: [job for job in jobs if axis in job.matrix] for axis in {a: 0 for job in jobs for a in job.matrix}}


def _sets(axis: str, jobs: Sequence[Job], key: str) -> bool:
    """The axis has the value of this key of the setup. Baselines count only if no job speculates."""
    drafting = [job for job in jobs if job.setup.speculation.enabled]
    return all(axis_label(job.matrix[axis]) == str(attrgetter(key)(job.setup)) for job in drafting or jobs)


def length_axes(jobs: Sequence[Job]) -> set[str]:
    """Return the axes whose value is the draft length."""
    return {axis for axis, own in _by_axis(jobs).items() if _sets(axis, own, "speculation.draft_length")}


def further_axes(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Return the matrix's labels by axis, without the axes that only set the model, engine, method or draft length."""
    axes = _by_axis(jobs)
    for key in ("model", "engine.name", "speculation.method", "speculation.draft_length"):
        for axis, own in axes.items():
            if _sets(axis, own, key):
                del axes[axis]
                break
    return {axis: list(dict.fromkeys(axis_label(job.matrix[axis]) for job in own)) for axis, own in axes.items()}


class Launch(Section):
    """A launch holds all that a worker needs, prompts included: a compute node may have no network."""

    format_version: Literal[1] = 1
    launch_id: str
    repeat: int
    setup: Setup
    """The site starts this setup. Each job's own `setup` is as its cell wrote it."""
    site: Site = Site()
    assumed: Machine = Machine()
    demands: Demands = Demands()
    planned_fingerprint: Fingerprint = Field(default_factory=dict)
    """The site and the rules add this to the engine's command."""
    record: bool = False
    """If set, one raw stream is saved beside the engine's log."""
    alone: bool = False
    """If set, it has its GPU to itself, as a deployment does."""
    whole_jobs: bool = False
    """If set, no job stops early, because its latencies are held against limits."""
    jobs: tuple[Job, ...]
    prompts: dict[str, tuple[Conversation, ...]]
    private_prompts: str | None = None
    """In a launch's file, this is where those of `store_text: false` lie while it runs, within the results folder."""

    @property
    def label(self) -> str:
        speculation = self.setup.speculation
        length = speculation.schedule_label or f"draft length {speculation.draft_length}"
        what = f"{speculation.method}, {length}" if speculation.enabled else "baseline"
        axes = [f"{axis}={labels[0]}" for axis, labels in further_axes(self.jobs).items() if len(labels) == 1]
        return ", ".join([self.setup.engine.name, what, *axes, *([f"round {self.repeat + 1}"] if self.repeat else [])])

    def only(self, jobs: list[Job]) -> "Launch":
        prompts = {job.prompts_hash: self.prompts[job.prompts_hash] for job in jobs}
        return self.model_copy(update={"jobs": tuple(jobs), "prompts": prompts})

    def turns(self) -> list[tuple[JobRecord, int]]:
        """Return each job with the number of requests that it sends."""
        turns = {key: sum(len(each.turns) for each in prompts) for key, prompts in self.prompts.items()}
        return [(job.record(), turns[job.prompts_hash]) for job in self.jobs]

    def preview(self) -> list[Invocation]:
        """Return the engine's command on each node, with placeholders for what is chosen at the start."""
        setup, site = self.setup, self.site
        if setup.engine.url:
            return [Invocation([], {})]
        if not site.container_runtime:  # A finding says so. The command for inside the image is still of use.
            setup = setup.model_copy(update={"engine": setup.engine.model_copy(update={"container": None})})
        setup, _ = adjust(setup, self.assumed, self.demands)
        version = self.assumed.version
        start = Start("PORT", "SERVED_NAME", version, "/LAUNCH_FOLDER", head_host="HEAD", head_port="HEAD_PORT")
        gpus, nodes = ["GPUS"] if setup.gpus else [], [f"NODE_{rank}" for rank in range(site.nodes)]
        return place(setup, site, start, Allocation(gpus, nodes))

    def to_dict(self) -> dict[str, Any]:
        first, *others = self.preview()
        return {
            "launch_id": self.launch_id,
            "engine": self.setup.engine.name,
            "gpus": self.setup.gpus,
            "assumed": self.assumed.model_dump(),
            "nodes": self.site.nodes,
            "repeat": self.repeat,
            "job_ids": [job.job_id for job in self.jobs],
            "url": self.setup.url,
            "command": first.command,
            "env": first.env,
            "files": first.files,
            "other_nodes": [other.command for other in others],
        }


@dataclass(frozen=True)
class Finding:
    level: Literal["warn", "adjust", "unavailable", "waived"]
    place: str
    message: str


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    launches: list[Launch]
    findings: list[Finding]
    cells: dict[Path, list[Job]] = field(repr=False)
    """Each cell has all its jobs here, including those that `only` leaves out."""
    vault: Vault = field(repr=False)
    obstacles: dict[str, str] = field(default_factory=dict)
    """Each job id maps to why it cannot run here."""
    waivers: dict[str, Waiver] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict, repr=False)
    until_decided: set[str] = field(default_factory=set)
    """These speculative jobs have `repeats: auto`, and are its first round."""

    def prompts_of(self, job: Job) -> Prompts:
        """The job must be one that a cell plans, and not of a later round."""
        origin = self.origins[job.job_id]
        return origin.library.choose(origin.point, origin.index, job.load)

    def _state(self, job: Job) -> dict[str, Any]:
        waiver = self.waivers.get(job.job_id)
        return {"unavailable": self.obstacles.get(job.job_id), "waived": waiver and str(waiver)}

    def to_dict(self) -> dict[str, Any]:
        jobs = [job.columns() | self._state(job) for job in self.jobs]
        launches = [launch.to_dict() for launch in self.launches]
        return {"jobs": jobs, "launches": launches, "findings": [vars(finding) for finding in self.findings]}
