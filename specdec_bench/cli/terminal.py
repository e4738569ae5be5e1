"""Show a sweep in the terminal, for every command that runs one."""

import contextlib
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import typer

from specdec_bench.cli.exits import Status, status_of
from specdec_bench.reports.plan import show_findings, summary
from specdec_bench.reports.progress import showing_progress
from specdec_bench.reports.text import changes, console_for, counted, say
from specdec_bench.results.records import JobRecord
from specdec_bench.results.state import continuation_files
from specdec_bench.runners.board import Board
from specdec_bench.runners.protocol import Cancelled
from specdec_bench.sweeps.loop import Observer, Sweep

if TYPE_CHECKING:
    from specdec_bench.analysis.experiments import Choice


class Terminal(Observer):
    sweep: Sweep
    """The sweep is set when the first round is announced."""

    def __init__(self) -> None:
        self.console, self._announced = console_for(sys.stderr), False

    def notify(self, text: str = "", style: str | None = None) -> None:
        say(self.console, text, style)

    def watch(self, board: Board) -> contextlib.AbstractContextManager[object]:
        return showing_progress(self.console, board)

    def announce(self, sweep: Sweep) -> None:
        plan, state, self.sweep = sweep.plan, sweep.state, sweep
        first, self._announced = not self._announced, True
        if sweep.round.spent is not None:
            news = _round_news(sweep, sweep.round.spent)
        else:
            news = f"{summary(plan)}: {_counts(sweep)}." if first and len(sweep.asked) == len(plan.jobs) else ""
        if first:
            # Advice about a cell is of no use where none of its jobs can run.
            idle = (path for path, jobs in plan.cells.items() if all(job.job_id in plan.obstacles for job in jobs))
            places = tuple(f"{path}:" for path in idle)
            advice = (each for each in plan.findings if not f"{each.place}:".startswith(places))
            show_findings(self.console, [each for each in advice if each.level != "unavailable"])
        if news:
            self.notify(news)
        due = (job.job_id for launch in sweep.launches for job in launch.jobs)
        for change, count in Counter(changes(state.stale[job_id]) for job_id in due if job_id in state.stale).items():
            self.notify(f"Running {counted(count, 'job')} again, after a change of {change}.")
        if first and not sweep.options.rerun and sweep.again:
            self.notify(f"Running {counted(len(sweep.again), 'job')} again, since a running server may have changed.")
        if repeated := sweep.baselines.repeated:
            self.notify(
                f"Running {counted(len(repeated), 'baseline')} again, so that jobs and baselines run close in time."
            )
        if sweep.retired and first:
            retired = counted(len(sweep.retired), "earlier job")
            self.notify(f"A cell has changed, so the report leaves out {retired}. 'report --all' leaves none out.")

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as stop:
            if self._announced and self.sweep.runner.detaches and not isinstance(stop, Cancelled):
                self.notify(f"Detached: the jobs keep running. {self.how_to_follow()}")
            else:
                self.notify("Interrupted. Finished jobs are kept; run the same command again for the rest.")
            raise typer.Exit(Status.INTERRUPTED) from None

    def leave_if_detached(self) -> None:
        sweep, plan = self.sweep, self.sweep.plan
        if sweep.options.detach and (sweep.launches or sweep.state.in_flight):
            show_findings(self.console, [finding for finding in plan.findings if finding.level == "unavailable"])
            more = " A Slurm job plans each further round." if continuation_files(sweep.folder) else ""
            self.notify(f"Submitted.{more} {self.how_to_follow()}")
            refused = any("failed" in state.outcomes.values() for state in sweep.board.states)
            raise typer.Exit(Status.FAILED if refused else Status.UNAVAILABLE if plan.obstacles else Status.OK)
        self.notify()

    def how_to_follow(self) -> str:
        quoted = shlex.quote(str(self.sweep.folder))
        return f"Run again to follow them, or use:\n  specdec-bench status {quoted}\n  specdec-bench cancel {quoted}"

    def exit(self, jobs: list[JobRecord], choices: "Iterable[Choice]" = ()) -> typer.Exit:
        """Judge by the planned jobs, without those that are waived or that the sweep had no use for."""
        planned = {job.job_id for job in self.sweep.plan.jobs} - self.sweep.plan.waivers.keys()
        own = [job for job in jobs if job.job_id in planned]
        # A choice may fail parity in a later round, or only when its repeats are pooled.
        if any(each.parity == "fail" and not set(own).isdisjoint(each.jobs) for each in choices):
            return typer.Exit(Status.FAILED)
        if any(job.rerun_failed and job.job_id in self.sweep.baselines.launched for job in own):
            return typer.Exit(Status.FAILED)
        return typer.Exit(status_of(job for job in own if job.status != "pending" or job.job_id in self.sweep.asked))


def _round_news(sweep: Sweep, spent: int) -> str:
    if not sweep.launches:
        return ""
    lengths = sorted({launch.setup.speculation.draft_length or 0 for launch in sweep.launches} - {0})
    further = any(job.first_prompts_hash for launch in sweep.launches for job in launch.jobs)
    what = f"draft length {', '.join(map(str, lengths))} and a baseline{', on new prompts' if further else ''}"
    return f"Next round: {what}. It takes {counted(len(sweep.launches), 'launch')}; {spent:,} have run so far."


def _counts(sweep: Sweep) -> str:
    plan, due = sweep.plan, {job.job_id for launch in sweep.launches for job in launch.jobs}
    states = dict.fromkeys(plan.waivers, "waived") | dict.fromkeys(sweep.state.in_flight, "already submitted")
    states |= dict.fromkeys(plan.obstacles, "cannot run here") | dict.fromkeys(due, "to run")
    counts = Counter(states.get(job.job_id, "already done") for job in plan.jobs)
    order = ("to run", "already submitted", "already done", "waived", "cannot run here")
    return ", ".join(f"{counts[state]:,} {state}" for state in order if counts[state])
