"""Plan cells for a runner, and estimate their cost from comparable jobs in the results folder."""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from specdec_bench.errors import BadInput, Mistake
from specdec_bench.measure.marking import missing_marker
from specdec_bench.measure.reference import missing_package
from specdec_bench.planning.later_rounds import RoundPlanner
from specdec_bench.planning.launches import LaunchMaker
from specdec_bench.planning.model import Finding, Plan
from specdec_bench.planning.planner import Planner
from specdec_bench.planning.waivers import with_waivers
from specdec_bench.results.state import RoundLog
from specdec_bench.rules.waivers import read_waivers
from specdec_bench.runners.profile_files import read_profile
from specdec_bench.runners.protocol import Notify, Runner
from specdec_bench.runners.registry import RUNNERS
from specdec_bench.secrets import Vault

Cells = str | Path | Iterable[str | Path]
Texts = str | Iterable[str]
File = str | Path


def plan(
    cells: Cells, *, runner: str | Path = "local", overrides: Texts = (), only: Texts = (), waivers: File | None = None
) -> Plan:
    """Return the jobs, launches and findings of cell files. Nothing in them is executed.

    `overrides` are `KEY=VALUE` as for `--set`, and `only` are patterns as for `--only`.
    Raises `BadInput` with every mistake.
    """
    return plan_with_runner(cells, runner, overrides, only, waivers)[0]


def plan_with_runner(
    cells: Cells,
    runner_name: str | Path,
    overrides: Texts,
    only: Texts,
    waivers: File | None = None,
    notify: Notify | None = None,
) -> tuple[Plan, Runner]:
    """`notify` is given by a run, which waits out an outage of the cluster."""
    vault = Vault()
    mistakes: list[Mistake] = []
    profile = read_profile(runner_name, vault, mistakes)
    planner = Planner(vault, mistakes)
    if not (paths := list(map(Path, as_texts(cells)))):
        raise BadInput.at("cells", "no cell is given. Name at least one YAML file.")
    overrides = as_texts(overrides)
    for path in {os.path.abspath(path): path for path in paths}.values():
        planner.add(path, overrides)
    known_failures = read_waivers(Path(waivers), mistakes) if waivers else {}
    if mistakes:
        raise BadInput(*mistakes)
    runner = RUNNERS[profile.kind](profile, str(runner_name), notify)
    planned = planner.finish(as_texts(only), LaunchMaker(runner.localise, runner.gpu))
    return with_waivers(with_obstacles(planned, runner), known_failures, runner.gpu), runner


def default_folder(runner: File, out: File | None) -> Path:
    return Path("results", Path(runner).stem) if out is None else Path(out)


def as_texts(given: Cells) -> list[str]:
    return [str(each) for each in ([given] if isinstance(given, str | Path) else given)]


def with_obstacles(planned: Plan, runner: Runner) -> Plan:
    cell_of = {job.job_id: path for path, jobs in reversed(planned.cells.items()) for job in jobs}
    obstacles: dict[str, str] = {}
    findings = dict.fromkeys(planned.findings)
    for launch in planned.launches:
        lacks = runner.obstacles(launch)
        for job in launch.jobs:
            package = job.reference_tokenizer and missing_package(job.reference_tokenizer)
            marker = job.workload.score and missing_marker(job.workload.score)
            if reasons := [
                *lacks,
                *filter(None, [planned.obstacles.get(job.job_id), package, marker, job.unavailable]),
            ]:
                obstacles[job.job_id] = "\n".join(reasons)
                findings |= dict.fromkeys(Finding("unavailable", str(cell_of[job.job_id]), text) for text in reasons)
    return dataclasses.replace(planned, findings=list(findings), obstacles=obstacles)


@dataclass(frozen=True)
class CostEstimate:
    gpu_hours: float
    hours: float
    """The hours are those of all launches, one after another."""
    launches: int
    unknown_launches: int
    """The figures leave out these launches, which have no comparable job."""


def estimate(plan: Plan, folder: Path, rerun: bool = False) -> CostEstimate | None:
    """Estimate the jobs that the folder lacks, or return None if it holds nothing comparable."""
    if not (folder / "jobs.parquet").exists():
        return None
    from specdec_bench.analysis.gpu_time import Durations
    from specdec_bench.results.tables import read_folder  # Only now is Arrow worth its import.

    stored = read_folder(folder, everything=True).jobs
    durations = Durations(stored)
    done = set() if rerun else {job.job_id for job in stored if job.done}
    skipped = {*plan.waivers, *done}
    costs: list[tuple[float | None, int]] = []
    for launch in (plan if rerun else RoundPlanner(plan).plan(RoundLog.read(folder).jobs, done)).launches:
        if jobs := [(job, turns) for job, turns in launch.turns() if job.job_id not in skipped]:
            costs.append((durations.of_launch(jobs), launch.setup.gpus))
    known = [(seconds / 3600, gpus) for seconds, gpus in costs if seconds is not None]
    if not known:
        return None
    gpu_hours = sum(hours * gpus for hours, gpus in known)
    return CostEstimate(gpu_hours, sum(hours for hours, _ in known), len(known), len(costs) - len(known))
