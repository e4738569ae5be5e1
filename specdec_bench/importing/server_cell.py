"""Write the cell that measures a deployed server, and the draft lengths around its own."""

import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from specdec_bench.cells.schema import AUTO, LOOKUP_METHODS, EngineSettings, Sampling, Speculation
from specdec_bench.cells.templates import is_template
from specdec_bench.engines.dialect import Deployed, Settings, Unreadable, whole
from specdec_bench.engines.registry import get_engine
from specdec_bench.importing.cell_files import as_yaml, literal
from specdec_bench.importing.server_settings import (
    from_environment,
    gather,
    on_host,
    require_known,
    variable_in,
    with_texts,
    without_secrets,
)
from specdec_bench.importing.servers import DeployedServer, Surroundings, dialects
from specdec_bench.importing.shell import REFERENCE, as_line
from specdec_bench.machine.checkpoints import fetch_config, has_mtp_head, speculator_of
from specdec_bench.machine.gpus import visible_gpus
from specdec_bench.secrets import is_secret

_BLOCK_METHODS = ("dflash", "dspark", "dfly", "pard")
"""These drafters are trained for one longest draft."""
_SLURM_CONFIGS = ("/etc/slurm/slurm.conf", "/run/slurm/conf")
"""A login node has no GPU, but its cluster does."""
_PROPOSALS = {
    True: "the checkpoint's own MTP head",
    False: "lookup, as the checkpoint has no MTP head. A trained drafter may gain more",
    None: "lookup, as the checkpoint cannot be read here. If it has an MTP head, write 'method: mtp'",
}
_UNSEEN_HEAD = "an MTP head, as these settings allow no lookup. The checkpoint cannot be read here: see that it has one"


@dataclass(frozen=True)
class ServerCell:
    text: str
    notes: list[str]


def server_cell(server: DeployedServer, model: str | None) -> ServerCell:
    """`model` takes the place of the deployment's. Raise `Unreadable` if the server cannot become a cell."""
    server, notes = without_secrets(server), list[str]()
    (flags, env), here = gather(server, notes), partial(on_host, around=server.around)
    found = dialects()[server.engine].read(flags, env, lambda name: fetch_config(here(str(name)), {}))
    if not (model or found.model):
        raise Unreadable("it names no model. Add that, or give it with --model.")
    found.model = on_host(model, Surroundings(server.around.place, Path.cwd())) if model else here(str(found.model))
    found.speculation = with_texts(found.speculation, here)
    current = _current(server, found)
    engine = _engine(server, found, with_texts(flags, here), env)
    gpus = _gpus(server, found, engine)
    candidate, lengths = _candidates(server.engine, found, current)
    sections: dict[str, Settings] = {
        "The engine, as it is deployed.": {"model": found.model, "engine": engine} | gpus,
        "Today's speculation. Each verdict is against it.": {"current": current},
        "'tune' searches these draft lengths.": {"matrix": {"draft_length": lengths}, "speculation": candidate},
        "Make these like your traffic: the answer depends on them.": _traffic(found, on_cpu=gpus == {"gpus": 0}),
    }
    notes += found.notes
    texts = [as_yaml(_as_written(data, notes), comment) for comment, data in sections.items()]
    texts += [_command_section(as_line([*server.before, *server.arguments]))] if server.before else []
    return ServerCell("\n".join(texts), list(dict.fromkeys(notes)))


def _current(server: DeployedServer, found: Deployed) -> Settings:
    own = {key: value for key, value in found.speculation.items() if value}
    if speculator := speculator_of(str(found.model), fetch_config(str(found.model), {})):
        found.notes.append(f"{found.model} is a drafter. Its config gives the target, the method and the draft length.")
        found.model, own = speculator[0], speculator[1] | own
    if not own or found.speculation.get("draft_length") == 0:
        return {"method": "none"}
    if "draft_length" not in own or "method" not in own:
        what = "draft length" if "method" in own else "method"
        raise Unreadable(f"its speculation leaves the {what} to the engine. Add the one that the server's log shows.")
    written = str(own["method"]).lower().replace("-", "_")
    own["method"], implied = dialects()[server.engine].plain_speculation(written, "draft_model" in own)
    own |= {"draft_length": whole("the draft length", own["draft_length"]), "args": implied | own.get("args", {})}
    return {key: own[key] for key in ("method", "draft_model", "draft_length", "args") if own.get(key)}


def _engine(server: DeployedServer, found: Deployed, flags: Settings, env: Mapping[str, str]) -> Settings:
    image, *program = (from_environment(word, found.notes) for word in (server.around.image or "", *server.program))
    require_known([image, *program])
    own: Settings = {"name": server.engine, "container": image}
    if program and "/" in program[0] and not image:
        own["command"] = [os.path.normpath(server.around.folder / program[0]), *program[1:]]
    elif program and ("/" in program[0] or program[0] == "uv"):
        own["command"] = program
    own |= found.engine | {"args": {name.replace("-", "_"): value for name, value in flags.items()}, "env": env}
    return {key: value for key, value in own.items() if value}


