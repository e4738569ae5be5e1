"""Look up what the installed release offers under each heading of `results/frozen/public-*.json`."""

import inspect
import json
import pkgutil
import re
from functools import cache

from typer.main import get_command

import specdec_bench
from specdec_bench.api.schemas import cell_schema, profile_schema
from specdec_bench.cli.main import app
from specdec_bench.importing.nvidia_flags import parser
from tests.bench import H200_WHAT_IF, ROOT, cli

RUNS = [ROOT / "tests/results/frozen/v1-ad664bc/out", H200_WHAT_IF]


def offered(heading):
    """A heading such as `options of run` or `columns of recommend` says what is listed, and of what."""
    kind, _, name = heading.partition(" of ")
    lookups = {"options": _options, "keys": _keys, "columns": _columns, "parameters": _parameters, "names": _names}
    return lookups[kind](name)


def _options(command):
    if command == "once":
        return re.findall(r"--\w+", parser("once").format_usage())
    return [word for each in get_command(app).commands[command].params for word in each.opts if word.startswith("-")]


def _keys(of):
    if of == "the JSON report":
        return list(json.loads(cli("report", RUNS[0], "--format", "json").stdout))
    schema = {"a cell": cell_schema, "a profile": profile_schema}[of]()
    return sorted(set(_paths(schema, schema["$defs"])))


def _paths(schema, definitions, path=""):
    for key, inner in schema.get("properties", {}).items():
        yield path + key
        yield from _paths(inner, definitions, f"{path}{key}.")
    referred = definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"))
    for inner in (schema.get("items"), schema.get("additionalProperties"), referred, *schema.get("anyOf", [])):
        yield from _paths(inner, definitions, path) if isinstance(inner, dict) else ()


@cache
def _results():
    return specdec_bench.load(RUNS[0])


def _columns(table):
    found = getattr(_results(), table)
    return list(found() if callable(found) else found)


def _parameters(name):
    """A parameter is listed with its position, unless it can only be named, and both with and without its default."""
    found = []
    for position, each in enumerate(inspect.signature(pkgutil.resolve_name(name)).parameters.values()):
        named = f"{'*' if each.kind == each.KEYWORD_ONLY else position}:{each.name}"
        found += [named, f"{named}={each.default!r}"]
    return found


def _names(name):
    value = specdec_bench.history(RUNS) if name == "a history" else pkgutil.resolve_name(name)
    return [*dir(value), *getattr(value, "__annotations__", ()), *getattr(value, "__all__", ())]
