"""Blocks as HTML."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2

from specdec_bench.reports.document import Block
from specdec_bench.reports.text import safe


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, finalize=_text, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment.get_template(name)


def _text(value: object) -> object:
    return value if hasattr(value, "__html__") else safe(value)


def for_a_notebook(blocks: Iterable[Block]) -> str:
    return template("notebook.html").render(blocks=blocks)
