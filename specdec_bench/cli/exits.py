"""Exit statuses."""

from collections.abc import Iterable
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specdec_bench.results.records import JobRecord


class Status(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    LIKELY_LOSS = 4
    INTERRUPTED = 130


def status_of(jobs: "Iterable[JobRecord]") -> Status:
    found = {"failed" if job.parity == "fail" or job.parity_unchecked else job.status for job in jobs}
    if found & {"failed", "pending"}:
        return Status.FAILED
    return Status.UNAVAILABLE if "unavailable" in found else Status.OK


OF_GATE = {"passed": Status.OK, "likely": Status.LIKELY_LOSS, "failed": Status.FAILED}
