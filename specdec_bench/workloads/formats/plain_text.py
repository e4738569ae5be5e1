"""Prompts as plain text: one on each line."""

from collections.abc import Iterator

from specdec_bench.workloads.formats.record import Record


def records(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield Record(number, line.strip())
