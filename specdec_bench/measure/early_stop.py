"""`requests: auto`: stop a job once its step cost is known and its acceptance agrees with that of a higher load.

Speed is tokens per step over the cost of a step. The first depends on the text and takes many prompts, which the
highest load gets through fastest. The second depends on the load, and a few requests show it.
"""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from specdec_bench.grouping import grouped
from specdec_bench.measure.stretches import SAME_STEP_MS, waits_for_host
from specdec_bench.planning.identity import traffic_hash
from specdec_bench.planning.loads import WAVES
from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.parts import Part, list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply

_FEWEST_REPLIES, _SHORTEST_S = 4, 1.0
_STEP_ERROR, _AGREEMENT_ERROR = 0.02, 0.03
"""These are the largest standard errors, of the step cost and of the difference in acceptance."""
_STEP_ERROR_WHILE_WAITING = 0.04
_SAME_WITHIN, _SAME_WITHIN_ERRORS = 0.03, 1.5
_CONTEXT_TOKENS, _CONTEXT_SHARE = 250, 0.05
"""A step's cost grows with the tokens in its batch. A job's mean context must match the full job's within either."""
_RATES = ("tokens_per_step", "acceptance_length", "acceptance_rate", "acceptance_by_position",
          "conditional_acceptance_by_position")  # fmt: skip

Turn = tuple[str, int]


def _steps(reply: Reply, speculates: bool) -> int:
    """Some servers send each token of a step as a chunk of its own."""
    return int((np.diff(reply.chunk_ms) > SAME_STEP_MS).sum()) if speculates else reply.tokens - 1


def _context(replies: Sequence[Reply]) -> float:
    """Return the tokens before an output token, on average."""
    before = sum(reply.tokens * ((reply.prompt_tokens or 0) + reply.tokens / 2) for reply in replies)
    return before / max(sum(reply.tokens for reply in replies), 1)


@dataclass(frozen=True)
class FullJob:
    """This job sent all its prompts."""

    record: JobRecord
    steps_per_token: dict[Turn, float]
    context: float

    @classmethod
    def of(cls, record: JobRecord, replies: Sequence[Reply]) -> "FullJob | None":
        is_whole = record.done and not (record.acceptance_from or record.failed_requests)
        if not (record.concurrency and is_whole and record.tokens_per_step):
            return None
        counts = {(r.prompt_id, r.turn): (_steps(r, bool(record.draft_length)), r.tokens - 1) for r in replies}
        steps, tokens = np.sum([*counts.values()], axis=0)
        # A busy server merges steps into one chunk. The engine's count says by how much.
        scale = tokens / record.tokens_per_step / max(steps, 1)
        paces = {turn: scale * own / decoded for turn, (own, decoded) in counts.items() if decoded > 0}
        return cls(record, paces, _context(replies))

    def serves(self, job: Job) -> bool:
        is_lighter = job.is_auto and (job.load.concurrency or math.inf) < (self.record.concurrency or 0)
        return is_lighter and traffic_hash(replace(self.record.settings, load=job.load)) == traffic_hash(job.settings)


def stored_full_jobs(launch: Launch, folder: Path) -> list[FullJob]:
    """A launch that was interrupted may have stored its highest load already."""
    loads = grouped((job for job in launch.jobs if job.is_auto), lambda job: job.prompts_hash).values()
    if all(same[0].load.size == max(same[0].workload.sizes or [0]) for same in loads):
        return []
    due = {job.job_id for job in launch.jobs}
    latest = (parts[-1] for job_id, parts in list_parts(folder).items() if job_id not in due and not parts[-1].stale)
    own = ((part, record) for part in latest if (record := part.record()).launch_id == launch.launch_id)
    found = (FullJob.of(record, _replies_in(part)) for part, record in own if record.done)
    return list(filter(None, found))


def _replies_in(part: Part) -> list[Reply]:
    names = ["prompt_id", "turn", "category", "seed", "prompt_tokens", "output_tokens"]
    rows = (row for table in part.requests() for row in table.select([*names, "chunk_ms"]).to_pylist())
    return [Reply(**row | {"chunk_ms": array("d", row["chunk_ms"] or ())}) for row in rows]


