"""A plan, for the terminal."""

import math
import shlex
from collections.abc import Iterable, Sequence

from rich.console import Console

from specdec_bench.analysis.goals import Budget
from specdec_bench.grouping import grouped
from specdec_bench.planning.model import Finding, Job, Launch, Plan, further_axes
from specdec_bench.reports.text import at_most, counted, paragraph, say, table
from specdec_bench.reports.understood import sample_request, understood

_MOST_LAUNCHES, _MOST_JOBS, _MOST_LABELS = 4, 24, 6
_STYLES = {"warn": "yellow", "adjust": "cyan", "unavailable": "yellow", "waived": "cyan"}
_WORDS = {"warn": "warning", "adjust": "note", "unavailable": "cannot run here", "waived": "waived"}


def show_plan(console: Console, plan: Plan, details: bool = False) -> None:
    blocked = sum(job.job_id in plan.obstacles for job in plan.jobs)
    can_run = "None of them can run here." if blocked == len(plan.jobs) else f"{blocked:,} of them cannot run here."
    say(console, f"{summary(plan)}. {can_run}" if blocked else summary(plan), "bold")
    planned = {job.job_id for job in plan.jobs}
    for path, jobs in plan.cells.items():
        if own := [job for job in jobs if job.job_id in planned]:
            paragraph(console, f"{path}: {_cell_in_words(plan, own)}")
    _show_prompts(console, plan, details)
    if plan.findings:
        say(console)
        show_findings(console, sorted(plan.findings, key=lambda finding: finding.level != "unavailable"))
    if not details and (len(plan.launches) > _MOST_LAUNCHES or len(plan.jobs) > _MOST_JOBS):
        say(console, "\nAdd --details to see every job and command.", "dim")
        return
    for launch in plan.launches:
        say(console)
        _show_launch(console, launch)


def _show_prompts(console: Console, plan: Plan, details: bool) -> None:
    jobs = {(job.prompts_hash, job.load.speed): job for job in plan.jobs if job.job_id in plan.origins}.values()
    read = [(job, prompts) for job in jobs if (prompts := plan.prompts_of(job)).source.files]
    samples: set[str | None] = {None}
    for same in grouped(read, lambda each: (each[0].workload.name, each[1].source.files)).values():
        lines = [list(understood(job, prompts)) for job, prompts in same]
        say(console, f"\n{same[0][0].workload.name} is read as follows:", "bold")
        # Loads differ in how much they take, and in little else.
        for line in dict.fromkeys([*(each[0] for each in lines[: None if details else _MOST_LAUNCHES]), *lines[0][1:]]):
            paragraph(console, line)
        if (sample := sample_request(*same[0])) not in samples:
            samples.add(sample)
            paragraph(console, str(sample))


def _cell_in_words(plan: Plan, jobs: Sequence[Job]) -> str:
    """What the plan's first line says already is left out."""
    setups = [job.setup for job in jobs]
    engines = at_most(list(dict.fromkeys(f"{each.model} on {each.engine.name}" for each in setups)), 2)
    drafting = grouped((each.speculation for each in setups if each.speculation.enabled), lambda each: each.method)
    lengths = {method: sorted({each.draft_length or 0 for each in same}) for method, same in drafting.items()}
    parts = [engines, *(f"{method} {', '.join(map(str, each))}" for method, each in lengths.items())]
    axes = further_axes(jobs).items()
    parts += [f"{axis} {at_most(labels, _MOST_LABELS)}" for axis, labels in axes if len(labels) > 1]
    parts += [_size(jobs)] if len(jobs) < len(plan.jobs) else []
    if gpus := max(0 if each.url else each.gpus for each in setups):
        parts.append(f"up to {gpus} GPUs per launch" if gpus > 1 else "1 GPU per launch")
    stopped = sum(job.job_id in plan.obstacles for job in jobs)
    if stopped and len(jobs) < len(plan.jobs) and any(job.job_id not in plan.obstacles for job in plan.jobs):
        parts.append(f"{stopped:,} cannot run here")
    return "; ".join(parts) + "."


def summary(plan: Plan) -> str:
    return _size(plan.jobs)


def _size(jobs: Sequence[Job]) -> str:
    baselines = sum(
        not job.setup.speculation.enabled or job.setup.url == (job.setup.engine.baseline_url or "") for job in jobs
    )
    launches, servers = {job.launch_id for job in jobs if not job.setup.url}, {job.setup.url for job in jobs} - {None}
    where = [f"in {counted(len(launches), 'launch')}"] if launches else []
    where += [f"on {counted(len(servers), 'running server')}"] if servers else []
    including = f", including {counted(baselines, 'baseline')}," if baselines else ""
    return f"{counted(len(jobs), 'job')}{including} {' and '.join(where)}"


def budget_line(budget: Budget, is_default: bool) -> str:
    until = f"until each load is decided, or {budget_words(budget)} are spent in all"
    until += " (the default --budget)" if is_default else ""
    if budget.launches < math.inf:
        until += ". Later rounds may use more prompts and take longer. To limit the time, give a --budget such as 2.5h"
    return f"With 'repeats: auto', this is the first round. More follow {until}."


def budget_words(budget: Budget) -> str:
    return counted(int(budget.launches), "launch") if budget.launches < math.inf else f"{budget.gpu_hours:g} GPU-hours"


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    """What stops several cells is said once."""
    for first, *more in grouped(
        findings, lambda each: each.message if each.level == "unavailable" else id(each)
    ).values():
        place = at_most([each.place for each in (first, *more)], 1)
        say(console, f"{place}: {_WORDS[first.level]}: {first.message}", _STYLES[first.level])


def _load(job: Job) -> str:
    load, (lowest, highest) = job.load, job.workload.search_range
    lasting = f" of {load.duration_s:g} s" if load.duration_s else ""
    if load.searched:
        return f"{load} from {lowest:g} to {highest:g}, in up to {job.workload.search_probes} probes{lasting}"
    return f"{load}{lasting.replace(' of ', ' for ')}"


def _show_launch(console: Console, launch: Launch) -> None:
    setup, invocations = launch.setup, launch.preview()
    device = counted(setup.gpus, "GPU") if setup.gpus else "CPU"
    where = f"at {setup.url}" if setup.url else f"on {device}"
    where += f" in {launch.site.nodes} nodes" if launch.site.nodes > 1 else ""
    assumed = ", ".join(filter(None, [launch.assumed.version, launch.assumed.gpu]))
    where += f" (assuming {assumed})" if assumed else ""
    say(console, f"Launch {launch.launch_id}: {launch.label}, {where}", "bold")
    for invocation in filter(lambda each: each.command, invocations):
        variables = [f"{name}={shlex.quote(value)}" for name, value in invocation.env.items()]
        say(console, " ".join(["$", *variables, shlex.join(invocation.command)]), "dim")
    for name, text in invocations[0].files.items():
        say(console, f"{name}:\n{text}", "dim")
    rows = [
        (job.job_id, job.name, job.workload.name, _load(job), len(launch.prompts[job.prompts_hash]) or "?")
        for job in launch.jobs
    ]
    console.print(table(["job", "name", "workload", "load"], ["conversations"], rows))
