"""Speed-ups and recommendations as tables. Above 1 is better, for latency and energy too."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import Recommendation
from specdec_bench.analysis.settling import most_lost, to_settle
from specdec_bench.analysis.study import SPEEDUPS, Speedups, Study
from specdec_bench.reports import advice
from specdec_bench.reports.cautions import cautions
from specdec_bench.reports.labels import Labels, method_and_length
from specdec_bench.results.records import JobRecord

SETUP_COLUMNS = ["model", "engine", "workload", "temperature", "concurrency", "request_rate", "speed"]
CHOICE_COLUMNS = ["name", *SETUP_COLUMNS, "method", "draft_model", "draft_length"]
_JOB = ["job_id", "attempt", "baseline_id", *CHOICE_COLUMNS, "repeat", "acceptance_length", "tokens_per_step", "parity"]
_ENDS = ("", "_low", "_high")
_BASIS = ["prompts", "repeats", "covers_launches", "launch_variation", "steady"]
_SPEEDUP_COLUMNS = [f"{metric}_speedup{end}" for metric in SPEEDUPS for end in _ENDS]
DOUBT_COLUMNS = ("most_lost", "launches_to_settle", "gpu_hours_to_settle", "prompts_to_settle")
_RECOMMENDATION = [
    "experiment", *SETUP_COLUMNS, "baseline_id", "objective", "choice", "name", "method", "draft_model", "draft_length",
    "speedup", "speedup_low", "speedup_high", *_SPEEDUP_COLUMNS, "prompts", "repeats", "covers_launches",
    "parity", "ties", "at_edge", "slower_end_to_end", "setting", "schedule", "schedule_setting", "verdict", "cautions",
    "outcome", "what_if", "baseline_drift", "verification", "schedule_verification",
    *DOUBT_COLUMNS,
]  # fmt: skip
_VERIFICATION = [
    "sweep", *SETUP_COLUMNS, "objective", "choice", "method", "draft_length", "schedule", "fixed_draft_length",
    "outcome", "check", "between", *(f"speedup{end}" for end in _ENDS), *(f"speedup_over_fixed{end}" for end in _ENDS),
    "repeats", "prompts", "reused_prompts", "what_if",
]  # fmt: skip
_SHARES = ("cache_hit_rate", "valid_json_share", "valid_tool_call_share")
_BOTH_SIDES = [f"{side}{column}" for column in _SHARES for side in ("", "baseline_")]
_ALONE = ("decode", "throughput")
_BY_CATEGORY = ("decode", "ttft", "e2e")


def by_job(study: Study, labels: Labels) -> pd.DataFrame:
    """Each finished speculative job is a row. Without a fit baseline its speed-ups are null, and `note` says why.

    The repeats of a choice share its pooled figures. The columns that end in `_alone` are of one repeat.
    """
    rows: dict[JobRecord, dict[str, Any]] = {}
    for experiment, choice in study.choices():
        pooled = study.speedups(choice)
        for job in choice.done if choice.draft_length else []:
            row = {column: getattr(job, column) for column in ("folder", *_JOB)} | _names(labels, experiment, choice)
            if baseline := choice.baselines.get(job):
                alone = study.speedups_of(study.sums.pair([job], [baseline]), _ALONE) if pooled.repeats > 1 else pooled
                row |= {f"{name}_speedup_alone": estimate.value for name, estimate in alone.estimates.items()}
                row |= speedup_columns(pooled) | {"baseline_id": baseline.job_id}
            rows[job] = row | {"note": None if baseline else advice.why_unpaired(choice, job)}
    folder = ["folder"] if any(job.folder for job in study.jobs) else []
    alone_names = [f"{name}_speedup_alone" for name in _ALONE]
    columns = [*folder, *_JOB, "experiment", "choice", *_SPEEDUP_COLUMNS, *alone_names, *_BASIS, "note", "what_if"]
    return frame((rows[job] for job in study.jobs if job in rows), columns)


def by_choice(study: Study, labels: Labels) -> pd.DataFrame:
    """Each speculative choice that has a result is a row, with repeats pooled."""
    rows = (
        identity_of(labels, experiment, choice)
        | speedup_columns(study.speedups(choice))
        | {column: choice.mean(column) for column in ("acceptance_length", "tokens_per_step")}
        | {column: choice.mean(column) for column in _SHARES}
        | {f"baseline_{column}": Choice(list(choice.baselines.values())).mean(column) for column in _SHARES}
        | {"parity": choice.parity, "note": next((advice.why_unpaired(choice, job) for job in choice.unpaired), None)}
        for experiment, choice in study.choices()
        if choice.draft_length and choice.done and not experiment.is_search
    )
    figures = [*_SPEEDUP_COLUMNS, *_BASIS, "acceptance_length", "tokens_per_step", "parity", "note", "what_if"]
    return frame(rows, ["experiment", "choice", *CHOICE_COLUMNS, *figures, *_BOTH_SIDES], _BOTH_SIDES)


def by_category(study: Study, labels: Labels) -> pd.DataFrame:
    """Each choice and category is a row. Throughput and energy belong to a whole job, and cannot be split."""
    rows = (
        identity_of(labels, experiment, choice) | {"category": category or None} | speedup_columns(found)
        for experiment, choice in study.choices()
        for category, found in study.speedups_by_category(choice, _BY_CATEGORY).items()
    )
    figures = [f"{metric}_speedup{end}" for metric in _BY_CATEGORY for end in _ENDS]
    return frame(rows, ["experiment", "choice", *CHOICE_COLUMNS, "category", *figures, *_BASIS, "what_if"])


def estimate_columns(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high} if estimate else {}


def speedup_columns(found: Speedups) -> dict[str, Any]:
    row = {column: getattr(found, column) for column in _BASIS}
    for metric, estimate in found.estimates.items():
        row |= estimate_columns(f"{metric}_speedup", estimate)
    return row


def frame(rows: Iterable[dict[str, Any]], columns: Sequence[str], figures: Sequence[str] = ()) -> pd.DataFrame:
    """Columns of figures are numbers even if all are unknown. A row's `matrix` gives a column for each axis."""
    rows = list(rows)
    table, axes = pd.DataFrame(rows, columns=list(columns)), pd.DataFrame([row.get("matrix") or {} for row in rows])
    table = table.join(axes.drop(columns=list(columns), errors="ignore"))
    real = (
        *figures,
        "request_rate",
        "temperature",
        "acceptance_length",
        "tokens_per_step",
        "baseline_drift",
        "most_lost",
    )
    figures = [
        name for name in columns if name in real or any(word in name for word in ("speedup", "_ratio", "_to_settle"))
    ]
    return table.astype(dict.fromkeys(figures, float))


