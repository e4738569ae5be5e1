"""Read a cell file into its points: one validated cell for each combination of the matrix."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from specdec_bench.cells import lengths, matrix
from specdec_bench.cells.consistency import check_consistency
from specdec_bench.cells.nodes import KeyPath, Node, is_unreadable
from specdec_bench.cells.rendering import Renderer
from specdec_bench.cells.schema import Cell, Workload
from specdec_bench.cells.sources import apply_overrides, for_engine, read_mapping
from specdec_bench.cells.templates import is_template
from specdec_bench.cells.validation import MistakeLog, validate
from specdec_bench.errors import BadInput, Mistake, Place
from specdec_bench.secrets import Vault

_STRUCTURE = ("matrix", "vars", "extends", "engines")
_EXAMPLES = {
    "name": "my-rule",
    "action": "warn",
    "reason": "Why.",
    "model": "Qwen/Qwen3.5-4B",
    "workloads": [{"dataset": "builtin:mixed"}],
    "dataset": "builtin:mixed",
}
_MAX_MISTAKES = 200
_NUMBERS = re.compile(r"[\s,%]*|[\s,.%-]*\d+[.,%][\d\s,.%-]*|[01]")
# A word of a name, with the separator before it. A template expression is never split.
_WORD = re.compile(r"[-_ /]*(?:\{\{.*?\}\}|[^-_ /])+")


@dataclass(frozen=True)
class Point:
    cell: Cell
    name: str
    axes: matrix.Axes
    baseline_name: str
    baseline_axes: matrix.Axes
    mistake_log: MistakeLog
    root: Node
    vault: Vault
    """A cell has its own vault, so that its markers and ids depend on no profile and on no other cell."""
    deployed: bool = False
    """Its speculation is the cell's `current`."""
    others: Sequence[Workload] = ()
    """Other points send these workloads of its cell. They stay in it, so that each index has its place in the file."""

    @property
    def workloads(self) -> list[tuple[int, Workload]]:
        found = enumerate(self.cell.workloads)
        return [(index, each) for index, each in found if not any(each is other for other in self.others)]

    def find(self, key: KeyPath, written: str) -> Path:
        return _find(self.root, key, written)


def _find(root: Node, key: KeyPath, written: str) -> Path:
    """Return the absolute path that the value at `key` names: relative to the file that it was written in.

    A value from `--set` looks in the working folder first; one from a template, which may
    hold a shell's variable, looks there second.
    """
    node = root.nearest(key)
    source = node.place.source
    if isinstance(source, Path):
        folders = [source.parent, Path()] if is_template(node.value) else [source.parent]
    else:
        folders = [Path(), Path(root.place.source).parent]
    paths = [Path(os.path.abspath(folder / os.path.expanduser(written))) for folder in folders]
    return next(filter(os.path.exists, paths), paths[0])


RatesAt = Callable[[Path, Mapping[str, Any], Place], list[float]]
"""It reads the rates that `assume_acceptance` names, given the `speculation` around it and its place."""


def read_cell(
    path: Path, overrides: Sequence[str], mistakes: list[Mistake], rates_at: RatesAt
) -> tuple[list[Point], dict[str, Place]]:
    """Return the points, and the unused names. After a mistake, the points are fit only for more checks."""
    try:
        root = apply_overrides(read_mapping(path, mistakes), overrides, mistakes)
        reader = _Reader(path, root, Vault(), mistakes)
        return list(reader.points(rates_at)), reader.unused()
    except BadInput as error:
        mistakes += error.mistakes
        return [], {}


