"""Progress of a run: a line for each event, and on a terminal a live table below them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from specdec_bench.measure.progress import Progress
from specdec_bench.reports.text import counted, say, table
from specdec_bench.runners.board import Board, LaunchState

_PLAIN_EVERY_S = 60
_LIVE_ROWS = 8


@contextmanager
def showing_progress(console: Console, board: Board) -> Iterator[None]:
    numbers = {state: number for number, state in enumerate(board.states, start=1)}
    last_line_s = time.monotonic()
    reasons: set[str] = set()

    def line(text: str, style: str | None = None) -> None:
        nonlocal last_line_s
        last_line_s = time.monotonic()
        say(console, text, style)

    def on_event(state: LaunchState, event: Progress) -> None:
        launch = f"{'Part' if state.task.at_url else 'Launch'} {numbers[state]} of {len(numbers)}"
        if event.stage == "starting":
            line(", ".join(filter(None, [f"{launch}: {state.task.label}", state.place, event.detail])), "bold")
        elif event.stage in ("done", "failed"):
            title = state.jobs[str(event.job_id)].title
            line(f"  {event.stage}: {title}: {event.detail}", "red" if event.stage == "failed" else None)
        elif event.stage == "probed":
            line(f"  {state.jobs[str(event.job_id)].title}: {event.detail}")
        elif event.stage == "waiting" and event.detail and (state.since_s or event.detail not in reasons):
            reasons.add(event.detail)  # A thousand queued launches have the same reason.
            line(f"{launch} is waiting: {event.detail}")
        elif event.replies and not console.is_terminal and time.monotonic() - last_line_s > _PLAIN_EVERY_S:
            line(f"  {_doing(state)}. {overview(board)}")

    def render() -> RenderableType:
        return Group(launch_table(board, _LIVE_ROWS), Text(overview(board), "bold"))

    board.on_event = on_event
    if not (console.is_terminal and numbers):
        yield
        return
    # The engine may share these cores.
    with Live(console=console, get_renderable=render, transient=True, refresh_per_second=1):
        yield


def overview(board: Board) -> str:
    outcomes = [outcome for state in board.states for outcome in list(state.outcomes.values())]
    running = sum(state.running for state in board.states)
    waiting = sum(state.stage == "waiting" for state in board.states)
    jobs = f"{len(outcomes):,} of {sum(len(state.jobs) for state in board.states):,} jobs finished"
    failed = f" ({outcomes.count('failed'):,} failed)" if "failed" in outcomes else ""
    seconds = board.seconds_left()
    left = "" if seconds is None else f"; about {_duration(seconds)} left"
    return f"{jobs}{failed}; launches: {running:,} running, {waiting:,} waiting{left}."


def launch_table(board: Board, most: int) -> RenderableType:
    shown = [(number, each) for number, each in enumerate(board.states, start=1) if each.stage != "ended"]
    shown.sort(key=lambda entry: not entry[1].running)
    rows = [
        (number, each.task.label, each.place, _doing(each), f"{len(each.outcomes)}/{len(each.jobs)}")
        for number, each in shown[:most]
    ]
    more = [Text(f"and {len(shown) - most:,} more")] if len(shown) > most else []
    return Group(table(["", "launch", "where", "now"], ["jobs"], rows), *more)


def _doing(state: LaunchState) -> str:
    if not (job := state.current):
        return state.stage + (f": {state.reason}" if state.reason else "")
    requests = f"{state.replies} of {job.turns} requests" if job.turns else counted(state.replies, "request")
    doing = requests if state.stage == "measuring" else state.stage
    return f"{job.title}: {doing}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
