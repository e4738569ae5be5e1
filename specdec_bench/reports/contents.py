"""What a report says, in any format: the answer, and the figures behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from specdec_bench.analysis import advice
from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Choice, Experiment, grouped
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.jobs import parsed
from specdec_bench.analysis.labels import load_of
from specdec_bench.analysis.study import Study
from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table
from specdec_bench.results.tunings import Tuning

_SIDE_BY_SIDE = 3
_MEANS = {
    "acceptance_length": ("accept.\nlength", "{:.2f}"),
    "tokens_per_step": ("tokens\n/step", "{:.2f}"),
    "ttft_ms_p50": ("TTFT ms\nmedian", "{:,.0f}"),
    "tpot_ms_p50": ("TPOT ms\nmedian", "{:,.2f}"),
    "output_tokens_per_s": ("output\ntokens/s", "{:,.1f}"),
}


@dataclass(frozen=True)
class Report:
    folders: Sequence[str]
    study: Study
    goal: Goal
    answers: Sequence[Answers]
    timings: pd.DataFrame
    tunings: Sequence[Tuning] = ()

    @property
    def measured(self) -> list[Experiment]:
        return [each for each in self.study.experiments if any(job.done for job in each.jobs)]


def answer(report: Report) -> Iterator[Block]:
    for answers in report.answers:
        shown = {each: found for each, found in answers.by_load.items() if any(job.done for job in each.jobs)}
        if shown:
            yield Heading(answers.sweep.title, 3)
        for experiment, found in shown.items():
            yield Line(f"{load_of(experiment.anchor)}: {advice.verdict(found)}", "good" if found.winner else "doubt")
            if cautions := list(advice.cautions(report.study, found)):
                yield Items(cautions)
            if setting := answers.settings.get(experiment):
                yield Code(setting)
        if answers.schedule_setting:
            yield Line("One setting for all these loads, with a draft length for each batch size:")
            yield Code(answers.schedule_setting)
    if not report.measured:
        yield Line("No job has a result.")
    for tuning in report.tunings:
        yield Line(tuning.summary, "strong")
        if tuning.notes:
            yield Items(tuning.notes)
    if basis := _basis(report):
        yield Line(basis, "faint")


def _basis(report: Report) -> str | None:
    found = [speedups for _, choice in report.study.choices() if (speedups := report.study.speedups(choice)).prompts]
    if not found:
        return None
    if all(each.covers_launches for each in found):
        return "Brackets are 95% intervals over prompts and launches."
    where = "Where there is one repeat" if any(each.covers_launches for each in found) else "With one repeat"
    cause = f"{where} they leave out the variation between launches, which can reach 10%"
    return f"Brackets are 95% intervals over prompts. {cause}. Set 'repeats: 3' to include it."


def figures(study: Study, experiment: Experiment) -> Iterator[Block]:
    yield Heading(experiment.title, 3)
    titles = ["per-user\nspeed-up", "throughput\nspeed-up", *(title for title, _ in _MEANS.values())]
    yield Table(["method,\ndraft length"], titles, [_main_row(study, choice) for choice in experiment.choices])
    if theirs := [
        (c.label, own) for c in experiment.choices if (own := parsed(c.first["origin_figures"]).get("Average_AL"))
    ]:
        yield Items([f"{name}: NVIDIA's Average_AL, in tokens per chunk, is {value:.2f}." for name, value in theirs])
    drafting = [choice for choice in experiment.choices if choice.draft_length and choice.done]
    if drafting:
        yield _details(study, drafting)
    if remarks := list(_remarks(drafting)):
        yield Items(remarks)
    for start in range(0, len(drafting), _SIDE_BY_SIDE):
        yield from _categories(study, drafting[start : start + _SIDE_BY_SIDE])


def _main_row(study: Study, choice: Choice) -> list[str]:
    if not choice.done:
        return [choice.label, choice.first["status"]]
    estimates = study.speedups(choice).estimates
    ratios = [advice.times(estimates.get(name)) if choice.draft_length else "" for name in ("decode", "throughput")]
    return [choice.label, *ratios, *(_figure(form, choice.mean(column)) for column, (_, form) in _MEANS.items())]


def _details(study: Study, choices: Sequence[Choice]) -> Table:
    ratios = {"ttft": "TTFT\nspeed-up", "energy": "tokens per\njoule"}
    ratios = {
        name: title for name, title in ratios.items() if any(name in study.speedups(c).estimates for c in choices)
    }
    rows = [
        [
            choice.label,
            " ".join(f"{share:.0%}" for share in choice.by_position) or "–",
            _figure("{:.0%}", choice.mean("acceptance_rate")),
            *(advice.times(study.speedups(choice).estimates.get(name)) for name in ratios),
            choice.parity or "–",
        ]
        for choice in choices
    ]
    return Table(
        ["", "verify steps that accept\ndraft token 1, 2, …"], ["accept.\nrate", *ratios.values(), "parity"], rows
    )


def _remarks(choices: Sequence[Choice]) -> Iterator[str]:
    for choice in choices:
        for note in dict.fromkeys(choice.notes.values()):
            yield f"{choice.label} has no speed-up{' in one repeat' if choice.baselines else ''}: {note}."

    def parity(choice: Choice) -> str | None:
        worst = next(job for job in choice.jobs if job["parity"] == choice.parity)
        return parsed(worst["parity_detail"]).get("summary")

    for summary, same in grouped(choices, parity).items():
        if summary:
            yield f"Parity of {', '.join(choice.label for choice in same)}: {summary}."


def _categories(study: Study, choices: Sequence[Choice]) -> Iterator[Table]:
    lengths = [study.acceptance_by_category(choice) for choice in choices]
    speedups = [study.speedups_by_category(choice) for choice in choices]
    names = sorted(set[str]().union(*lengths, *speedups))
    if len(names) < 2:
        return

    def cell(name: str, index: int) -> str:
        estimate = speedups[index][name].estimates.get("decode") if name in speedups[index] else None
        return f"{_figure('{:.2f}', lengths[index].get(name))} / {advice.times(estimate)}"

    rows = [[name, *(cell(name, index) for index in range(len(choices)))] for name in names]
    yield Table(["accept. length\n/ per user"], [choice.label for choice in choices], rows)


def _figure(form: str, value: float | None) -> str:
    return "–" if value is None else form.format(value)