@dataclass
class EarlyStop:
    full: FullJob
    slots: int
    _rows: list[tuple[float, int, float]] = field(default_factory=list)
    """Each reply has its decode time, its steps, and the steps that the same prompt took in the full job."""
    _replies: list[Reply] = field(default_factory=list)
    _next_look: int = 0
    has_stopped: bool = False

    def is_enough(self, reply: Reply) -> bool:
        """Take in a reply that has ended. Those still in flight then finish, or short replies would count for more."""
        known = self.full.steps_per_token.get((reply.prompt_id, reply.turn))
        if self.has_stopped or reply.error or not known or len(reply.chunk_ms) < 2:
            return self.has_stopped
        steps = _steps(reply, bool(self.full.record.draft_length))
        self._replies.append(reply)
        self._rows.append((reply.chunk_ms[-1] - reply.chunk_ms[0], steps, known * (reply.tokens - 1)))
        if len(self._rows) >= max(_FEWEST_REPLIES, (WAVES - 1) * self.slots, self._next_look):
            self._next_look = math.ceil(len(self._rows) * 1.25)
            self.has_stopped = self._is_typical() and self._is_known()
        return self.has_stopped

    def _is_typical(self) -> bool:
        """A few short prompts agree with each other, but say nothing of the long ones to come."""
        usual = self.full.context
        return abs(_context(self._replies) - usual) <= max(_CONTEXT_TOKENS / self.slots, _CONTEXT_SHARE * usual)

    def _is_known(self) -> bool:
        times_ms, steps, expected = np.array(self._rows).T
        if not steps.any() or times_ms.sum() / self.slots < 1000 * _SHORTEST_S:
            return False
        (_, step_error), (ratio, error), full = _ratio(times_ms, steps), _ratio(steps, expected), self.full.record
        is_same = abs(math.log(ratio)) <= max(_SAME_WITHIN, _SAME_WITHIN_ERRORS * error)
        agrees = full.what_if or (is_same and error <= _AGREEMENT_ERROR)
        return bool(agrees) and step_error <= (_STEP_ERROR_WHILE_WAITING if waits_for_host(full) else _STEP_ERROR)

    def take_acceptance(self, record: JobRecord, replies: Sequence[Reply]) -> None:
        if self.has_stopped and record.tokens_per_step and len(replies) < (self.full.record.requests or 0):
            record.acceptance_from = self.full.record.job_id
            record.own_tokens_per_step = record.tokens_per_step * _steady_against_whole(record, replies)
            for column in _RATES:
                setattr(record, column, getattr(self.full.record, column))


def _steady_against_whole(record: JobRecord, replies: Sequence[Reply]) -> float:
    """Speeds come from the steady stretch, whose few prompts may have had other acceptance than the whole job."""
    good = [reply for reply in replies if not reply.error]
    if not (record.draft_length and record.has_steady_stretch):
        return 1.0
    start_s = min(reply.sent_s for reply in replies) + (record.steady_start_s or 0)
    ends_s = np.concatenate(
        [r.sent_s + np.asarray(r.chunk_ms)[1:][np.diff(r.chunk_ms) > SAME_STEP_MS] / 1000 for r in good]
    )
    inside = ((ends_s > start_s) & (ends_s <= start_s + (record.steady_s or 0))).mean()
    return float(sum(reply.steady_tokens or 0 for reply in good) / sum(reply.tokens - 1 for reply in good) / inside)


def _ratio(amounts: NDArray[np.float64], bases: NDArray[np.float64]) -> tuple[float, float]:
    """Return the ratio of the sums, and its relative standard error. It allows for a few replies agreeing by luck."""
    ratio, count = amounts.sum() / bases.sum(), len(amounts)
    return float(ratio), float((amounts - ratio * bases).std(ddof=3) * math.sqrt(count) / amounts.sum())
