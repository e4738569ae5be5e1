"""One verdict for a job, from all that it and its baseline stored. Missing data is never a pass."""

from collections.abc import Iterable

from msgspec.structs import replace

from specdec_bench.results.parity.accuracy import judge_marks, marks_in_words, paired
from specdec_bench.results.parity.evidence import Judged, Parity, ParityDetail, ParityPass
from specdec_bench.results.parity.probed import healthy_partings, judge_probed

_WORST_FIRST: tuple[Parity, ...] = ("fail", "warn", "pass")


def worst_of(verdicts: Iterable[str | None]) -> Parity | None:
    found = set(verdicts)
    return next((worst for worst in _WORST_FIRST if worst in found), None)


def judge_parity(own: ParityPass, base: ParityPass, is_lossy: bool = False) -> Judged:
    """A setting that `is_lossy` on purpose may change tokens, but it must keep its accuracy."""
    if error := own.error or base.error:
        side = "job" if own.error else "baseline"
        return Judged(None, ParityDetail(f"not checked, as the {side}'s pass failed: {error}"))
    parity, detail = _of_tokens(own, base)
    if is_lossy and parity == "fail" and detail.prompts:
        parity, detail.lossy, detail.summary = (
            "warn",
            True,
            f"it is lossy on purpose, with this effect: {detail.summary}",
        )
    if parity and own.unscored:
        reasons = ", ".join(f"{count:,} because {reason}" for reason, count in own.unscored.items())
        detail.summary += f". Replies that were not scored whole: {reasons}"
    if marks := paired(own.marks, base.marks):
        detail.marks, detail.summary = marks, f"{marks_in_words(marks)}; {detail.summary}"
        if (of_marks := judge_marks(marks)) != "pass":
            parity, detail.prompts = worst_of([parity, of_marks]), detail.prompts or round(marks.pairs + marks.cut)
    return Judged(parity, detail)


def _of_tokens(own: ParityPass, base: ParityPass) -> Judged:
    # SciPy is imported only by those who have something to judge.
    compared = None
    if own.hashed and base.hashed:
        from specdec_bench.results.parity.compared import judge_compared

        compared = judge_compared(own.hashed, base.hashed, healthy_partings(own, base))
    if own.scored and base.scored:
        from specdec_bench.results.parity.scored import judge_scored

        return _beside_compared(judge_scored(own.scored, base.scored), compared)
    probed = judge_probed(own, base) if own.together and (base.together or base.reference) else None
    if not (probed and compared and probed.detail.prompts):
        return probed or compared or Judged(None, ParityDetail(_why_not(own, base), method="none"))
    counts = ("prompts", "identical", "near_ties", "divergences", "baseline_self_agreement")
    detail = replace(compared.detail, **{name: getattr(probed.detail, name) for name in counts})
    detail.summary += f". Sent again for 64 tokens: {probed.detail.summary}"
    return Judged(worst_of([probed.parity, compared.parity]), detail)


def _beside_compared(scored: Judged, compared: Judged | None) -> Judged:
    """Comparing sees the replies that were not scored. It only warns, since few scores may understate the rounding."""
    if scored.parity in ("fail", "warn") or not compared or compared.parity != "fail":
        return scored
    compared.detail.summary += (
        ". The replies that were scored show no fault, and a higher 'parity_prompts' scores more of them"
    )
    return Judged("warn", compared.detail)


def _why_not(own: ParityPass, base: ParityPass) -> str:
    if not (own.scored or own.hashed or own.unscored or own.together):
        return "no token was checked, since parity is off"
    if not (unscored := (base.unscored if own.scored else own.unscored)):
        return "the baseline ran without this check. Use --rerun to add it"
    rest = (
        "these replies are too few to compare" if own.hashed else "only greedy replies to equal prompts can be compared"
    )
    return f"{max(unscored, key=unscored.__getitem__)}, and {rest}"
