"""Resolve a point's engine settings, and hear what its engine has to say about them."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from specdec_bench.cells.nodes import KeyPath, dotted
from specdec_bench.cells.points import Point
from specdec_bench.cells.rules import RuleChoices
from specdec_bench.cells.schema import NO_SPECULATION, Cell
from specdec_bench.engines.dialect import review_spelling
from specdec_bench.engines.protocol import Engine, Remark, Setup
from specdec_bench.engines.registry import engine_names, get_engine, no_such_engine
from specdec_bench.errors import suggest
from specdec_bench.machine.named_files import is_input, with_paths
from specdec_bench.results.kinds import WarningKind
from specdec_bench.rules.applying import shipped_rules
from specdec_bench.secrets import is_secret


def resolve(point: Point) -> tuple[Setup, list[Remark]]:
    """Refusals are logged as mistakes of the point; the other remarks are returned."""
    cell = point.cell
    remarks: list[Remark] = []
    gpus = cell.gpus or 0
    if cell.engine.name not in engine_names():
        point.mistake_log.add(("engine", "name"), no_such_engine(cell.engine.name))
    elif not point.mistake_log.covers(("engine", "name")):
        engine = get_engine(cell.engine.name)
        remarks += [*engine.review(cell.engine, cell.speculation, cell.sampling), *_review(cell, engine)]
        remarks += review_spelling(engine.dialect, cell.engine, cell.speculation) if engine.dialect else []
        remarks += [*_review_what_if(cell, engine), *_review_schedule(cell, engine)]
        if cell.gpus is None and not cell.engine.url:
            gpus = engine.default_gpus(cell.engine)
    for remark in remarks:
        if remark.level == "refuse":
            point.mistake_log.add(remark.key, remark.message)

    speculation = cell.speculation if cell.speculation.enabled else NO_SPECULATION
    if rates := speculation.assume_acceptance:
        # The rest of the curve changes nothing, so it stays out of the job's id.
        speculation = speculation.model_copy(update={"assume_acceptance": rates[: speculation.draft_length]})
    if speculation.draft_model:
        drafter = checkpoint(point, ("speculation", "draft_model"), speculation.draft_model, remarks)
        speculation = speculation.model_copy(update={"draft_model": drafter})
    speculation = speculation.model_copy(update={"args": _with_files(point, "speculation", speculation.args, remarks)})
    settings = cell.engine.model_copy(update={"args": _with_files(point, "engine", cell.engine.args, remarks)})
    if settings.command and "/" in settings.command[0] and not settings.container:
        program = point.find(("engine", "command", 0), settings.command[0])
        settings = settings.model_copy(update={"command": (str(program), *settings.command[1:])})
    if (image := settings.container) and image.startswith(("-", ".", "~")):
        settings = settings.model_copy(update={"container": checkpoint(point, ("engine", "container"), image, remarks)})
    if settings.ca_file:
        settings = settings.model_copy(
            update={"ca_file": str(path := point.find(("engine", "ca_file"), settings.ca_file))}
        )
        if not os.path.exists(path):
            point.mistake_log.add(("engine", "ca_file"), f"{path} does not exist. Check the path.")
    model = checkpoint(point, ("model",), cell.model, remarks)
    setup = Setup(model=model, engine=settings, speculation=speculation, gpus=gpus, rules=_rules(point))
    return setup, [remark for remark in remarks if remark.level != "refuse"]


def _with_files(point: Point, section: str, args: Mapping[str, Any], remarks: list[Remark]) -> dict[str, Any]:
    """A file that the args name is relative to the cell. One that is not here may be in the image."""

    def resolved(key: str, text: str) -> str:
        is_relative = text.startswith(("./", "../", "~/"))
        if not (is_relative or "." in text or "/" in text) or text.startswith("/"):
            return text
        if is_input(path := point.find((section, "args", key), text)) or (is_relative and os.path.exists(path)):
            return str(path)
        if is_relative:
            remarks.append(
                Remark("warn", (section, "args", key), f"{path} does not exist on this machine. Check the path.")
            )
        return text

    return with_paths(args, resolved)


def _rules(point: Point) -> RuleChoices:
    """Also check the names under `engines`. A cell may run on several engines, and so name any engine's rule."""
    rules, engines = point.cell.rules, engine_names()
    for name in point.root.nearest(("engines",)).entries if "engines" in point.root.entries else []:
        if name.lower() not in engines:
            point.mistake_log.add(("engines", name), no_such_engine(name))
    for index, rule in enumerate(rules.add):
        for name in set(rule.when.engine) - set(engines):
            point.mistake_log.add(("rules", "add", index, "when", "engine"), no_such_engine(name))
    for index, name in enumerate(rules.disable):
        known = [rule.name for rule in (*rules.add, *(rule for engine in engines for rule in shipped_rules(engine)))]
        if name not in known:
            point.mistake_log.add(("rules", "disable", index), f"there is no rule '{name}'. {suggest(name, known)}")
    return rules if point.cell.engine.name in engines else RuleChoices()


