"""Show a watch as it goes: a live table in a terminal, and plain lines anywhere else."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.live import Live

from specdec_bench.analysis.watching import WatchedServer
from specdec_bench.reports.sections.watch import FIGURES, figures, state
from specdec_bench.reports.text import amount, say, table


@contextlib.contextmanager
def showing_readings(console: Console) -> Iterator[Callable[[Sequence[WatchedServer]], None]]:
    def row(server: WatchedServer) -> list[str]:
        last = server.log.uptimes[-1].last if server.log.uptimes else None
        if server.log.error or not last or server.is_idle:
            return ["–"] * len(FIGURES)
        return figures(server.recent, last.running, last.waiting)

    def lines(servers: Sequence[WatchedServer]) -> None:
        for server in servers:
            known = [f"{' '.join(name.split())} {t}" for name, t in zip(FIGURES, row(server), strict=True) if t != "–"]
            parts = filter(None, [_window(server), *known, state(server)])
            say(console, f"{time.strftime('%F %T')} {server.log.url}: {', '.join(parts)}")

    def redraw(servers: Sequence[WatchedServer]) -> None:
        rows = [[server.log.url, state(server), _window(server), *row(server)] for server in servers]
        live.update(table(["server", time.strftime("at %T"), ""], FIGURES, rows, fold_titles=True), refresh=True)

    if not console.is_terminal:
        yield lines
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield redraw


def _window(server: WatchedServer) -> str:
    if server.log.error or not (duration_s := server.recent.duration_s):
        return ""
    return "idle" if server.is_idle else f"in the last {amount(duration_s)} s"