def _gpus(server: DeployedServer, found: Deployed, engine: Settings) -> Settings:
    """Return nothing where the parallel sizes say it."""
    around, here = server.around, len(visible_gpus({}))
    if found.on_cpu or re.search(r"\bcpu\b|:server(-b\d+)?$", around.image or ""):
        return {"gpus": 0}
    missing = around.image or get_engine(server.engine).missing(EngineSettings(command=engine.get("command")))
    if not (missing or here or any(map(os.path.exists, (os.environ.get("SLURM_CONF", ""), *_SLURM_CONFIGS)))):
        found.notes.append("This machine has the engine and no NVIDIA GPU, so 'gpus' is 0. Remove that to use GPUs.")
        return {"gpus": 0}
    visible = around.env.get("CUDA_VISIBLE_DEVICES")
    count = found.gpus or (visible.count(",") + 1 if visible else around.gpus or here)
    return {"gpus": count} if count > 1 and dialects()[server.engine].takes_every_gpu else {}


def _traffic(found: Deployed, on_cpu: bool) -> Settings:
    found.notes.append("The prompts, loads and sampling are only a start. Put yours under 'workloads' and 'sampling'.")
    if "temperature" not in found.sampling:
        found.notes.append("Decoding is greedy. Sampling can lower acceptance, so set your requests' temperature.")
    loads, requests, tokens = ([1], 8, 128) if on_cpu else ([1, 8], AUTO, 512)
    if isinstance(most := found.most_requests, int) and most > 0:
        loads = sorted({min(each, most) for each in loads})
    tokens = min(tokens, whole("the context", found.engine.get("max_seq_len", 4 * tokens)) // 4 or 1)
    workload = {"dataset": "builtin:mixed", "concurrency": loads, "requests": requests}
    return {"sampling": found.sampling | {"max_tokens": tokens}, "workloads": [workload]}


def _candidates(engine: str, found: Deployed, current: Settings) -> tuple[Settings, list[int]]:
    candidate: Settings
    if current["method"] == "none":
        has_head = has_mtp_head(str(found.model))
        method = "mtp" if has_head or (has_head is None and not found.allows_lookup) else "ngram"
        proposal = _UNSEEN_HEAD if method == "mtp" and not has_head else _PROPOSALS[has_head]
        found.notes.append(f"Nothing speculates today. The cell tries {proposal}.")
        candidate, lengths = {"method": method}, [1, 2, 3, 4, 5] if method == "mtp" else [2, 3, 4, 6, 8]
    else:
        args = {key: value for key, value in current.get("args", {}).items() if key not in found.tied_args}
        if tied := current.get("args", {}).keys() - args.keys():
            found.notes.append(f"Only 'current' has {', '.join(sorted(tied))}, which may not suit other lengths.")
        candidate = {key: value for key, value in (current | {"args": args}).items() if value}
        lengths = [each for each in _around(current) if each >= found.shortest and _is_allowed(engine, candidate, each)]
    return candidate | {"draft_length": None}, lengths or [current["draft_length"]]


def _around(current: Settings) -> Iterator[int]:
    length, method = current["draft_length"], current["method"]
    if length <= 4 and method not in LOOKUP_METHODS:
        near = set(range(1, max(length + 3, 5) + 1))
    else:
        near = {max(1, round(length * factor)) for factor in (0.25, 0.5, 0.75, 1, 1.5, 2)}
    return (each for each in sorted(near) if each <= length or method not in _BLOCK_METHODS)


def _is_allowed(engine: str, candidate: Settings, length: int) -> bool:
    try:
        speculation = Speculation.model_validate(candidate | {"draft_length": length})
    except ValidationError:
        return False
    return all(each.level != "refuse" for each in get_engine(engine).review(EngineSettings(), speculation, Sampling()))


def _as_written(data: Settings, notes: list[str]) -> Any:
    """A reference becomes a template. A variable that is not set when the cell runs is not passed on."""

    def marked(text: str) -> str:
        for expression in REFERENCE.findall(text):
            if not (name := variable_in(expression)):
                require_known([text])
            what = (
                "is a secret, and is not copied" if is_secret(str(name)) or name == "CREDENTIAL" else "is not set here"
            )
            notes.append(f"{name} {what}: the cell reads it from the variable of that name.")
        return REFERENCE.sub(lambda found: f"<secret:{variable_in(found[1])}>", text)

    def optional(text: str) -> str:
        absent = "none" if re.fullmatch(r"\{\{ env\.\w+ \}\}", text) else "''"
        return re.sub(r"\{\{ (env\.\w+) \}\}", rf"{{{{ \1 | default({absent}) }}}}", text)

    written = literal(with_texts(data, marked), [])
    if "env" in written.get("engine", {}):
        written["engine"]["env"] = with_texts(written["engine"]["env"], optional)
    if "speculation" in written:
        written["speculation"]["draft_length"] = "{{ draft_length }}"
    return written


def _command_section(line: str) -> str:
    comment = "A report offers this command with the change that it advises. It is never run."
    if is_template(line) or not line.replace("\n", "").isprintable():
        return as_yaml(literal({"current_command": line}, []), comment)
    return f"# {comment}\ncurrent_command: |\n{textwrap.indent(line, '  ', lambda _: True)}\n"
