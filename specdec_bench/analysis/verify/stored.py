"""Judge the settings that `verify` launched, and the schedules of the cell itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.over_loads import FixedLengths, Schedule
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import Verdict
from specdec_bench.analysis.verify.checks import LoadRun, Verification, is_claimed, judge_length, judge_schedule
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import series_key
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, Load, differences
from specdec_bench.results.state.trials import Trial


@dataclass(frozen=True)
class StoredTrials:
    """These are the verifications of one results folder."""

    folder: str
    trials: Sequence[Trial]
    study: Study


@dataclass(frozen=True)
class Verifications:
    by_setup: dict[str, Verification]
    """The latest comes first."""
    refusal: str | None = None
    """This says why the engine could not launch the schedule."""
    outdated: bool = False
    """`verify` has run, but not on what is proposed now."""


def find_verifications(study: Study, fixed: FixedLengths, stored: Sequence[StoredTrials]) -> Verifications:
    own, measured = _own_schedules(study, fixed), {each.key for each in fixed.verdicts}
    trials = [(trial, each) for each in stored for trial in each.trials if measured & {x.measured for x in trial.loads}]
    used = _prompts(study, [job for each in fixed.verdicts for job in each.jobs]) if trials else set()
    found: dict[str, Verification] = {}
    refusal = None
    for trial, source in sorted(trials, key=lambda each: -each[0].written_ns):
        runs = sorted(_runs(fixed.verdicts, trial, source.study, used), key=lambda run: run.load.size)
        if trial.setup not in found and (judged := _judge(fixed, trial, runs, trial.setup in own)):
            found[trial.setup], refusal = judged, refusal or trial.refusal
    return Verifications(found | {k: v for k, v in own.items() if k not in found}, refusal, bool(trials) and not found)


def _own_schedules(study: Study, fixed: FixedLengths) -> dict[str, Verification]:
    """A schedule that the cell itself launched is judged as a verified one is, by the cell's own jobs."""
    scheduled = (choice for each in fixed.verdicts for choice in each.drafting if choice.done and choice.schedule)
    runs = [LoadRun(each.load, each, [verdict], study, each) for each, verdict in fixed.verdicts.items()]
    return {
        setup: replace(judge_schedule(same[0], fixed.best_length, fixed.off_is_best, runs), fresh=False)
        for setup, same in grouped(scheduled, lambda choice: choice.setup).items()
    }


def _judge(fixed: FixedLengths, trial: Trial, runs: Sequence[LoadRun], is_in_cell: bool) -> Verification | None:
    """Return None unless the trial launched what the report proposes now, with the same checkpoints and rules."""
    launched = [found for run in runs if (found := run.find(trial.setup))]
    if not launched or any(_has_changed(fixed.verdicts, each) for each in launched):
        return None
    if not (choice := launched[0]).schedule:
        claimed = any(is_claimed(verdict, trial.setup) for verdict in fixed.verdicts.values())
        return judge_length(choice, runs) if claimed else None
    if not (trial.given or is_in_cell or _is_proposed(fixed.schedule, choice)):
        return None
    length = fixed.best_length or next(filter(None, (run.find(trial.fixed) for run in runs)), None)
    return judge_schedule(choice, length, fixed.off_is_best, runs)


def _is_proposed(schedule: Schedule | None, choice: Choice) -> bool:
    settings = choice.first.settings
    if not schedule or schedule.lengths != settings.speculation.tiers:
        return False
    plain = replace(settings, speculation=settings.speculation.model_copy(update={"schedule": None}))
    return series_key(plain) == series_key(schedule.choice.first.settings)


def _has_changed(experiments: Iterable[Experiment], launched: Choice) -> bool:
    """Rules may adjust each setting in their own way, so another one with the same drafter says only which that was."""
    job = launched.first
    for choice in (c for each in experiments for c in each.drafting if c.first.draft_model == job.draft_model):
        changed = _changes(choice.first.fingerprint, job.fingerprint)
        if "draft_model" in changed or (changed and choice.setup == launched.setup):
            return True
    return False


def _changes(old: Fingerprint, new: Fingerprint) -> set[str]:
    """How a load was sent is no part of what is deployed."""
    return differences(old, new).keys() - {"load_shape"}


def _runs(claims: Mapping[Experiment, Verdict], trial: Trial, study: Study, used: set[str]) -> Iterator[LoadRun]:
    """Yield a run for each load that the cell has now, launched or not, and for each load between them."""

    def run(load: Load, measured: Experiment | None, launched: Experiment | None) -> LoadRun:
        lighter = [verdict for each, verdict in claims.items() if each.load.size < load.size]
        heavier = [verdict for each, verdict in claims.items() if each.load.size >= load.size]
        beside = [claims[measured]] if measured else [*lighter[-1:], *heavier[:1]]
        sent = _prompts(study, launched.jobs if launched else [])
        return LoadRun(load, measured, beside, study, launched, len(sent), len(sent & used))

    def find(key: tuple[str, str] | None, like: Experiment) -> Experiment | None:
        same = (each for each in study.experiments if each.key == key)
        return next((each for each in same if not _changes(like.fingerprint, each.fingerprint)), None)

    launched_for = {load.measured: load.launched for load in trial.loads}
    yield from (run(each.load, each, find(launched_for.get(each.key), each)) for each in claims)
    for load in trial.loads:
        between = None if load.measured else find(load.launched, next(iter(claims)))
        if between and between.load.size not in {each.load.size for each in claims}:
            yield run(between.load, None, between)


def _prompts(study: Study, jobs: Sequence[JobRecord]) -> set[str]:
    return set(study.requests.loc[study.requests["job_id"].isin([job.job_id for job in jobs]), "prompt_id"])
