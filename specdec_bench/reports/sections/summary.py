"""The first screen of a report: what was run, the setting to deploy, each outcome, why, and what needs attention."""

import shlex
from collections.abc import Iterator

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.explain.causes import Explanation
from specdec_bench.analysis.explain.highlights import reasons, worth_splitting
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.ranking import Ranking
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.labels import has_run_at_all
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections import details, lasting
from specdec_bench.reports.sections.attention import attention, first_few, said_once
from specdec_bench.reports.sections.capacity import capacities_briefly
from specdec_bench.reports.sections.deployment import what_to_deploy
from specdec_bench.reports.sections.explanations import end_of_gain, split_in_words
from specdec_bench.reports.sections.outcomes import has_step_costs, marks_in_words, outcomes
from specdec_bench.reports.sections.quality import what_was_checked
from specdec_bench.reports.sections.ranking import rankings_briefly
from specdec_bench.reports.sections.spending import spending
from specdec_bench.reports.sections.verification import verification_blocks
from specdec_bench.reports.sections.watch import watch_blocks
from specdec_bench.reports.text import at_most, counted, limits_in_words
from specdec_bench.reports.verdict import gain_name
from specdec_bench.results.records import JobRecord

_MOST_NAMED, _MOST_REASONS = 3, 2


def outline(report: Report, with_details: bool = False) -> Iterator[Block]:
    report = report.for_readers()
    rest = list(details.whole(report)) if with_details and (report.study.jobs or not report.watched) else []
    yield from summary(report, with_attention=not with_details)
    yield from rest
    if with_details or not report.study.jobs:
        yield Line(f"Results: {', '.join(report.folders)}", "faint")
    else:
        command = shlex.join(["specdec-bench", "report", *report.folders, "--details"])
        yield Line(f"For the details, run: {command}", "faint", wraps=False)


def summary(report: Report, with_attention: bool = True) -> list[Block]:
    answer, caveats = answer_and_caveats(report, with_attention)
    return answer + caveats


def answer_and_caveats(report: Report, with_attention: bool = True) -> tuple[list[Block], list[Block]]:
    """A page puts its charts between the two. Making blocks adds letters to the key, so the key is made last."""
    watched = list(watch_blocks(report.watched)) if report.watched else []
    if report.watched and not report.study.jobs:
        return watched, []
    answer = [*watched, *_what_was_run(report), *_decision(report), *_outcomes(report)]
    caveats = [*_evidence(report), *(attention(report) if with_attention else [])]
    if legend := [*marks_in_words(report), *filter(None, [details.basis(report)])]:
        answer.append(Line(" ".join(legend), "faint"))
    if key := report.labels.key:
        answer.append(Table(["", "stands for"], [], [[letter, text] for text, letter in key.items()]))
    return answer, caveats


def _decision(report: Report) -> Iterator[Block]:
    yield from (*what_to_deploy(report), *_verifications(report, verified=True))
    yield from capacities_briefly(report.answers.capacities, report.labels, report.row_names)


def _verifications(report: Report, verified: bool) -> Iterator[Block]:
    """A verification belongs to the answer. A proposal to verify something is a caveat."""
    answers, labels = report.answers, report.labels
    deployments = [each for each in answers.deployments if has_run_at_all(each.sweep)]
    for each in deployments:
        is_shown = each.verifications.by_setup or each.verifications.outdated or len(deployments) <= _MOST_NAMED
        is_verified = bool(each.verifications.by_setup)
        if (
            is_shown
            and is_verified == verified
            and (blocks := [b for b in verification_blocks(each, labels) if isinstance(b, Line | Items)])
        ):
            yield from [Heading(labels[each.sweep]), *blocks] if len(deployments) > 1 else blocks


def _outcomes(report: Report) -> Iterator[Block]:
    yield from outcomes(report)
    # Without a baseline, the figures are the answer.
    alone = [each for each in report.answers.measured if not each.off]
    for experiment in alone[:_MOST_NAMED]:
        yield from (Heading(report.labels[experiment]), details.main_table(report, experiment))
        yield from lasting.by_acceptance(report, experiment)
    if len(alone) > _MOST_NAMED:
        yield Line(f"The details have {counted(len(alone) - _MOST_NAMED, 'more load')} without a baseline.", "faint")


def _evidence(report: Report) -> Iterator[Block]:
    answers, labels = report.answers, report.labels
    yield from rankings_briefly([*filter(_has_rivals, answers.contested)], labels)
    yield from lasting.contexts(report, briefly=True)
    yield from lasting.soaks(report, answers.measured, briefly=True)
    if not all(each.what_if and not each.parity for each in report.study.latest if each.draft_length and each.done):
        yield from what_was_checked(report.study, labels)
    yield from _verifications(report, verified=False)
    for tuning in answers.tunings:
        yield from spending(tuning)
    if texts := list(_why(report)):
        yield from (Heading("Why"), Items(texts))


def _has_rivals(ranking: Ranking) -> bool:
    """One drafter beside its own baseline is in the table of outcomes already."""
    drafting = {entry.choice.family for entry in ranking.entries if not entry.choice.is_baseline}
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
    if any(assumed := [load.verdict.what_if for load in report.answers.loads.values()]):
        start = "What-if: the timings are real, but" if all(assumed) else "In the rows marked 'what-if',"
        yield Line(f"{start} the drafter's acceptance was assumed. A worse one gains less.")
    yield from _stored_goals(report.answers)


def _stored_goals(answers: Answers) -> Iterator[Line]:
    def in_words(goal: Goal) -> str:
        limits = f", within {limits_in_words(None, goal.limits)}" if goal.limits else ""
        return f"{gain_name(goal)}{limits}" if goal.is_stored else ""

    found = grouped(answers.measured, lambda each: in_words(answers.goal_of(each)))
    for words, same in ((words, same) for words, same in found.items() if words):
        names = at_most(list(dict.fromkeys(str(each.anchor.name) for each in same)), _MOST_NAMED)
        lifts = ", or '--limit none' to lift the limits" if answers.goal_of(same[0]).limits else ""
        judged = "Settings are judged" if len(found) == 1 else f"{names}: settings are judged"
        yield Line(f"{judged} by {words}, as when the cell was run. Use --objective and --limit to change that{lifts}.")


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
    everything = report.answers.explanations
    bests = [everything[load.shown] for load in report.answers.loads.values() if load.shown in everything]
    for each in [] if has_step_costs(report) else worth_splitting(bests):
        yield from _split(report, each)
    yield from first_few(said_once(report, reasons(bests, everything)), _MOST_REASONS, "explanation")


def _split(report: Report, found: Explanation) -> Iterator[str]:
    deployment = report.answers.loads[found.experiment].deployment
    name = (
        f" ({report.row_names[found.experiment]})"
        if len({*map(report.row_names.get, report.answers.loads)}) > 1
        else ""
    )
    where = f" at {found.experiment.load}{name}" if len(report.answers.loads) > 1 else ""
    if split := split_in_words(found):
        text = f"With {report.labels[found.choice]}{where}, {split}"
        yield text if deployment.refuted else f"{text} {end_of_gain(found)}".rstrip()
