"""Results in each format of report."""

from collections.abc import Iterable, Iterator

from specdec_bench.analysis.goals import Goal
from specdec_bench.api.results import Results
from specdec_bench.reports import data, tables
from specdec_bench.reports.capacity_table import capacity_table
from specdec_bench.reports.markdown import markdown
from specdec_bench.reports.ranking import ranking_table
from specdec_bench.reports.summary import outline
from specdec_bench.results.records import JobRecord


def rendered(results: Results, goal: Goal, form: str, details: bool = False) -> str:
    report = results.report(goal)
    if form == "csv":
        answers = [answer for each in report.answers for answer in each.by_load.values()]
        outcomes = {job: answer.outcome for answer in answers for job in _rows_of(answer.experiment.jobs)}
        chosen = {job for answer in answers if answer.winner for job in _rows_of(answer.winner.jobs)}
        jobs = results.jobs.assign(outcome=[outcomes.get(job, "") for job in results.records])
        jobs["recommended"] = [job in chosen for job in results.records]
        judged = {
            load: tables.verification_columns(each, load) | tables.doubt_columns(report.study, answer)
            for each in report.answers
            for load, answer in each.by_load.items()
        }
        of_job = {job: columns for load, columns in judged.items() for job in _rows_of(load.jobs)}
        for column in ("verification", "schedule_verification", *tables.DOUBT_COLUMNS):
            jobs[column] = [of_job.get(job, {}).get(column) for job in results.records]
        return data.as_csv(jobs, results.speedups())
    if form == "json":
        recommendations = tables.recommendations(report.study, report.labels, report.answers)
        found = {"jobs": results.jobs, "speedups": results.speedups(), "recommendations": recommendations}
        found["verification"] = tables.verifications(report.labels, report.answers)
        found["explanations"] = results.explain()
        found["capacity"] = capacity_table(report.capacities, report.labels)
        return data.as_json(found | {"ranking": ranking_table(report.rankings, report.labels, goal.gpu_price)})
    if form == "markdown":
        return markdown(outline(report, details))
    from specdec_bench.reports.html.page import page  # Matplotlib takes half a second to import.

    return page(report)


def _rows_of(jobs: Iterable[JobRecord]) -> Iterator[JobRecord]:
    return (row for job in jobs for row in job.probes or [job])
