"""Words and layout that every terminal view shares. Users' and models' text stays text."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from specdec_bench.analysis.stats.estimate import Estimate
    from specdec_bench.cells.schema import Limits

WIDTH = 100
STYLES = {
    "strong": "bold",
    "good": "bold green",
    "settled": "bold blue",
    "doubt": "bold yellow",
    "bad": "bold red",
    "faint": "dim",
}
_LATENCIES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "e2e_ms": "end-to-end latency"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console_for(stream: TextIO) -> Console:
    """Markup is off, so `[bold]` in a name is shown, not obeyed."""
    width = None if stream.isatty() else WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def safe(text: object) -> str:
    """Spell out control characters, since a terminal would act on them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(console: Console, text: object = "", style: str | None = None) -> None:
    """Print one line that is never broken, so that a path or command in it can be copied."""
    console.print(Text(safe(text), style=style or ""), soft_wrap=True)


def paragraph(console: Console, text: str, bullet: str = "- ", style: str | None = None) -> None:
    wrapper = textwrap.TextWrapper(min(console.width, WIDTH), initial_indent=bullet, subsequent_indent="  ")
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    say(console, wrapper.fill(safe(text)), style)


def gpu_time(hours: float) -> str:
    return f"{hours:.1f} GPU-hours" if hours >= 1 else counted(math.ceil(hours * 60), "GPU-minute")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def at_most(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def with_and(words: Iterable[str]) -> str:
    *others, last = [*words] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def amount(value: float | None) -> str:
    """Write three significant digits, or all those before the point."""
    if value is None or math.isinf(value):
        return "∞" if value else "–"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def figure(form: str, value: float | None) -> str:
    return "–" if value is None else form.format(value)


def times(estimate: "Estimate | None") -> str:
    if estimate is None:
        return "–"
    if math.isnan(estimate.error):
        return f"{estimate.value:.2f}× [no interval]"
    return f"{estimate.value:.2f}× [{estimate.low:.2f}, {estimate.high:.2f}]".replace("inf", "∞")


def between(estimate: "Estimate") -> str:
    ends = "no interval" if math.isnan(estimate.error) else f"{amount(estimate.low)}, {amount(estimate.high)}"
    return f"{amount(estimate.value)} [{ends}]"


def money(cost: float | None) -> str:
    return "–" if cost is None else f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.2g}"


def limits_in_words(limits: "Limits | None", more: Mapping[str, float]) -> str:
    found = [f"{column} {most:,g} ms" for column, most in more.items()]
    if limits:
        each = " and ".join(f"{_LATENCIES[name]} {most:,g} ms" for name, most in limits.latencies.items())
        found.insert(0, f"{each} for {limits.attainment * 100:g}% of requests")
    return " and ".join(found)


def changes(differences: Mapping[str, tuple[object, object]]) -> str:
    return ", ".join(f"{key} ({old} → {new})" for key, (old, new) in differences.items())


def table(
    labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[object]], fold_titles: bool = False
) -> Table:
    """Label columns fold when space is short; figures are never cut."""
    layout = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in labels:
        layout.add_column(Text(safe(title)), overflow="fold")
    for title in figures:
        layout.add_column(Text(safe(title)), justify="right", no_wrap=not fold_titles, overflow="fold")
    for row in rows:
        layout.add_row(*(Text(safe(cell), STYLES.get(getattr(cell, "tone", ""), "")) for cell in row))
    return layout
