"""Split a speed-up into tokens per step and the cost of a step, and find the causes for which there is evidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.explain.steps import Breakdowns, find_fall
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.cells.schema import LOOKUP_METHODS

CauseKind = Literal[
    "decay", "never right", "few drafts", "context", "reply position", "graphs off", "graphs too small", "overlap off",
    "cache room", "cache hits", "prefills", "host", "batch",
]  # fmt: skip
_NEVER_RIGHT = 0.05
_FEW_DRAFTS, _FEWEST_DRAFTS = 0.25, 0.1
_FEWEST_PREEMPTED, _PREEMPTED_SHARE = 2, 0.05
_FEWER_HITS = 0.2
HITS_DIFFER = 0.05
"""Hit rates that are closer than this hardly change TTFT."""
_INTERRUPTED, _MORE_INTERRUPTED = 0.25, 0.1
_IDLE, _MORE_IDLE = 0.8, 0.1
_COSTLIER = 1.3


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    figures: tuple[float, ...] = ()
    """The choice's own figure comes first, and then those that it is set beside."""
    is_remedy_moot: bool = False
    """The usual remedy has been tried, or does not fit the method."""


class AtLoad(NamedTuple):
    size: float
    choice: Choice
    speedup: float


@dataclass(eq=False)
class Explanation:
    study: Study
    breakdowns: Breakdowns
    sweep: LoadSweep
    experiment: Experiment
    choice: Choice
    speedup: Estimate

    @property
    def tokens_per_step(self) -> float | None:
        return self.choice.mean("tokens_per_step")

    @property
    def step_cost(self) -> Estimate | None:
        """It is in the baseline's steps, and so is also the tokens per step that would break even."""
        return self.speedup.inverse * self.tokens_per_step if self.tokens_per_step else None

    @property
    def break_even_acceptance_rate(self) -> float | None:
        """With as many drafts in a step as now. Above 1, no drafter could pay."""
        rate, tokens, cost = self.choice.mean("acceptance_rate"), self.tokens_per_step, self.step_cost
        if rate is None or not (tokens and cost):
            return None
        drafts = (tokens - 1) / rate if rate > _NEVER_RIGHT and tokens > 1 else self.choice.draft_length
        return max(0.0, cost.value - 1) / drafts if drafts >= _FEWEST_DRAFTS else None

    @cached_property
    def over_loads(self) -> list[AtLoad]:
        """Return the same setting and its speed-up at each load, the lightest first."""
        same = (
            c for e in self.sweep.experiments for c in e.choices if c.setting == self.choice.setting and c.first.current
        )
        found = ((c, self.study.compare.speedups(c).estimates.get("decode")) for c in same)
        return [AtLoad(c.first.settings.load.size, c, estimate.value) for c, estimate in found if estimate]

    @property
    def gain_ends_at(self) -> float | None:
        return end_of_gain_over([(each.size, each.speedup) for each in self.over_loads])

    @cached_property
    def causes(self) -> list[Cause]:
        plain = self.choice.control
        drafts = [] if self.choice.what_if else list(self._of_drafts())
        return [*drafts, *_of_engine(self.choice, plain), *_of_load(self.choice, plain), *self._of_batch()]

    def decay(self) -> Iterator[Cause]:
        if (soak := self.study.soak(self.choice)) and soak.has_decayed and soak.acceptance:
            is_cache_off = not self.choice.first.settings.engine.prefix_cache
            yield Cause("decay", (soak.acceptance.late, soak.acceptance.early, soak.prompts), is_cache_off)

    def _of_drafts(self) -> Iterator[Cause]:
        choice, rate = self.choice, self.choice.mean("acceptance_rate")
        first, steps = next(iter(choice.by_position), rate), choice.mean("verify_steps")
        is_lookup = choice.first.method in LOOKUP_METHODS
        yield from self.decay()
        if steps and first is not None and first < _NEVER_RIGHT:
            yield Cause("never right", (first,), is_lookup)
            return
        if steps is not None and self.tokens_per_step and (tokens := choice.mean("output_tokens")):
            drafting = steps * self.tokens_per_step / tokens
            yield from [Cause("few drafts", (drafting,), is_lookup)] if drafting < _FEW_DRAFTS else []
        if fall := find_fall(self.breakdowns.of(choice, "prompt")):
            yield Cause("context", fall, is_lookup)
        if fall := find_fall(self.breakdowns.of(choice, "reply position"), within_requests=True):
            yield Cause("reply position", fall, is_lookup)

    def _of_batch(self) -> Iterator[Cause]:
        if not ((cost := self.step_cost) and self.over_loads) or (lightest := self.over_loads[0]).choice is self.choice:
            return
        least = (lightest.choice.mean("tokens_per_step") or math.inf) / lightest.speedup
        if cost.value > _COSTLIER * least and decide.is_above(cost, least):
            own = self.choice
            tried = any(
                c.done and c.family == own.family and 0 < c.draft_length < own.draft_length
                for c in self.experiment.choices
            )
            yield Cause("batch", (cost.value, least, lightest.size), is_remedy_moot=tried or own.draft_length == 1)


