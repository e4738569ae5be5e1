"""The one setting to deploy for each workload, at all of its loads."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.load_answer import LoadAnswer
from specdec_bench.analysis.verdict import Verdict
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import TONES, Block, Code, Line, Tone
from specdec_bench.reports.labels import loads_in_words
from specdec_bench.reports.report import Report
from specdec_bench.reports.text import at_most
from specdec_bench.reports.verdict import but, compromise_in_words, gain_name, use, verdict_in_words

_MOST_SHOWN = 4


@dataclass(frozen=True)
class _Advice:
    text: str
    tone: Tone
    setting: str | None = None
    begins_with_load: bool = False


_OFF = _Advice("Turn speculation off at every load that was measured.", "settled")


def what_to_deploy(report: Report) -> Iterator[Block]:
    by_deployment, beaten = grouped(report.answers.loads.values(), lambda load: load.deployment), report.answers.beaten
    if len(by_deployment) > 1 and all(map(_has_no_gain, report.answers.loads.values())):
        yield Line(_OFF.text, _OFF.tone)
        return
    named = [
        (report.row_names[loads[0].experiment], found)
        for deployment, loads in by_deployment.items()
        if deployment not in beaten and (found := _advice(report, deployment, loads))
    ]
    groups = sorted(
        grouped(named, lambda each: each[1]).values(), key=lambda same: (not same[0][1].setting, -len(same))
    )
    pasted = None
    for same in groups[:_MOST_SHOWN]:
        found, names = same[0][1], at_most([name for name, _ in same], _MOST_SHOWN, "; ")
        prefix = f"{names}{',' if found.begins_with_load else ':'} " if len(by_deployment) > 1 else ""
        yield Line(prefix + found.text, found.tone)
        if found.setting and found.setting != pasted:
            yield Code(pasted := found.setting)
    if beaten or len(groups) > _MOST_SHOWN:
        yield Line("The details have a setting for each of the other rows.", "faint")


def _has_no_gain(load: LoadAnswer) -> bool:
    return load.verdict.reason == "no gain" and not (load.deployment.today or load.doubts)


def _advice(report: Report, deployment: Deployment, loads: Sequence[LoadAnswer]) -> _Advice | None:
    first, labels = loads[0], report.labels
    if len(loads) == 1:
        is_only, is_search = len(report.answers.loads) == 1, first.experiment.is_search
        has_capacity = is_search and any(each.best for each in report.answers.capacities)
        text = verdict_in_words(first, labels, with_doubts=is_only, with_gain=is_only and not has_capacity)
        is_said = all(load.verdict.what_if for load in report.answers.loads.values())
        text = text.removeprefix("what-if: ") if is_said else text
        text = text[0].upper() + text[1:] if is_only and is_search else f"{first.experiment.load}: {text}"
        return _Advice(text, TONES[first.verdict.outcome], first.setting, begins_with_load=True)
    if deployment.schedule_setting:
        return _Advice(
            "Use this schedule by batch size, which has passed verification.", "good", deployment.schedule_setting
        )
    if deployment.today:
        return _advice_on_today(report, deployment, loads)
    if all(load.verdict.outcome == "off" for load in loads):
        return _OFF
    if not (won := deployment.most_won):
        return None
    if (best := deployment.compromise) and not deployment.refuted:
        undecided = sum(load.verdict.outcome == "undecided" for load in loads)
        tone: Tone = "doubt" if best.slowest or undecided else "good" if best.choice.draft_length else "settled"
        text = compromise_in_words(best, labels, undecided, _gains(best.choice, deployment.verdicts.values()))
        return _Advice(text, tone, deployment.compromise_setting)
    where = "every load" if len(won) == len(deployment.verdicts) else loads_in_words([each.experiment for each in won])
    lightest = report.answers.loads[won[0].experiment]
    doubts = but(lightest.verification_doubts(), labels)
    gains = _gains(won[0].winner, won)
    text = f"At {where}, {use(won[0], labels)}.{f' It gives {gains}.' if gains and not doubts else doubts}"
    return _Advice(text, "doubt" if doubts else "good", lightest.setting)


def _gains(choice: Choice | None, verdicts: Collection[Verdict]) -> str:
    """Give the range of one setting's gains, if it has one at each of these loads."""
    own = (gain for v in verdicts for c, gain in v.rivals.items() if choice and c.setting == choice.setting)
    values = sorted(gain.value for gain in own)
    if len(values) != len(verdicts) or any(each.off_carries_nothing for each in verdicts):
        return ""
    ends = " to ".join(dict.fromkeys(f"{value:.{1 if value > 1.2 else 2}f}×" for value in (values[0], values[-1])))
    return f"{ends} the {gain_name(next(iter(verdicts)).goal)}"


def _advice_on_today(report: Report, deployment: Deployment, loads: Sequence[LoadAnswer]) -> _Advice | None:
    if (best := deployment.compromise) and not deployment.refuted:
        tone: Tone = "doubt" if best.slowest else "settled" if best.choice.is_deployed else "good"
        more = " The details have the setting for each load." if any(load.setting for load in loads) else ""
        return _Advice(compromise_in_words(best, report.labels) + more, tone, deployment.compromise_setting)
    changes = [load for load in loads if load.verdict.is_change] or [e for e in loads if e.verdict.outcome == "keep"]
    alike = grouped(changes, lambda load: load.verdict.winner and load.verdict.winner.setting).values()
    if not ((won := max(alike, key=len, default=[])) and (winner := won[0].verdict.winner)):
        return None
    where = "every load" if len(won) == len(deployment.verdicts) else loads_in_words([each.experiment for each in won])
    doubts, action = but(won[0].verification_doubts(), report.labels), "keep" if winner.is_deployed else "change to"
    tone = "doubt" if doubts else TONES[won[0].verdict.outcome]
    return _Advice(f"At {where}, {action} {report.labels[winner]}.{doubts}", tone, won[0].setting)