class _Reader:
    def __init__(self, path: Path, root: Node, vault: Vault, mistakes: list[Mistake]) -> None:
        self.stem, self.root, self.vault, self.mistakes = path.stem, root, vault, mistakes
        self.variables = self._variables()
        self.renderer = Renderer(self.variables, vault, mistakes)
        self.body = {key: node for key, node in root.entries.items() if key not in _STRUCTURE[:2]}
        declared = root.entries.get("matrix")
        rendered = vault.hide(self.renderer.render(declared, {})) if declared else None
        self.combinations = matrix.expand(rendered, self.root.place_of, mistakes)

    def points(self, rates_at: RatesAt) -> Iterator[Point]:
        speculative = self._names_in("speculation") - self._names_in(*self.body.keys() - {"speculation", "name"})
        speculative -= {"env", *self.variables.keys() - self._axis_names()}
        name = self.body.get("name")
        shared_name = name and without_words(name, lambda w: bool(self.renderer.names_in(w) & speculative))
        for index, axes in enumerate(self.combinations):
            root = for_engine(self.root, partial(self.renderer.render, axes=axes), self.mistakes)
            written = self._with_rates(self._data(root, axes), root, rates_at)
            for own, data in lengths.at_each_length(written):
                mistake_log = MistakeLog(root.place_of, self.mistakes)
                cell = validate(Cell, data, mistake_log, _EXAMPLES, _STRUCTURE)
                check_consistency(cell, mistake_log)
                if index == 0:
                    self._refuse_too_many_jobs(cell)
                shared = {axis: value for axis, value in axes.items() if axis not in speculative}
                if cell.name and shared_name:
                    prefix = str(self.renderer.render(shared_name, axes)).strip() or self.stem
                else:
                    prefix = default_name(self.stem, shared)
                own_name = cell.name or default_name(self.stem, axes)
                point = Point(cell, own_name, axes, f"{prefix}_baseline", shared, mistake_log, root, self.vault)
                yield _for_workload(point, own, lengths.listed_lengths(written))
            self.mistakes[:] = dict.fromkeys(self.mistakes)
            if len(self.mistakes) > _MAX_MISTAKES:
                return

    def unused(self) -> dict[str, Place]:
        used = self._names_in(*self.body.keys() - {"name"})
        labels = self._names_in("name", "matrix")
        axes = {name: self.root.place_of(("matrix", name)) for name in sorted(self._axis_names() - used)}
        return axes | {name: node.place for name, node in self.variables.items() if name not in used | labels}

    def _data(self, root: Node, axes: matrix.Axes) -> dict[str, Any]:
        data = {key: self.renderer.render(node, axes) for key, node in root.entries.items() if key not in _STRUCTURE}
        return {key: value if key == "name" else self.vault.hide(value) for key, value in data.items()}

    def _with_rates(self, data: dict[str, Any], root: Node, rates_at: RatesAt) -> dict[str, Any]:
        speculation, key = data.get("speculation"), ("speculation", "assume_acceptance")
        if not (isinstance(speculation, dict) and isinstance(written := speculation.get(key[1]), str)):
            return data
        if _NUMBERS.fullmatch(written) or is_unreadable(written):
            return data
        try:
            rates = rates_at(_find(root, key, written), speculation, root.place_of(key))
        except BadInput as error:
            self.mistakes += error.mistakes
            rates = None
        return data | {"speculation": speculation | {key[1]: rates}}

    def _variables(self) -> dict[str, Node]:
        node = self.root.entries.get("vars")
        if node and not isinstance(node.value, dict | None):
            self.mistakes.append(Mistake(node.place, "'vars' maps names to values, such as 'size: 8'."))
        variables = node.entries if node else {}
        axes = self.root.entries.get("matrix", Node(None, self.root.place)).entries
        for name in variables.keys() & {"env", *(name for name, axis in axes.items() if axis.value is not None)}:
            cause = f"the var '{name}' has the name of " + ("the environment" if name == "env" else "an axis")
            self.mistakes.append(Mistake(variables[name].place, f"{cause}. Rename it."))
        return variables

    def _axis_names(self) -> set[str]:
        return {name for axes in self.combinations for name in axes}

    def _names_in(self, *keys: str) -> set[str]:
        nodes = [self.root.entries[key] for key in keys if key in self.root.entries]
        return {name for node in nodes for name in self.renderer.names_in(node)}

    def _refuse_too_many_jobs(self, first: Cell) -> None:
        loads = sum(len(workload.sizes) or 1 for workload in first.workloads)
        jobs = len(self.combinations) * loads * first.planned_repeats
        if jobs > matrix.MAX_JOBS:
            cause = f"{len(self.combinations):,} points × {loads:,} loads × {first.planned_repeats:,} repeats"
            limit = f"make {jobs:,} jobs; the limit is {matrix.MAX_JOBS:,}"
            place = self.root.place_of(("matrix",) if len(self.combinations) > first.planned_repeats else ("repeats",))
            raise BadInput(Mistake(place, f"{cause} {limit}. Split the cell."))


def _for_workload(point: Point, own: int | None, listed: Mapping[int, Sequence[Any]]) -> Point:
    """Narrow the point to one length of one workload, or to the workloads that have no list of lengths."""
    workloads = list(point.cell.workloads)
    if own is None or own >= len(workloads):
        return replace(point, others=[each for index, each in enumerate(workloads) if index in listed])
    length = workloads[own].prompt_tokens
    workloads[own] = workloads[own].model_copy(update={"name": f"{workloads[own].label}@{length}"})
    return replace(
        point,
        cell=point.cell.model_copy(update={"workloads": tuple(workloads)}),
        axes={**point.axes, lengths.AXIS: length},
        baseline_axes={**point.baseline_axes, lengths.AXIS: length},
        others=workloads[:own] + workloads[own + 1 :],
    )


def default_name(stem: str, axes: Mapping[str, Any]) -> str:
    return "_".join([stem, *(f"{axis}={axis_label(value)}" for axis, value in axes.items())])


def axis_label(value: Any) -> str:
    if isinstance(value, dict):
        return axis_label(value.get("label", value.get("name", list(value.values()))))
    return "-".join(map(axis_label, value)) if isinstance(value, list) else " ".join(str(value).split())


def without_words(name: Node, unwanted: Callable[[Node], bool]) -> Node:
    """`qwen_t{{ t }}_d{{ k }}` becomes `qwen_t{{ t }}` when words that use `k` are unwanted."""
    if not isinstance(name.value, str) or "{%" in name.value:
        return name
    words = [word for word in _WORD.findall(name.value) if not unwanted(Node(word, name.place))]
    return Node("".join(words).lstrip("-_ /"), name.place)