def _names(labels: Labels, experiment: Experiment, choice: Choice) -> dict[str, Any]:
    return {
        "experiment": labels[experiment],
        "choice": labels[choice],
        "what_if": choice.what_if,
        "matrix": choice.first.matrix,
    }


def identity_of(labels: Labels, experiment: Experiment, choice: Choice) -> dict[str, Any]:
    return _names(labels, experiment, choice) | {column: getattr(choice.first, column) for column in CHOICE_COLUMNS}


def recommendations(study: Study, labels: Labels, answers: Sequence[Answers]) -> pd.DataFrame:
    rows = (_recommendation(study, labels, each, answer) for each in answers for answer in each.by_load.values())
    return frame(rows, _RECOMMENDATION)


def _recommendation(study: Study, labels: Labels, answers: Answers, answer: Recommendation) -> dict[str, Any]:
    experiment, winner = answer.experiment, answer.winner
    row = {column: getattr(experiment.anchor, column) for column in SETUP_COLUMNS} | {
        "experiment": labels[experiment],
        "baseline_id": experiment.anchor.job_id,
        "objective": answer.goal.objective,
        "matrix": (winner.first if winner else experiment.anchor).matrix,
        "ties": [labels[choice] for choice in answer.ties],
        "at_edge": bool(answer.edge),
        "slower_end_to_end": bool(advice.slower_end_to_end(study, answer)),
        "setting": answers.settings.get(experiment),
        "schedule": answers.schedule and [list(entry) for entry in answers.schedule.lengths],
        "schedule_setting": answers.schedule_setting,
        "verdict": advice.verdict(study, answer, labels, answers),
        "outcome": answer.outcome,
        "what_if": answer.what_if,
        "baseline_drift": study.drift(experiment),
        "cautions": list(cautions(study, answer, labels)),
    }
    row |= verification_columns(answers, experiment) | doubt_columns(study, answer)
    if winner is None:
        return row
    row |= {column: getattr(winner.first, column) for column in ("name", "method", "draft_model", "draft_length")}
    row |= {"choice": labels[winner], "parity": winner.parity}
    if answer.speculates:
        gain = None if answer.off_carries_nothing else answer.rivals[winner]
        return row | speedup_columns(study.speedups(winner)) | estimate_columns("speedup", gain)
    compared = [study.speedups(choice) for choice in answer.rivals]
    ends = _ENDS if answer.outcome == "off" else ("",)
    row |= {f"{name}speedup{end}": 1.0 for name in ("", *(f"{metric}_" for metric in SPEEDUPS)) for end in ends}
    return row | {"covers_launches": bool(compared) and all(each.covers_launches for each in compared)}


def doubt_columns(study: Study, answer: Recommendation) -> dict[str, float | None]:
    need = to_settle(study, answer)
    needs = (need.launches, need.gpu_hours, need.prompts) if need else (None, None, None)
    return dict(zip(DOUBT_COLUMNS, (most_lost(study, answer), *needs), strict=True))


def verification_columns(answers: Answers, experiment: Experiment) -> dict[str, str | None]:
    """Say what became of the load's winner, and of the schedule that the report offers or proposes."""
    winner, schedule = answers.judgement_of(answers.by_load[experiment].winner), answers.schedule_judgement
    outcome = "rejected" if experiment in answers.refuted else winner.outcome if winner else None
    return {"verification": outcome, "schedule_verification": schedule.outcome if schedule else None}


def verifications(labels: Labels, answers: Sequence[Answers]) -> pd.DataFrame:
    """`outcome` is the setting's over all loads, and `check` is what this load showed."""
    rows = (
        {column: getattr(judgement.choice.first, column) for column in (*SETUP_COLUMNS, "method", "draft_length")}
        | {
            "sweep": labels[each.sweep],
            "matrix": judgement.choice.first.matrix,
            "concurrency": check.run.load.concurrency,
            "request_rate": check.run.load.request_rate,
            "speed": check.run.load.speed,
            "objective": check.run.claims[0].goal.objective,
            "choice": method_and_length(judgement.choice),
            "schedule": [list(tier) for tier in judgement.choice.first.settings.speculation.tiers] or None,
            "fixed_draft_length": judgement.fixed.draft_length if judgement.fixed else None,
            "outcome": judgement.outcome,
            "check": check.state,
            "between": check.run.measured is None,
            "repeats": len(check.choice.baselines) if check.choice else 0,
            "prompts": check.run.prompts if judgement.fresh else None,
            "reused_prompts": check.run.reused_prompts if judgement.fresh else None,
            "what_if": judgement.choice.what_if,
        }
        | estimate_columns("speedup", check.against_off)
        | estimate_columns("speedup_over_fixed", check.against_fixed)
        for each in answers
        for judgement in each.judgements
        for check in judgement.checks
    )
    return frame(rows, _VERIFICATION)
