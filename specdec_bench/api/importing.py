"""Import other tools' launcher files and results."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from pathlib import Path

from specdec_bench.cells.yaml12 import read_yaml
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.importing import cell_files, foreign_results
from specdec_bench.importing.launcher import Launcher, read_launcher
from specdec_bench.results import storage
from specdec_bench.results.access import file_mode, restrict
from specdec_bench.results.lock import holding
from specdec_bench.results.parts import PartWriter, list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.results.tables import collect

_COMMENT = "Imported from NVIDIA's launcher YAML."


@dataclass
class Imported:
    files: dict[Path, str] = field(default_factory=dict)
    jobs: list[JobRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def import_paths(names: Sequence[str], out: Path) -> Imported:
    """A folder is searched. What is no result is named, and only a missing path or a faulty launcher stops it all."""
    imported, mistakes, passed_over = Imported(), list[Mistake](), list[Mistake]()
    launchers, read_from = list[Launcher](), list[Path]()
    with tempfile.TemporaryDirectory() as copies:
        for number, name in enumerate(names):
            path = Path(name)
            if storage.is_url(name):
                path = Path(copies, str(number), name.rstrip("/").rpartition("/")[2])
                storage.download(name, path, lambda file: file.suffix == ".json")
            before = len(launchers) + len(imported.jobs) + len(mistakes)
            for source in _sources(path):
                # A launcher's mistakes count wherever it lies, since launchers are merged with each other.
                found = mistakes if not os.path.exists(source) or _is_launcher(source) else passed_over
                try:
                    _read(source, imported, launchers, found)
                    read_from += [] if storage.is_url(name) else [source]
                except BadInput as error:
                    found += error.mistakes
            is_named = any(each.place.source == path for each in passed_over)
            if len(launchers) + len(imported.jobs) + len(mistakes) == before and not is_named:
                kinds = "launcher YAML with a 'pipeline', run.py's output folders, or vllm bench serve's JSON"
                passed_over += BadInput.at(
                    storage.shown(name), f"there is nothing to import here. Name {kinds}."
                ).mistakes
    mistakes += [] if launchers or imported.jobs else passed_over
    imported.notes += map(str, passed_over)
    if mistakes:
        raise BadInput(*mistakes)
    imported.notes += [note for launcher in launchers for note in launcher.notes]
    for stem, cell in cell_files.merged_cells(launchers, imported.notes):
        imported.files[out / "cells" / f"{stem}.yaml"] = cell_files.as_yaml(cell, _COMMENT)
    if imported.files:
        profile = cell_files.merged_profile(launchers, imported.notes)
        imported.files[out / "runners/imported.yaml"] = cell_files.as_yaml(profile, _COMMENT)
    write_new(imported.files, reduce(and_, (file_mode(each) for each in read_from), 0o666))
    if imported.jobs:
        _store(imported.jobs, out, read_from)
    return imported


def write_new(files: dict[Path, str], mode: int = 0o666) -> None:
    if taken := [path for path, text in files.items() if os.path.exists(path) and path.read_bytes() != text.encode()]:
        raise BadInput.at(taken[0], "this file exists, with other content. Move it, or choose another folder.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        path.write_bytes(text.encode())


def _sources(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "configuration.json" in files or "timing.json" in files:
            yield Path(folder)
            files = [name for name in files if name not in foreign_results.NVIDIA_FILES]
        readable = (name for name in sorted(files) if name.lower().endswith((".yaml", ".yml", ".json")))
        yield from (Path(folder, name) for name in readable)


def _is_launcher(source: Path) -> bool:
    """This goes by the text, which may be broken YAML."""
    with contextlib.suppress(OSError):
        return source.suffix.lower() in (".yaml", ".yml") and bool(re.search(rb"(?m)^pipeline:", source.read_bytes()))
    return False


def _read(source: Path, imported: Imported, launchers: list[Launcher], mistakes: list[Mistake]) -> None:
    if source.is_dir():
        imported.jobs.append(foreign_results.from_nvidia(source))
    elif source.suffix.lower() in (".json", ".jsonl"):
        results = list(filter(foreign_results.is_vllm_result, foreign_results.read_json(source, imported.notes)))
        imported.jobs += [foreign_results.from_vllm(result, source) for result in results]
        if not results:
            raise BadInput.at(source, "it is not a result of vllm bench serve, so it is not imported.")
    elif "pipeline" in (root := read_yaml(source, mistakes)).entries:
        launchers.append(read_launcher(source, root))


def _store(jobs: list[JobRecord], out: Path, sources: list[Path]) -> None:
    with holding(out):
        restrict(out, sources)
        stored, writer = list_parts(out), PartWriter(out)
        for job in {job.job_id: job for job in jobs if job.job_id not in stored}.values():
            writer.write(job)
        collect(out)
