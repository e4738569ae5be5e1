"""Draw with Matplotlib into inline SVG that takes its colours from the page, light or dark."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from specdec_bench.reports.text import safe

INK, FAINT, GRID = "#010101", "#020202", "#030303"
_VARIABLES = {INK: "ink", FAINT: "faint", GRID: "grid"}
_SERIES = ["#2f81f7", "#e8710a", "#12a37f", "#c65fc6", "#d1a000", "#e5484d", "#26b0c9", "#8e7cf0", "#8b9a3c", "#b0785a"]
_LONGEST_LABEL, _LEGEND_CHARACTERS = 60, 84
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), GRID),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon", "axes.formatter.useoffset"), False),
    **dict.fromkeys(("axes.grid", "axes.axisbelow"), True),
    "legend.fontsize": 9,
}


@dataclass
class Chart:
    caption: str
    svg: Markup | None = None


def colour(number: int) -> str:
    return _SERIES[number % len(_SERIES)]


def marker(number: int) -> str:
    """Shades of one colour are hard to tell apart, so each line has a marker of its own."""
    return "os^Dv<>PX*"[number % 10]


def label(text: object) -> str:
    """A legend skips a label that begins with an underscore."""
    plain = " ".join(safe(text).split())
    plain = plain if len(plain) <= _LONGEST_LABEL else f"{plain[: _LONGEST_LABEL - 1]}…"
    return f"\u200b{plain}" if plain.startswith("_") else plain


@contextlib.contextmanager
def drawing(chart: Chart, x: str, y: str, height: float = 3.4) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore", UserWarning)  # The browser's fonts draw the text, not Matplotlib's.
        figure = Figure(figsize=(6, height), layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        yield axes
        if not axes.has_data():
            return
        if names := axes.get_legend_handles_labels()[1]:
            columns = max(1, _LEGEND_CHARACTERS // (max(map(len, names)) + 8))
            figure.set_figheight(height + 0.2 * ((len(names) - 1) // columns))
            figure.legend(loc="outside upper left", ncols=columns)
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    svg = text.getvalue()
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = re.sub(r'style="[^"<>]*"(?=[^<>]*>)', lambda style: _themed(style[0]), svg)
    chart.svg = Markup(svg)  # Matplotlib has escaped the text.


def _themed(style: str) -> str:
    for stand_in, variable in _VARIABLES.items():
        style = style.replace(stand_in, f"var(--{variable})")
    return style
