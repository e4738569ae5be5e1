"""The policy of `repeats: auto` and of `tune`: rounds, until every load is decided or the budget is spent."""

import itertools
from collections.abc import Collection, Sequence

from specdec_bench.analysis.stats.metrics import REQUEST_COLUMNS
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.planning.model import Launch
from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.state import Continuation, RoundJob, write_state, write_tuning
from specdec_bench.results.tables import read_folder
from specdec_bench.runners.protocol import Cancelled
from specdec_bench.sweeps.loop import Round, Sweep
from specdec_bench.sweeps.tune.candidates import Candidates
from specdec_bench.sweeps.tune.draws import Draws
from specdec_bench.sweeps.tune.load_states import LoadState, load_states
from specdec_bench.sweeps.tune.next_round import NextRound, SearchOptions, next_round
from specdec_bench.sweeps.tune.spending import Spending


class UntilDecided:
    """Stored jobs count as measured and as spent, so a sweep that is run again resumes, or ends at once."""

    def __init__(self, candidates: Candidates, goal: CellGoal, continuation: Continuation | None = None) -> None:
        self._candidates, self._goal, self._continuation = candidates, goal, continuation
        self._firsts = {job.job_id: job for job in candidates.jobs}
        self._retried: set[str] = set()

    def next_round(self, sweep: Sweep) -> Round:
        wanted: set[str] = set()
        if sweep.is_first_round and not sweep.options.continues:
            if self._continuation:
                write_state(self._continuation.path(sweep.folder), self._continuation)
            wanted = self._candidates.others & {job.job_id for job in sweep.plan.jobs}
            if unfinished := self._unfinished(sweep):
                return Round(_launches(sweep, wanted | unfinished))
        if sweep.state.in_flight & self._first_of(sweep).keys():
            return Round(_launches(sweep, wanted))
        if retries := self._jobs_to_retry(sweep):
            return Round(_launches(sweep, wanted | retries))
        entries, spent = self._decide(sweep)
        if not entries:
            if self._continuation:
                self._continuation.path(sweep.folder).unlink(missing_ok=True)
            return Round(_launches(sweep, wanted), last=True)
        if self._continuation and not self._continuation.path(sweep.folder).exists():
            raise Cancelled
        sweep.add_to_log(entries)
        return Round(_launches(sweep, wanted | _ids(sweep, entries)), spent=spent)

    def _entries(self, sweep: Sweep) -> list[RoundJob]:
        return [entry for entry in sweep.log.jobs if entry.first_id in self._firsts and sweep.planner.pair(entry)]

    def _first_of(self, sweep: Sweep) -> dict[str, str]:
        """Map the id of each job and baseline, in any round, to that of the first."""
        entries = [*(RoundJob(job_id, 0) for job_id in self._firsts), *self._entries(sweep)]
        firsts = ((entry, (entry.first_id, str(self._firsts[entry.first_id].baseline_id))) for entry in entries)
        return {
            job.job_id: first for e, ids in firsts for job, first in zip(sweep.planner.pair(e) or (), ids, strict=False)
        }

    def _unfinished(self, sweep: Sweep) -> set[str]:
        """Take in the repeats that a fixed number has stored, and return the jobs that were cut off or failed."""
        if entries := [RoundJob(job_id, 0) for job_id in self._firsts if job_id in sweep.again]:
            sweep.add_to_log(entries)
            return _ids(sweep, entries)
        stored, found = sweep.state.stored - sweep.state.stale.keys(), []
        for repeat in itertools.chain([0], itertools.count(sweep.log.last_given_up + 1)):
            pairs = {
                entry: sweep.planner.pair(entry) for entry in (RoundJob(job_id, repeat) for job_id in self._firsts)
            }
            found += (present := [entry for entry, pair in pairs.items() if pair and pair[0].job_id in stored])
            if repeat and not present:
                break
        if set(found) - set(sweep.log.jobs):
            sweep.add_to_log(found)
            sweep.write_planned_jobs()
        return (
            _ids(sweep, self._entries(sweep)) - sweep.state.done - sweep.state.in_flight - sweep.plan.obstacles.keys()
        )

    def _jobs_to_retry(self, sweep: Sweep) -> set[str]:
        """A job that fails after its setting has worked is tried once more, since a failure bars the setting."""
        first_of, state = self._first_of(sweep), sweep.state
        worked = {first_of[job_id] for job_id in state.done & first_of.keys()}
        left_alone = {*state.done, *self._retried, *sweep.plan.obstacles, *sweep.plan.waivers}
        failed = {
            job_id
            for job_id, attempts in state.attempts.items()
            if len(attempts.parts) == 1 and job_id not in left_alone and first_of.get(job_id) in worked
        }
        self._retried |= failed
        return failed

    def _decide(self, sweep: Sweep) -> tuple[list[RoundJob], int]:
        """Return the next round, and the launches so far. If there is none, store what was spent."""
        snapshot, first_of, entries = read_folder(sweep.folder), self._first_of(sweep), self._entries(sweep)
        study = Study(snapshot.jobs, snapshot.request_table(REQUEST_COLUMNS).to_pandas(), (), self._goal.limits)
        # A job that was asked for and has no result cannot run here.
        lost = {first_of[job_id] for job_id in _ids(sweep, entries) - sweep.state.stored}
        planned = [job.record() for job in self._firsts.values() if not {job.job_id, job.baseline_id} & lost]
        states = load_states(study, self._goal, planned, first_of)
        spending = Spending(study, first_of, [state.baseline_id for state in states], self._candidates.budget)
        engines = list(grouped(states, lambda state: self._candidates.engine_of[state.baseline_id]).values())
        draws = Draws(sweep.planner, self._firsts, entries, bool(self._goal.limits))
        exhausted = {
            state.baseline_id for state in states if state.measured and not draws.further(state.baseline_id, 1)
        }
        candidates = self._candidates
        options = SearchOptions(not candidates.searches, candidates.least_launches, candidates.budget.reserve)
        found = next_round(engines, options, spending.room, exhausted)
        repeat = _repeat_to_join(sweep, found, states, entries) if found.jobs else None
        if found.jobs and repeat is None and spending.room < 2:  # A new baseline would not fit the budget.
            found = next_round(engines, options, 0, exhausted)
        sweep.unexplored = {job.job_id for job in found.unexplored}
        if not found.jobs:
            if spending.launches:
                write_tuning(sweep.folder, candidates.cell, spending.record(candidates, states, found))
            return [], spending.launches
        if repeat is None:
            repeat = self._free_repeat(sweep, entries)
        chosen = draws.entries(found, states, repeat, grow=True)
        if found.growth and not spending.allows(_launches_of(sweep, chosen)):
            chosen = draws.entries(found, states, repeat, grow=False)
        return chosen, spending.launches

    def _free_repeat(self, sweep: Sweep, entries: Sequence[RoundJob]) -> int:
        """Return the first repeat whose baselines have no result, so that the round gets its own."""
        taken, good = {entry.repeat for entry in entries}, sweep.state.stored - sweep.state.stale.keys()
        repeats = itertools.chain([0], itertools.count(sweep.log.last_given_up + 1))
        return next(
            r for r in repeats if r not in taken and not _ids(sweep, [RoundJob(i, r) for i in self._firsts]) & good
        )


