"""Why a choice cannot win, in words."""

import math

from specdec_bench.analysis.disqualification import Disqualification, DisqualificationKind
from specdec_bench.analysis.verify.checks import LoadCheck
from specdec_bench.reports.text import changes, times
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import differences

_WORDS: dict[DisqualificationKind, str] = {
    "parity": "{it} failed parity",
    "buffered": "buffering hid the pace of its tokens or of the baseline's",
    "unchecked": "{its} parity was not checked",
    "what-if": "{its} acceptance was imposed",
    "waived": "{it} is waived",
    "not run": "{it} is {0}",
    "no capacity": "{it} keeps the limits at no load",
    "overloaded": "{it} cannot keep up: it finishes about {0:.3g} requests/s",
    "drops requests": "{0:g} of its {1:g} requests failed, more than off's",
}


def why_disqualified(why: Disqualification, several: bool = False) -> str:
    it, its = ("each", "each one's") if several else ("it", "its")
    match why.kind, why.values:
        case "unpaired", (job, baseline):
            return why_unpaired(job, baseline, it, its)
        case "failed", (failed, repeats):
            return f"{it} failed" + ("" if failed == repeats else f" in {failed} of {repeats} repeats")
        case "invalid output", (kind, valid, sent, their_valid, their_sent):
            what = "are valid JSON" if kind == "valid_json" else "make a valid tool call"
            return f"{valid} of {sent} replies {what}, against {their_valid} of {their_sent}"
        case "over limit", (figure, None, _):
            return f"{its} {figure} is unknown"
        case "over limit", ("attainment", share, least):
            return f"{math.floor(share * 1000) / 10:g}% of its requests keep the limits, not {least * 100:g}%"
        case "over limit", (figure, value, limit):
            return f"{its} {figure} is {value:,.1f}, over the limit of {limit:,g}"
        case "not measured", (side,):
            return f"no probe{' of the baseline' if side == 'baseline' else ''} was light enough for --limit"
        case "not measured", _:
            return "the objective was not measured"
    return _WORDS[why.kind].format(*why.values, it=it, its=its)


def why_unpaired(job: JobRecord, baseline: JobRecord | None, it: str = "it", its: str = "its") -> str:
    if baseline and baseline.done:
        found = differences(baseline.fingerprint, job.fingerprint)
        return (
            f"{it} differs from its baseline in {changes(found)}" if found else f"{it} has no baseline of its own time"
        )
    return f"{its} baseline has no result" if baseline or job.baseline_id else f"{it} has no baseline"


def finding(check: LoadCheck, fixed: str | None = None) -> str:
    """Say what a verification found at one load. `fixed` names the length that a schedule is set beside."""
    if why := check.run.disqualification(check.choice):
        return why_disqualified(why)
    if not check.against_off:
        return "off has no result" if check.choice and check.choice.done else "it has no result"
    against_off = f"{times(check.against_off)} against off"
    if check.against_fixed:
        return f"{times(check.against_fixed)} against {fixed or 'the best fixed length'}, and {against_off}"
    return f"{fixed or 'the best fixed length'} has no result" if check.state == "lacking" else against_off
