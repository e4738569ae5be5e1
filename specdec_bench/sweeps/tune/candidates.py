"""Find the jobs of a plan that rounds choose among, and the budget for that."""

import math
from dataclasses import dataclass
from pathlib import Path

from specdec_bench.analysis.goals import Budget, default_budget, search_budget
from specdec_bench.errors import BadInput
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import has_lengths_to_tune, series_key
from specdec_bench.planning.model import Job, Plan
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.state import stored_goals


@dataclass(frozen=True)
class Candidates:
    cell: Path
    jobs: list[Job]
    """These are speculative, of the first repeat, and can run here."""
    others: set[str]
    """These jobs run once, as in any `run`."""
    engine_of: dict[str, str]
    """Each baseline's id maps to its launch's."""
    budget: Budget
    searches: bool
    least_launches: int
    grid_launches: int


def to_repeat(plan: Plan, budget: Budget | None) -> Candidates | None:
    """Return the jobs that have `repeats: auto`, if any."""
    if not plan.until_decided:
        if budget:
            raise BadInput.at(
                "--budget", "no cell here has 'repeats: auto', so every job runs. Add that, or use 'tune'."
            )
        return None
    jobs = [job for job in plan.jobs if job.job_id in plan.until_decided]
    found = _candidates(plan, jobs, budget, searches=False)
    if found.budget.launches < (fewest := _one_pass(plan, found.jobs)):
        raise BadInput.at("--budget", f"the first round takes {fewest} launches. Raise it, or use 'tune'.")
    return found


def to_search(plan: Plan, budget: Budget | None) -> Candidates:
    cell, jobs = next(iter(plan.cells)), [job for job in plan.jobs if job.setup.speculation.enabled and not job.repeat]
    if not has_lengths_to_tune(job.settings for job in jobs):
        axis = 'draft_length: "{{ range(1, 17) | list }}"'
        repeat = "To measure one length until it is decided, use 'run --set repeats=auto'"
        raise BadInput.at(cell, f"there is nothing to tune. Add a matrix axis such as {axis}, and use it. {repeat}.")
    if not all(job.baseline_id for job in jobs):
        raise BadInput.at(cell, "tuning needs baselines. Remove 'baseline: false' or 'engine.url'.")
    found = _candidates(plan, jobs, budget, searches=True)
    families = grouped(jobs, lambda job: series_key(job.settings)).values()
    if found.budget.launches < (fewest := _one_pass(plan, [same[0] for same in families])):
        raise BadInput.at("--budget", f"the baselines and one draft length take {fewest} launches. Raise it.")
    return found


def refuse_capacity_without_search(given: CellGoal, plan: Plan, folder: Path) -> None:
    stored = stored_goals(folder, plan.cells)
    for cell, jobs in plan.cells.items():
        if given.over(stored[cell]).objective == "capacity" and not all(job.load.searched for job in jobs):
            cause = "more launches cannot make a capacity from a list of loads more precise"
            other = "" if given.objective else " Or give --objective per_user, in place of the stored one."
            remedy = f"Write 'request_rate: search' or 'concurrency: search'.{other}"
            raise BadInput.at("--objective capacity", f"{cause}. {remedy}")


def _candidates(plan: Plan, jobs: list[Job], budget: Budget | None, searches: bool) -> Candidates:
    if budget and budget.gpu_hours < math.inf and not any(job.setup.gpus for job in jobs):
        raise BadInput.at("--budget", "this cell uses no GPU. Give a number of launches.")
    left_out = plan.obstacles.keys() | plan.waivers.keys()
    able = [job for job in jobs if not {job.job_id, job.baseline_id} & left_out]
    own = {job_id for job in able for job_id in (job.job_id, job.baseline_id)}
    rest = [job for job in plan.jobs if job.job_id not in own and not searches]
    cells = [plan.origins[job.job_id].point.cell for job in jobs]
    usual = default_budget(_one_pass(plan, jobs)) if plan.until_decided else search_budget(len(plan.launches))
    return Candidates(
        cell=next(path for path, planned in plan.cells.items() if any(job.job_id == jobs[0].job_id for job in planned)),
        jobs=able,
        others={job_id for job in rest for job_id in (job.job_id, job.baseline_id) if job_id},
        engine_of={job.job_id: job.launch_id for job in plan.jobs},
        budget=budget or usual,
        searches=searches,
        # One launch of each cannot show how launches vary.
        least_launches=max(2 if cell.repeats == "auto" else cell.repeats for cell in cells),
        grid_launches=len(plan.launches),
    )


def _one_pass(plan: Plan, jobs: list[Job]) -> int:
    ids = {job_id for job in jobs for job_id in (job.job_id, job.baseline_id)}
    return len({job.launch_id for job in plan.jobs if job.job_id in ids})
