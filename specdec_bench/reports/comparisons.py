"""The report of `compare`: what it found for each job, in words and as a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pandas as pd

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.regressions import GATED, MATCHED_BY, Change, Match
from specdec_bench.grouping import grouped
from specdec_bench.reports.advice import times
from specdec_bench.reports.document import Block, Items, Line, Table
from specdec_bench.reports.labels import flattened, load_of, method_and_length, shown
from specdec_bench.reports.tables import estimate_columns, frame
from specdec_bench.reports.text import counted
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

METRIC_NAMES = {
    "decode": "speed per user",
    "throughput": "throughput",
    "acceptance": "acceptance length",
    "capacity": "capacity",
}
# These differ between any two launches, or are compared apart.
_PER_LAUNCH = ("finished_at", "startup_s", "phases_s", "slurm_job_id", "command", "fingerprint")
_IN_WORDS = ("verdict", "covers_launches", "faults", "doubts", "changes")
_ONLY_DOUBTS = ("parity weaker", "load shape", "drops some")


@dataclass(eq=False)
class ComparedJob(Match):
    label: str = ""
    faults: list[str] = field(default_factory=list)
    """Each of these faults fails the gate."""
    doubts: list[str] = field(default_factory=list)

    @property
    def choice(self) -> Choice:
        return next(filter(None, (self.old, self.new)))

    @property
    def verdict(self) -> str:
        if self.faults:
            return "missing" if "missing" in self.found else "regressed"
        return "new" if self.old is None else "unsure" if self.doubts else "ok"

    @property
    def changes(self) -> list[str]:
        if not (self.old and self.new and self.new.done):
            return []
        old, new = self.old.done[0], self.new.done[0]
        before, after = _facts(old), _facts(new)
        differing = [key for key in before | after if before.get(key) != after.get(key)]
        changed = {key: (before.get(key), after.get(key)) for key in differing}
        # The provenance names the checkpoints' revisions and the adjustments already.
        found = differences(old.fingerprint, new.fingerprint)
        changed |= {key: values for key, values in found.items() if key in ("device", "gpu_type", "site", "load_shape")}
        return [f"{key}: {shown(first)} → {shown(second)}" for key, (first, second) in changed.items()]


def label_of(choice: Choice) -> str:
    return f"{choice.first.name}, {choice.first.workload}, {load_of(choice.first)}"


def in_words(matches: Sequence[Match], with_losses: bool = True) -> list[ComparedJob]:
    jobs = [ComparedJob(**vars(match)) for match in matches]
    for job in jobs:
        job.label = label_of(job.choice)
        for change in job.found:
            (job.doubts if change in _ONLY_DOUBTS else job.faults).append(_change(change, job.choice, job.new))
        for metric, proven in job.losses.items() if with_losses else []:
            loss = f"{METRIC_NAMES[metric]} fell by {1 - job.ratios[metric].value:.1%}"
            if proven:
                job.faults.append(loss)
            else:
                job.doubts.append(f"{loss}, which is not proven beyond the threshold: run more repeats and prompts")
    for same in grouped(jobs, lambda job: job.label).values():
        for number, job in enumerate(same if len(same) > 1 else [], 1):
            job.label += f" #{number} ({method_and_length(job.choice)})"
    return jobs


def _change(change: Change, old: Choice, new: Choice | None) -> str:
    if new is None:
        return "the new run has no such job"
    if change == "failed":
        return f"it failed in {len(new.failed)} of {len(new.jobs)} repeats: {new.failed[0].error}"
    if change in ("drops requests", "drops some"):
        now, before = (each.mean("failed_requests") or 0 for each in (new, old))
        return f"{now:g} of {new.mean('requests'):g} requests fail; it was {before:g}"
    return {
        "load shape": "one run started its slots together and the other staggered them, which alone changes the speed",
        "less valid": "significantly fewer of its replies are valid JSON or valid tool calls",
        "rerun failed": "its last attempt failed, and only an earlier result stands",
        "missing": f"its status is now {new.first.status}" + (f": {new.first.error}" if new.first.error else ""),
        "parity fails": f"parity fails; it was {old.parity or 'not checked'}",
        "parity weaker": f"parity was {old.parity}, and is now {new.parity or 'not checked'}",
        "no common prompt": "the two runs have no prompt in common, so they cannot be compared",
        "no acceptance": "it had an acceptance length, and has none now",
    }[change]


def _facts(job: JobRecord) -> dict[str, Any]:
    provenance = msgspec.to_builtins(job.provenance) or {}
    lasting = {key: provenance[key] for key in provenance if key not in _PER_LAUNCH}
    return dict(flattened(lasting | job.settings.as_dict()))


def comparison_table(jobs: Sequence[ComparedJob], threshold: float) -> pd.DataFrame:
    rows, names = [], (*MATCHED_BY, "method", "draft_length")
    for job in jobs:
        row = {column: getattr(job.choice.first, column) for column in names}
        for metric, ratio in job.ratios.items():
            row |= estimate_columns(f"{metric}_ratio", ratio)
        row |= {"old_parity": job.old and job.old.parity, "new_parity": job.new and job.new.parity}
        row["matrix"] = job.choice.first.matrix
        row["least_detectable_loss"] = job.unseen_loss(threshold)
        rows.append(row | {name: getattr(job, name) for name in _IN_WORDS})
    ratios = [f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high")]
    return frame(rows, [*names, *ratios, "old_parity", "new_parity", *_IN_WORDS, "least_detectable_loss"])


def gate(matches: Sequence[ComparedJob], threshold: float) -> Iterator[Block]:
    if faulty := [match for match in matches if match.faults]:
        yield Line(f"Failed: {counted(len(faulty), 'job')} of {len(matches):,} got worse or went missing.", "bad")
        yield Items([f"{match.label}: {fault}." for match in faulty for fault in match.faults])
    else:
        yield Line(f"Passed: no significant loss beyond {threshold * 100:g}%, no lost parity, no missing job.", "good")
    if unseen := sorted(filter(None, (match.unseen_loss(threshold) for match in matches))):
        least = " to ".join(dict.fromkeys(f"{loss:.0%}" for loss in (unseen[0], unseen[-1])))
        remedy = (
            ""
            if all(match.covers_launches for match in matches if match.ratios)
            else " 'repeats: 3' sees smaller ones."
        )
        what = " or ".join(METRIC_NAMES[m] for m in ("decode", "capacity") if any(m in each.ratios for each in matches))
        yield Line(f"It could not have detected a loss of {what} below {least}.{remedy}")
    if doubts := [f"{match.label}: {doubt}." for match in matches for doubt in match.doubts]:
        yield from (Line("Unsure", "doubt"), Items(doubts))
    names = [name for name in METRIC_NAMES if any(name in match.ratios for match in matches)]
    rows = [[match.label, *(times(match.ratios.get(name)) for name in names), match.verdict] for match in matches]
    yield Table(["new / old"], [*(METRIC_NAMES[name] for name in names), ""], rows)
    compared = [match for match in matches if match.ratios]
    if counts := Counter(change for match in matches for change in match.changes):
        yield Line("What changed", "strong")
        texts = [change + ("" if n == len(compared) else f" ({counted(n, 'job')})") for change, n in counts.items()]
        yield Items(texts)
