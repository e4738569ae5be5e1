"""Find what got worse between two runs of the same cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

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
    "no capacity",
]
GateOutcome = Literal["passed", "likely", "failed"]
Certainty = Literal["proven", "likely", "possible"]
"""A `likely` loss is estimated beyond the threshold, and proven to be some loss."""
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
    losses: dict[str, Certainty] = field(default_factory=dict)
    """Each metric that fell beyond the threshold maps to how certain that is."""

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
        return bool(self.faults) or "proven" in self.losses.values()

    @property
    def verdict(self) -> Literal["missing", "regressed", "likely", "new", "unsure", "ok"]:
        if self.fails:
            return "missing" if "missing" in self.found else "regressed"
        if "likely" in self.losses.values():
            return "likely"
        return "new" if self.old is None else "unsure" if self.doubts or self.losses else "ok"

    def unseen_loss(self, threshold: float) -> float | None:
        """Return the loss of speed per user at which the gate would only just have failed."""
        ratio = self.ratios.get("decode") or self.ratios.get("capacity")
        return None if not ratio or math.isnan(ratio.error) else 1 - (1 - threshold) * ratio.value / ratio.high


@dataclass(frozen=True)
class PooledLoss:
    """The speculative jobs, or else the baselines, lose this together."""

    metric: str
    matches: Sequence[Match]
    ratio: Estimate
    certainty: Certainty


@dataclass(frozen=True)
class Gate:
    matches: list[Match]
    pooled: list[PooledLoss]
    threshold: float

    @property
    def outcome(self) -> GateOutcome:
        verdicts = {match.verdict for match in self.matches}
        return "failed" if verdicts & {"missing", "regressed"} else "likely" if "likely" in verdicts else "passed"

    @property
    def repeats_to_settle(self) -> int | None:
        """Return the repeats with which the clearest likely loss would be proven four times in five."""
        likely = [(m.ratios[name], m) for m in self.matches for name, how in m.losses.items() if how == "likely"]
        likely += [(each.ratio, each.matches[0]) for each in self.pooled if each.certainty == "likely"]
        needs = (
            len(match.new.done)
            * (decide.ERRORS_TO_PROVE * ratio.error / math.log((1 - self.threshold) / ratio.value)) ** 2
            for ratio, match in likely
            if match.new and ratio.error > 0
        )
        return max(2, math.ceil(need)) if (need := min(needs, default=0)) else None


def find_regressions(old: Study, new: Study, threshold: float) -> Gate:
    """`threshold` is a share. Each job is tested, allowing for their number, and then all jobs of a kind together."""
    before, after, least = [choice for choice in old.latest if choice.done], new.latest, 1 - threshold
    matches = [Match(theirs, ours) for theirs, ours in _matched(before, after)]
    for match in matches:
        if match.old:
            match.found += _compare(match, match.old, old, new)
    tested = [(match, metric) for match in matches for metric in match.ratios]
    ratios = [match.ratios[metric] for match, metric in tested]
    for (match, metric), ratio, how in zip(tested, ratios, _certainties(ratios, least, decide.SIDE_ALPHA), strict=True):
        if ratio.value < least:
            match.losses[metric] = how
    pooled = []
    for (speculates, metric), same in grouped(
        tested, lambda each: (bool(each[0].choice.draft_length), each[1])
    ).items():
        members = [match for match, _ in same if match.ratios[metric].error > 0]
        if not (members and (joint := _together(members, metric)).value < least):
            continue
        if (how := _certainties([joint], least, decide.ALPHA if speculates else decide.SIDE_ALPHA)[0]) != "possible":
            pooled += [PooledLoss(metric, members, joint, how)] if len(members) > 1 else []
            for match in (match for match in members if metric in match.losses):
                match.losses[metric] = min(how, match.losses[metric], key=get_args(Certainty).index)
    return Gate(matches, pooled, threshold)


def _certainties(ratios: Sequence[Estimate], least: float, alpha: float) -> list[Certainty]:
    inverses = [ratio.inverse for ratio in ratios]
    tests = decide.proven_above(inverses, 1 / least, alpha), decide.proven_above(inverses, 1, alpha)
    return ["proven" if beyond else "likely" if some else "possible" for beyond, some in zip(*tests, strict=True)]


def _together(matches: Sequence[Match], metric: str) -> Estimate:
    """The jobs of one launch share its luck, so their errors do not cancel. Those of different launches do."""
    weights = {match: match.ratios[metric].error ** -2 for match in matches}
    total, parts = sum(weights.values()), []
    for same in grouped(matches, lambda match: match.new and match.new.first.launch_id).values():
        error = sum(weights[match] * match.ratios[metric].error for match in same) / total
        parts.append(error**2)
    ratios = [match.ratios[metric] for match in matches]
    value = math.exp(sum(weights[match] * math.log(match.ratios[metric].value) for match in matches) / total)
    below, above = (max(getattr(ratio, side) for ratio in ratios) for side in ("below", "above"))
    return Estimate(value, math.sqrt(sum(parts)), min(ratio.freedom for ratio in ratios), 0.0, below, above)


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
    for metric in ["acceptance"] if "load shape" in match.found else GATED:
        if ratio := new.compare.direct(ours, theirs, metric, old.compare):
            counted = metric == "acceptance" and any(job.acceptance_source != "request" for job in pairing.jobs)
            match.ratios[metric] = _with_counting_error(ratio, (ours, new), (theirs, old)) if counted else ratio
    if not pairing.prompts:
        yield "no common prompt"
    if theirs.mean("acceptance_length") and not ours.mean("acceptance_length"):
        yield "no acceptance"
    if len(theirs.capacities) == len(theirs.done) and len(ours.capacities) < len(ours.done):
        yield "no capacity"


def _with_counting_error(ratio: Estimate, *sides: tuple[Choice, Study]) -> Estimate:
    """A server's totals cannot be split by prompt. A step accepts 0 to K drafts, which bounds their variance."""
    variance = 0.0
    for choice, study in sides:
        length, by_id = choice.mean("acceptance_length") or 1, {job.job_id: job for job in study.jobs}
        counted = (by_id.get(job.acceptance_from or "", job) for job in choice.done)
        steps = sum(job.verify_steps or 0 for job in counted) / len(choice.done)
        if not steps:
            return ratio
        variance += max((length - 1) * (choice.draft_length + 1 - length), 0) / steps / length**2
    return ratio if ratio.error**2 > variance else Estimate(ratio.value, math.sqrt(variance), math.inf)
