"""The details of a report: each load's verdict, and the figures behind it."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.gpu_time import seconds_by_phase
from specdec_bench.analysis.quality import quality_of
from specdec_bench.analysis.stats.noise import WITHOUT_EVIDENCE
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import TONES, Block, Code, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.notes import in_words, why_unpaired
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections import lasting
from specdec_bench.reports.sections.capacity import capacity_blocks, probes_table
from specdec_bench.reports.sections.explanations import bins_side_by_side, why_blocks
from specdec_bench.reports.sections.problems import problems
from specdec_bench.reports.sections.ranking import ranking_blocks
from specdec_bench.reports.sections.verification import trial_problems, verification_blocks
from specdec_bench.reports.text import figure, times
from specdec_bench.reports.verdict import compromise_in_words, verdict_in_words

_SIDE_BY_SIDE = 3
_MEANS = {
    "acceptance_length": ("accept.\nlength", "{:.2f}"),
    "tokens_per_step": ("tokens\nper step", "{:.2f}"),
    "ttft_ms_p50": ("TTFT ms\nmedian", "{:,.0f}"),
    "tpot_ms_p50": ("TPOT ms\nmedian", "{:,.2f}"),
    "output_tokens_per_s": ("output\ntokens/s", "{:,.1f}"),
}
_SERVICE = {
    "cache_hit_rate": ("cache\nhits", "{:.1%}"),
    "valid_json_share": ("valid\nJSON", "{:.1%}"),
    "valid_tool_call_share": ("valid\ntool call", "{:.1%}"),
    "attainment": ("within\nlimits", "{:.1%}"),
    "goodput_requests_per_s": ("goodput,\nrequests/s", "{:,.2f}"),
    "request_rate_reached": ("requests/s\nreached", "{:,.2f}"),
    "send_lag_ms_p99": ("sent late by,\nms, p99", "{:,.1f}"),
}


def whole(report: Report) -> Iterator[Block]:
    measured = report.answers.measured
    for deployment in report.answers.deployments:
        if found := list(verdicts(report, deployment)):
            yield from (Heading(report.labels[deployment.sweep]), *found)
        for experiment in deployment.measured_sweep.experiments:
            yield from figures(report, experiment) if experiment in measured else []
    if not measured:
        yield Line("No job has a result.")
    yield from (*lasting.contexts(report, briefly=False), *rankings(report), *faults(report), *time_spent(report))


def verdicts(report: Report, deployment: Deployment) -> Iterator[Block]:
    labels = report.labels
    for load in filter(None, map(report.answers.loads.get, deployment.verdicts)):
        yield Line(f"{load.experiment.load}: {verdict_in_words(load, labels)}", TONES[load.verdict.outcome])
        yield from [Items([in_words(note, labels) for note in load.cautions])] if load.cautions else []
        yield from [Code(load.setting)] if load.setting else []
    if best := deployment.compromise:
        yield Line(compromise_in_words(best, labels))
        yield from [Code(deployment.compromise_setting)] if deployment.compromise_setting else []
    for capacity in (each for each in report.answers.capacities if each.sweep is deployment.measured_sweep):
        yield from capacity_blocks(capacity, labels)
    yield from verification_blocks(deployment, labels)


def rankings(report: Report) -> Iterator[Block]:
    for ranking in report.answers.contested:
        yield from ranking_blocks(ranking, report.labels)


def faults(report: Report) -> Iterator[Block]:
    yield from map(Line, small_caches(report))
    yield from problems(report.study.jobs, report.folders[0], cells=report.study.cells)
    yield from trial_problems(report.answers)


def small_caches(report: Report) -> Iterator[str]:
    done = [job for job in report.study.jobs if job.current and job.done]
    if shared := {job.launch_id for job in done if job.engines_on_gpu}:
        launches = f"{len(shared):,} of {len({job.launch_id for job in done}):,} launches"
        unseen = "Their memory use was not measured, and their steps can be a few percent shorter than a deployment's"
        remedy = "'verify' runs a setting as it is deployed"
        yield f"{launches} had small KV caches, so that they could start side by side. {unseen}. {remedy}."


def basis(report: Report) -> str | None:
    found = [
        speedups for _, choice in report.study.choices() if (speedups := report.study.compare.speedups(choice)).prompts
    ]
    if not found:
        return None
    covered = "Brackets are 95% confidence intervals."
    if any(load.verdict.speculates and len(load.verdict.rivals) > 1 for load in report.answers.loads.values()):
        covered += " A winner's is widened, because it was picked from several."
    if not any(each.launch_variation == "default" for each in found):
        return covered
    sizes = f"{WITHOUT_EVIDENCE[True]:.0%} with speculation and {WITHOUT_EVIDENCE[False]:.0%} without"
    return f"{covered} Launches that were not repeated are assumed to vary by {sizes}."


def time_spent(report: Report) -> Iterator[Block]:
    phases = seconds_by_phase(report.study.jobs)
    if not (total_s := sum(phases.values())):
        return
    shares = {"measuring": 0.0} | {phase: seconds / total_s for phase, seconds in phases.items()}
    spent = ", ".join(
        f"{share:.0%} {phase}" for phase, share in shares.items() if share >= 0.005 or phase == "measuring"
    )
    took = f"{total_s:.0f} s" if total_s < 120 else f"{total_s / 60:,.0f} min"
    yield Line(f"The launches took {took}: {spent}.", "faint")


def main_table(report: Report, experiment: Experiment) -> Table:
    if experiment.is_search:
        return probes_table(experiment, report.labels)
    titles = ["per-user\nspeed-up", "throughput\nspeed-up", *(title for title, _ in _MEANS.values())]
    rows = [_main_row(report.study, report.labels, choice) for choice in experiment.choices]
    return Table(["method,\ndraft length"], titles, rows)


def figures(report: Report, experiment: Experiment) -> Iterator[Block]:
    study, labels = report.study, report.labels
    yield Heading(labels[experiment])
    yield main_table(report, experiment)
    if experiment.is_search:
        return
    if early := [job for choice in experiment.choices for job in choice.done if job.acceptance_from]:
        counts = ", ".join(f"{labels[c]} on {c.mean('requests'):,.0f}" for c in experiment.choices if c.done)
        borrowed = "Acceptance was measured at a higher load. " if any(job.draft_length for job in early) else ""
        yield Line(f"{borrowed}These latencies come from few requests: {counts}.", "faint")
    columns = {
        name: each for name, each in _SERVICE.items() if any(c.mean(name) is not None for c in experiment.choices)
    }
    if columns:
        rows = [
            [labels[c], *(figure(form, c.mean(name)) for name, (_, form) in columns.items())]
            for c in experiment.choices
            if c.done
        ]
        yield Table([""], [title for title, _ in columns.values()], rows)
    averages = [(labels[c], (c.first.origin_figures or {}).get("Average_AL")) for c in experiment.choices]
    if theirs := [(name, value) for name, value in averages if value]:
        yield Items([f"{name}: NVIDIA's Average_AL, in tokens per chunk, is {value:.2f}." for name, value in theirs])
    drafting = [choice for choice in experiment.choices if choice.draft_length and choice.done]
    if drafting:
        yield _details(study, labels, drafting)
    if remarks := list(_remarks(labels, drafting)):
        yield Items(remarks)
    yield from why_blocks(
        [report.answers.explanations[c] for c in drafting if c in report.answers.explanations], labels
    )
    yield from (*lasting.by_acceptance(report, experiment), *lasting.soaks(report, [experiment], briefly=False))
    yield from bins_side_by_side(experiment, labels, report.answers.breakdowns)
    for start in range(0, len(drafting), _SIDE_BY_SIDE):
        yield from _categories(study, labels, drafting[start : start + _SIDE_BY_SIDE])


def _main_row(study: Study, labels: Labels, choice: Choice) -> list[str]:
    if not choice.done:
        return [labels[choice], str(choice.first.status)]
    found = study.compare.speedups(choice)
    ratios = ["" if choice.is_baseline else times(found.estimates.get(name)) for name in ("decode", "throughput")]
    ratios[1] = "offered load" if found.keeps_up else ratios[1]
    return [labels[choice], *ratios, *(figure(form, choice.mean(column)) for column, (_, form) in _MEANS.items())]


def _details(study: Study, labels: Labels, choices: Sequence[Choice]) -> Table:
    ratios = {"ttft": "TTFT\nspeed-up", "energy": "tokens per\njoule"}
    measured = {name for choice in choices for name in study.compare.speedups(choice).estimates}
    ratios = {name: title for name, title in ratios.items() if name in measured}
    rows = [
        [
            labels[choice],
            " ".join(f"{share:.0%}" for share in choice.by_position) or "–",
            figure("{:.0%}", choice.mean("acceptance_rate")),
            *(times(study.compare.speedups(choice).estimates.get(name)) for name in ratios),
            choice.parity or "–",
        ]
        for choice in choices
    ]
    titles = ["accept.\nrate", *ratios.values(), "parity"]
    return Table(["", "verify steps that accept\ndraft token 1, 2, …"], titles, rows)


def _remarks(labels: Labels, choices: Sequence[Choice]) -> Iterator[str]:
    for choice in choices:
        for note in dict.fromkeys(why_unpaired(*each) for each in choice.unpaired.items()):
            yield f"{labels[choice]} has no speed-up{' in one repeat' if choice.baselines else ''}: {note}."

    checked = [choice for choice in choices if any(job.parity_detail for job in choice.jobs)]
    for summary, same in grouped(checked, lambda choice: quality_of(choice).summary).items():
        if summary:
            yield f"Parity of {labels.listed(same)}: {summary}."


def _categories(study: Study, labels: Labels, choices: Sequence[Choice]) -> Iterator[Table]:
    lengths = [study.acceptance_by_category(choice) for choice in choices]
    speedups = [study.compare.speedups_by_category(choice) for choice in choices]
    names = sorted(set[str]().union(*lengths, *speedups))
    if len(names) < 2:
        return

    def cell(name: str, index: int) -> str:
        estimate = speedups[index][name].estimates.get("decode") if name in speedups[index] else None
        return f"{figure('{:.2f}', lengths[index].get(name))} / {times(estimate)}"

    rows = [[name, *(cell(name, index) for index in range(len(choices)))] for name in names]
    yield Table(["acceptance length\n/ per-user speed-up"], [labels[choice] for choice in choices], rows)
