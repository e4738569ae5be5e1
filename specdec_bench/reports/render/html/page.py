"""Put the page together: the answer, its chart, its caveats, more charts, and then the details, folded."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Code, Heading, Line, Table
from specdec_bench.reports.labels import has_run_at_all, shown
from specdec_bench.reports.render.html import charts, lasting
from specdec_bench.reports.render.html.answer import answer_charts
from specdec_bench.reports.render.html.blocks import template
from specdec_bench.reports.render.html.drawing import Chart
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections import details
from specdec_bench.reports.sections.lasting import contexts
from specdec_bench.reports.sections.summary import answer_and_caveats
from specdec_bench.reports.text import counted
from specdec_bench.results.limits import TIMING_COLUMNS, RequestTimes
from specdec_bench.results.records import JobRecord
from specdec_bench.results.schema import KEY
from specdec_bench.results.settings import Provenance

_FACTS = ("engine_version", "harness_version", "gpus", "driver_version", "cpu", "container", "model_revision")
# A chart takes a tenth of a second and 20 kB.
_MOST_SWEEPS_DRAWN, _MOST_LOADS_DRAWN = 24, 24
_MOST_IN_OVERVIEW = 4

Part = Block | list[Chart]


def page(report: Report) -> str:
    report = report.for_readers()
    by_workload = grouped(report.answers.contested, lambda each: each.entries[0].choice.first.workload).values()
    ranked = [charts.ranked_frontier(report, same) for same in by_workload]
    deployments = [each for each in report.answers.deployments if has_run_at_all(each.sweep)]
    by_sweep = {each.sweep: _of_sweep(report, each) for each in deployments[:_MOST_SWEEPS_DRAWN]}
    overview = [*ranked, *(by_sweep.pop(deployments[0].sweep) if len(by_sweep) == 1 else [])]
    if not overview:
        firsts = [(sweep, drawn.pop(0)) for sweep, drawn in [*by_sweep.items()][:_MOST_IN_OVERVIEW]]
        overview = [replace(c, caption=f"{report.row_names[sweep.experiments[0]]}: {c.caption}") for sweep, c in firsts]
    provenances = {job: job.provenance for job in report.study.jobs if job.provenance}
    sections = [
        *((report.labels[a.sweep], [*_of_loads(report, a, by_sweep.get(a.sweep, []))]) for a in deployments),
        ("By length of prompt", [*contexts(report, briefly=False)]),
        ("Rankings", [*details.rankings(report), *filter(None, [overview[_MOST_IN_OVERVIEW:]])]),
        ("Warnings and failures", [*details.faults(report)]),
        ("Provenance", [*details.time_spent(report), *_provenance(provenances)]),
    ]
    first = [each for each in answer_charts(report) if each.svg]
    if len(first) == 1 and len(deployments) == 1 and not ranked:
        if len(report.answers.loads) > 1:
            first.append(overview.pop(0))  # It shows the other draft lengths.
        elif deployments[0].measured_sweep.experiments[0].is_search:
            first.append(overview.pop(-2))  # It shows the probes.
    further = [*_lasting(report), *overview[:_MOST_IN_OVERVIEW]]
    if not first:  # A watch, or jobs without a baseline, have no speed-up to draw.
        first, further = further, []
    answer, caveats = answer_and_caveats(report)
    return template("page.html").render(
        title="Does the gain last?"
        if report.watched and not report.study.jobs
        else "Which draft length for speculative decoding?",
        answer=[*answer, first, *caveats],
        overview=[each for each in further if each.svg],
        sections=[(name, parts) for name, parts in sections if parts],
    )


def _lasting(report: Report) -> Iterator[Chart]:
    yield from lasting.of_watch(report.watched)
    by_drafter = grouped(report.answers.contexts, lambda each: (each.first.experiment, each.first.choice.family))
    for same in list(by_drafter.values())[:_MOST_IN_OVERVIEW]:
        yield from lasting.of_contexts(report, same)
    soaks = {
        each: [s for s in map(report.study.soak, each.drafting) if s and s.is_notable]
        for each in report.answers.measured
    }
    worst_first = sorted(
        filter(soaks.get, soaks), key=lambda e: not any(s.has_decayed or s.ends_slower for s in soaks[e])
    )
    for experiment in worst_first[: _MOST_IN_OVERVIEW // 2]:
        yield from lasting.of_soak(report, experiment)


def _of_sweep(report: Report, deployment: Deployment) -> list[Chart]:
    sweep = deployment.measured_sweep
    first = sweep.experiments[0]
    second = charts.probes(report, first) if first.is_search else charts.heat_map(report, sweep)
    return [*charts.speedups_by_length(report, deployment.sweep), second, charts.frontier(report, sweep)]


def _of_loads(report: Report, deployment: Deployment, drawn: list[Chart]) -> Iterator[Part]:
    yield from details.verdicts(report, deployment)
    yield from [drawn] if drawn else []
    measured = report.answers.measured
    own = [each for each in deployment.measured_sweep.experiments if each in measured]
    timings = report.study.requests.reindex(columns=[*KEY, *TIMING_COLUMNS])
    groups = timings[timings["job_id"].isin([job.job_id for each in own for job in each.jobs])].groupby(
        KEY, dropna=False
    )
    requests = {tuple(None if pd.isna(part) else part for part in key): RequestTimes.of(table) for key, table in groups}
    for experiment in own:
        yield from details.figures(report, experiment)
        if experiment in measured[:_MOST_LOADS_DRAWN] and not experiment.is_search:
            yield [
                charts.acceptance_by_position(report, experiment),
                charts.acceptance_by_category(report, experiment),
                *(charts.latencies(report, requests, experiment, figure) for figure in ("TPOT", "TTFT")),
                *lasting.of_soak(report, experiment),
            ]
    if own and own[-1] not in measured[:_MOST_LOADS_DRAWN]:
        yield Line(f"Only the first {_MOST_LOADS_DRAWN} of {len(measured):,} loads have their own charts.", "faint")


def _provenance(jobs: dict[JobRecord, Provenance]) -> Iterator[Block]:
    by_facts = grouped(jobs, lambda job: tuple(shown(getattr(jobs[job], key) or "") for key in _FACTS))
    for facts, group in by_facts.items():
        yield Heading(f"{group[0].model} on {group[0].engine}: {counted(len(group), 'job')}")
        rows = [[key.replace("_", " "), value] for key, value in zip(_FACTS, facts, strict=True) if value]
        times = sorted(filter(None, (jobs[job].finished_at for job in group)))
        rows += [["measured", f"{times[0]} to {times[-1]}"]] if times else []
        changes = dict.fromkeys(change for job in group for change in jobs[job].adjustments)
        yield Table(["", ""], [], rows + [["adjusted", change] for change in changes])
        launches = {
            (job.method, job.draft_length, str(job.settings.speculation.schedule)): jobs[job].command for job in group
        }
        yield from (Code(shlex.join(command)) for command in launches.values() if command)
