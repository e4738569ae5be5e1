"""Exit statuses."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


class Status(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    INTERRUPTED = 130


def outcomes_of(jobs: "pd.DataFrame", job_ids: Collection[str]) -> dict[str, str]:
    """Their statuses, with failed parity as a failure."""
    asked = jobs[jobs["job_id"].isin(list(job_ids))]
    return dict(zip(asked["job_id"], asked["status"].mask(asked["parity"].isin(["fail"]), "failed"), strict=True))


def status_of(job_statuses: Iterable[str]) -> Status:
    found = set(job_statuses)
    if found & {"failed", "pending"}:
        return Status.FAILED
    return Status.UNAVAILABLE if "unavailable" in found else Status.OK
