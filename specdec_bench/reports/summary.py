"""The first screen of a report: what was run, each outcome, the setting to paste, why, and what needs attention."""

from collections.abc import Iterator

from specdec_bench.analysis.explanations import Explanation
from specdec_bench.analysis.ranking import Ranking
from specdec_bench.grouping import grouped
from specdec_bench.reports import details
from specdec_bench.reports.advice import times
from specdec_bench.reports.attention import Note, attention, said_once
from specdec_bench.reports.capacity import capacities_briefly
from specdec_bench.reports.deploying import deploying
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.explanations import end_of_gain, evidence, split_in_words, what_to_try
from specdec_bench.reports.labels import load_of
from specdec_bench.reports.outcomes import best_of, outcomes
from specdec_bench.reports.ranking import rankings_briefly
from specdec_bench.reports.report import Report
from specdec_bench.reports.rounds import spending
from specdec_bench.reports.text import at_most, counted
from specdec_bench.reports.verification import verification
from specdec_bench.results.records import JobRecord

_MOST_NAMED, _MOST_SPLITS = 3, 2


def outline(report: Report, with_details: bool = False) -> Iterator[Block]:
    report = report.for_readers()
    rest = list(details.whole(report)) if with_details else []
    yield from summary(report, with_attention=not with_details)
    yield from rest
    more = "" if with_details else ". 'report --details' has every table."
    yield Line(f"Results: {', '.join(report.folders)}{more}", "faint")


def summary(report: Report, with_attention: bool = True) -> Iterator[Block]:
    """Making the blocks adds letters to the key, so they are all made before it is shown."""
    table, rest = list(_outcomes(report)), list(_decision(report))
    rest += attention(report) if with_attention else []
    yield from _what_was_run(report)
    yield from table
    if key := report.labels.key:
        yield Table(["", "stands for"], [], [[letter, text] for text, letter in key.items()])
    yield from rest
    if basis := details.basis(report):
        yield Line(basis, "faint")


def _outcomes(report: Report) -> Iterator[Block]:
    yield from outcomes(report)
    if alone := [each for each in report.measured if not each.off]:  # Without a baseline, the figures are the answer.
        for experiment in alone[:_MOST_NAMED]:
            yield from (Heading(report.labels[experiment], 3), details.main_table(report, experiment))
        if len(alone) > _MOST_NAMED:
            yield Line(f"The details have {len(alone) - _MOST_NAMED:,} more loads without a baseline.", "faint")


def _decision(report: Report) -> Iterator[Block]:
    yield from capacities_briefly(report.capacities, report.labels, report.row_names)
    yield from rankings_briefly([*filter(_has_rivals, report.contested)], report.labels, report.goal.gpu_price)
    yield from deploying(report)
    checked = [
        each for each in report.answers if each.judgements or each.outdated or len(report.answers) <= _MOST_NAMED
    ]
    for answers in checked:
        if blocks := [each for each in verification(answers, report.labels) if isinstance(each, Line | Items)]:
            yield from [Heading(report.labels[answers.sweep], 3), *blocks] if len(report.answers) > 1 else blocks
    for tuning in report.tunings:
        yield from spending(tuning)
    if texts := list(_why(report)):
        yield from (Heading("Why", 3), Items(texts))


def _has_rivals(ranking: Ranking) -> bool:
    """One drafter beside its own baseline is in the table of outcomes already."""
    drafting = [entry for entry in ranking.entries if entry.choice.draft_length]
    return len(drafting) > 1 or len({entry.experiment for entry in ranking.entries}) > 1


def _what_was_run(report: Report) -> Iterator[Block]:
    jobs = [job for job in report.study.jobs if job.current and not job.is_earlier_probe]
    if not (done := [job for job in jobs if job.done]):
        return
    models, engines = (at_most(list(dict.fromkeys(map(name, done))), _MOST_NAMED) for name in (_model, _engine))
    yield Heading(f"{models} on {engines}", 2)
    count = counted(len(done), "job") if len(done) == len(jobs) else f"{len(done):,} of {len(jobs):,} jobs"
    devices = at_most(list(dict.fromkeys(filter(None, map(_device, done)))), _MOST_NAMED)
    hosts = at_most(list(dict.fromkeys(job.host for job in done if job.host)), _MOST_NAMED)
    days = sorted(f"{job.finished_at:%Y-%m-%d}" for job in done if job.finished_at)
    when = " to ".join(dict.fromkeys(days[:1] + days[-1:]))
    yield Line("".join([count, devices and f" on {devices}", hosts and f" ({hosts})", when and f", {when}", "."]))
    if any(answer.what_if for _, answer in report.loads.values()):
        yield Line("What-if: acceptance was imposed, to show what a drafter this good would give. Nothing is to paste.")


def _model(job: JobRecord) -> str:
    return "/".join(job.model.split("/")[-2:])


def _engine(job: JobRecord) -> str:
    version = job.provenance and job.provenance.engine_version
    return f"{job.engine} {version}" if version else job.engine


def _device(job: JobRecord) -> str | None:
    if job.settings.engine.url:
        return "a running server"
    if job.provenance and (gpus := job.provenance.gpus):
        return f"{len(gpus)} × {gpus[0] or 'GPU'}"
    return job.provenance.cpu if job.provenance and not job.settings.gpus else None


def _why(report: Report) -> Iterator[str]:
    bests = (best_of(answer) for _, answer in report.loads.values())
    found = [report.explanations[choice] for choice in bests if choice in report.explanations]
    lightest = [same[0] for same in grouped(found, lambda each: each.sweep).values()]
    if len(lightest) > _MOST_SPLITS:
        lightest = [max(lightest, key=_speed), *(each for each in [min(found, key=_speed)] if _speed(each) < 1)]
    for each in dict.fromkeys(lightest):
        yield from _split(report, each)
    others = [each for best in found for each in _other_drafters(report, best)]
    losing = sorted((each for each in others if each.speedup.high < 1), key=_speed, reverse=True)
    notes = [
        Note(
            e.experiment,
            f"{report.labels[e.choice]} is its drafter's best, and loses: {times(e.speedup)}.",
            e.choice.family,
        )
        for e in losing
    ]
    notes += [
        Note(e.experiment, f"with {report.labels[e.choice]}, {evidence(cause)}. {what_to_try(cause)}", cause.kind)
        for e in (*sorted(found, key=_speed), *losing)
        for cause in e.causes
    ]
    yield from said_once(report, notes)


def _speed(found: Explanation) -> float:
    return found.speedup.value


def _other_drafters(report: Report, best: Explanation) -> list[Explanation]:
    """Return each other drafter's fastest length at the same load."""
    choices = (c for c in best.experiment.choices if c in report.explanations and c.family != best.choice.family)
    by_family = grouped((report.explanations[c] for c in choices if c.first.current), lambda each: each.choice.family)
    return [max(same, key=_speed) for same in by_family.values()]


def _split(report: Report, found: Explanation) -> Iterator[str]:
    answers, _ = report.loads[found.experiment]
    heaviest = [*answers.by_load.values()][-1]
    name = f" ({report.row_names[found.experiment]})" if len(report.answers) > 1 else ""
    if split := split_in_words(found):
        text = f"With {report.labels[found.choice]} at {load_of(found.experiment.anchor)}{name}, {split}"
        yield text if answers.refuted else f"{text} {end_of_gain(found, heaviest.rivals)}".rstrip()
