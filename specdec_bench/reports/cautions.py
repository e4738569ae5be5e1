"""What the reader of a recommendation should know besides its verdict."""

import math
import re
from collections.abc import Iterator, Sequence

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.explanations import cache_hits
from specdec_bench.analysis.recommendation import Recommendation
from specdec_bench.analysis.settling import most_lost, to_settle
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import series_key
from specdec_bench.reports.advice import times, why_barred
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import counted

IMPOSED = "Its acceptance was imposed, so there is no setting to paste."
_LENGTHS_DIFFER = 0.1
_HITS_DIFFER = 0.02
_MANY_LAUNCHES = 200
_HOW_TO_SPEND = "'repeats: auto' and 'tune' spend them, if --budget is large enough."
_EDGES = {
    "longest": "That is the longest draft length with a result: try longer ones.",
    "shortest": "That is the shortest draft length with a result: try shorter ones.",
    "only": "No other draft length of it has a result: try some.",
}


def cautions(study: Study, answer: Recommendation, labels: Labels) -> Iterator[str]:
    if answer.winner and answer.speculates:
        yield from _about_winner(study, answer, answer.winner, labels)
    elif answer.reason == "too wide":
        yield f"Cannot be told apart from off: {labels.listed(answer.ties)}.{_at_stake(study, answer)}"
        yield _to_settle(study, answer)
        if any(answer.rivals[choice].low > 1 for choice in answer.ties):
            yield f"Among {len(answer.rivals)} choices, an interval just above 1 can be chance."
    elif answer.reason == "luck":
        yield "The intervals rest on two launches that agree, but the lengths scatter as if launches varied more."
        yield f"More launches would settle it. {_HOW_TO_SPEND}"
    if answer.unexplored:
        yield "The same command goes on with the search. If its budget is spent, give a larger --budget."
    barred = [choice for choice in answer.barred if answer.reason != "lacking" or choice not in answer.lacking]
    for reason, choices in grouped(barred, lambda choice: why_barred(answer, choice)).items():
        yield cannot_win(labels, choices, reason)
    yield from _about_fairness(study, answer, labels)


def cannot_win(labels: Labels, choices: Sequence[Choice], reason: str) -> str:
    each = re.sub(r"^it\b", "each", re.sub(r"^its\b", "each one's", reason)) if len(choices) > 1 else reason
    return f"Cannot win: {labels.listed(choices)}, because {each}."


def _at_stake(study: Study, answer: Recommendation) -> str:
    lost, taken = most_lost(study, answer), "This one" if answer.speculates else "Leaving speculation off"
    return "" if lost is None else f" {taken} loses at most {max(lost, 0.01):.0%} against the best of them."


def _to_settle(study: Study, answer: Recommendation) -> str:
    if not (need := to_settle(study, answer)):
        return f"More launches would settle it. {_HOW_TO_SPEND}"
    if need.launches > _MANY_LAUNCHES:
        amount = f"Over {_MANY_LAUNCHES} more launches" + _gpu_time(need.gpu_hours / need.launches * _MANY_LAUNCHES)
    else:
        amount = f"About {counted(need.launches, 'more launch')}{_gpu_time(need.gpu_hours)}"
    prompts = (
        f", with about {need.prompts:,} prompts in all," if need.prompts and need.launches <= _MANY_LAUNCHES else ""
    )
    assumed = ", if launches vary as much as is assumed; repeats often show less" if need.assumed else ""
    return f"{amount}{prompts} would probably settle it{assumed}. {_HOW_TO_SPEND}"


def _gpu_time(hours: float) -> str:
    return "" if not hours else f" ({hours:.1f} GPU-hours)" if hours >= 1 else f" ({math.ceil(hours * 60)} GPU-minutes)"


def _about_fairness(study: Study, answer: Recommendation, labels: Labels) -> Iterator[str]:
    found = {choice: study.speedups(choice) for choice in answer.rivals}
    if any(each.keeps_up for each in found.values()) and answer.reason != "offered load":
        yield "Both sides keep up with this rate, so the throughput is the offered load."
    for choice, each in found.items():
        if each.length_ratio and abs(math.log(each.length_ratio)) > _LENGTHS_DIFFER:
            yield f"Replies differ in length: those of {labels[choice]} are {each.length_ratio:.2f}× the baseline's."
        if (hits := cache_hits(choice)) and abs(hits[0] - hits[1]) > _HITS_DIFFER:
            rates = f"{labels[choice]} finds {hits[0]:.0%} of the prompts' tokens there, and the baseline {hits[1]:.0%}"
            yield f"Prefix cache: {rates}. Its TTFT speed-up is {times(each.estimates.get('ttft'))}."
    if drift := study.drift(answer.experiment):
        yield f"Drift: the baseline ran again, at {drift:.2f}× its earlier speed. Each job has that of its own time."
    pairs = [pair for choice in found for pair in choice.baselines.items()]
    if hosts := next(((a.host, b.host) for a, b in pairs if a.host and b.host and a.host != b.host), None):
        yield f"A job ran on {hosts[0]} and its baseline on {hosts[1]}. Hosts of one kind can differ in speed."
    anchor = answer.experiment.anchor
    if (anchor.concurrency or 0) > 1 and anchor.fingerprint.get("load_shape") == "lock-step":
        yield "These jobs started all slots together, which flatters the baseline. --rerun measures a steady load."


def _about_winner(study: Study, answer: Recommendation, winner: Choice, labels: Labels) -> Iterator[str]:
    if winner.what_if:
        yield IMPOSED
    yield from parity_warning(answer)
    if answer.ties:
        yield f"Cannot be told apart from the winner: {labels.listed(answer.ties)}.{_at_stake(study, answer)}"
    if ahead := [
        c
        for c in answer.ties
        if answer.rivals[c].value > answer.rivals[winner].value and len(c.baselines) < len(winner.baselines)
    ]:
        yield f"The higher figure of {labels.listed(ahead)} rests on fewer launches, so more of it may be luck."
    if answer.edge and not _is_known_beyond(study, answer, winner):
        yield _EDGES[answer.edge]
    for adjustment in own_adjustments(winner):
        yield f"Unlike its baseline, it ran with this change: {adjustment}"


def _is_known_beyond(study: Study, answer: Recommendation, winner: Choice) -> bool:
    """A length past the edge is stored, or a search has ruled it out or is yet to reach it."""
    own = series_key(winner.first.settings)
    kin = (job for job in study.left_out_of(answer.experiment) if series_key(job.settings) == own)
    known = (job for job in kin if job.done or job.unexplored or job.ruled_out)
    sides = {"longest" if job.draft_length > winner.draft_length else "shortest" for job in known}
    return bool(sides) if answer.edge == "only" else answer.edge in sides


def parity_warning(answer: Recommendation) -> list[str]:
    if not (answer.speculates and (winner := answer.winner) and winner.parity == "warn"):
        return []
    detail = next(job.parity_detail for job in winner.jobs if job.parity == "warn")
    return [f"Its parity check warns. {detail.summary if detail else ''}".rstrip()]


def own_adjustments(choice: Choice) -> list[str]:
    """Return the defaults that rules changed for it and not for its baseline."""
    pairs = ((job.provenance, baseline.provenance) for job, baseline in choice.baselines.items())
    found = (text for own, other in pairs if own and other for text in own.adjustments if text not in other.adjustments)
    return list(dict.fromkeys(found))
