"""Gather a server's settings from its variables, config file and flags, with this machine's paths and no secrets."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specdec_bench.cells.yaml12 import parse_yaml
from specdec_bench.engines.dialect import Dialect, Settings, Unreadable
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.importing.servers import DeployedServer, Surroundings, dialects
from specdec_bench.importing.shell import ASSIGNMENT, REFERENCE, reference
from specdec_bench.secrets import MARKER, Vault, is_secret
from specdec_bench.text_files import decode, read_bytes

_SET_BY_HARNESS = re.compile(r"(CUDA|NVIDIA)_VISIBLE_DEVICES|\w+_API_KEY|VLLM_PORT|(VLLM|SGLANG)_HOST_IP")
_FILE = re.compile(r"[^\s{]+\.(gguf|jinja2?|j2|json|py|ya?ml|pt|txt)")


def variable_in(expression: str) -> str | None:
    return found[1] if (found := re.fullmatch(r"\$\{(\w+)\}", expression)) else None


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def without_secrets(server: DeployedServer) -> DeployedServer:
    """Each secret becomes a reference to a variable, in the command, the variables and the config alike."""
    dialect, arguments = dialects()[server.engine], list(server.arguments)
    for flag in dialect.split(arguments)[1]:
        is_reference = variable_in(str(flag.value).strip("\0"))
        if flag.value is not True and is_secret(flag.name, flag.value) and not is_reference:
            written, equals, _ = arguments[flag.span.start].partition("=")
            name = reference(re.sub(r"\W", "_", flag.name).upper())
            arguments[flag.span] = (
                [f"{written}={name}"] if equals else [written, *[name] * len(arguments[flag.span][1:])]
            )
    env = {name: _hidden(f"{name}={value}").partition("=")[2] for name, value in server.around.env.items()}
    before, arguments = ([_hidden(word) for word in words] for words in (server.before, arguments))
    return replace(server, before=before, arguments=arguments, around=replace(server.around, env=env))


def _hidden(word: str) -> str:
    found = ASSIGNMENT.fullmatch(re.sub(r"^(--env=|-[dit]*e=?)", "", word))
    if found and found[3] and is_secret(found[1], found[3]) and not variable_in(found[3].strip("\0")):
        return word.removesuffix(found[3]) + reference(found[1])
    parts = enumerate(REFERENCE.split(word))
    return "".join(f"\0{part}\0" if at % 2 else _as_references(Vault().hide(part)) for at, part in parts)


def _as_references(text: str) -> str:
    return MARKER.sub(lambda found: reference(re.sub(r"__[0-9A-F]{8}$", "", found[1])), text)


def gather(server: DeployedServer, notes: list[str]) -> tuple[Settings, dict[str, str]]:
    """Return the flags by their long names, and the variables. A flag overrides the config, and that a variable."""
    dialect, around = dialects()[server.engine], server.around
    env, flags = dict(around.env), Settings()
    for variable, name, value in dialect.from_variables({k: from_environment(v, notes) for k, v in env.items()}):
        flags[name] = value
        del env[variable]
    loose, written = dialect.split([each for word in server.arguments for each in _filled(word, notes)])
    configs = [
        server.config,
        *(_read_config(str(f.value), around, notes) for f in written if f.name in dialect.config_flags),
    ]
    for key, value in (item for config in configs for item in config.items()):
        name, value = dialect.flag(key, with_texts(Vault().hide(value, key), _as_references))
        flags[name] = _as_flag(dialect, name, value)
    own = Settings()
    for flag in (each for each in written if each.name not in dialect.config_flags):
        _add(own, flag.name, flag.value, dialect, notes)
    flags |= own | ({"model": loose[0]} if loose else {})
    if loose[1:]:
        require_known(loose[1:])
        raise Unreadable(f"'{loose[1]}' belongs to no flag. Remove it, or check the quotes and the lines' ends.")
    if "hf-token" in flags:  # Every engine reads the variable, which no other user can see.
        env |= {} if (token := flags.pop("hf-token")) is True else {"HF_TOKEN": str(token)}
    unused = [f"--{name}" for name in flags if dialect.is_left_out(name)] + list(filter(_SET_BY_HARNESS.fullmatch, env))
    notes += [f"Left out, because each launch picks its own: {', '.join(unused)}."] if unused else []
    notes += [f"Left out: {'; '.join(around.left_out)}."] if around.left_out else []
    flags = {name: value for name, value in flags.items() if f"--{name}" not in unused}
    require_known(flags)
    env = {
        name: on_host(value, around) if value.startswith("/") else value
        for name, value in env.items()
        if name not in unused
    }
    return flags, env


def _filled(word: str, notes: list[str]) -> list[str]:
    """A variable may hold several flags, or none."""
    text = from_environment(word, notes)
    return text.split() if REFERENCE.fullmatch(word) and text[:1] in ("-", "") else [text]


def _as_flag(dialect: Dialect, name: str, value: Any) -> Any:
    """A config file may hold a number or an object as text."""
    flags = dialect.split([f"--{name}={value}"])[1] if isinstance(value, str) else []
    return flags[0].value if flags else value


def _add(flags: Settings, name: str, value: Any, dialect: Dialect, notes: list[str]) -> None:
    """A name with dots is a key within a mapping."""
    *parents, key = name.split(".")
    for parent in parents:
        flags[parent] = dict(flags[parent]) if isinstance(flags.get(parent), dict) else {}
        flags = flags[parent]
    if key in flags and (name in dialect.repeatable or (parents and isinstance(value, list))):
        value = [item for each in (flags[key], value) for item in (each if isinstance(each, list) else [each])]
    elif flags.get(key, value) != value:
        notes.append(f"--{name} is given more than once, and the last counts.")
    flags[key] = value


def from_environment(text: str, notes: list[str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = variable_in(found[1])
        if not name or name not in os.environ or Vault().hide(os.environ[name], name) != os.environ[name]:
            return found[0]
        notes.append(f"${name} has its value from this shell.")
        return os.environ[name]

    return REFERENCE.sub(value, text)


def require_known(value: Mapping[str, Any] | Sequence[str]) -> None:
    """Only a secret may stay a reference."""

    def check(text: str, is_credential: bool) -> str:
        for expression in REFERENCE.findall(text):
            if not (name := variable_in(expression)):
                raise Unreadable(f"only a shell could tell what {expression} is, and nothing is run. Write its value.")
            if not (is_credential or is_secret(name) or name == "CREDENTIAL"):
                raise Unreadable(f"${name} has no certain value here. Export it, or assign it outside any condition.")
        return text

    for key, item in value.items() if isinstance(value, Mapping) else (("", each) for each in value):
        with_texts(item, partial(check, is_credential=is_secret(key)))


def on_host(text: str, around: Surroundings) -> str:
    """Return the absolute path on this machine, if the text is a path. A cell's paths are the host's."""
    if not text or "://" in text or REFERENCE.search(text) or "\n" in text:
        return text
    path = Path(os.path.normpath(around.folder / os.path.expanduser(text)))
    holders = [inside for inside in around.volumes if path.is_relative_to(inside)]
    if holders:
        path = Path(around.volumes[inside := max(holders, key=len)], path.relative_to(inside))
    is_here = ("/" in text or "." in text) and os.path.exists(path) and bool(holders or not around.image)
    is_file = _FILE.fullmatch(text) and (text.endswith(".gguf") or holders)
    if text.startswith(("/", "./", "../", "~")) or is_here or is_file:
        return str(path) if holders or not around.image or text.endswith(".gguf") else text
    return text


def _read_config(name: str, around: Surroundings, notes: list[str]) -> Mapping[str, Any]:
    require_known([name])
    written = {os.path.normpath(around.folder / path): text for path, text in around.files.items()}
    path, mistakes = Path(on_host(f"./{name}" if not name.startswith(("/", "~")) else name, around)), list[Mistake]()
    if (text := written.get(os.path.normpath(around.folder / name))) is None:
        if not os.path.isfile(path):
            raise Unreadable(f"its config file {path} is not here. Copy it here, and correct the path in the command.")
        text = decode(read_bytes(path, 1), path)
    require_known([text := from_environment(text, notes)])
    config = parse_yaml(REFERENCE.sub(lambda found: f"<secret:{variable_in(found[1])}>", text), path, mistakes).plain()
    if mistakes:
        raise BadInput(*mistakes)
    if not isinstance(config, dict | None):
        raise Unreadable(f"its config file {path} is no YAML mapping. Write one 'key: value' on each line.")
    return config or {}
