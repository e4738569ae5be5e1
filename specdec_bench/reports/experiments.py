"""Group jobs into experiments: those that differ only in speculation and repeat, and so share a table."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from specdec_bench.digests import digest
from specdec_bench.reports.text import load_label

JobRow = dict[Any, Any]
"""A row of the jobs table, where a null may be NaN."""

_IN_TITLE = ("model", "engine", "workload", "temperature", "concurrency", "request_rate")


@dataclass(frozen=True)
class Entry:
    choice: str
    """The speculation, in words that set it apart within its experiment."""
    label: str
    """The choice, and the repeat if there are several."""
    job: JobRow


@dataclass(frozen=True)
class Experiment:
    title: str
    entries: list[Entry]


def find_experiments(jobs: list[JobRow]) -> list[Experiment]:
    by_id = {job["job_id"]: job for job in jobs}
    groups: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        # Cells that share a baseline may each have their own name for its workload.
        anchor = by_id.get(job["baseline_id"], job)
        settings = {key: value for key, value in _parsed(anchor["settings"]).items() if key != "speculation"}
        groups[digest([settings, [str(anchor[key]) for key in _IN_TITLE]])].append(job)
    titles = [_title(group) for group in groups.values()]
    uses = Counter(titles)
    return [
        Experiment(title if uses[title] == 1 else f"{title} ({group[0]['name']})", _entries(group))
        for title, group in zip(titles, groups.values(), strict=True)
    ]


def items_of(cell: Any) -> list[Any]:
    """The items in a list column's cell, which is None or NaN when null."""
    return list(cell) if hasattr(cell, "__iter__") else []


def _parsed(text: object) -> dict[str, Any]:
    return dict(json.loads(text)) if isinstance(text, str) else {}


def _title(group: list[JobRow]) -> str:
    first = group[0]
    matrices = [_parsed(job["matrix"]) for job in group]
    shared = [
        f"{axis} {value if isinstance(value, str) else json.dumps(value)}"
        for axis, value in matrices[0].items()
        if axis not in (*_IN_TITLE, "draft_length") and all(matrix.get(axis) == value for matrix in matrices)
    ]
    load = load_label(first["concurrency"], first["request_rate"])
    details = ", ".join([first["workload"], load, f"temperature {first['temperature']:g}", *shared])
    return f"{_short(first['model'])} on {first['engine']}: {details}"


def _short(model: str) -> str:
    return "/".join(PurePath(model).parts[-2:]) if model.count("/") > 1 else model


def _entries(group: list[JobRow]) -> list[Entry]:
    speculations = [_parsed(job["settings"]).get("speculation", {}) for job in group]
    drafters = {job["draft_model"] for job in group if isinstance(job["draft_model"], str)}
    arguments: dict[str, set[str]] = defaultdict(set)
    for job, speculation in zip(group, speculations, strict=True):
        arguments[job["method"]].add(digest(speculation.get("args")))
    repeated = len({job["repeat"] for job in group}) > 1
    names = {drafter: _short(drafter) for drafter in drafters}
    if len(set(names.values())) < len(names):
        names = {drafter: drafter for drafter in drafters}

    entries = []
    for job, speculation in zip(group, speculations, strict=True):
        details = [names[job["draft_model"]]] if len(drafters) > 1 and job["draft_model"] in names else []
        if len(arguments[job["method"]]) > 1:
            details += [f"{key}={value}" for key, value in speculation.get("args", {}).items()]
        choice = f"{job['method']} {job['draft_length']:.0f}" if job["draft_length"] else "off"
        choice += f" ({', '.join(details)})" if details else ""
        label = choice + (f" #{job['repeat']:.0f}" if repeated else "") + ("" if job.get("current", True) else " (old)")
        entries.append(Entry(choice, label, job))
    return sorted(entries, key=lambda e: (bool(e.job["draft_length"]), e.job["method"], e.job["draft_length"], e.label))
