"""Find what got worse between two runs of the same cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from specdec_bench.analysis.disqualification import fails_more, less_valid
from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import setup_hash, traffic_hash
from specdec_bench.results.settings import JobSettings, differences

GATED = ("decode", "throughput", "acceptance", "capacity")
MATCHED_BY = ("name", "workload", "concurrency", "request_rate")
# These are tried in turn where several jobs have one name.
_TIE_BREAKERS = ("method", "draft_length", "temperature", "matrix", "model", "engine", "draft_model", "settings")

Change = Literal[
    "missing",
    "failed",
    "rerun failed",
    "drops requests",
    "drops some",
    "less valid",
    "load shape",
    "parity fails",
    "parity weaker",
    "no common prompt",
    "no acceptance",
]
_ONLY_DOUBTS = ("parity weaker", "load shape", "drops some")


@dataclass(eq=False)
class Match:
    """A match is one job of either run, repeats pooled, with its counterpart."""

    old: Choice | None
    new: Choice | None
    ratios: dict[str, Estimate] = field(default_factory=dict)
    """Each metric's ratio is new over old."""
    covers_launches: bool = False
    found: list[Change] = field(default_factory=list)
    losses: dict[str, bool] = field(default_factory=dict)
    """Each metric that fell beyond the threshold maps to whether that is significant."""

    @property
    def choice(self) -> Choice:
        return next(filter(None, (self.old, self.new)))

    @property
    def faults(self) -> list[Change]:
        """Each of these fails the gate, as does a significant loss."""
        return [change for change in self.found if change not in _ONLY_DOUBTS]

    @property
    def doubts(self) -> list[Change]:
        return [change for change in self.found if change in _ONLY_DOUBTS]

    @property
    def fails(self) -> bool:
        return bool(self.faults) or any(self.losses.values())

    @property
    def verdict(self) -> Literal["missing", "regressed", "new", "unsure", "ok"]:
        if self.fails:
            return "missing" if "missing" in self.found else "regressed"
        return "new" if self.old is None else "unsure" if self.doubts or self.losses else "ok"

    def unseen_loss(self, threshold: float) -> float | None:
        """Return the loss of speed per user at which the gate would only just have failed."""
        ratio = self.ratios.get("decode") or self.ratios.get("capacity")
        return None if not ratio or math.isnan(ratio.error) else 1 - (1 - threshold) * ratio.value / ratio.high


def find_regressions(old: Study, new: Study, threshold: float) -> list[Match]:
    """`threshold` is a share. A loss must be significantly beyond it, among all that were tested."""
    before, after = [choice for choice in old.latest if choice.done], new.latest
    matches = [Match(theirs, ours) for theirs, ours in _matched(before, after)]
    for match in matches:
        if match.old:
            match.found += _compare(match, match.old, old, new)
    tested = [(match, metric, ratio) for match in matches for metric, ratio in match.ratios.items()]
    beyond = decide.proven_above([ratio.inverse for *_, ratio in tested], 1 / (1 - threshold))
    for (match, metric, ratio), proven in zip(tested, beyond, strict=True):
        if ratio.value < 1 - threshold:
            match.losses[metric] = proven
    return matches


def _matched(before: Sequence[Choice], after: Sequence[Choice], depth: int = 0) -> Iterator[tuple[Choice | None, ...]]:
    def key(choice: Choice) -> str:
        values = (choice.column(column) for column in MATCHED_BY + _TIE_BREAKERS[:depth])
        return repr([(setup_hash(v), traffic_hash(v)) if isinstance(v, JobSettings) else v for v in values])

    old, new = grouped(before, key), grouped(after, key)
    for name in old | new:
        theirs, ours = old.get(name, []), new.get(name, [])
        if max(len(theirs), len(ours)) > 1 and theirs and ours and depth < len(_TIE_BREAKERS):
            yield from _matched(theirs, ours, depth + 1)
        elif theirs and ours:
            # Several are left only where repeats ran on different machines. Like meets like, if it can.
            for choice in theirs:
                known = choice.first.fingerprint
                like = min(ours, key=lambda each: (not each.done, len(differences(known, each.first.fingerprint))))
                yield choice, like
        else:
            yield from ((choice, None) for choice in theirs)
            yield from ((None, choice) for choice in ours)


def _compare(match: Match, theirs: Choice, old: Study, new: Study) -> Iterator[Change]:
    """This also fills in the match's ratios."""
    ours = match.new
    if ours is None or not ours.done:
        yield "missing"
        return
    if ours.failed:
        yield "failed"
    if fails_more(ours, theirs):
        yield "drops requests"
    elif not ours.is_search and (ours.mean("failed_requests") or 0) > (theirs.mean("failed_requests") or 0):
        yield "drops some"
    if less_valid(ours, theirs):
        yield "less valid"
    if any(job.rerun_failed for job in ours.jobs):
        yield "rerun failed"
    if (
        "load_shape" in differences(theirs.done[0].fingerprint, ours.done[0].fingerprint)
        and ours.first.concurrency != 1
    ):
        yield "load shape"
    if ours.parity == "fail" and theirs.parity != "fail":
        yield "parity fails"
    elif ours.parity != theirs.parity and theirs.parity in ("pass", "warn") and ours.parity != "pass":
        yield "parity weaker"
    pairing = new.compare.sums.pair(ours.done, theirs.done, old.compare.sums)
    match.covers_launches = pairing.covers_launches
    for metric in GATED:
        if ratio := new.compare.direct(ours, theirs, metric, old.compare):
            counted = metric == "acceptance" and any(job.acceptance_source != "request" for job in pairing.jobs)
            match.ratios[metric] = _with_counting_error(ratio, ours, theirs) if counted else ratio
    if not pairing.prompts:
        yield "no common prompt"
    if theirs.mean("acceptance_length") and not ours.mean("acceptance_length"):
        yield "no acceptance"


def _with_counting_error(ratio: Estimate, *sides: Choice) -> Estimate:
    """A server's totals cannot be split by prompt. A step accepts 0 to K drafts, which bounds their variance."""
    variance = 0.0
    for choice in sides:
        length = choice.mean("acceptance_length") or 1
        steps = sum(job.verify_steps or 0 for job in choice.done) / len(choice.done)
        if not steps:
            return ratio
        variance += max((length - 1) * (choice.draft_length + 1 - length), 0) / steps / length**2
    return ratio if ratio.error**2 > variance else Estimate(ratio.value, math.sqrt(variance), math.inf)
