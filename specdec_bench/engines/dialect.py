"""Read a deployment's flags back into the keys of a cell. Each engine's `dialect.py` has what is its own."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from specdec_bench.cells.fields import WHOLE_COMMAND
from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.flags import normal_flag
from specdec_bench.engines.protocol import Remark

Settings = dict[str, Any]
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=.*)?", re.DOTALL)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")
_SWITCH = re.compile(r"(enable|disable|no|enforce|trust)-.*|async-scheduling|language-model-only")
_MODEL_FLAGS = ("model", "model-path", "hf-repo")
_SERVING = r"host|port|served-model-name|(admin-)?api-key(-file)?|ssl-.*|enable-ssl-refresh|grpc"


class Unreadable(Exception):
    """The message says what in a deployment cannot become a cell, and what to do."""


@dataclass(frozen=True)
class Flag:
    name: str
    """This is the long name, with hyphens and without dashes before it."""
    value: Any
    span: slice
    """These words of the arguments are the flag and its values."""


@dataclass
class Deployed:
    model: str | None = None
    engine: Settings = field(default_factory=dict)
    speculation: Settings = field(default_factory=dict)
    sampling: Settings = field(default_factory=dict)
    """The server has these defaults for requests."""
    tied_args: Sequence[str] = ()
    """These args of the speculation suit only today's draft length."""
    shortest: int = 1
    """The other args allow no shorter draft."""
    most_requests: Any = None
    """The server runs this many at once."""
    allows_lookup: bool = True
    on_cpu: bool = False
    gpus: int | None = None
    """This is set only where the parallel sizes do not say it."""
    notes: list[str] = field(default_factory=list)


class Dialect(ABC):
    programs: Sequence[Sequence[str]]
    """Each is the words that start the server. An image's entrypoint is like the first."""
    image: str
    """This pattern is in the name of an image that has that entrypoint."""
    config_keys: str
    """A config file that has a key of this pattern is this engine's."""
    speculative: str
    """The flags of this pattern belong to the speculation."""
    left_out: str
    """The flags of this pattern say where the server runs, which the harness decides."""
    long_names: Mapping[str, str] = {}
    config_flags: Sequence[str] = ("config",)
    repeatable: Sequence[str] = ()
    takes_every_gpu = False
    speculates_by_flags = True

    def locate(self, words: Sequence[str]) -> slice | None:
        """Return the words that start the server."""
        names = [PurePath(word).name.removesuffix(".exe") for word in words]
        spans = (
            slice(at, at + len(each))
            for at in range(len(words))
            for each in self.programs
            if names[at : at + len(each)] == [*each]
        )
        found = next(spans, None)
        return slice(max(found.start - 1, 0), found.stop) if found and words[found.start] == "-m" else found

    def command(self, program: Sequence[str]) -> list[str]:
        """Return the `engine.command` that starts the same installation as these words do."""
        return list(program)

    def long_name(self, written: str) -> str:
        head, dot, nested = written.lstrip("-").partition(".")
        return self.long_names.get(head := head.replace("_", "-"), head) + dot + nested

    def is_short(self, written: str) -> bool:
        """Say whether the flag takes one dash, so that it cannot be passed through."""
        return False

    def flag(self, written: str, value: Any) -> tuple[str, Any]:
        return normal_flag(self.long_name(written), value)

    def split(self, arguments: Sequence[str]) -> tuple[list[str], list[Flag]]:
        """Return the words that belong to no flag, and the flags."""
        starts = [at for at, word in enumerate(arguments) if _FLAG.fullmatch(word)]
        loose, flags = list(arguments[: starts[0] if starts else None]), []
        has_model = any(self.long_name(arguments[at].partition("=")[0]) in _MODEL_FLAGS for at in starts)
        for start, end in zip(starts, [*starts[1:], len(arguments)], strict=False):
            written, equals, text = arguments[start].partition("=")
            texts = [text] if equals else list(arguments[start + 1 : end])
            name = self.long_name(written)
            if _SWITCH.fullmatch(name) and "." not in name and not equals:
                texts = [each for each in texts[:1] if each.lower() in ("true", "false")]
            elif not (loose or has_model) and len(texts) == 2 and "/" in texts[1] and "=" not in texts[1]:
                texts = texts[:1]  # The model follows.
            stop = start + 1 + (0 if equals else len(texts))
            values = [_typed(name, each) for each in texts]
            flags.append(
                Flag(
                    *self.flag(written, values if len(values) > 1 else values[0] if values else True),
                    slice(start, stop),
                )
            )
            loose += arguments[stop:end]
        return loose, flags

    def is_speculative(self, name: str) -> bool:
        return bool(re.fullmatch(self.speculative, name.partition(".")[0]))

    def is_left_out(self, name: str) -> bool:
        return bool(re.fullmatch(f"{_SERVING}|{self.left_out}", name))

    def from_variables(self, env: Mapping[str, str]) -> Iterator[tuple[str, str, Any]]:
        """Yield each variable that stands for a flag, with the flag's name and value."""
        return iter(())

    @abstractmethod
    def read(self, flags: Settings, env: Mapping[str, str], config_of: Callable[[str], Settings]) -> Deployed:
        """Take from `flags` what has a key of its own, and leave the rest. `config_of` gives a config.json."""

    def plain_speculation(self, method: str, has_drafter: bool) -> tuple[str, Settings]:
        """Return the cell's name for one of the engine's own names of a method, and any args that it implies."""
        return method, {}


def review_spelling(dialect: Dialect, settings: EngineSettings, speculation: Speculation) -> Iterator[Remark]:
    """Refuse what only a command line may say."""
    command = settings.command or ()
    if span := dialect.locate(command):
        loose, flags = dialect.split(command[span.stop :])
        is_whole = loose or any(dialect.is_speculative(each.name) or each.name in _MODEL_FLAGS for each in flags)
        if is_whole or dialect.command(command[span]) != list(command[span]):
            cause = "'engine.command' is only the program, to which each launch adds the model and the flags"
            yield Remark("refuse", ("engine", "command"), f"{cause}. {WHOLE_COMMAND}")
    for section, args in (("engine", settings.args), ("speculation", speculation.args)):
        for key in (key for key in args if dialect.is_short(key)):
            name = dialect.long_name(key).replace("-", "_")
            yield Remark("refuse", (section, "args", key), f"'{key}' is a short flag. Write its long name, '{name}'.")


def typed(text: str) -> Any:
    return json.loads(text) if _NUMBER.fullmatch(text) else text


def _typed(name: str, text: str) -> Any:
    if name.endswith(("revision", "version")):
        return text
    if not (text.lstrip().startswith("{") or "." in name):
        return typed(text)
    try:
        return json.loads(text)
    except ValueError:
        return text


def take(flags: Settings, keys: Mapping[str, str]) -> Settings:
    """Remove these flags, and return their values under the cell's keys. A size of 1 is the default."""
    found = {key: flags.pop(name) for name, key in keys.items() if name in flags}
    return {
        key: value
        for key, value in found.items()
        if value is not None and not (key.endswith("_parallel") and value == 1)
    }


def whole(name: str, value: Any) -> int:
    if isinstance(value, bool) or not str(value).isdecimal():
        raise Unreadable(f"'{name}' is not given as a whole number. Give it one, as the server has it.")
    return int(value)


def mapping(name: str, value: Any) -> Settings:
    if not isinstance(value, dict):
        raise Unreadable(f"the value of '{name}' is not a JSON object. Check its quotes, and fill in any placeholder.")
    return dict(value)