def checkpoint(point: Point, key: KeyPath, written: str, remarks: list[Remark]) -> str:
    """Return a folder's absolute path. A hub name, or a running server's name for its model, stays as written."""
    if point.cell.engine.url and key != ("reference_tokenizer",):
        return written
    path = point.find(key, written)
    is_path = written.startswith(("/", ".", "~")) or written.endswith(".gguf")
    if written.startswith("-"):
        cause = f"'{dotted(key)}' begins with '-', so the engine would take it for a flag"
        point.mistake_log.add(key, f"{cause}. Correct it.")
    elif is_path and not os.path.exists(path):
        remarks.append(Remark("warn", key, f"{path} does not exist on this machine. Check the path."))
    return str(path) if is_path or os.path.exists(path) else written


def _review(cell: Cell, engine: Engine) -> Iterator[Remark]:
    settings = cell.engine
    if settings.prefix_cache and not engine.caches_prefixes:
        yield Remark("refuse", ("engine", "prefix_cache"), f"{engine.name} has no prefix cache. Remove 'prefix_cache'.")
    if cell.sampling.extra_body and not engine.sends_any_field:
        yield Remark("refuse", ("sampling", "extra_body"), f"{engine.name} takes no further fields. Remove them.")
    if settings.url:
        own = ("args", "command", "container")
        unreachable: list[KeyPath] = [("engine", key) for key in own if getattr(settings, key)]
        unreachable += [("engine", "env", name) for name in settings.env if not is_secret(name)]
        unreachable += [("speculation", "args")] if cell.speculation.args else []
        for key in unreachable:
            cause = f"'{dotted(key)}' cannot reach the server at 'engine.url', which is already running"
            yield Remark("refuse", key, f"{cause}. Remove one of the two.")
        if engine.default_gpus(settings) > 1 or cell.speculation.draft_model:
            cause = "a running server's parallel sizes and drafter cannot be checked"
            yield Remark("warn", ("engine", "url"), f"{cause}; they are stored as the cell gives them.")
    elif type(engine).invocation is Engine.invocation:
        cause = f"{engine.name} has no 'invocation' to start a server with, and only measures a running one"
        yield Remark("refuse", ("engine",), f"{cause}. Set 'engine.url'.")
    elif cell.gpus and cell.gpus < engine.default_gpus(settings):
        cause = f"the parallel sizes need {engine.default_gpus(settings)} GPUs, but 'gpus' is {cell.gpus}"
        yield Remark("refuse", ("gpus",), f"{cause}. Raise or remove it.")


def _review_schedule(cell: Cell, engine: Engine) -> Iterator[Remark]:
    key = ("speculation", "schedule")
    if not (cell.speculation.schedule and cell.speculation.enabled):
        return
    if cell.engine.url:
        cause = "'speculation.schedule' cannot be set or checked on the server at 'engine.url'"
        yield Remark("refuse", key, f"{cause}. Remove one of the two.")
    elif not engine.follows_schedule:
        cause = f"{engine.name} cannot follow 'speculation.schedule'"
        yield Remark("refuse", key, f"{cause}. Give one 'draft_length', or use vllm, sglang or trtllm.")


def _review_what_if(cell: Cell, engine: Engine) -> Iterator[Remark]:
    key, rates = ("speculation", "assume_acceptance"), cell.speculation.assume_acceptance
    if not (rates and cell.speculation.enabled):
        return
    if cell.engine.url:
        yield Remark(
            "refuse", key, "acceptance cannot be imposed on the server at 'engine.url'. Remove one of the two."
        )
    elif not engine.imposes_acceptance:
        yield Remark("refuse", key, f"{engine.name} cannot impose acceptance. Use vllm, sglang or trtllm.")
    elif len(rates) < (length := cell.speculation.draft_length or 0):
        yield Remark(
            "refuse", key, f"draft length {length} needs {length} rates, but there are {len(rates)}. Add more."
        )
    else:
        parity = "Its replies will fail parity" if cell.parity else "Parity is not checked"
        kind, text = WarningKind.WHAT_IF.warning(f"acceptance is imposed, so only the speed is real. {parity}.")
        yield Remark("warn", key, text, kind)
