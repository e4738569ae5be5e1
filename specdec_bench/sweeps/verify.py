"""The policy of `verify`: what it launches for a deployment, at which loads, and on which fresh prompts."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.verify import is_claimed
from specdec_bench.cells.points import Point
from specdec_bench.cells.schema import Workload
from specdec_bench.cells.validation import MistakeLog
from specdec_bench.engines.protocol import Setup
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import experiment_key, setup_hash
from specdec_bench.planning.jobs import plan_point
from specdec_bench.planning.launches import LaunchMaker, PromptSets
from specdec_bench.planning.loads import loads, prompts_asked
from specdec_bench.planning.model import Job, Launch, Plan, length_axes
from specdec_bench.planning.planner import Planner
from specdec_bench.planning.prompts import Origin
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import JobSettings, Load
from specdec_bench.results.state import Trial, TrialLoad, write_trial
from specdec_bench.rules.conditions import Demands
from specdec_bench.runners.protocol import Runner
from specdec_bench.sweeps.loop import Round, Sweep


@dataclass(frozen=True)
class Candidate:
    choice: Choice
    """The candidate has this choice's settings, with the schedule below or else with its draft length."""
    schedule: Mapping[int, int] | None = None
    given_length: int | None = None

    @property
    def draft_length(self) -> int:
        return max(self.schedule.values()) if self.schedule else self.given_length or self.choice.draft_length


@dataclass(frozen=True)
class Proposal:
    deployment: Deployment
    lengths: Sequence[Candidate]
    """With schedules, this is the one length that they have to match."""
    schedules: Sequence[Candidate] = ()
    given: bool = False
    refusal: str | None = None

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.lengths, *self.schedules]

    def refused(self, why: str) -> "Proposal":
        """The best single length takes the schedules' place. If it gains nowhere, each load's winner does."""
        setup = self.lengths[0].choice.setup
        gains = any(is_claimed(answer, setup) for answer in self.deployment.fixed.verdicts.values())
        return Proposal(self.deployment, self.lengths if gains else _winning_lengths(self.deployment), refusal=why)

    def out_of_reach(self) -> list[int]:
        """Return where those tiers begin that lie above the heaviest load. They keep a schedule from passing."""
        heaviest = [*self.deployment.chosen][-1].settings
        batch = (
            math.ceil(heaviest.load.concurrency / heaviest.engine.data_parallel)
            if heaviest.load.concurrency
            else math.inf
        )
        return sorted({last + 1 for each in self.schedules for last in [*(each.schedule or ())][:-1] if last >= batch})

    def loads(self) -> list[tuple[float, Experiment, bool]]:
        """Return each load, the cell's experiment at it or at the next heavier one, and whether it lies between.

        One load lies halfway between two measured ones, on the log scale, and one in each tier that no other reaches.
        """
        measured = [(each.load.size or 1, each) for each in self.deployment.chosen]
        sizes, anchor = [size for size, _ in measured], measured[0][1].settings
        middles = (math.sqrt(lighter * heavier) for lighter, heavier in pairwise(sizes))
        added = {round(size) if anchor.load.concurrency else float(f"{size:.2g}") for size in middles}
        replicas = anchor.engine.data_parallel
        for candidate in self.schedules if anchor.load.concurrency else ():
            for before, last in pairwise([0, *(batch * replicas for batch in candidate.schedule or ())]):
                added |= set() if any(before < size <= last for size in (*sizes, *added)) else {last}
        between = [
            (size, next(each for heavier, each in measured if heavier > size), True)
            for size in added
            if size not in sizes and size < sizes[-1]
        ]
        return sorted([*((size, each, False) for size, each in measured), *between], key=lambda load: load[0])


def propose(deployment: Deployment, given: Mapping[int, int] | int | None = None) -> Proposal:
    """The proposal has no candidates if nothing is recommended but "off", or keeping today's setting."""
    winners = _distinct([answer.winner for answer in deployment.chosen.values() if answer.outcome == "use"])
    schedules = [Candidate(winner, schedule) for winner in winners if (schedule := winner.schedule)]
    if deployment.schedule:
        proposed = {last: length for _, last, length in deployment.schedule.lengths}
        if all(proposed != each.schedule for each in schedules):
            schedules.append(Candidate(deployment.schedule.choice, proposed))
    # Beside a cell that has only schedules, the fixed length is a schedule's longest.
    rivals = (choice for answer in deployment.chosen.values() for choice in answer.rivals)
    fixed = deployment.fixed.best_length or next(rivals, None)
    if isinstance(given, int):
        done = [choice for each in deployment.chosen for choice in each.drafting if choice.done]
        like = fixed or next(iter(done), None)
        same = (choice for choice in done if like and choice.setting == (like.family, given))
        return Proposal(deployment, [Candidate(next(same, like), None, given)] if like else [], given=True)
    if fixed and given:
        return Proposal(deployment, [Candidate(fixed)], [Candidate(fixed, given)], given=True)
    if fixed and schedules:
        return Proposal(deployment, [Candidate(fixed)], schedules)
    return Proposal(deployment, _winning_lengths(deployment))