def end_of_gain_over(speedups: Sequence[tuple[float, float]]) -> float | None:
    """Return the size above which no measured one has a gain. It is interpolated on the log scale."""
    for (small, ahead), (large, behind) in reversed(list(pairwise(speedups))):
        if behind > 1:
            return None
        if ahead > 1:
            return float(small * (large / small) ** (math.log(ahead) / math.log(ahead / behind)))
    return None


def _of_engine(choice: Choice, plain: Choice) -> Iterator[Cause]:
    """Only what the baseline has, and speculation lacks, explains a speed-up."""
    own, theirs = choice.done[0], plain.first
    order = {"off": 0, "piecewise": 1, "full": 2}
    if own.cuda_graphs and theirs.cuda_graphs and order[own.cuda_graphs] < order[theirs.cuda_graphs]:
        yield Cause("graphs off")
    elif (
        own.graph_tokens and theirs.graph_tokens and own.cuda_graphs != "off" and not own.settings.speculation.schedule
    ):
        batch = (own.concurrency or choice.mean("concurrency_mean") or 1) / own.settings.engine.data_parallel
        if (needed := batch * (1 + choice.draft_length)) > own.graph_tokens and batch <= theirs.graph_tokens:
            yield Cause("graphs too small", (math.ceil(needed), own.graph_tokens))
    if own.overlap is False and theirs.overlap is not False and own.settings.gpus != 0:
        yield Cause("overlap off")
    room, before = choice.mean("kv_cache_tokens"), plain.mean("kv_cache_tokens")
    few = max(_FEWEST_PREEMPTED, _PREEMPTED_SHARE * (choice.mean("requests") or 0))
    preempted = (choice.mean("preemptions") or 0) > max(few, 1.5 * (plain.mean("preemptions") or 0))
    tokens = (choice.mean("prompt_tokens") or 0) + (choice.mean("output_tokens") or 0) / 2
    needed = (choice.mean("concurrency_peak") or 0) * tokens / (choice.mean("requests") or 1)
    if preempted or (room and before and room < needed <= before):
        yield Cause("cache room", (choice.mean("preemptions") or 0, room or 0, before or 0))
    if hits := lost_hits(choice):
        yield Cause("cache hits", hits)


def _of_load(choice: Choice, plain: Choice) -> Iterator[Cause]:
    own, theirs = choice.mean("prefill_stall_share"), plain.mean("prefill_stall_share")
    if own and theirs is not None and own > max(_INTERRUPTED, theirs + _MORE_INTERRUPTED):
        yield Cause("prefills", (own, theirs))
    # At a request rate, a faster engine is idle for longer.
    own, theirs = choice.mean("gpu_utilization"), plain.mean("gpu_utilization")
    if own is not None and theirs and choice.first.concurrency and own < min(_IDLE, theirs - _MORE_IDLE):
        yield Cause("host", (own, theirs))


def cache_hits(choice: Choice) -> tuple[float, float] | None:
    own, plain = (side.mean("cache_hit_rate") for side in (choice.paired, choice.control))
    return None if own is None or plain is None else (own, plain)


def lost_hits(choice: Choice) -> tuple[float, float] | None:
    hits = cache_hits(choice)
    return hits if hits and hits[0] < hits[1] - max(_FEWER_HITS * hits[1], HITS_DIFFER) else None


def find_explanations(study: Study, breakdowns: Breakdowns) -> dict[Choice, Explanation]:
    return {
        choice: Explanation(study, breakdowns, sweep, experiment, choice, speedup)
        for sweep in study.sweeps
        for experiment in sweep.experiments
        if not (experiment.off and experiment.off.draft_length)  # A step's cost is in steps without speculation.
        for choice in experiment.choices
        if choice.draft_length and (speedup := study.compare.speedups(choice).estimates.get("decode"))
    }
