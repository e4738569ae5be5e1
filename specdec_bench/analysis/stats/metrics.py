"""What each metric is made of, prompt by prompt. Every metric is a speed: more is better."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specdec_bench.analysis.stats.estimate import Floats
from specdec_bench.results.records import JobRecord

REQUEST_COLUMNS = ["job_id", "attempt", "prompt_id", "category", "status", "output_tokens", "start_s", "ttft_ms",
                   "e2e_ms", "verify_steps", "drafted_tokens", "accepted_tokens", "steady_tokens",
                   "steady_ms", "turn", "lap", "chunks"]  # fmt: skip
SUMS = ("turns", "tokens", "decoded", "decode_ms", "ttft_ms", "e2e_ms", "steps", "step_tokens", "start_s",
         "steady_tokens", "steady_ms", "steady_e2e_ms")  # fmt: skip
CHUNKS_MAY_DIFFER = 0.05
"""Chunks stand in for steps only if their mean is this near to what the engine's counts give."""
_BACKLOG_GROWTH = 1.5
_DRAIN_SHARE = 0.1


@dataclass(frozen=True)
class Metric:
    amount: str
    cost: str
    level: Callable[[JobRecord], float | None] | None = None
    """A figure of the whole job has a level. Its prompts then only show how much it depends on them."""


def _tokens_per_joule(job: JobRecord) -> float | None:
    return job.output_tokens / job.energy_j if job.energy_j and job.output_tokens else None


def _steady_tokens_per_joule(job: JobRecord) -> float | None:
    tokens = (job.steady_tokens_per_s or 0) * (job.steady_s or 0)
    return tokens / job.steady_energy_j if job.steady_energy_j else None


METRICS = {
    "decode": Metric("decoded", "decode_ms"),
    # A request's share of the job's time and energy is taken to be its share of the time in flight.
    "throughput": Metric("tokens", "e2e_ms", lambda job: job.output_tokens_per_s),
    "energy": Metric("tokens", "e2e_ms", _tokens_per_joule),
    "ttft": Metric("turns", "ttft_ms"),
    "e2e": Metric("turns", "e2e_ms"),
    "acceptance": Metric("step_tokens", "steps", lambda job: job.acceptance_length),
}
_STEADY_METRICS = {
    "decode": Metric("steady_tokens", "steady_ms"),
    "throughput": Metric("steady_tokens", "steady_e2e_ms", lambda job: job.steady_tokens_per_s),
    "energy": Metric("steady_tokens", "steady_e2e_ms", _steady_tokens_per_joule),
}


