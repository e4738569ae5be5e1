"""One setting at each length of prompt: where its gain ends, and whether acceptance or the step's cost ends it."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from specdec_bench.analysis.explain.causes import Cause, Explanation, end_of_gain_over
from specdec_bench.analysis.stats import decide
from specdec_bench.cells.schema import LOOKUP_METHODS
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import context_key

_MOSTLY = 2 / 3


@dataclass(frozen=True, eq=False)
class ContextSweep:
    by_length: dict[int, Explanation]
    """The shortest prompts come first."""

    @property
    def first(self) -> Explanation:
        return next(iter(self.by_length.values()))

    @property
    def gain_ends_at(self) -> float | None:
        return end_of_gain_over([(length, each.speedup.value) for length, each in self.by_length.items()])

    @property
    def turn(self) -> tuple[int, int] | None:
        """Return the length with the highest speed-up, and the first one past the end of the gain."""
        if not (end := self.gain_ends_at):
            return None
        best = max(self.by_length, key=lambda length: self.by_length[length].speedup.value)
        return best, min(self.by_length, key=lambda length: (length < end * (1 - 1e-9), length))

    @property
    def is_proven(self) -> bool:
        """Say whether both the gain and its absence further on are."""
        ahead, behind = (self.by_length[length].speedup for length in self.turn) if self.turn else (None, None)
        return decide.is_above(ahead) and behind is not None and decide.has_no_gain(behind)

    @property
    def ended_by(self) -> Literal["acceptance", "step cost", "both"] | None:
        """The speed-up's fall is that of tokens per step, times the rise of a step's cost."""
        if not self.turn:
            return None
        ahead, behind = (self.by_length[length] for length in self.turn)
        if not (ahead.tokens_per_step and behind.tokens_per_step):
            return None
        share = math.log(ahead.tokens_per_step / behind.tokens_per_step)
        share /= math.log(ahead.speedup.value / behind.speedup.value)
        return "acceptance" if share > _MOSTLY else "step cost" if share < 1 - _MOSTLY else "both"

    @property
    def cause(self) -> Cause | None:
        if self.ended_by not in ("acceptance", "both") or self.first.choice.what_if:
            return None
        return Cause("context", is_remedy_moot=self.first.choice.first.method in LOOKUP_METHODS)


def find_context_sweeps(explanations: Iterable[Explanation]) -> list[ContextSweep]:
    def key(each: Explanation) -> Hashable:
        return context_key(each.experiment.settings), each.choice.setting, *sorted(each.experiment.fingerprint.items())

    def by_length(same: Sequence[Explanation]) -> dict[int, Explanation]:
        return dict(sorted({each.experiment.settings.workload.prompt_tokens or 0: each for each in same}.items()))

    sized = (e for e in explanations if e.experiment.settings.workload.prompt_tokens and e.choice.first.current)
    return [ContextSweep(found) for found in map(by_length, grouped(sized, key).values()) if len(found) > 1]
