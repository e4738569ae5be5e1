"""Bring stored verifications to bear on the answers. Their jobs take no part in the choice, but can withdraw it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from specdec_bench.analysis.answers import Answers, Schedule, Wording, offering
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verification import (
    Judgement,
    LoadRun,
    is_claimed,
    judge_length,
    judge_schedule,
    schedule_of,
)
from specdec_bench.planning.identity import experiment_key, series_key, setup_hash
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Fingerprint, Load, differences
from specdec_bench.results.trials import Trial


@dataclass(frozen=True)
class StoredTrials:
    """These are the verifications of one results folder."""

    folder: str
    trials: Sequence[Trial]
    study: Study
    timings: pd.DataFrame


def with_verifications(
    study: Study, timings: pd.DataFrame, answers: Answers, stored: Sequence[StoredTrials], wording: Wording
) -> Answers:
    measured = {experiment_key(each.anchor.settings) for each in answers.by_load}
    trials = [(trial, each) for each in stored for trial in each.trials if measured & {x.measured for x in trial.loads}]
    if not trials:
        return answers
    used = _prompts(timings, [job for each in answers.by_load for job in each.jobs])
    judgements: dict[str, Judgement] = {}
    refusal = None
    for trial, source in sorted(trials, key=lambda each: -each[0].written_ns):
        runs = sorted(_runs(study, answers, trial, source, used), key=lambda run: run.load.size)
        if trial.setup not in judgements and (found := _judge(answers, trial, runs)):
            judgements[trial.setup], refusal = found, refusal or trial.refusal
    outdated = not judgements
    for own in answers.judgements:
        judgements.setdefault(setup_hash(own.choice.first.settings), own)
    judged = replace(answers, judgements=list(judgements.values()), refusal=refusal, outdated=outdated)
    return offering(_withdrawing(judged), wording)


def _judge(answers: Answers, trial: Trial, runs: Sequence[LoadRun]) -> Judgement | None:
    """Return None unless the trial launched what the report proposes now, with the same checkpoints and rules."""
    choice = next(filter(None, (run.find(trial.setup) for run in runs)), None)
    if not choice or any(_has_changed(answers, found) for run in runs if (found := run.find(trial.setup))):
        return None
    if not schedule_of(choice):
        claimed = any(is_claimed(answer, trial.setup) for answer in answers.without_schedules.values())
        return judge_length(choice, runs) if claimed else None
    in_cell = any(answers.judgement_of(choice) is own for own in answers.judgements)
    if not (trial.given or in_cell or _is_proposed(answers.schedule, choice)):
        return None
    fixed = answers.best_length or next(filter(None, (run.find(trial.fixed) for run in runs)), None)
    return judge_schedule(choice, fixed, answers.off_is_best, runs)


def _is_proposed(schedule: Schedule | None, choice: Choice) -> bool:
    settings = choice.first.settings
    if not schedule or schedule.lengths != settings.speculation.tiers:
        return False
    plain = replace(settings, speculation=settings.speculation.model_copy(update={"schedule": None}))
    return series_key(plain) == series_key(schedule.choice.first.settings)


def _has_changed(answers: Answers, launched: Choice) -> bool:
    """Rules may adjust each setting in their own way, so another one with the same drafter says only which that was."""
    job = launched.first
    for choice in (choice for experiment in answers.by_load for choice in experiment.choices):
        if choice.first.current and choice.draft_length and choice.first.draft_model == job.draft_model:
            changed = _changes(choice.first.fingerprint, job.fingerprint)
            if "draft_model" in changed or (changed and setup_hash(choice.first.settings) == setup_hash(job.settings)):
                return True
    return False


def _changes(old: Fingerprint, new: Fingerprint) -> set[str]:
    """How a load was sent is no part of what is deployed."""
    return differences(old, new).keys() - {"load_shape"}


def _runs(study: Study, answers: Answers, trial: Trial, source: StoredTrials, used: set[str]) -> Iterator[LoadRun]:
    """Yield a run for each load that the cell has now, launched or not, and for each load between them."""
    claims = answers.without_schedules

    def run(load: Load, measured: Experiment | None, launched: Experiment | None) -> LoadRun:
        lighter = [answer for each, answer in claims.items() if each.anchor.settings.load.size < load.size]
        heavier = [answer for each, answer in claims.items() if each.anchor.settings.load.size >= load.size]
        beside = [claims[measured]] if measured else [*lighter[-1:], *heavier[:1]]
        sent = _prompts(source.timings, launched.jobs if launched else [])
        return LoadRun(load, measured, beside, study, source.study, launched, len(sent), len(sent & used))

    def find(key: tuple[str, str] | None, like: Experiment) -> Experiment | None:
        same = (each for each in source.study.experiments if experiment_key(each.anchor.settings) == key)
        return next((each for each in same if not _changes(like.fingerprint, each.fingerprint)), None)

    launched_for = {load.measured: load.launched for load in trial.loads}
    for each in claims:
        yield run(each.anchor.settings.load, each, find(launched_for.get(experiment_key(each.anchor.settings)), each))
    taken = {each.anchor.settings.load.size for each in claims}
    for load in trial.loads:
        between = None if load.measured else find(load.launched, next(iter(claims)))
        if between and between.anchor.settings.load.size not in taken:
            yield run(between.anchor.settings.load, None, between)


def _prompts(timings: pd.DataFrame, jobs: Sequence[JobRecord]) -> set[str]:
    return set(timings.loc[timings["job_id"].isin([job.job_id for job in jobs]), "prompt_id"])


def _withdrawing(answers: Answers) -> Answers:
    """Two measurements that contradict each other are no answer. Another length may still be good."""
    by_load, settings, refuted = dict(answers.by_load), dict(answers.settings), {}
    for experiment, answer in answers.by_load.items():
        judgement = answers.judgement_of(answer.winner)
        check = judgement.at(experiment) if judgement and judgement.fresh else None
        if answer.winner and check and check.rejects:
            refuted[experiment] = answer.winner, check
            by_load[experiment] = replace(answer, reason="refuted", winner=None, ties=[], edge=None)
            settings.pop(experiment, None)
    judgement = answers.judgement_of(answers.compromise.choice if answers.compromise else None)
    compromise = None if judgement and judgement.outcome == "rejected" else answers.compromise
    return replace(answers, by_load=by_load, settings=settings, compromise=compromise, refuted=refuted)
