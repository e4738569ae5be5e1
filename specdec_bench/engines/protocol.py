"""What the harness needs from an engine, and the values that pass between them."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec

from specdec_bench.cells.fields import Section
from specdec_bench.cells.nodes import KeyPath
from specdec_bench.cells.schema import EngineSettings, Sampling, Speculation

if TYPE_CHECKING:
    from specdec_bench.engines.control import Control

# These look drafts up in the text so far, and may rightly find none.
LOOKUP_METHODS = frozenset({"ngram", "ngram_gpu", "suffix"})


class EngineFailure(Exception):
    """The engine cannot serve this launch, or is not running the experiment that was asked for."""


class Setup(Section):
    """Everything that is fixed once an engine has started."""

    model: str
    engine: EngineSettings
    speculation: Speculation
    gpus: int

    def with_env(self, env: Mapping[str, str]) -> "Setup":
        return self.model_copy(update={"engine": self.engine.model_copy(update={"env": {**self.engine.env, **env}})})


@dataclass(frozen=True)
class Remark:
    """What an engine has to say about one key of a cell."""

    level: Literal["refuse", "warn", "adjust"]
    key: KeyPath
    message: str


@dataclass(frozen=True)
class Start:
    """What is known only when a launch starts. A plan shows placeholders instead."""

    port: str
    served_name: str
    """Unique to one start, so that no other server on the port can pass for ours."""
    version: str | None
    folder: str | None = None
    """Where the invocation's `files` will lie."""
    nodes: int = 1
    node_rank: int = 0
    head_host: str = ""
    head_port: str = ""
    """Where the nodes of one engine meet."""

    @classmethod
    def fresh(cls, port: int, version: str | None, **more: Any) -> "Start":
        return cls(str(port), f"specdec-{secrets.token_hex(6)}", version, **more)


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    per_gpu: bool = False
    """On several nodes: started through MPI once for each GPU, and not once on each node."""
    cleanup: list[str] = field(default_factory=list)
    """A command for when its processes have ended."""


@dataclass(frozen=True)
class Served:
    """What a running server says of itself."""

    name: str
    version: str | None
    max_seq_len: int | None


class Message(msgspec.Struct, frozen=True):
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Request:
    prompt: list[Message] | str | list[int]
    """Messages get the chat template. Text and token ids are completed as they are."""
    sampling: Sampling
    template_args: Mapping[str, Any]
    seed: int
    cache_salt: str


class Drafts(msgspec.Struct, frozen=True):
    """An engine's own integers, for one request or for many."""

    verify_steps: int
    drafted: int
    accepted: int
    accepted_by_position: tuple[int, ...] = ()
    """One entry for each position that the engine is set to draft; empty if it does not say."""


@dataclass(frozen=True)
class Counters:
    """A reading of the server's totals. None where the engine has no such figure."""

    drafts: Drafts | None = None
    output_tokens: int | None = None
    preemptions: int | None = None
    waiting: int | None = None


class Chunk(msgspec.Struct, gc=False, omit_defaults=True):
    """One event of a reply's stream."""

    token_ids: list[int] | None = None
    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """The total so far."""
    drafts: Drafts | None = None
    error: str | None = None


class Engine(Protocol):
    name: str
    distribution: str
    """Its package's name, by which an image is asked for its version."""
    key_variable: str | None
    """The variable from which its server takes an API key."""
    max_concurrency: int | None
    newest_version: str | None
    """What a plan assumes when the cell declares no version."""

    def review(self, settings: EngineSettings, speculation: Speculation, sampling: Sampling) -> Iterator[Remark]:
        """Refuse by name each setting that cannot reach the engine, and announce changed defaults."""

    def default_gpus(self, settings: EngineSettings) -> int: ...

    def missing(self, settings: EngineSettings) -> str | None:
        """What this machine lacks to start the engine. Executes nothing."""

    def installed_version(self, settings: EngineSettings) -> str | None:
        """The version that a start would get, found without starting a server."""

    def invocation(self, setup: Setup, start: Start) -> Invocation: ...

    def api_key(self, settings: EngineSettings) -> str | None: ...

    def caveats(self, setup: Setup) -> Iterator[tuple[Literal["faked", "lossy", "remembers"], str]]:
        """Settings that make acceptance mean something else, each with its kind."""

    def setting_to_paste(self, speculation: Speculation) -> str:
        """What turns this speculation on in a deployment."""

    def schedule_to_paste(self, speculation: Speculation, lengths: Sequence[tuple[int, int, int]]) -> str | None:
        """The same, with a draft length for each (first, last) batch size. None if the engine has no such setting."""

    async def describe(self, control: "Control", setup: Setup, served_name: str | None) -> Served:
        """Raises EngineFailure unless the server is the one that was started, with the right model."""

    async def counters(self, control: "Control") -> Counters: ...

    async def count_tokens(self, control: "Control", served: Served, request: Request) -> int | None:
        """The length of the prompt as the model will see it; None if the server cannot say."""

    def encode(self, served: Served, request: Request) -> tuple[str, bytes]:
        """The path and JSON body of a streaming request."""

    def decode(self, event: bytes) -> Chunk:
        """Parse the data of one server-sent event. This runs for every step of every reply."""
