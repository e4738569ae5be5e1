"""A row of the jobs table, with its JSON columns parsed."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from specdec_bench.results.fingerprints import differences
from specdec_bench.results.schema import JOBS

KEY = ["folder", "job_id", "attempt"]
"""What identifies a job's requests. Tables of a single folder have no `folder`."""

_PARITY_WORST_FIRST = ("fail", "warn", "pass")


@dataclass(frozen=True, eq=False, slots=True)
class Job:
    row: dict[str, Any]
    """A null is None."""
    settings: dict[str, Any]
    provenance: dict[str, Any]

    def __getitem__(self, column: str) -> Any:
        return self.row[column]

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(self.row[column] for column in KEY)

    @property
    def done(self) -> bool:
        return bool(self.row["status"] == "done")

    @property
    def current(self) -> bool:
        return self.row["current"] is not False

    @property
    def speculation(self) -> dict[str, Any]:
        columns = {key: self.row[key] for key in ("method", "draft_model", "draft_length")}
        return {**columns, "args": {}, **self.settings.get("speculation", {})}

    @property
    def fingerprint(self) -> dict[str, str | None]:
        """What its names stood for, the prompts included. Empty if it never ran."""
        prompts = self.provenance.get("prompts_hash")
        return {**self.provenance.get("fingerprint", {}), **({"prompts": prompts} if prompts else {})}

    def differences(self, other: "Job") -> list[str]:
        return differences(self.fingerprint, other.fingerprint)

    def items(self, column: str) -> list[Any]:
        """Of a list column."""
        return [] if self.row[column] is None else list(self.row[column])


def read_jobs(jobs: pd.DataFrame) -> list[Job]:
    table = jobs.reindex(columns=[*JOBS.names, "folder", "current"]).astype(object)
    names, shared = list(table.columns), cache(parsed)
    rows = (dict(zip(names, values, strict=True)) for values in table.where(table.notna(), None).to_numpy())
    return [Job(row, shared(row["settings"]), parsed(row["provenance"])) for row in rows]


def parsed(text: object) -> dict[str, Any]:
    return dict(json.loads(text)) if isinstance(text, str) else {}


def flattened(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by their dotted paths."""
    for key, item in value.items():
        if isinstance(item, Mapping):
            yield from flattened(item, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", item


def worst_parity(jobs: Iterable[Job]) -> str | None:
    found = {job["parity"] for job in jobs}
    return next((verdict for verdict in _PARITY_WORST_FIRST if verdict in found), None)
