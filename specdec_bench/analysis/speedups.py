"""Speed-ups against the baseline, as tables. Above 1 is better, for latency and energy too."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.jobs import Job
from specdec_bench.analysis.study import SPEEDUPS, Speedups, Study, speedups_of

SETUP_COLUMNS = ["model", "engine", "workload", "temperature", "concurrency", "request_rate"]
_CHOICE = ["name", *SETUP_COLUMNS, "method", "draft_model", "draft_length"]
_JOB = ["job_id", "attempt", "baseline_id", *_CHOICE, "repeat", "acceptance_length", "tokens_per_step", "parity"]
_BASIS = ["prompts", "repeats", "covers_launches"]
_ALONE = ("decode", "throughput")
_BY_CATEGORY = ("decode", "ttft", "e2e")


def speedups(jobs: pd.DataFrame, requests: pd.DataFrame) -> pd.DataFrame:
    return by_job(Study(jobs, requests))


def by_job(study: Study) -> pd.DataFrame:
    """One row for each finished speculative job. Without a fit baseline its speed-ups are null, and `note` says why.

    The repeats of a choice share its pooled figures. The columns that end in `_alone` are of one repeat.
    """
    rows: dict[Job, dict[str, Any]] = {}
    for experiment, choice in study.choices():
        pooled = study.speedups(choice)
        for job in choice.done if choice.draft_length else []:
            row = {column: job[column] for column in ("folder", *_JOB)} | _names(experiment, choice)
            if baseline := choice.baselines.get(job):
                alone = speedups_of(study.sums.pair([job], [baseline]), _ALONE) if pooled.repeats > 1 else pooled
                row |= {f"{name}_speedup_alone": estimate.value for name, estimate in alone.estimates.items()}
                row |= speedup_columns(pooled) | {"baseline_id": baseline["job_id"]}
            rows[job] = row | {"note": choice.notes.get(job)}
    folder = ["folder"] if any(job["folder"] for job in study.jobs) else []
    alone_names = [f"{name}_speedup_alone" for name in _ALONE]
    columns = [*folder, *_JOB, "experiment", "choice", *speedup_names(SPEEDUPS), *alone_names, *_BASIS, "note"]
    return frame((rows[job] for job in study.jobs if job in rows), columns)


def by_choice(study: Study) -> pd.DataFrame:
    """One row for each speculative choice that has a result, repeats pooled."""
    rows = (
        _identity(experiment, choice)
        | speedup_columns(study.speedups(choice))
        | {column: choice.mean(column) for column in ("acceptance_length", "tokens_per_step")}
        | {"parity": choice.parity, "note": next(iter(choice.notes.values()), None)}
        for experiment, choice in study.choices()
        if choice.draft_length and choice.done
    )
    figures = [*speedup_names(SPEEDUPS), *_BASIS, "acceptance_length", "tokens_per_step", "parity", "note"]
    return frame(rows, ["experiment", "choice", *_CHOICE, *figures])


def by_category(study: Study) -> pd.DataFrame:
    """One row for each choice and category. Throughput and energy belong to a whole job, and cannot be split."""
    rows = (
        _identity(experiment, choice) | {"category": category or None} | speedup_columns(found)
        for experiment, choice in study.choices()
        for category, found in study.speedups_by_category(choice, _BY_CATEGORY).items()
    )
    return frame(rows, ["experiment", "choice", *_CHOICE, "category", *speedup_names(_BY_CATEGORY), *_BASIS])


def speedup_names(metrics: Iterable[str]) -> list[str]:
    return [f"{metric}_speedup{end}" for metric in metrics for end in ("", "_low", "_high")]


def estimate_columns(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high} if estimate else {}


def speedup_columns(found: Speedups) -> dict[str, Any]:
    row = {column: getattr(found, column) for column in _BASIS}
    for metric, estimate in found.estimates.items():
        row |= estimate_columns(f"{metric}_speedup", estimate)
    return row


def frame(rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Columns of figures are numbers even when all of them are unknown."""
    table = pd.DataFrame(list(rows), columns=list(columns))
    real = ("request_rate", "temperature", "acceptance_length", "tokens_per_step")
    figures = [name for name in columns if name in real or "speedup" in name or "_ratio" in name]
    return table.astype(dict.fromkeys(figures, float))


def _names(experiment: Experiment, choice: Choice) -> dict[str, Any]:
    return {"experiment": experiment.title, "choice": choice.label}


def _identity(experiment: Experiment, choice: Choice) -> dict[str, Any]:
    return _names(experiment, choice) | {column: choice.first[column] for column in _CHOICE}