@dataclass(frozen=True)
class PairedBlock:
    """A block is two sides' jobs on one set of prompts, paired by prompt."""

    ours: Sequence[JobRecord]
    theirs: Sequence[JobRecord]
    sums: Floats
    """The axes are jobs (ours first) × prompts × sums."""
    categories: NDArray[np.object_]
    all_prompts: "PairedBlock | None" = None
    """If a job stopped early, this block has the prompts of the job that gave it its acceptance."""

    @property
    def jobs(self) -> list[JobRecord]:
        return [*self.ours, *self.theirs]

    @property
    def shared(self) -> NDArray[np.bool_]:
        """Say which prompts every job reached. A faster job that runs for a duration reaches further ones."""
        return np.asarray(self.of("turns").all(axis=0))

    @property
    def prompts(self) -> int:
        return int(self.shared.sum())

    @property
    def steady(self) -> bool:
        """Speeds come from the stretch in which the load was fully on, if every job has one."""
        return all(job.has_steady_stretch for job in self.jobs)

    @property
    def keeps_up(self) -> bool:
        """At a request rate, say whether no job built up a queue. One that did goes on long after its last arrival."""
        if not all(job.request_rate and job.keeps_up is not False for job in self.jobs):
            return False
        if all(job.keeps_up and job.settings.load.duration_s for job in self.jobs):
            return True
        if not self.prompts:
            return False
        starts_s, turns, e2e_ms = (self.of(name)[:, self.shared] for name in ("start_s", "turns", "e2e_ms"))
        starts_s, latencies_s = starts_s / turns, e2e_ms / 1000
        drain_s = (starts_s + latencies_s).max(axis=1) - starts_s.max(axis=1)
        early_s = latencies_s[:, : self.prompts // 3 + 1].max(axis=1)
        return bool((drain_s <= np.maximum(_BACKLOG_GROWTH * early_s, _DRAIN_SHARE * starts_s.max(axis=1))).all())

    def figures(self, name: str) -> tuple[Floats, Floats, Floats] | None:
        """Return each job's figure, and its prompts' amounts and costs, by the best way that every job has."""
        for metric in filter(None, (_STEADY_METRICS.get(name) if self.steady else None, METRICS[name])):
            amounts, costs = self.of(metric.amount), self.of(metric.cost)
            if metric.amount == "turns" and not (amounts == amounts[0]).all():
                # A mean of waits depends on which prompts were sent, so every job counts the same ones equally often.
                amounts, costs = amounts * self._like_the_first, costs * self._like_the_first
            if metric.level:
                levels = np.array([metric.level(job) for job in self.jobs], dtype=float)
            elif name == "decode" and all(job.origin for job in self.jobs):
                levels = 1 / np.array([job.tpot_ms_mean or None for job in self.jobs], dtype=float)
            else:
                with np.errstate(divide="ignore", invalid="ignore"):
                    levels = amounts.sum(axis=1) / costs.sum(axis=1)
            if np.isfinite(levels).all() and levels.min() > 0:
                if (wider := self.all_prompts) and name != "ttft":
                    levels, whole = levels * self._on_all_prompts(name), METRICS[name]
                    amounts, costs = wider.of(whole.amount), wider.of(whole.cost)
                return levels, amounts, costs
        return None

    @property
    def _like_the_first(self) -> Floats:
        turns = self.of("turns")
        return np.asarray(np.divide(turns[0], turns, out=np.zeros_like(turns), where=self.shared))

    def _on_all_prompts(self, name: str) -> Floats:
        """Return how much faster each job would have been with its full job's tokens per step, at its own step cost."""
        gains = np.array(
            [(job.tokens_per_step or 1) / (job.own_tokens_per_step or job.tokens_per_step or 1) for job in self.jobs]
        )
        if name == "acceptance":
            return np.ones_like(gains)
        if name == "e2e" and (decode := self.figures("decode")):
            # It counts only the prompts that every job reached, whose acceptance may differ even from the job's own.
            waits_ms, totals_ms, tokens = (
                (self.of(column) * self._like_the_first).sum(axis=1) for column in ("ttft_ms", "e2e_ms", "decoded")
            )
            return np.asarray(totals_ms / (waits_ms + tokens / decode[0]))
        waits_ms, decodes_ms = (self.of(column).sum(axis=1) for column in ("ttft_ms", "decode_ms"))
        return gains if name == "decode" else np.asarray((waits_ms + decodes_ms) / (waits_ms + decodes_ms / gains))

    @property
    def reply_tokens(self) -> Floats:
        """Return each job's tokens, had it sent the shared prompts as often as the first job did."""
        turns, tokens = (self.of(name)[:, self.shared] for name in ("turns", "tokens"))
        return np.asarray((tokens / turns) @ turns[0])

    def of(self, column: str) -> Floats:
        return self.sums[:, :, SUMS.index(column)]

    def by_category(self) -> Iterator[tuple[str, "PairedBlock"]]:
        names, codes, counts = np.unique(self.categories, return_inverse=True, return_counts=True)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        for name, chosen in zip(names, groups, strict=False):
            yield name, PairedBlock(self.ours, self.theirs, self.sums[:, chosen], self.categories[chosen])
