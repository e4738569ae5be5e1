"""Turn the arguments of `run` or `tune` into a sweep: at once, and again on the cluster for each detached round."""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from specdec_bench.api.arguments import read_budget
from specdec_bench.api.planning import Cells, File, Texts, as_texts, plan_with_runner
from specdec_bench.digests import digest
from specdec_bench.errors import BadInput
from specdec_bench.planning.model import Plan
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.state import Continuation, read_continuations
from specdec_bench.runners.protocol import Cancelled
from specdec_bench.secrets import MissingSecret, reveal
from specdec_bench.sweeps.fixed import Grid
from specdec_bench.sweeps.loop import Observer, RunOptions, Sweep
from specdec_bench.sweeps.tune.candidates import refuse_capacity_without_search, to_repeat, to_search


@dataclass
class SweepRequest:
    command: Literal["run", "tune"]
    cells: Cells
    runner: File
    overrides: Texts
    only: Texts
    waivers: File | None
    budget: int | str | None
    goal: CellGoal

    def sweep(self, folder: Path, options: RunOptions, observer: Observer, key: str | None = None) -> None:
        """With a `key`, the cells must still plan the jobs that it stands for."""
        cells, overrides, only = map(as_texts, (self.cells, self.overrides, self.only))
        budget = read_budget(self.budget)
        plan, runner = plan_with_runner(cells, self.runner, overrides, only, self.waivers, observer.notify)
        if key and key != _key(plan):
            raise BadInput.at(
                cells[0], "this cell has changed since its sweep began, so no round follows. Run it again."
            )
        if self.goal.limits and any(job.load.searched for job in plan.jobs):
            observer.notify("--limit only judges a search afterwards. To guide it, use the cell's 'limits'.")
        sweep = Sweep(plan, runner, folder, replace(options, goal=self.goal), observer)
        if not (candidates := (to_search if self.command == "tune" else to_repeat)(plan, budget)):
            sweep.run(Grid())
            return
        refuse_capacity_without_search(self.goal, plan, folder)
        from specdec_bench.sweeps.tune.policy import UntilDecided  # It needs pandas, which a grid runs without.

        continuation = self._continuation(plan, cells, overrides, only) if runner.detaches else None
        sweep.run(UntilDecided(candidates, self.goal, continuation))

    def _continuation(self, plan: Plan, cells: list[str], overrides: list[str], only: list[str]) -> Continuation:
        return Continuation(
            key=_key(plan),
            command=self.command,
            working_folder=str(Path.cwd()),
            cells=cells,
            runner=str(self.runner),
            overrides=plan.vault.carry(f"OVERRIDES_{_key(plan)}", json.dumps(overrides)),
            only=only,
            waivers=None if self.waivers is None else str(self.waivers),
            budget=None if self.budget is None else str(self.budget),
            objective=self.goal.objective,
            limits=self.goal.limits,
        )


def submit_next_round(folder: Path, observer: Observer) -> None:
    """Submit the next round of each detached sweep that this job belongs to, if it has one."""
    folder = folder.absolute()
    for found in read_continuations(folder):
        try:
            overrides = json.loads(reveal(found.overrides))
        except MissingSecret:
            continue  # Another command began that sweep, and has a job like this one for it.
        goal = CellGoal(found.objective, found.limits)
        request = SweepRequest(
            found.command, found.cells, found.runner, overrides, found.only, found.waivers, found.budget, goal
        )
        try:
            with contextlib.chdir(found.working_folder), contextlib.suppress(Cancelled):
                request.sweep(folder, RunOptions(detach=True, continues=True), observer, found.key)
        except Exception:
            found.path(folder).unlink(missing_ok=True)
            raise


def _key(plan: Plan) -> str:
    return digest(sorted(job.job_id for job in plan.jobs))
