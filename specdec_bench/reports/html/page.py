"""Put the page together."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import jinja2
import pandas as pd

from specdec_bench.analysis.metrics import KEY
from specdec_bench.grouping import grouped
from specdec_bench.reports import contents
from specdec_bench.reports.contents import Report
from specdec_bench.reports.document import Block, Code, Heading, Line, Table
from specdec_bench.reports.html import charts
from specdec_bench.reports.html.drawing import Chart
from specdec_bench.reports.labels import shown
from specdec_bench.reports.problems import problems
from specdec_bench.reports.text import counted, safe
from specdec_bench.reports.verification import trial_problems
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Provenance

_FACTS = ("engine_version", "harness_version", "gpus", "driver_version", "cpu", "container", "model_revision")
# A chart takes a tenth of a second and 20 kB.
_MOST_WITH_CHARTS = 40


def page(report: Report) -> str:
    environment = jinja2.Environment(autoescape=True, finalize=_text, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    answer = list(contents.answer(report))
    body = [(type(part).__name__, part) for part in _body(report)]
    return template.render(answer=[(type(block).__name__, block) for block in answer], body=body)


def _text(value: object) -> object:
    return value if hasattr(value, "__html__") else safe(value)


def _body(report: Report) -> Iterator[Block | list[Chart]]:
    study, measured = report.study, report.measured
    drawn = set(measured[:_MOST_WITH_CHARTS])
    contested = (each for each in report.rankings if len(each.entries) > 1)
    if by_workload := grouped(contested, lambda each: each.entries[0].choice.first.workload):
        yield from (Heading("All settings"), [charts.ranked_frontier(report, same) for same in by_workload.values()])
    for sweep in study.sweeps:
        if drawn.intersection(sweep.experiments):
            first, judged = (
                sweep.experiments[0],
                study.brackets.get(sweep, sweep) if report.goal.metric == "capacity" else sweep,
            )
            second = charts.probes(report, first) if first.is_search else charts.heat_map(report, sweep)
            yield Heading(report.labels[sweep])
            yield [charts.speedup_by_length(report, judged), second, charts.frontier(report, sweep)]
    if measured:
        yield Heading("Each load in detail")
    if len(drawn) < len(measured):
        yield Line(f"Only the first {len(drawn)} of {len(measured):,} have charts.", "faint")
    groups = report.timings.reindex(columns=[*KEY, "ttft_ms", "e2e_ms", "output_tokens"]).groupby(KEY, dropna=False)
    requests = {tuple(None if pd.isna(part) else part for part in key): table for key, table in groups}
    for experiment in measured:
        yield from contents.figures(report, experiment)
        if experiment in drawn and not experiment.is_search:
            yield [
                charts.acceptance_by_position(report, experiment),
                charts.acceptance_by_category(report, experiment),
                *(charts.latencies(report, requests, experiment, figure) for figure in ("TPOT", "TTFT")),
            ]
    if found := list(problems(study.jobs, report.folders[0])):
        yield from (Heading("Warnings and failures"), *found)
    yield from trial_problems(report.trials, report.answers)
    yield from _provenance({job: job.provenance for job in study.jobs if job.provenance})


def _provenance(jobs: dict[JobRecord, Provenance]) -> Iterator[Block]:
    if jobs:
        yield Heading("Provenance")
    by_facts = grouped(jobs, lambda job: tuple(shown(getattr(jobs[job], key) or "") for key in _FACTS))
    for facts, group in by_facts.items():
        yield Heading(f"{group[0].model} on {group[0].engine}: {counted(len(group), 'job')}", 3)
        rows = [[key.replace("_", " "), value] for key, value in zip(_FACTS, facts, strict=True) if value]
        times = sorted(filter(None, (jobs[job].finished_at for job in group)))
        rows += [["measured", f"{times[0]} to {times[-1]}"]] if times else []
        changes = dict.fromkeys(change for job in group for change in jobs[job].adjustments)
        yield Table(["", ""], [], rows + [["adjusted", change] for change in changes])
        launches = {
            (job.method, job.draft_length, str(job.settings.speculation.schedule)): jobs[job].command for job in group
        }
        yield from (Code(shlex.join(command)) for command in launches.values() if command)
