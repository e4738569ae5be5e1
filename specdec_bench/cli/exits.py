"""Exit statuses."""

from collections.abc import Iterable
from enum import IntEnum


class Status(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    INTERRUPTED = 130


def status_of(job_statuses: Iterable[str]) -> Status:
    found = set(job_statuses)
    if found & {"failed", "pending"}:
        return Status.FAILED
    return Status.UNAVAILABLE if "unavailable" in found else Status.OK
