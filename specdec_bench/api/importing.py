"""Import other tools' launcher files and results."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specdec_bench.cells.yaml12 import read_yaml
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.importing import cell_files, foreign_results
from specdec_bench.importing.launcher import Launcher, read_launcher
from specdec_bench.results import storage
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
    """A folder is searched, and its other files are named. A mistake in a named file or a launcher stops it all."""
    imported, mistakes = Imported(), list[Mistake]()
    launchers: list[Launcher] = []
    with tempfile.TemporaryDirectory() as copies:
        for number, name in enumerate(names):
            path = Path(name)
            if storage.is_url(name):
                path = Path(copies, str(number), name.rstrip("/").rpartition("/")[2])
                storage.download(name, path, lambda file: file.suffix == ".json")
            before, passed_over = len(launchers) + len(imported.jobs) + len(mistakes), list[Mistake]()
            for source in _sources(path):
                # A launcher's mistakes count wherever it lies, since launchers are merged with each other.
                found = mistakes if (source == path and not path.is_dir()) or _is_launcher(source) else passed_over
                try:
                    _read(source, imported, launchers, found)
                except BadInput as error:
                    found += error.mistakes
            if len(launchers) + len(imported.jobs) + len(mistakes) == before:
                kinds = "launcher YAML with a 'pipeline', run.py's output folders, or vllm bench serve's JSON"
                nothing = BadInput.at(storage.shown(name), f"there is nothing to import here. Name {kinds}.")
                mistakes += [*passed_over, *nothing.mistakes]
            imported.notes += map(str, passed_over)
    if mistakes:
        raise BadInput(*mistakes)
    imported.notes += [note for launcher in launchers for note in launcher.notes]
    for stem, cell in cell_files.merged_cells(launchers, imported.notes):
        imported.files[out / "cells" / f"{stem}.yaml"] = cell_files.as_yaml(cell, _COMMENT)
    if imported.files:
        profile = cell_files.merged_profile(launchers, imported.notes)
        imported.files[out / "runners/imported.yaml"] = cell_files.as_yaml(profile, _COMMENT)
    for path, text in imported.files.items():
        if os.path.exists(path) and path.read_bytes() != text.encode():
            raise BadInput.at(path, "this file exists, with other content. Move it, or choose another folder.")
    for path, text in imported.files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    if imported.jobs:
        _store(imported.jobs, out)
    return imported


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
        imported.notes += [] if results else [f"{source}: it is no result of vllm bench serve, so it is not imported."]
    elif "pipeline" in (root := read_yaml(source, mistakes)).entries:
        launchers.append(read_launcher(source, root))


def _store(jobs: list[JobRecord], out: Path) -> None:
    with holding(out):
        stored, writer = list_parts(out), PartWriter(out)
        for job in {job.job_id: job for job in jobs if job.job_id not in stored}.values():
            writer.write(job)
        collect(out)