def _repeat_to_join(
    sweep: Sweep, found: NextRound, states: Sequence[LoadState], entries: Sequence[RoundJob]
) -> int | None:
    """On a calm machine, new lengths join the last round, whose baseline then need not run again."""
    served = [state for state in states if any(job in found.jobs for job in state.planned)]
    if found.growth or not all(state.is_calm and not state.tried.keys() & set(found.jobs) for state in served):
        return None
    last = max((entry.repeat for entry in entries), default=0)
    pairs = [sweep.planner.pair(RoundJob(job.job_id, last)) for job in found.jobs]
    baselines = {pair[1].job_id for pair in pairs if pair}
    return last if sweep.baselines.keep(baselines, sweep.state, sweep.options.continues) else None


def _ids(sweep: Sweep, entries: Sequence[RoundJob]) -> set[str]:
    return {job.job_id for entry in entries for job in sweep.planner.pair(entry) or ()}


def _launches_of(sweep: Sweep, entries: Sequence[RoundJob]) -> list[Launch]:
    return _only(sweep.planner.plan(entries).launches, _ids(sweep, entries))


def _only(launches: Sequence[Launch], job_ids: Collection[str]) -> list[Launch]:
    chosen = (launch.only([job for job in launch.jobs if job.job_id in job_ids]) for launch in launches)
    return [launch for launch in chosen if launch.jobs]


def _launches(sweep: Sweep, job_ids: Collection[str]) -> list[Launch]:
    """A baseline runs in the middle of its round, and every other round goes backwards, so that drift cancels."""
    ordered = []
    for (repeat, _), same in grouped(_only(sweep.plan.launches, job_ids), _round_and_engine).items():
        own = sorted(same, key=lambda launch: launch.setup.speculation.draft_length or 0)
        if not own[0].setup.speculation.enabled:
            own.insert((len(own) - 1) // 2, own.pop(0))
        ordered += own[:: -1 if repeat % 2 else 1]
    return sorted(ordered, key=lambda launch: launch.repeat)


def _round_and_engine(launch: Launch) -> tuple[int, str]:
    if launch.setup.engine.baseline_url:
        return launch.repeat, launch.jobs[0].baseline_id or launch.jobs[0].job_id
    return launch.repeat, launch.setup.model_dump_json(include={"model", "engine", "gpus"})
