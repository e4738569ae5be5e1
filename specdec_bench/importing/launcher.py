"""Read the benchmark tasks of NVIDIA's launcher YAML."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specdec_bench.cells.nodes import Node
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.importing import nvidia_flags
from specdec_bench.importing.nvidia_cell import Data, read_runtime_params, to_cell

_SCRIPTS = ("specdec_bench/run.sh", "specdec_bench/quick_check.sh")
_VARIABLE = re.compile(r"<<global_vars\.(\w+)>>")
_PROFILE_KEYS = {key: key for key in ("partition", "account", "qos", "time")} | {"container_mounts": "mounts"}
_IMPLIED = ("_factory_", "container", "nodes", "ntasks_per_node", "gpus_per_node")


@dataclass
class Launcher:
    name: str
    cells: list[Data] = field(default_factory=list)
    profiles: list[Data] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_launcher(path: Path, root: Node) -> Launcher:
    pipeline = root.entries["pipeline"].entries
    written_name = root.nearest(("job_name",)).value
    launcher = Launcher(written_name if isinstance(written_name, str) else path.stem)
    notes = launcher.notes
    notes += [f"{path}: the key '{key}' has no counterpart." for key in root.entries.keys() - {"job_name", "pipeline"}]
    if "skip" in pipeline and pipeline["skip"].value:
        notes.append(f"{path}: it has 'skip: true', so it is not imported.")
        return launcher
    variables = {key: node.plain() for key, node in pipeline.get("global_vars", Node({}, root.place)).entries.items()}
    for key, node in pipeline.items():
        if key.startswith("task_"):
            own: list[str] = []
            _read_task(launcher, _filled(node, variables), path, str(node.place), own)
            notes += [f"{node.place}: {key}: {note}" for note in own]
        elif key == "allow_to_fail" and node.value:
            notes.append(f"{node.place}: 'allow_to_fail' has no counterpart. Name known failures in a waivers file.")
        elif key != "global_vars" and node.value:
            notes.append(f"{node.place}: {key}: {node.plain()}")
    return launcher


def _filled(node: Node, variables: Data) -> Any:
    def value(found: re.Match[str]) -> Any:
        if found[1] not in variables:
            raise BadInput(Mistake(node.place, f"{found[0]} is not defined. Add it under 'global_vars'."))
        return variables[found[1]]

    if isinstance(node.value, dict):
        return {key: _filled(child, variables) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_filled(child, variables) for child in node.value]
    if not isinstance(node.value, str):
        return node.value
    whole = _VARIABLE.fullmatch(node.value)
    return value(whole) if whole else _VARIABLE.sub(lambda found: str(value(found)), node.value)


def _read_task(launcher: Launcher, task: Any, path: Path, place: str, notes: list[str]) -> None:
    if not isinstance(task, dict) or not str(task.get("script")).endswith(_SCRIPTS):
        script = task.get("script") if isinstance(task, dict) else "it"
        notes.append(f"{script} is no benchmark, so it is not imported.")
        return
    try:
        written = task.get("args") or []
        words = shlex.split(written if isinstance(written, str) else " ".join(map(str, written)))
        entries = task.get("environment") or []
        env = dict(entries) if isinstance(entries, dict) else {k: v for entry in entries for k, v in entry.items()}
        slurm = dict(task.get("slurm_config") or {})
    except (ValueError, TypeError, AttributeError) as error:
        cause = f"its 'args', 'environment' or 'slurm_config' cannot be read ({error})"
        raise BadInput.at(place, f"{cause}. Check the quotes, and write variables as '- NAME: VALUE'.") from None
    if {"-h", "--help"} & set(words):
        raise BadInput.at(place, "its args ask for help, and run nothing. Remove that flag.")
    flags, unknown = nvidia_flags.parser(place).parse_known_args(words)
    if flags.engine not in nvidia_flags.ENGINES:
        notes.append(f"{flags.engine} is a research loop with no server, so it is not imported.")
        return
    model = env.pop("HF_MODEL_CKPT", None)
    flags.model_dir = flags.model_dir or model
    params = read_runtime_params(_find(flags.runtime_params, path, place)) if flags.runtime_params else {}
    cell = to_cell(flags, params, place, notes)
    cell["engine"] |= {key: value for key, value in (("container", slurm.get("container")), ("env", env)) if value}
    launcher.cells.append(cell)
    launcher.profiles.append(_profile(slurm, notes))
    names = [word.partition("=")[0] for word in unknown if word.startswith("-")]
    notes += [f"these args are unknown: {' '.join(names or unknown)}"] if unknown else []
    notes += ["--save_dir is left out: results go to 'run --out'."] if flags.save_dir else []
    if any("$" in word for word in words):
        notes.append("its args have a shell variable. Write it as {{ env.NAME }}.")
    others = task.keys() - {"script", "args", "environment", "slurm_config"}
    notes += [f"the key '{key}' has no counterpart." for key in others]


def _profile(slurm: Data, notes: list[str]) -> Data:
    profile = {ours: slurm[theirs] for theirs, ours in _PROFILE_KEYS.items() if slurm.get(theirs)}
    # On one node it is only the request, which follows from the parallel sizes.
    if slurm.get("nodes") not in (None, 1) and slurm.get("gpus_per_node"):
        profile["gpus_per_node"] = slurm["gpus_per_node"]
    if slurm.get("container"):
        profile |= {"container_runtime": "pyxis", "nodes_online": True}
    notes += [f"slurm_config.{key} has no counterpart." for key in slurm if key not in (*_PROFILE_KEYS, *_IMPLIED)]
    return profile


def _find(written: str, launcher: Path, place: str) -> Path:
    """The path is relative to the launcher's root, which is some folders above the file."""
    for folder in launcher.absolute().parents:
        if (folder / written).is_file():
            return folder / written
    raise BadInput.at(place, f"the runtime parameters {written} are in no folder above this file. Copy them there.")
