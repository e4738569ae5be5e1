"""What a report says, in any format: the answer, and the figures behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from specdec_bench.analysis.answers import Answers, judged_sweeps
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.gpu_time import seconds_by_phase
from specdec_bench.analysis.ranking import Ranking, find_rankings
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.variation import BASELINE_DEVIATION, SPECULATIVE_DEVIATION
from specdec_bench.analysis.verified import StoredTrials
from specdec_bench.grouping import grouped
from specdec_bench.reports import advice
from specdec_bench.reports.capacity import CapacityAnswer, capacity_blocks, find_capacities, probes_table
from specdec_bench.reports.cautions import cautions
from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table, Tone
from specdec_bench.reports.labels import Labels, load_of
from specdec_bench.reports.problems import problems
from specdec_bench.reports.ranking import ranking_blocks
from specdec_bench.reports.rounds import spending
from specdec_bench.reports.verification import trial_problems, verification
from specdec_bench.results.tunings import Tuning

_SIDE_BY_SIDE = 3
_TONES: dict[str, Tone] = {"use": "good", "off": "settled", "undecided": "doubt", "no answer": "bad"}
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


@dataclass(frozen=True)
class Report:
    folders: Sequence[str]
    study: Study
    labels: Labels
    goal: Goal
    answers: Sequence[Answers]
    timings: pd.DataFrame
    tunings: Sequence[Tuning] = ()
    trials: Sequence[StoredTrials] = ()

    @property
    def measured(self) -> list[Experiment]:
        return [each for each in self.study.experiments if any(job.done or job.probes for job in each.jobs)]

    @cached_property
    def capacities(self) -> list[CapacityAnswer]:
        return find_capacities(self.study, self.goal)

    @cached_property
    def rankings(self) -> list[Ranking]:
        experiments = [each for sweep in judged_sweeps(self.study, self.goal) for each in sweep.experiments]
        return find_rankings(self.study, experiments, self.goal)


def answer(report: Report) -> Iterator[Block]:
    for answers in report.answers:
        shown = {each: found for each, found in answers.by_load.items() if any(job.done for job in each.jobs)}
        carried = [
            each for each in report.capacities if answers.sweep in (each.sweep, report.study.brackets.get(each.sweep))
        ]
        if shown or carried:
            yield Heading(report.labels[answers.sweep], 3)
        for experiment, found in shown.items():
            verdict = advice.verdict(report.study, found, report.labels, answers)
            yield Line(f"{load_of(experiment.anchor)}: {verdict}", _TONES[found.outcome])
            if notes := list(cautions(report.study, found, report.labels)):
                yield Items(notes)
            if setting := answers.settings.get(experiment):
                yield Code(setting)
        if best := answers.compromise:
            loss = f"By the estimates, it is at most {best.worst_loss:.0%} behind the best at any of them"
            yield Line(f"One setting for all these loads: {report.labels[best.choice]}. {loss}.")
        for capacity in carried:
            yield from capacity_blocks(capacity, report.labels)
        yield from verification(answers, report.labels)
    for ranking in report.rankings:
        yield from ranking_blocks(ranking, report.labels, report.goal.gpu_price)
    if not report.measured:
        yield Line("No job has a result.")
    for tuning in report.tunings:
        yield from spending(tuning)
    if basis := _basis(report):
        yield Line(basis, "faint")
    if spent := _time_spent(report):
        yield Line(spent, "faint")


def _basis(report: Report) -> str | None:
    found = [speedups for _, choice in report.study.choices() if (speedups := report.study.speedups(choice)).prompts]
    if not found:
        return None
    basis, assumed = (
        "Brackets are 95% intervals over prompts and launches.",
        [e for e in found if e.launch_variation == "default"],
    )
    if not assumed:
        return basis
    where = "Without repeats" if len(assumed) == len(found) else "Where nothing comparable has repeats"
    sizes = f"{SPECULATIVE_DEVIATION:.0%} with speculation and {BASELINE_DEVIATION:.0%} without"
    return f"{basis} {where}, launches are taken to vary by {sizes}. Repeats measure that."


def _time_spent(report: Report) -> str | None:
    phases = seconds_by_phase(report.study.jobs)
    if not (total_s := sum(phases.values())):
        return None
    shares = {"measuring": 0.0} | {phase: seconds / total_s for phase, seconds in phases.items()}
    spent = ", ".join(
        f"{share:.0%} {phase}" for phase, share in shares.items() if share >= 0.005 or phase == "measuring"
    )
    return f"The launches took {f'{total_s:.0f} s' if total_s < 120 else f'{total_s / 60:,.0f} min'}: {spent}."


def figures(report: Report, experiment: Experiment) -> Iterator[Block]:
    study, labels = report.study, report.labels
    yield Heading(labels[experiment], 3)
    if experiment.is_search:
        yield probes_table(experiment, labels)
        return
    titles = ["per-user\nspeed-up", "throughput\nspeed-up", *(title for title, _ in _MEANS.values())]
    yield Table(["method,\ndraft length"], titles, [_main_row(study, labels, choice) for choice in experiment.choices])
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


def outline(report: Report) -> Iterator[Block]:
    yield from answer(report)
    for experiment in report.measured:
        yield from figures(report, experiment)
    yield from problems(report.study.jobs, report.folders[0])
    yield from trial_problems(report.trials, report.answers)
    yield Line(f"Results: {', '.join(report.folders)}", "faint")
