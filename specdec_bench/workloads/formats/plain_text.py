"""Prompts as plain text: one on each line."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from specdec_bench.errors import BadInput
from specdec_bench.workloads.formats.entry import ID_KEYS, PROMPT_KEYS, Entry, lines_of

# Any text has lines, so nothing else would keep these from being measured as prompts.
_JSON_PROMPTS = (
    rf'\[?\s*\{{\s*"({"|".join([*PROMPT_KEYS, *ID_KEYS, "category", "model", "timestamp", "body", "request"])})"\s*:'
)
_NO_PROMPTS = re.compile(rf"(?i)\s*({_JSON_PROMPTS}|<!doctype html|<html|\{{\\rtf|version https://git-lfs)")


def entries(head: str, blocks: Iterable[str], path: Path) -> Iterator[Entry]:
    if _NO_PROMPTS.match(head):
        cause = "this is JSON, rich text, a web page or a Git LFS pointer, not one prompt on each line"
        raise BadInput.at(path, f"{cause}. Name JSON .jsonl, save text as plain text, or fetch the file again.", 1)
    for number, line in enumerate(lines_of(blocks, path), start=1):
        if line.strip():
            yield Entry(number, line.strip())
