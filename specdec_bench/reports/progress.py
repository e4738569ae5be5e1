"""Progress of a run: a line for each event, and on a terminal a live bar below them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from specdec_bench.measure.progress import Progress
from specdec_bench.planning.model import Launch
from specdec_bench.reports.text import load_label, safe, say

_PLAIN_EVERY_S = 15


@contextmanager
def showing_progress(console: Console, launches: Sequence[Launch]) -> Iterator[Callable[[Progress], None]]:
    numbered = {launch.launch_id: (number, launch) for number, launch in enumerate(launches, start=1)}
    jobs = {job.job_id: job for launch in launches for job in launch.jobs}
    turns = {key: sum(len(c.turns) for c in prompts) for launch in launches for key, prompts in launch.prompts.items()}
    live = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,  # The engine may share these cores.
        disable=not console.is_terminal,
    )
    task: bars.TaskID | None = None
    last_line_s = time.monotonic()

    def line(text: str, style: str | None = None) -> None:
        nonlocal last_line_s
        last_line_s = time.monotonic()
        say(console, text, style)

    def on_progress(event: Progress) -> None:
        nonlocal task
        number, launch = numbered[event.launch_id]
        if event.job_id is None:
            if event.pid is None:
                line(f"Launch {number} of {len(launches)}: {launch.label}", "bold")
                if task is not None:
                    live.remove_task(task)
                task = live.add_task("starting the engine", total=None)
            return
        job = jobs[event.job_id]
        title = f"{job.name}, {job.workload.name}, {load_label(job.load.concurrency, job.load.request_rate)}"
        total = turns[job.prompts_hash]
        state = f"{event.replies} of {total} requests" if event.stage == "measuring" else event.stage
        if event.stage in ("done", "failed"):
            line(f"  {event.stage}: {title}: {event.detail}", "red" if event.stage == "failed" else None)
        elif console.is_terminal and task is not None:
            live.update(task, description=safe(f"{job.name[:50]}: {state}"), total=total, completed=event.replies)
        elif event.replies and time.monotonic() - last_line_s > _PLAIN_EVERY_S:
            line(f"  {title}: {state}")

    with live:
        yield on_progress
