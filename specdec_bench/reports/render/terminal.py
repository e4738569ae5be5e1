"""Blocks for the terminal, within 100 columns."""

import textwrap
from collections.abc import Iterable

from rich.console import Console

from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table
from specdec_bench.reports.text import STYLES, paragraph, say, table


def show(console: Console, blocks: Iterable[Block]) -> None:
    padded = [None, *blocks, None]
    for previous, block, following in zip(padded, padded[1:-1], padded[2:], strict=False):
        if block and _starts_paragraph(previous, block, following):
            say(console)
        match block:
            case Heading(text):
                paragraph(console, text, "", "bold underline")
            case Line(text, tone, wraps=False):
                say(console, text, STYLES.get(tone))
            case Line(text, tone):
                paragraph(console, text, "", STYLES.get(tone))
            case Items(texts):
                for text in texts:
                    paragraph(console, text)
            case Code(text):
                say(console, textwrap.indent(text, "  "), "cyan")
            case Table(labels, figures, rows):
                console.print(table(labels, figures, rows, fold_titles=True))


def _starts_paragraph(previous: Block | None, block: Block, following: Block | None) -> bool:
    if previous is None or isinstance(previous, Heading):
        return False
    if isinstance(block, Line) and block.tone == "faint":  # It is a legend of what stands above it.
        return isinstance(previous, Items)
    if isinstance(block, Heading | Table) or isinstance(previous, Table):
        return True
    if isinstance(previous, Line) and previous.tone == "faint":
        return True
    is_stressed = isinstance(block, Line) and block.tone in ("strong", "doubt", "bad")
    return is_stressed and (isinstance(following, Items) or isinstance(previous, Items))
