"""The one setting to deploy for each workload, at all of its loads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import LoadSweep
from specdec_bench.analysis.recommendation import Recommendation
from specdec_bench.grouping import grouped
from specdec_bench.reports import advice
from specdec_bench.reports.document import TONES, Block, Code, Line, Tone
from specdec_bench.reports.labels import load_of, loads_in_words
from specdec_bench.reports.report import Report
from specdec_bench.reports.text import at_most

_MOST_SHOWN = 3


@dataclass(frozen=True)
class _Advice:
    text: str
    tone: Tone
    setting: str | None = None
    begins_with_load: bool = False


def deploying(report: Report) -> Iterator[Block]:
    by_sweep = grouped(report.loads, lambda each: report.loads[each][0].sweep)
    beaten = _beaten(report)
    named = [
        (report.row_names[loads[0]], found)
        for sweep, loads in by_sweep.items()
        if sweep not in beaten
        if (found := _advice(report, report.loads[loads[0]][0], [report.loads[each][1] for each in loads]))
    ]
    groups = sorted(
        grouped(named, lambda each: each[1]).values(), key=lambda same: (not same[0][1].setting, -len(same))
    )
    pasted = None
    for same in groups[:_MOST_SHOWN]:
        found, names = same[0][1], at_most([name for name, _ in same], _MOST_SHOWN, "; ")
        yield Line(
            f"{names}{',' if found.begins_with_load else ':'} {found.text}" if len(by_sweep) > 1 else found.text,
            found.tone,
        )
        if found.setting and found.setting != pasted:
            yield Code(pasted := found.setting)
    if beaten or len(groups) > _MOST_SHOWN:
        yield Line("The details have a setting for each of the other rows.", "faint")


def _beaten(report: Report) -> set[LoadSweep]:
    """Of the engine settings that had the same traffic, only that which leads at most loads is worth pasting."""
    sweeps = {each: answers.sweep for answers in report.answers for each in answers.sweep.experiments}
    met = [
        (sweeps[e.experiment], sweeps[each.entries[0].experiment]) for each in report.contested for e in each.entries
    ]
    leaders = {sweep: Counter(first for _, first in same) for sweep, same in grouped(met, lambda pair: pair[0]).items()}
    return {sweep for sweep, wins in leaders.items() if wins.most_common(1)[0][0] is not sweep}


def _advice(report: Report, answers: Answers, loads: Sequence[Recommendation]) -> _Advice | None:
    first, labels = loads[0], report.labels
    if len(loads) == 1:
        verdict = advice.verdict(report.study, first, labels, answers, with_doubts=len(report.loads) == 1)
        text = f"{load_of(first.experiment.anchor)}: {verdict}"
        return _Advice(text, TONES[first.outcome], answers.settings.get(first.experiment), begins_with_load=True)
    if answers.schedule_setting:
        return _Advice("Use this schedule by batch size, which has passed its check.", "good", answers.schedule_setting)
    if all(each.outcome == "off" for each in loads):
        return _Advice("Turn speculation off, at every load.", "settled")
    winners = grouped((each for each in loads if each.speculates), lambda each: each.winner and each.winner.setting)
    if not winners:
        return None
    best = answers.compromise
    if best and not answers.refuted:
        tone: Tone = "doubt" if best.slowest else "good" if best.choice.draft_length else "settled"
        return _Advice(advice.compromise(best, labels), tone, answers.compromise_setting)
    won = max(winners.values(), key=len)
    where = "every load" if len(won) == len(answers.by_load) else loads_in_words([each.experiment for each in won])
    doubts = advice.after_verifying(answers, won[0])[1]
    text = f"At {where}, {advice.use(won[0], labels)}." + (f" But {'; '.join(doubts)}." if doubts else "")
    return _Advice(text, "doubt" if doubts else "good", answers.settings.get(won[0].experiment))
