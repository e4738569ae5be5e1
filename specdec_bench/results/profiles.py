"""Each drafter's acceptance by position, pooled from a folder's jobs or from its watch."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from specdec_bench.cells.points import axis_label
from specdec_bench.errors import BadInput
from specdec_bench.grouping import grouped
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord
from specdec_bench.results.served import Activity, ServerLog

_DRAFT_TOKEN_BY_TOKEN = ("mtp", "eagle", "eagle3", "draft_model")


@dataclass(frozen=True)
class MeasuredAcceptance:
    name: str
    model: str | None
    method: str | None
    draft_model: str | None
    counts: Activity
    jobs: Sequence[JobRecord] = ()
    """The counts are of these jobs, which have the longest draft. A watch has none."""
    shorter: Sequence[JobRecord] = ()

    @property
    def labels(self) -> set[str]:
        """These are the values of the matrix's axes, as job names have them."""
        return {axis_label(value) for job in self.jobs for value in (job.matrix or {}).values()}

    @property
    def rates(self) -> list[float]:
        return [round(share, 4) for share in self.counts.acceptance_by_position]

    @property
    def steps_with_draft(self) -> float | None:
        return min(1.0, self.counts.verify_steps / self.counts.steps) if self.counts.steps else None

    @property
    def mean_draft_length(self) -> float | None:
        return self.counts.drafted_tokens / self.counts.verify_steps or None

    @property
    def by_workload(self) -> dict[str, Activity]:
        return {name: counts_of(same) for name, same in grouped(self.jobs, lambda job: str(job.workload)).items()}

    @property
    def holds_when_cut(self) -> bool:
        """A shorter draft is the start of a longer one. A drafter of whole blocks may draft otherwise."""
        return self.method in _DRAFT_TOKEN_BY_TOKEN and not any(j.warns_of(WarningKind.DRAFT_SHAPE) for j in self.jobs)


def why_no_profile(job: JobRecord) -> str | None:
    """Say why a finished speculative job's acceptance says nothing of its drafter."""
    reasons = {
        "imposed acceptance": job.what_if or job.warns_of(WarningKind.FAKED),
        "random prompts": job.warns_of(WarningKind.RANDOM_PROMPTS),
        "failed parity": job.parity == "fail",
        "a schedule": job.settings.speculation.schedule,
        "no counts by position": not (job.accepted_by_position and job.verify_steps),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def speculative(jobs: Iterable[JobRecord]) -> list[JobRecord]:
    return [job for job in jobs if job.current and job.done and job.draft_length]


def counts_of(jobs: Iterable[JobRecord]) -> Activity:
    def counts(job: JobRecord) -> Activity:
        later = (job.output_tokens or 0) - (job.requests or 0) + (job.failed_requests or 0)
        steps = later / job.tokens_per_step if job.tokens_per_step and later > 0 else 0
        return Activity(
            requests=job.requests or 0,
            verify_steps=job.verify_steps or 0,
            drafted_tokens=job.drafted_tokens or 0,
            accepted_tokens=job.accepted_tokens or 0,
            steps=steps,
            step_tokens=later if steps else 0,
            accepted_by_position=tuple(job.accepted_by_position or ()),
        )

    return sum(map(counts, jobs), Activity())


def measured_acceptances(jobs: Iterable[JobRecord], logs: Iterable[ServerLog]) -> list[MeasuredAcceptance]:
    return [*_of_jobs([job for job in speculative(jobs) if not why_no_profile(job)]), *_of_watch(logs)]


def _of_jobs(jobs: Sequence[JobRecord]) -> Iterator[MeasuredAcceptance]:
    """Loads, repeats and workloads are pooled. Whatever else changes acceptance makes another profile."""

    def facts(job: JobRecord) -> tuple[str, ...]:
        args, temperature = job.settings.speculation.args, job.temperature
        sampling = "as recorded" if temperature is None else f"at temperature {temperature:g}"
        more = f"with {json.dumps(args, sort_keys=True)}" if args else ""
        return str(job.method), job.draft_model or "", more, f"for {job.model}", f"on {job.engine}", sampling

    groups = grouped(jobs, facts)
    varied = [place < 2 or len(set(values)) > 1 for place, values in enumerate(zip(*groups, strict=True))]
    for key, same in groups.items():
        name = " ".join(word for word, is_shown in zip(key, varied, strict=True) if word and is_shown)
        length, first = max(job.draft_length for job in same), same[0]
        sides = grouped(same, lambda job: job.draft_length == length)  # noqa: B023
        longest, shorter = sides[True], sides.get(False, [])
        yield MeasuredAcceptance(
            name, first.model, first.method, first.draft_model, counts_of(longest), longest, shorter
        )


def _of_watch(logs: Iterable[ServerLog]) -> Iterator[MeasuredAcceptance]:
    """Replicas are pooled if they have the same model and draft length."""
    uptimes = (each for log in logs for each in log.as_deployed if each.activity.acceptance_by_position)
    for (model, length), same in grouped(
        uptimes, lambda u: (u.last.model, len(u.activity.accepted_by_position))
    ).items():
        counts = sum((each.activity for each in same), Activity())
        yield MeasuredAcceptance(f"watched {model or 'server'} at length {length}", model, None, None, counts)


def only_one(
    found: Sequence[MeasuredAcceptance], jobs: Iterable[JobRecord], place: str, remedy: str
) -> MeasuredAcceptance:
    """`remedy` says how to choose among several."""
    if len(found) > 1:
        raise BadInput.at(place, f"there are several drafters here: {'; '.join(each.name for each in found)}. {remedy}")
    if not found:
        reasons = " or ".join(dict.fromkeys(filter(None, map(why_no_profile, speculative(jobs)))))
        cause = "nothing here has real acceptance by position" + (f": its jobs have {reasons}" if reasons else "")
        raise BadInput.at(place, f"{cause}. Run a drafter on real prompts, or watch a server that counts positions.")
    return found[0]


def public_name(checkpoint: str | None) -> str | None:
    """A profile is for publishing, so a local checkpoint keeps only the end of its path."""
    return checkpoint and (PurePath(checkpoint).name if checkpoint.startswith("/") else checkpoint)
