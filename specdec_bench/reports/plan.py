"""A plan, for the terminal."""

import math
import shlex
from collections.abc import Iterable

from rich.console import Console

from specdec_bench.analysis.goals import Budget
from specdec_bench.planning.model import Finding, Job, Launch, Plan
from specdec_bench.reports.text import counted, say, table

_STYLES = {"warn": "yellow", "adjust": "cyan", "unavailable": "yellow", "waived": "cyan"}
_WORDS = {"warn": "warning", "adjust": "adjusted", "unavailable": "cannot run here", "waived": "waived"}


def show_plan(console: Console, plan: Plan) -> None:
    say(console, summary(plan), "bold")
    for launch in plan.launches:
        say(console)
        _show_launch(console, launch)
    if plan.findings:
        say(console)
        show_findings(console, plan.findings)


def summary(plan: Plan) -> str:
    baselines = sum(not job.setup.speculation.enabled for job in plan.jobs)
    jobs = f"{counted(len(plan.jobs) - baselines, 'job')} and {counted(baselines, 'baseline')}"
    return f"{jobs} in {counted(len(plan.launches), 'launch')}"


def budget_line(budget: Budget, is_default: bool) -> str:
    until = f"until each load is decided, or {budget_words(budget)} are spent in all"
    until += " (the default --budget)" if is_default else ""
    longer = " A round with further prompts takes longer: a --budget such as 2.5h bounds the time."
    return f"With 'repeats: auto', this is the first round. More follow {until}.{longer * (budget.launches < math.inf)}"


def budget_words(budget: Budget) -> str:
    return counted(int(budget.launches), "launch") if budget.launches < math.inf else f"{budget.gpu_hours:g} GPU-hours"


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        say(console, f"{finding.place}: {_WORDS[finding.level]}: {finding.message}", _STYLES[finding.level])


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
