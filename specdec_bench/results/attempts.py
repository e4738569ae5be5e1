"""Which of a job's stored attempts counts, and which attempt of its baseline belongs to it."""

from collections.abc import Sequence

from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.parts import Part
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences


class Attempts:
    def __init__(self, parts: Sequence[Part]) -> None:
        """The oldest comes first."""
        self.parts = {part.record(): part for part in parts}

    @property
    def done(self) -> list[JobRecord]:
        return [job for job in self.parts if job.done]

    def standing(self, baseline: "Attempts | None" = None) -> JobRecord | None:
        """Return the last good result that is not stale, one with a baseline if it can, or else the last failure."""
        stale = [job.fingerprint for job in self.done if self.parts[job].stale]
        valid = (job for job in reversed(self.done) if job.fingerprint not in stale)
        good = max(valid, key=lambda job: bool(baseline and baseline.serving(job)), default=None)
        last = next(reversed(self.parts), None)
        if good and last and not last.done:
            good.warnings.append(WarningKind.RERUN_FAILED.warning(f"the earlier result stands. {last.error}"))
        return good or (last if last and not last.done else None)

    def serving(self, job: JobRecord) -> JobRecord | None:
        """Return this baseline's first attempt of the job's own time. A job that does not say which gets the last."""
        fitting = [each for each in self.done if not differences(each.fingerprint, job.fingerprint)]
        if job.baseline_attempt is None:
            return next(reversed(fitting), None)
        return next((each for each in fitting if (each.attempt or 0) >= job.baseline_attempt), None)
