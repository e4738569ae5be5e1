"""Write a cell for each server of a deployment."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from specdec_bench.api.importing import write_new
from specdec_bench.cells.yaml12 import MAX_FILE_MIB, parse_documents
from specdec_bench.engines.dialect import Unreadable
from specdec_bench.errors import BadInput, Mistake, Place, suggest
from specdec_bench.importing.manifests import in_documents, in_presets, in_unit
from specdec_bench.importing.server_cell import ServerCell, server_cell
from specdec_bench.importing.servers import DeployedServer, Surroundings, dialects, in_script
from specdec_bench.machine.site import Site
from specdec_bench.planning.launches import LaunchMaker
from specdec_bench.planning.planner import Planner
from specdec_bench.secrets import Vault
from specdec_bench.text_files import decode, read_bytes

_FIRST_LINE = re.compile(r"(?m)^[ \t]*(?![#;]|---|version *=)(\S.*)")
_YAML = re.compile(r"""(- +)?["']?[\w.-]+["']?:(\s|$)|\{\s*("|$)""")
_NO_SERVER = (
    "no command that starts a server was found. "
    "Give a line with 'vllm serve', 'sglang.launch_server', 'trtllm-serve' or 'llama-server', a "
    "'docker run' line, a Compose file, a Kubernetes manifest or a config file. For your own image, add --engine."
)


@dataclass(frozen=True)
class WrittenCell:
    path: Path
    notes: list[str]
    """These say what is left out or changed."""
    mistakes: list[Mistake]
    """The cell does not plan until these are corrected."""


def cells_from(source: str, folder: Path, engine: str | None = None, model: str | None = None) -> list[WrittenCell]:
    """`source` is a file, `-` for standard input, or the line itself."""
    if engine and engine not in dialects():
        raise BadInput.at("--engine", f"a deployment of '{engine}' cannot be read. {suggest(engine, dialects())}")
    cells: list[tuple[Place, ServerCell]] = []
    for server in _servers(source, engine):
        try:
            cells.append((server.around.place, server_cell(server, model)))
        except Unreadable as error:
            raise BadInput(Mistake(server.around.place, str(error))) from None
    files = {
        folder / f"cell{f'-{number}' if number > 1 else ''}.yaml": _header(place, cell.notes) + cell.text
        for number, (place, cell) in enumerate(cells, start=1)
    }
    write_new(files)
    return [_planned(path, cell.notes) for path, (_, cell) in zip(files, cells, strict=True)]


def _servers(source: str, engine: str | None) -> list[DeployedServer]:
    name: Path | str
    if source == "-":
        name, folder, text = (
            "standard input",
            Path.cwd(),
            decode(sys.stdin.buffer.read(MAX_FILE_MIB * 2**20), Path("-")),
        )
    elif " " in source.strip() and not os.path.exists(source) and re.search(r" (-|serve\b)", source):
        name, folder, text = "--from", Path.cwd(), source
    else:
        name = Path(source)
        folder, text = (
            name.absolute().parent if name.is_file() else Path.cwd(),
            decode(read_bytes(name, MAX_FILE_MIB), name),
        )
    if not (found := list(_in_text(text, name, folder, engine))):
        raise BadInput.at(name, _NO_SERVER)
    return found


def _in_text(text: str, name: Path | str, folder: Path, engine: str | None) -> Iterator[DeployedServer]:
    text = re.sub(r"(?m)^```.*", "", text)  # It may be copied from a page.
    first, mistakes = found[1] if (found := _FIRST_LINE.search(text)) else "", list[Mistake]()
    if first.strip() in ("[Unit]", "[Service]"):
        return in_unit(text, Place(name), engine)
    if re.fullmatch(r"\[[^\s\]]+\]\s*", first):
        return in_presets(text, Place(name), folder)
    if not _YAML.match(first):
        return in_script(text, Surroundings(Place(name), folder), engine)
    documents = parse_documents(text, name, mistakes)
    if mistakes:
        raise BadInput(*mistakes)
    return in_documents(documents, folder, engine)


def _header(place: Place, notes: list[str]) -> str:
    lines = [f"Written by 'specdec-bench init' from {place}.", *(f"- {note}" for note in notes)]
    return "".join(f"# {''.join(each if each.isprintable() else ' ' for each in line)}\n" for line in lines) + "\n"


def _planned(path: Path, notes: list[str]) -> WrittenCell:
    """No runner takes part, since it might ask the deployment's program for its version."""
    planner = Planner(Vault(), [])
    try:
        planner.add(path, ())
        findings = planner.finish((), LaunchMaker(lambda setup: (setup, Site()), None)).findings
    except BadInput as error:
        return WrittenCell(path, notes, error.mistakes)
    return WrittenCell(path, [*notes, *dict.fromkeys(f"{each.place}: {each.message}" for each in findings)], [])
