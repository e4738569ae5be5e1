"""Find what got worse between two runs of the same cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from specdec_bench.analysis.experiments import Choice, grouped
from specdec_bench.analysis.intervals import Estimate, gains
from specdec_bench.analysis.jobs import Job, flattened
from specdec_bench.analysis.labels import load_of, shown
from specdec_bench.analysis.speedups import estimate_columns, frame
from specdec_bench.analysis.study import Study

GATED = {"decode": "speed per user", "throughput": "throughput", "acceptance": "acceptance length"}
DEFAULT_THRESHOLD = 0.05
_MATCHED_BY = ("name", "workload", "concurrency", "request_rate")
# Tried in turn where several jobs have one name.
_TIE_BREAKERS = ("method", "draft_length", "temperature", "matrix", "model", "engine", "draft_model", "settings")
# These differ between any two launches, or repeat the settings.
_PER_LAUNCH = ("finished_at", "startup_s", "slurm_job_id", "command", "fingerprint")
_TOLD = ("verdict", "covers_launches", "faults", "doubts", "changes")


@dataclass(eq=False)
class Match:
    """One job of either run, repeats pooled, with its counterpart."""

    old: Choice | None
    new: Choice | None
    label: str = ""
    ratios: dict[str, Estimate] = field(default_factory=dict)
    """New over old, by metric."""
    covers_launches: bool = False
    faults: list[str] = field(default_factory=list)
    """Each fails the gate."""
    doubts: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)

    @property
    def choice(self) -> Choice:
        choice = self.old or self.new
        assert choice
        return choice

    @property
    def verdict(self) -> str:
        if self.old is None:
            return "new"
        if self.faults:
            return "regressed" if self.new and self.new.done else "missing"
        return "unsure" if self.doubts else "ok"


def find_regressions(old: Study, new: Study, threshold: float) -> list[Match]:
    """A loss fails the gate if it is beyond `threshold`, a share, and significant among all that were tested."""
    before = [choice for _, choice in old.choices() if choice.done and choice.first.current]
    after = [choice for _, choice in new.choices() if choice.first.current]
    matches = []
    for theirs, ours in _matched(before, after):
        matches.append(match := Match(theirs, ours))
        job = match.choice.first
        match.label = f"{job['name']}, {job['workload']}, {load_of(job)}"
        if theirs:
            _measure(match, theirs, old, new)
    for same in grouped(matches, lambda match: match.label).values():
        for number, match in enumerate(same if len(same) > 1 else [], 1):
            match.label += f" #{number} ({match.choice.label})"

    tested = [(match, metric, ratio) for match in matches for metric, ratio in match.ratios.items()]
    for (match, metric, ratio), proven in zip(tested, gains([ratio.inverse for *_, ratio in tested]), strict=True):
        if ratio.value < 1 - threshold:
            loss = f"{GATED[metric]} fell by {1 - ratio.value:.1%}"
            if proven:
                match.faults.append(loss)
            else:
                match.doubts.append(f"{loss}, which may be noise: run more repeats and prompts")
    return matches


def _matched(before: Sequence[Choice], after: Sequence[Choice], depth: int = 0) -> Iterator[tuple[Choice | None, ...]]:
    columns = _MATCHED_BY + _TIE_BREAKERS[:depth]
    old, new = (grouped(side, lambda c: tuple(c.first[column] for column in columns)) for side in (before, after))
    for key in old | new:
        theirs, ours = old.get(key, []), new.get(key, [])
        if max(len(theirs), len(ours)) > 1 and theirs and ours and depth < len(_TIE_BREAKERS):
            yield from _matched(theirs, ours, depth + 1)
        elif theirs and ours:
            # Several are left only where repeats ran on different machines. Like meets like, if it can.
            for choice in theirs:
                yield choice, min(ours, key=lambda each: (not each.done, len(choice.first.differences(each.first))))
        else:
            yield from ((choice, None) for choice in theirs)
            yield from ((None, choice) for choice in ours)


def _measure(match: Match, theirs: Choice, old: Study, new: Study) -> None:
    ours = match.new
    if ours is None or not ours.done:
        error = ours and ours.first["error"]
        state = f"its status is now {ours.first['status']}" if ours else "the new run has no such job"
        match.faults.append(state + (f": {error}" if error else ""))
        return
    if failed := [job for job in ours.jobs if job["status"] == "failed"]:
        match.faults.append(f"it failed in {len(failed)} of {len(ours.jobs)} repeats: {failed[0]['error']}")
    if ours.parity == "fail" and theirs.parity != "fail":
        match.faults.append(f"parity fails; it was {theirs.parity or 'not checked'}")
    elif ours.parity != theirs.parity and theirs.parity in ("pass", "warn") and ours.parity != "pass":
        match.doubts.append(f"parity was {theirs.parity}, and is now {ours.parity or 'not checked'}")
    match.changes = _changes(theirs.done[0], ours.done[0])
    pairing = new.sums.pair(ours.done, theirs.done, old.sums)
    match.covers_launches = pairing.covers_launches
    for metric in GATED:
        if ratio := pairing.estimate(metric):
            counted = metric == "acceptance" and any(job["acceptance_source"] != "request" for job in pairing.jobs)
            match.ratios[metric] = _with_counting_error(ratio, ours, theirs) if counted else ratio
    if not pairing.prompts:
        match.faults.append("the two runs have no prompt in common, so they cannot be compared")
    if theirs.mean("acceptance_length") and not ours.mean("acceptance_length"):
        match.faults.append("it had an acceptance length, and has none now")


def _with_counting_error(ratio: Estimate, *sides: Choice) -> Estimate:
    """A server's totals cannot be split by prompt. A step accepts 0 to K drafts, which bounds their variance."""
    variance = 0.0
    for choice in sides:
        length = choice.mean("acceptance_length") or 1
        steps = sum(job["verify_steps"] or 0 for job in choice.done) / len(choice.done)
        if not steps:
            return ratio
        variance += max((length - 1) * (choice.draft_length + 1 - length), 0) / steps / length**2
    return ratio if ratio.error**2 > variance else Estimate(ratio.value, math.sqrt(variance), math.inf)


def _changes(old: Job, new: Job) -> list[str]:
    def facts(job: Job) -> dict[str, Any]:
        provenance = {key: value for key, value in job.provenance.items() if key not in _PER_LAUNCH}
        # The provenance names the checkpoints' revisions already.
        others = {
            key: value for key, value in job.fingerprint.items() if key not in ("model", "draft_model", "prompts")
        }
        return others | dict(flattened(provenance)) | dict(flattened(job.settings))

    before, after = facts(old), facts(new)
    differing = [key for key in before | after if before.get(key) != after.get(key)]
    return [f"{key}: {shown(before.get(key))} → {shown(after.get(key))}" for key in differing]


def as_table(matches: Sequence[Match]) -> pd.DataFrame:
    rows = []
    for match in matches:
        row = {column: match.choice.first[column] for column in (*_MATCHED_BY, "method", "draft_length")}
        for metric, ratio in match.ratios.items():
            row |= estimate_columns(f"{metric}_ratio", ratio)
        row |= {"old_parity": match.old and match.old.parity, "new_parity": match.new and match.new.parity}
        rows.append(row | {name: getattr(match, name) for name in _TOLD})
    ratios = [f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high")]
    return frame(rows, [*_MATCHED_BY, "method", "draft_length", *ratios, "old_parity", "new_parity", *_TOLD])
