"""Blocks as Markdown, for pull requests."""

import re
from collections.abc import Iterable, Sequence

from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table
from specdec_bench.reports.text import safe

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&!$]|^[-+=]|(?<=\d)[.)](?= )|:(?=\S)|(?<=www)\.")


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escaped(text)}"
        case Line(text, tone):
            return _escaped(text) if tone in ("plain", "faint") else f"**{_escaped(text)}**"
        case Items(texts):
            return "\n".join(f"- {_escaped(text)}" for text in texts)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{safe(text)}\n{fence}"
        case Table(labels, figures, rows):
            rule = "|" + "---|" * len(labels) + "---:|" * len(figures)
            return "\n".join([_row([*labels, *figures]), rule, *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """GitHub notifies @names and links #numbers even after a backslash; a word joiner stops that."""
    plain = _MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(safe(text).split()))
    return re.sub("[@#]", lambda found: f"\\{found[0]}&#8288;", plain)