def _winning_lengths(deployment: Deployment) -> list[Candidate]:
    winners = [each.winner for each in deployment.fixed.verdicts.values() if each.outcome == "use" or each.worthwhile]
    single = deployment.compromise.choice if deployment.compromise and winners else None
    return list(map(Candidate, _distinct([*winners, single], with_off=bool(deployment.today))))


def _distinct(choices: Sequence[Choice | None], with_off: bool = False) -> list[Choice]:
    """Today's setting is launched beside every candidate, and is none itself."""
    drafting = (choice for choice in choices if choice and (choice.draft_length or with_off) and not choice.is_deployed)
    return [same[0] for same in grouped(drafting, lambda choice: choice.setup).values()]


@dataclass(frozen=True)
class _SizedAsMeasured(LaunchMaker):
    """Rules size an engine from its loads and prompts. What is pasted was sized for the cell's, not for these."""

    measured: Mapping[str, Demands] = field(default_factory=dict)

    def launch(self, jobs: Sequence[Job], demands: Demands, prompts: PromptSets, written: Setup) -> Launch:
        return super().launch(jobs, self.measured[_engine_key(jobs[0])], prompts, written)


def _engine_key(job: Job) -> str:
    return experiment_key(job.settings)[0]


def _in_any_round(job: JobSettings) -> tuple[str, tuple[str, str]]:
    return setup_hash(job), experiment_key(job)


