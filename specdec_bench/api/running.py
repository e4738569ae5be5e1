"""Run what a results folder lacks."""

import contextlib
from pathlib import Path

from specdec_bench.api.planning import Cells, Texts, plan_with_runner
from specdec_bench.api.results import Results
from specdec_bench.measure.progress import OnProgress
from specdec_bench.planning.model import Job, Launch, Plan
from specdec_bench.results.fingerprints import differences, stored_fingerprint
from specdec_bench.results.lock import holding
from specdec_bench.results.parts import Part, Row, list_parts
from specdec_bench.results.rosters import write_rosters
from specdec_bench.results.tables import collect
from specdec_bench.runners.protocol import Runner
from specdec_bench.secrets import revealing


def run(
    cells: Cells,
    *,
    runner: str | Path = "local",
    out: str | Path | None = None,
    overrides: Texts = (),
    only: Texts = (),
    rerun: bool = False,
) -> Results:
    """Run the jobs that `out` lacks, or holds as failed or stale, and return all that it then holds.

    Raises `BadInput` before anything runs. A job that fails is stored with its `status` and `error`.
    """
    folder = default_folder(runner) if out is None else Path(out)
    with Sweep(*plan_with_runner(cells, runner, overrides, only), folder, rerun) as sweep:
        sweep.run(lambda progress: None)
    return Results(folder)


def default_folder(runner: str | Path) -> Path:
    return Path("results", Path(runner).stem)


class Sweep(contextlib.ExitStack):
    """One `run`. It holds the folder while it is open, and rebuilds the combined tables however it ends."""

    def __init__(self, plan: Plan, runner: Runner, folder: Path, rerun: bool) -> None:
        super().__init__()
        self.plan, self.folder = plan, folder
        self._runner, self._rerun = runner, rerun
        self.launches: list[Launch] = []
        """With only the jobs that are still to run."""
        self.stale: dict[str, str] = {}
        """By job id: what has changed since it ran."""
        self.retired = 0
        """Stored jobs that these cells planned until now."""

    def __enter__(self) -> "Sweep":
        with contextlib.ExitStack() as stack:
            stack.enter_context(holding(self.folder))
            parts = list_parts(self.folder)
            with revealing(self.plan.vault):
                missing = [launch.only(self._missing(launch, parts)) for launch in self.plan.launches]
            self.launches = [launch for launch in missing if launch.jobs]
            self.retired = len(write_rosters(self.folder, self._rosters()) & parts.keys())
            collect(self.folder)
            self.push(stack.pop_all())
        return self

    def run(self, on_progress: OnProgress) -> None:
        if self.launches:
            self.callback(collect, self.folder)
            self._runner.run(self.launches, self.folder, self.plan.vault, on_progress)

    def _missing(self, launch: Launch, parts: dict[str, list[Part]]) -> list[Job]:
        missing = []
        fingerprint = None
        for job in launch.jobs:
            if job.job_id in self.plan.obstacles:
                continue
            part = parts[job.job_id][-1] if job.job_id in parts else None
            row = part.row() if part else {}
            if part and row["status"] == "done":
                fingerprint = fingerprint or self._runner.fingerprint(launch)
                changes = differences(stored_fingerprint(row["provenance"]), fingerprint)
                part.mark(stale=bool(changes))
                if changes:
                    self.stale[job.job_id] = ", ".join(changes)
                elif not self._rerun:
                    continue
            missing.append(job)
        return missing

    def _rosters(self) -> dict[Path, list[Row]]:
        asked = {job.job_id for job in self.plan.jobs}

        def state(job: Job) -> Row:
            obstacle = self.plan.obstacles.get(job.job_id)
            status = "unavailable" if obstacle else "pending" if job.job_id in asked else None
            return {"status": status, "error": obstacle, "warnings": list(job.warnings)}

        return {path: [job.columns() | state(job) for job in jobs] for path, jobs in self.plan.cells.items()}
