"""The details of a report: each load's verdict, and the figures behind it."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.gpu_time import seconds_by_phase
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.variation import BASELINE_DEVIATION, SPECULATIVE_DEVIATION
from specdec_bench.grouping import grouped
from specdec_bench.reports import advice
from specdec_bench.reports.capacity import capacity_blocks, probes_table
from specdec_bench.reports.cautions import cautions
from specdec_bench.reports.document import TONES, Block, Code, Heading, Items, Line, Table
from specdec_bench.reports.explanations import bins_side_by_side, why_blocks
from specdec_bench.reports.labels import Labels, load_of
from specdec_bench.reports.problems import problems
from specdec_bench.reports.ranking import ranking_blocks
from specdec_bench.reports.report import Report
from specdec_bench.reports.verification import trial_problems, verification

_SIDE_BY_SIDE = 3
_MEANS = {
    "acceptance_length": ("accept.\nlength", "{:.2f}"),
    "tokens_per_step": ("tokens\n/step", "{:.2f}"),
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
    measured = report.measured
    for answers in report.answers:
        if found := list(verdicts(report, answers)):
            yield from (Heading(report.labels[answers.sweep], 3), *found)
        for experiment in measured_sweep(report, answers).experiments:
            yield from figures(report, experiment) if experiment in measured else []
    if not measured:
        yield Line("No job has a result.")
    yield from (*rankings(report), *faults(report), *time_spent(report))


def measured_sweep(report: Report, answers: Answers) -> LoadSweep:
    """Answers by capacity are those of a bracket, which stands for a list of loads."""
    return next((sweep for sweep, bracket in report.study.brackets.items() if bracket is answers.sweep), answers.sweep)


def verdicts(report: Report, answers: Answers) -> Iterator[Block]:
    for experiment, found in answers.by_load.items():
        if experiment in report.loads:
            verdict = advice.verdict(report.study, found, report.labels, answers)
            yield Line(f"{load_of(experiment.anchor)}: {verdict}", TONES[found.outcome])
            if notes := list(cautions(report.study, found, report.labels)):
                yield Items(notes)
            if setting := answers.settings.get(experiment):
                yield Code(setting)
    if best := answers.compromise:
        yield Line(advice.compromise(best, report.labels))
        yield from [Code(answers.compromise_setting)] if answers.compromise_setting else []
    for capacity in (each for each in report.capacities if each.sweep is measured_sweep(report, answers)):
        yield from capacity_blocks(capacity, report.labels)
    yield from verification(answers, report.labels)


def rankings(report: Report) -> Iterator[Block]:
    for ranking in report.contested:
        yield from ranking_blocks(ranking, report.labels, report.goal.gpu_price)


def faults(report: Report) -> Iterator[Block]:
    yield from problems(report.study.jobs, report.folders[0])
    yield from trial_problems(report.trials, report.answers)


def basis(report: Report) -> str | None:
    found = [speedups for _, choice in report.study.choices() if (speedups := report.study.speedups(choice)).prompts]
    if not found:
        return None
    covered = "Brackets are 95% intervals over prompts and launches."
    if not (assumed := [each for each in found if each.launch_variation == "default"]):
        return covered
    where = "Without repeats" if len(assumed) == len(found) else "Where nothing comparable has repeats"
    sizes = f"{SPECULATIVE_DEVIATION:.0%} with speculation and {BASELINE_DEVIATION:.0%} without"
    return f"{covered} {where}, launches are taken to vary by {sizes}. Repeats measure that."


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
    yield Heading(labels[experiment], 3)
    yield main_table(report, experiment)
    if experiment.is_search:
        return
    columns = {
        name: each for name, each in _SERVICE.items() if any(c.mean(name) is not None for c in experiment.choices)
    }
    if columns:
        rows = [
            [labels[c], *(_figure(form, c.mean(name)) for name, (_, form) in columns.items())]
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
    yield from why_blocks([report.explanations[c] for c in drafting if c in report.explanations], labels)
    yield from bins_side_by_side(experiment, labels, report.breakdowns)
    for start in range(0, len(drafting), _SIDE_BY_SIDE):
        yield from _categories(study, labels, drafting[start : start + _SIDE_BY_SIDE])


def _main_row(study: Study, labels: Labels, choice: Choice) -> list[str]:
    if not choice.done:
        return [labels[choice], str(choice.first.status)]
    estimates = study.speedups(choice).estimates
    ratios = [advice.times(estimates.get(name)) if choice.draft_length else "" for name in ("decode", "throughput")]
    ratios[1] = "offered load" if study.speedups(choice).keeps_up else ratios[1]
    return [labels[choice], *ratios, *(_figure(form, choice.mean(column)) for column, (_, form) in _MEANS.items())]


def _details(study: Study, labels: Labels, choices: Sequence[Choice]) -> Table:
    ratios = {"ttft": "TTFT\nspeed-up", "energy": "tokens per\njoule"}
    measured = {name for choice in choices for name in study.speedups(choice).estimates}
    ratios = {name: title for name, title in ratios.items() if name in measured}
    rows = [
        [
            labels[choice],
            " ".join(f"{share:.0%}" for share in choice.by_position) or "–",
            _figure("{:.0%}", choice.mean("acceptance_rate")),
            *(advice.times(study.speedups(choice).estimates.get(name)) for name in ratios),
            choice.parity or "–",
        ]
        for choice in choices
    ]
    titles = ["accept.\nrate", *ratios.values(), "parity"]
    return Table(["", "verify steps that accept\ndraft token 1, 2, …"], titles, rows)


def _remarks(labels: Labels, choices: Sequence[Choice]) -> Iterator[str]:
    for choice in choices:
        for note in dict.fromkeys(advice.why_unpaired(choice, job) for job in choice.unpaired):
            yield f"{labels[choice]} has no speed-up{' in one repeat' if choice.baselines else ''}: {note}."

    def parity(choice: Choice) -> str | None:
        worst = next(job for job in choice.jobs if job.parity == choice.parity)
        return worst.parity_detail.summary if worst.parity_detail else None

    for summary, same in grouped(choices, parity).items():
        if summary:
            yield f"Parity of {labels.listed(same)}: {summary}."


def _categories(study: Study, labels: Labels, choices: Sequence[Choice]) -> Iterator[Table]:
    lengths = [study.acceptance_by_category(choice) for choice in choices]
    speedups = [study.speedups_by_category(choice) for choice in choices]
    names = sorted(set[str]().union(*lengths, *speedups))
    if len(names) < 2:
        return

    def cell(name: str, index: int) -> str:
        estimate = speedups[index][name].estimates.get("decode") if name in speedups[index] else None
        return f"{_figure('{:.2f}', lengths[index].get(name))} / {advice.times(estimate)}"

    rows = [[name, *(cell(name, index) for index in range(len(choices)))] for name in names]
    yield Table(["accept. length\n/ per user"], [labels[choice] for choice in choices], rows)


def _figure(form: str, value: float | None) -> str:
    return "–" if value is None else form.format(value)
