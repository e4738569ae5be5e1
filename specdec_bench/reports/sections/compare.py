"""The report of `compare`: what it found for each job, in words and as a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pandas as pd

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.regress.matches import GATED, MATCHED_BY, Change, Gate, Match, PooledLoss
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Items, Line, Table
from specdec_bench.reports.frames import estimate_columns, frame
from specdec_bench.reports.labels import flattened, method_and_length, shown
from specdec_bench.reports.text import counted, times
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

METRIC_NAMES = {
    "decode": "speed per user",
    "throughput": "throughput",
    "acceptance": "acceptance length",
    "capacity": "capacity",
}
_MOST_REPEATS = 50
_NEAR_THRESHOLD = 0.05
# These differ between any two launches, or are compared apart.
_PER_LAUNCH = ("finished_at", "startup_s", "phases_s", "slurm_job_id", "command", "fingerprint")


def changes_of(match: Match) -> list[str]:
    if not (match.old and match.new and match.new.done):
        return []
    before, after = _facts(match.old), _facts(match.new)
    changed = {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
    # The provenance names the checkpoints' revisions and the adjustments already.
    found = differences(match.old.done[0].fingerprint, match.new.done[0].fingerprint)
    changed |= {key: values for key, values in found.items() if key in ("device", "gpu_type", "site", "load_shape")}
    return [f"{key}: {shown(first)} → {shown(second)}" for key, (first, second) in changed.items()]


def label_of(choice: Choice) -> str:
    return f"{choice.first.name}, {choice.first.workload}, {choice.settings.load}"


def _labels(matches: Sequence[Match]) -> dict[Match, str]:
    labels = {match: label_of(match.choice) for match in matches}
    for same in grouped(matches, labels.__getitem__).values():
        for number, match in enumerate(same if len(same) > 1 else [], 1):
            labels[match] += f" #{number} ({method_and_length(match.choice)})"
    return labels


def _findings(match: Match, failing: bool) -> list[str]:
    """Return the faults, or else the doubts."""
    remark = "" if failing else ", which is not proven beyond the threshold"
    losses = (metric for metric, how in match.losses.items() if (how == "proven") == failing)
    return [
        *(change_in_words(change, match) for change in (match.faults if failing else match.doubts)),
        *(f"{METRIC_NAMES[metric]} fell by {1 - match.ratios[metric].value:.1%}{remark}" for metric in losses),
    ]


def change_in_words(change: Change, match: Match) -> str:
    old, new = match.choice, match.new
    if new is None:
        return "the new run has no such job"
    if change == "failed":
        return f"it failed in {len(new.failed)} of {len(new.jobs)} repeats: {_error(new.failed[0])}"
    if change in ("drops requests", "drops some"):
        now, before = (each.mean("failed_requests") or 0 for each in (new, old))
        return f"{now:g} of {new.mean('requests'):g} requests fail; it was {before:g}"
    return {
        "load shape": "only one of the runs staggered its first requests, so their speeds are not compared",
        "less valid": "significantly fewer of its replies are valid JSON or valid tool calls",
        "rerun failed": "its last attempt failed, and only an earlier result stands",
        "missing": f"its status is now {new.first.status}" + (f": {_error(new.first)}" if new.first.error else ""),
        "parity fails": f"parity fails; it was {old.parity or 'not checked'}",
        "parity weaker": f"parity was {old.parity}, and is now {new.parity or 'not checked'}",
        "no common prompt": "the two runs have no prompt in common, so they cannot be compared",
        "no acceptance": "it had an acceptance length, and has none now",
        "no capacity": "it had a capacity, and has none now"
        + (": the server's quota ended the search" if new.bound == "quota" else ""),
    }[change]


def _error(job: JobRecord) -> str:
    return (job.error or "").rstrip(".")


def _facts(choice: Choice) -> dict[str, Any]:
    provenance = msgspec.to_builtins(choice.done[0].provenance) or {}
    lasting = {key: provenance[key] for key in provenance if key not in _PER_LAUNCH}
    facts = flattened(lasting | choice.with_jobs(choice.done).settings.as_dict())
    # A stored list is a tuple where the key was not stored and has its default.
    return {key: list(value) if isinstance(value, tuple) else value for key, value in facts}


def comparison_table(jobs: Sequence[Match], threshold: float) -> pd.DataFrame:
    rows, names = [], (*MATCHED_BY, "method", "draft_length")
    for job in jobs:
        row = {column: job.choice.column(column) for column in names}
        for metric, ratio in job.ratios.items():
            row |= estimate_columns(f"{metric}_ratio", ratio)
        row |= {"old_parity": job.old and job.old.parity, "new_parity": job.new and job.new.parity}
        row["matrix"] = job.choice.first.matrix
        row["least_detectable_loss"] = job.unseen_loss(threshold)
        row |= {"verdict": job.verdict, "covers_launches": job.covers_launches, "changes": changes_of(job)}
        rows.append(row | {"faults": _findings(job, failing=True), "doubts": _findings(job, failing=False)})
    in_words = ("verdict", "covers_launches", "faults", "doubts", "changes")
    ratios = [f"{metric}_ratio{end}" for metric in GATED for end in ("", "_low", "_high")]
    return frame(rows, [*names, *ratios, "old_parity", "new_parity", *in_words, "least_detectable_loss"])


def what_would_settle(repeats: int | None) -> str:
    if not repeats or repeats > _MOST_REPEATS:
        return "It is too near the threshold for repeats to settle soon."
    return f"Both runs with --set repeats={repeats} would probably settle it; stored launches are kept."


def _pooled(loss: PooledLoss) -> str:
    jobs = counted(len(loss.matches), "speculative job" if loss.matches[0].choice.draft_length else "baseline")
    return f"Taken together, the {METRIC_NAMES[loss.metric]} of {jobs} is {times(loss.ratio)} what it was."


def passed(threshold: float, unseen: float | None, remedy: str) -> Iterator[Line]:
    """`unseen` is the largest loss that a job could have hidden. Far beyond the threshold, it is the headline."""
    if unseen and unseen > threshold + _NEAR_THRESHOLD:
        yield Line(f"Passed, but the noisiest job could have hidden a loss of up to {unseen:.0%}.", "doubt")
        yield Line(f"The threshold is {threshold * 100:g}%. {remedy or 'More repeats detect smaller losses.'}")
        return
    yield Line(f"Passed: no significant loss beyond {threshold * 100:g}%.", "good")
    if unseen:
        yield Line(f"The noisiest job could have hidden a loss of up to {unseen:.0%}. {remedy}".rstrip())


def gate(found: Gate) -> Iterator[Block]:
    matches, threshold = found.matches, found.threshold
    labels = _labels(matches)
    if faulty := [match for match in matches if match.fails]:
        ways = sorted({"went missing" if match.verdict == "missing" else "got worse" for match in faulty})
        yield Line(f"Failed: {counted(len(faulty), 'job')} of {len(matches):,} {' or '.join(ways)}.", "bad")
        yield Items([f"{labels[match]}: {fault}." for match in faulty for fault in _findings(match, failing=True)])
        if {match.verdict for match in matches} >= {"missing", "new"}:
            yield Line("Jobs are matched by name, workload and load, so a renamed job is both missing and new.")
    elif found.outcome == "likely":
        yield Line(
            f"Not proven: a loss beyond {threshold * 100:g}% is likely. {what_would_settle(found.repeats_to_settle)}",
            "doubt",
        )
    else:
        unseen = max(filter(None, (match.unseen_loss(threshold) for match in matches)), default=None)
        has_repeats = all(match.covers_launches for match in matches if match.ratios)
        yield from passed(threshold, unseen, "" if has_repeats else "'repeats: 3' detects smaller losses.")
        yield Line("No job is missing, and none lost parity.")
    if found.pooled:
        yield Items([_pooled(each) for each in found.pooled])
    if doubts := [f"{labels[match]}: {doubt}." for match in matches for doubt in _findings(match, failing=False)]:
        yield from (Line("Possible problems", "doubt"), Items(doubts))
    names = [name for name in METRIC_NAMES if any(name in match.ratios for match in matches)]
    rows = [[labels[match], *(times(match.ratios.get(name)) for name in names), match.verdict] for match in matches]
    yield Table(["new / old"], [*(METRIC_NAMES[name] for name in names), "verdict"], rows)
    compared = [match for match in matches if match.ratios]
    if counts := Counter(change for match in matches for change in changes_of(match)):
        yield Line("What changed", "strong")
        texts = [change + ("" if n == len(compared) else f" ({counted(n, 'job')})") for change, n in counts.items()]
        yield Items(texts)
