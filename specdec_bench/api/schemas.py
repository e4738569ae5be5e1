"""JSON Schemas of cells and profiles as people write them: with templates, shorthands and `extends`."""

from typing import Any

from specdec_bench.cells.schema import SHORT_FORMS, Cell
from specdec_bench.engines.registry import engine_names
from specdec_bench.runners.profile import Profile

_TEMPLATE = {"type": "string", "pattern": r"\{[{%]"}
_EXTENDS = {"extends": {"type": "string", "description": "A base file, whose keys this one overrides."}}


def cell_schema() -> dict[str, Any]:
    schema = Cell.model_json_schema()
    engine = schema["$defs"]["EngineSettings"]
    engine["properties"]["name"]["examples"] = engine_names()
    own = engine | {
        "properties": engine["properties"]
        | {key: {"$ref": "#/$defs/Speculation"} for key in ("speculation", "current")}
    }
    schema["$defs"]["OwnSettings"] = own
    lengths = schema["$defs"]["Workload"]["properties"]["prompt_tokens"]["anyOf"]
    lengths.append({"type": "array", "items": {"anyOf": [lengths[0], _TEMPLATE]}})
    schema["$defs"]["Speculation"]["properties"]["assume_acceptance"]["anyOf"].append({"type": "string"})
    for key in SHORT_FORMS:
        schema["properties"][key] = {"anyOf": [schema["properties"][key], {"type": "string"}]}
    schema["properties"] |= _EXTENDS | {
        "matrix": {"type": "object", "description": "Axes, with optional 'exclude' and 'include'."},
        "vars": {"type": "object", "description": "Names for templates."},
        "engines": {"type": "object", "additionalProperties": {"$ref": "#/$defs/OwnSettings"}},
    }
    return _finished(schema)


def profile_schema() -> dict[str, Any]:
    schema = Profile.model_json_schema()
    schema["properties"] |= _EXTENDS | {"time": {"type": ["string", "integer"], "examples": ["4:00:00"]}}
    return _finished(schema)


def _finished(schema: dict[str, Any]) -> dict[str, Any]:
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)  # It may come from the file that this one extends.
        section["properties"] = {key: _as_written(value) for key, value in section.get("properties", {}).items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _as_written(value: dict[str, Any]) -> dict[str, Any]:
    """Any value may be a template or null, one item may stand for a list, and a number for a text."""
    notes = {key: value[key] for key in ("description", "default", "examples") if key in value}
    forms = list(value.get("anyOf", [{key: item for key, item in value.items() if key not in (*notes, "title")}]))
    forms += [form["items"] for form in forms if form.get("type") == "array" and "items" in form]
    for form in forms:
        if form.get("additionalProperties") == {"type": "string"}:
            form["additionalProperties"] = {"type": ["string", "number", "boolean", "null"]}
    return notes | {"anyOf": [*forms, _TEMPLATE, {"type": "null"}]}