class Verifier:
    def __init__(self, cell_plan: Plan, runner: Runner) -> None:
        self._cell_plan, self._cell = cell_plan, next(iter(cell_plan.cells))
        sizes = {_engine_key(launch.jobs[0]): launch.demands for launch in cell_plan.launches}
        self._maker = _SizedAsMeasured(runner.localise, runner.gpu, sizes)
        self._planned = {_in_any_round(job.settings): job for job in cell_plan.jobs if not job.repeat}
        self._length_axes = length_axes(cell_plan.jobs)
        self._points: list[Point] = []
        self._trials: list[Trial] = []

    def refusal(self, proposal: Proposal) -> str | None:
        """Say why the engine cannot launch the schedules, in the version that was measured."""
        for candidate in proposal.schedules:
            point = self._point(candidate, *next(self._workloads(proposal))[:2])
            ran, engine = candidate.choice.done[0].provenance, point.cell.engine
            engine = engine.model_copy(update={"version": (ran and ran.engine_version) or engine.version})
            point = replace(point, cell=point.cell.model_copy(update={"engine": engine}))
            try:
                self._plan([point], LaunchMaker(self._maker.localise, self._maker.gpu))
            except BadInput as error:
                return " ".join(dict.fromkeys(mistake.message for mistake in error.mistakes))
        return None

    def add(self, proposal: Proposal) -> None:
        workloads, fixed = list(self._workloads(proposal)), None
        for candidate in proposal.candidates:
            trial_loads, setup = [], ""
            for origin, workload, measured in workloads:
                self._points.append(point := self._point(candidate, origin, workload))
                settings = _settings(point, origin)
                setup, own = setup_hash(settings), measured.key if measured else None
                trial_loads.append(TrialLoad(experiment_key(settings), own))
            beside, given = (
                (fixed if candidate.schedule else None),
                bool(proposal.given and (candidate.schedule or candidate.given_length)),
            )
            self._trials.append(Trial(setup, trial_loads, time.time_ns(), beside, given, proposal.refusal))
            fixed = fixed or setup

    def plan(self) -> Plan:
        return self._plan(self._points, self._maker)

    def next_round(self, sweep: Sweep) -> Round:
        sweep.retired.clear()  # The jobs of an earlier verification still count.
        for trial in self._trials:
            write_trial(sweep.folder, trial)
        return Round([launch.model_copy(update={"alone": True}) for launch in sweep.plan.launches], last=True)

    def origin_of(self, choices: Sequence[Choice]) -> Origin | None:
        """Return where the cell plans any of these choices."""
        planned = (self.planned(job) for each in choices for job in each.jobs)
        return next((self._cell_plan.origins[job.job_id] for job in planned if job), None)

    def planned(self, job: JobRecord) -> Job | None:
        """Return the cell's own job of this setting and load. A search may have run it only in a later round."""
        return self._planned.get(_in_any_round(job.settings))

    def _plan(self, points: Sequence[Point], maker: LaunchMaker) -> Plan:
        mistakes: list[Mistake] = []
        planner = Planner(self._cell_plan.vault, mistakes)
        logged = [replace(each, mistake_log=MistakeLog(each.mistake_log.locate, mistakes)) for each in points]
        planner.add_points(self._cell, logged)
        return planner.finish((), maker)

    def _point(self, candidate: Candidate, origin: Origin, workload: Workload) -> Point:
        """Return the candidate at one load. The load's own point says how it is sent."""
        choice, schedule = candidate.choice, candidate.schedule
        if not (source := self.origin_of([choice])):
            cause = f"the answer includes '{choice.first.name}', which this cell does not plan"
            raise BadInput.at(self._cell, f"{cause}. Verify the cell that does, with the --set that it ran with.")
        point = source.point
        lengths = {"schedule": schedule, "draft_length": candidate.draft_length}
        changes: dict[str, Any] = {"speculation": point.cell.speculation.model_copy(update=lengths), "baseline": True}
        changes |= {"workloads": (workload,), "repeats": point.cell.planned_repeats}
        changes |= {
            key: getattr(origin.point.cell, key) for key in ("sampling", "seed", "reference_tokenizer", "limits")
        }
        name = point.name
        if schedule != point.cell.speculation.schedule:
            name += "_schedule" if schedule else "_fixed"
        elif candidate.draft_length != choice.draft_length:
            name += f"_at_length_{candidate.draft_length}"
        log = MistakeLog(point.mistake_log.locate, [])
        name = name if candidate.draft_length else point.baseline_name
        cell, axes = point.cell.model_copy(update=changes), point.axes
        if candidate.draft_length != choice.draft_length:  # The axis of lengths would name one that does not run.
            axes = {axis: value for axis, value in axes.items() if axis not in self._length_axes}
        return replace(point, cell=cell, name=name, axes=axes, mistake_log=log, deployed=False)

    def _workloads(self, proposal: Proposal) -> Iterator[tuple[Origin, Workload, Experiment | None]]:
        """Yield a workload for each load, and the cell's experiment unless the load lies between two."""
        experiments = list(proposal.deployment.chosen)
        drawn = [_drawn(job.settings, each.load) for each in experiments for job in each.jobs if job.done]
        used = None if None in drawn else max(filter(None, drawn), default=0)
        everything = [choice for each in experiments for choice in each.choices if choice.draft_length]
        for size, experiment, between in proposal.loads():
            drafting = [choice for choice in experiment.choices if choice.draft_length]
            if origin := self.origin_of(drafting) or self.origin_of(everything):
                workload = origin.point.cell.workloads[origin.index]
                workload = workload.model_copy(
                    update={workload.load_key: (size,)} if workload.sizes else _start(experiment)
                )
                fresh = workload.model_copy(update={"skip": _skip(origin, workload, used)})
                yield origin, _standing_alone(origin, fresh), None if between else experiment


def _start(search: Experiment) -> dict[str, float | None]:
    found = search.choices[0].searches[search.anchor].capacity
    return {"search_start": found.kept if found else None}


def _settings(point: Point, origin: Origin) -> JobSettings:
    return next(plan_point(point, origin.library, [])).job.settings


def _drawn(settings: JobSettings, load: Load) -> int | None:
    """Return how far into the draw a job reached, or None if it took every prompt."""
    asked = prompts_asked(settings.workload, load)
    return asked and settings.workload.skip + asked


def _skip(origin: Origin, workload: Workload, used: int | None) -> int:
    """Skip the prompts that were used. If too few are left, take back as few of them as fill the load."""
    load = loads(workload)[0]
    if used is None or (asked := prompts_asked(workload, load)) is None:
        return workload.skip
    left = origin.library.further(origin.point, origin.index, workload.model_copy(update={"skip": used}), load)
    return max(workload.skip, used + len(left) - asked) if left else workload.skip


def _standing_alone(origin: Origin, workload: Workload) -> Workload:
    """A relative path is found through its workload's place in the cell, which is about to be the first."""
    paths = [origin.point.find(("workloads", index, "dataset"), workload.dataset) for index in (origin.index, 0)]
    moved = paths[0] != paths[1] and paths[0].exists()
    return workload.model_copy(update={"name": workload.label} | ({"dataset": str(paths[0])} if moved else {}))
