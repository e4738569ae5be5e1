"""Launch what a report proposes, into a results folder of its own inside the cell's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import yaml
from pydantic import ValidationError

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.api.arguments import checked_goal
from specdec_bench.api.planning import File, Texts, default_folder, plan_with_runner, with_obstacles
from specdec_bench.api.results import Results
from specdec_bench.cells.schema import Speculation
from specdec_bench.errors import BadInput, brief
from specdec_bench.planning.model import Plan
from specdec_bench.planning.waivers import with_waivers
from specdec_bench.reports.intention import intention
from specdec_bench.reports.text import changes
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.lock import holder
from specdec_bench.results.settings import differences
from specdec_bench.results.state import VERIFICATION
from specdec_bench.rules.waivers import read_waivers
from specdec_bench.runners.protocol import Notify, Runner
from specdec_bench.secrets import revealing
from specdec_bench.sweeps.loop import Observer, RunOptions, Sweep
from specdec_bench.sweeps.tune.candidates import refuse_capacity_without_search
from specdec_bench.sweeps.verify import Proposal, Verifier, propose

_LOGGING = Observer()


def verify(
    cell: File,
    *,
    runner: File = "local",
    out: File | None = None,
    overrides: Texts = (),
    objective: str | None = None,
    limits: Mapping[str, float] | None = None,
    schedule: Mapping[int, int] | str | None = None,
    draft_length: int | None = None,
    rerun: bool = False,
    detach: bool = False,
    waivers: File | None = None,
    observer: Observer = _LOGGING,
) -> Results:
    """Launch what the results in `out` propose for the cell, and return those results.

    A `schedule` or a `draft_length` is launched in place of what they propose.

    Their `verification()` then has the verdicts. Where the answer is "off" or "keep" at every load, nothing runs.
    Raises `BadInput` before anything runs, also if there are no results or no answer.
    """
    given, folder = _read_length(draft_length, schedule) or _read_schedule(schedule), default_folder(runner, out)
    goal = checked_goal(objective, limits)
    cell_plan, place = plan_with_runner(cell, runner, overrides, (), waivers, observer.notify)
    refuse_capacity_without_search(goal, cell_plan, folder)
    verifier = Verifier(cell_plan, place)
    proposals = list(_proposals(Path(cell), folder, verifier, goal, given, observer.notify))
    if proposals:
        _refuse_changes(cell_plan, verifier, place, proposals, folder)
        for proposal in proposals:
            verifier.add(proposal)
        plan = _waived(with_obstacles(verifier.plan(), place), waivers, place)
        Sweep(plan, place, folder / VERIFICATION, RunOptions(rerun=rerun, detach=detach), observer).run(verifier)
    return Results(folder)


def _read_length(length: int | None, schedule: object) -> int | None:
    if length is not None and schedule is not None:
        raise BadInput.at("--draft-length", "--schedule names the lengths already. Give one of the two.")
    try:
        if length is None or Speculation.model_validate({"draft_length": length}).draft_length:
            return length
    except ValidationError as error:
        raise BadInput.at(
            "--draft-length", f"{brief(length)} is no draft length: {error.errors()[0]['msg']}."
        ) from None
    raise BadInput.at("--draft-length", "0 is the baseline, which always runs. Give a length of 1 or more.")


def _read_schedule(written: Mapping[int, int] | str | None) -> dict[int, int] | None:
    if written is None:
        return None
    try:
        schedule = yaml.safe_load(written) if isinstance(written, str) else dict(written)
        return Speculation.model_validate({"schedule": schedule or {}}).schedule
    except (yaml.YAMLError, ValidationError, RecursionError):
        remedy = "Give the draft length up to each batch size, with one above 0, as in '{8: 3, 32: 0, 128: 3}'."
        raise BadInput.at("--schedule", f"{brief(written)} is no schedule. {remedy}") from None


def _proposals(
    cell: Path, folder: Path, verifier: Verifier, goal: CellGoal, given: Mapping[int, int] | int | None, notify: Notify
) -> Iterator[Proposal]:
    if holder(folder):
        raise BadInput.at(folder, "a run is using this folder, so the answer may still change. Wait for it.")
    if not folder.exists():
        raise BadInput.at(folder, "there is nothing to verify: no such folder. Run the cell first, or give its --out.")
    report = Results(folder).report(goal.objective, goal.limits)
    own = [each for each in replace(report.answers, trials=()).deployments if _is_of_cell(each, verifier)]
    if not own:
        cause = f"there is nothing to verify: {folder} has no result of this cell with a baseline"
        raise BadInput.at(cell, f"{cause}. Run the cell first, or give the --out and --set that it ran with.")
    proposals = [_launchable(propose(each, given), verifier) for each in own]
    if not any(proposal.candidates or _is_settled(proposal.deployment) for proposal in proposals):
        other = "" if given else ", or name what to try with --draft-length or --schedule"
        remedy = f"Use 'report' to see why, and then finish the run or add repeats{other}."
        raise BadInput.at(cell, f"there is nothing to verify: {folder} recommends no setting for this cell. {remedy}")
    for proposal in proposals:
        notify(intention(proposal, report.labels))
        yield from [proposal] if proposal.candidates else []


def _is_of_cell(deployment: Deployment, verifier: Verifier) -> bool:
    """Cells may share a baseline, so only a speculative job tells."""
    choices = [choice for each in deployment.chosen for choice in each.choices if choice.draft_length]
    origin = verifier.origin_of(choices)
    if origin and origin.point.cell.engine.url:
        place = origin.point.mistake_log.locate(("engine", "url"))
        raise BadInput.at(str(place), "'verify' has to start the engine with each setting. Remove 'engine.url'.")
    return bool(origin) and any(choice.done for choice in choices)


def _is_settled(deployment: Deployment) -> bool:
    return all(verdict.outcome in ("off", "keep") for verdict in deployment.chosen.values())


def _launchable(proposal: Proposal, verifier: Verifier) -> Proposal:
    refusal = verifier.refusal(proposal)
    if refusal and proposal.given:
        raise BadInput.at("--schedule", f"{refusal} Without --schedule, the best single length is verified.")
    return proposal.refused(refusal) if refusal else proposal


def _refuse_changes(
    cell_plan: Plan, verifier: Verifier, runner: Runner, proposals: list[Proposal], folder: Path
) -> None:
    """A verification on another engine or GPU would not count, and is not worth its launches."""
    launch_of = {job.job_id: launch for launch in cell_plan.launches for job in launch.jobs}
    for proposal in proposals:
        job = proposal.lengths[0].choice.done[0]
        if (planned := verifier.planned(job)) and planned.job_id not in cell_plan.obstacles:
            with revealing(cell_plan.vault):
                changed = differences(job.fingerprint, runner.fingerprint(launch_of[planned.job_id]))
            if changed:
                cause = f"these results are from before a change of {changes(changed)}"
                raise BadInput.at(folder, f"{cause}, so a verification would not count. Run the cell again first.")


def _waived(plan: Plan, waivers: File | None, runner: Runner) -> Plan:
    """A waiver for one of the cell's other settings matches no job here, which is no news."""
    waived = with_waivers(plan, read_waivers(Path(waivers), []) if waivers else {}, runner.gpu)
    news = [finding for finding in waived.findings if finding.level == "waived"]
    return replace(waived, findings=plan.findings + news)
