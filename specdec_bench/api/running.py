"""Run and tune cells, each through the one loop of rounds, or run one stored launch by hand."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from specdec_bench.api.arguments import checked_goal
from specdec_bench.api.planning import Cells, File, Texts, default_folder
from specdec_bench.api.sweeping import SweepRequest
from specdec_bench.errors import BadInput
from specdec_bench.measure.progress import OnProgress
from specdec_bench.measure.worker import work
from specdec_bench.planning.model import Launch
from specdec_bench.results import storage
from specdec_bench.results.access import restrict
from specdec_bench.results.files import folder_of
from specdec_bench.results.lock import holding
from specdec_bench.results.parts import latest_part
from specdec_bench.results.records import JobRecord
from specdec_bench.results.tables import collect
from specdec_bench.sweeps.folder_state import settle_earlier_runs
from specdec_bench.sweeps.loop import Observer, RunOptions

if TYPE_CHECKING:
    from specdec_bench.api.results import Results

_LOGGING = Observer()


def run(
    cells: Cells,
    *,
    runner: File = "local",
    out: File | None = None,
    overrides: Texts = (),
    only: Texts = (),
    rerun: bool = False,
    detach: bool = False,
    waivers: File | None = None,
    recheck_waived: bool = False,
    upload: str | None = None,
    budget: int | str | None = None,
    objective: str | None = None,
    limits: Mapping[str, float] | None = None,
    observer: Observer = _LOGGING,
) -> "Results":
    """Run the jobs that `out` lacks, or holds as failed or stale, and return all that it then holds.

    Raises `BadInput` before anything runs. A job that fails is stored with its `status` and `error`.
    With `detach`, it returns once Slurm has the jobs, which are then `pending`.
    `budget`, `objective` and `limits` steer the rounds of cells with `repeats: auto`. The last two are stored, and
    are the default of every later call for these cells.
    """
    check_upload(upload, detach)
    folder = default_folder(runner, out)
    request = SweepRequest("run", cells, runner, overrides, only, waivers, budget, checked_goal(objective, limits))
    request.sweep(folder, RunOptions(rerun, detach, recheck_waived), observer)
    if upload:
        storage.upload(folder, upload)
    return _results(folder)


def tune(
    cell: File,
    *,
    runner: File = "local",
    out: File | None = None,
    overrides: Texts = (),
    waivers: File | None = None,
    budget: int | str | None = None,
    objective: str | None = None,
    limits: Mapping[str, float] | None = None,
    detach: bool = False,
    observer: Observer = _LOGGING,
) -> "Results":
    """Search the cell's draft lengths. `budget` is a number of launches, or GPU-hours such as "2.5h"."""
    folder = default_folder(runner, out)
    request = SweepRequest("tune", cell, runner, overrides, (), waivers, budget, checked_goal(objective, limits))
    request.sweep(folder, RunOptions(detach=detach), observer)
    return _results(folder)


def check_upload(url: str | None, detach: bool) -> None:
    if url and detach:
        raise BadInput.at("--upload", "a detached run has no results yet. Run again with --upload when it has ended.")
    if url:
        storage.connect(url)


def _results(folder: Path) -> "Results":
    from specdec_bench.api.results import Results  # pandas would take 60 MB for as long as the jobs run.

    return Results(folder)


def folder_for(launch_file: Path, out: Path | None) -> Path:
    if folder := out or folder_of(launch_file):
        return folder
    raise BadInput.at(launch_file, "this file is not in a results folder. Name one with --out.")


def work_by_hand(launch: Launch, folder: Path, on_progress: OnProgress) -> list[JobRecord]:
    """Measure every job of the launch afresh, and return the new results. Earlier ones are kept, as replaced."""
    with holding(folder):
        if settle_earlier_runs(folder, lambda text: None) & {job.job_id for job in launch.jobs}:
            raise BadInput.at(folder, "Slurm still has jobs of this launch. Wait for it, or choose another --out.")
        restrict(folder, (source for job in launch.jobs for source in job.sources))
        (folder / "parts").mkdir(exist_ok=True)
        try:
            work([launch], folder, on_progress)
        finally:
            collect(folder)
    return [part.record() for job in launch.jobs if (part := latest_part(folder, job.job_id))]
