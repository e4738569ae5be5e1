"""Load the data that comes with engines: rules, log signatures and the table of GPUs."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from specdec_bench.cells.rules import Rule
from specdec_bench.engines.registry import get_engine


@cache
def read_data(path: Path) -> Any:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def shipped_rules(engine: str) -> tuple[Rule, ...]:
    file = get_engine(engine).rules_file
    return tuple(map(Rule.model_validate, read_data(file))) if file else ()


@cache
def architecture(gpu: str | None) -> str | None:
    """`NVIDIA H100 80GB HBM3` gives `sm90`, and so does `sm90`."""
    words = " ".join(re.findall(r"[a-z0-9]+", (gpu or "").lower()))
    if re.fullmatch(r"sm ?\d+", words):
        return words.replace(" ", "")
    table: dict[str, list[str]] = read_data(Path(__file__).with_name("gpus.yaml"))
    return next(
        (found for found, names in table.items() for name in names if f" {name.lower()} " in f" {words} "), None
    )
