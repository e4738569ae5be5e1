"""What the harness needs from an engine, and the values that pass between them."""

import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from specdec_bench.cells.fields import Section
from specdec_bench.cells.nodes import KeyPath
from specdec_bench.cells.rules import RuleChoices
from specdec_bench.cells.schema import EngineSettings, Sampling, Speculation
from specdec_bench.engines.pasting import comments
from specdec_bench.engines.programs import version_question
from specdec_bench.engines.versions import is_newer, version_in
from specdec_bench.results.kinds import FailureKind, WarningKind
from specdec_bench.results.readings import Reading
from specdec_bench.results.records import Graphs
from specdec_bench.results.settings import Adjusted

if TYPE_CHECKING:
    from specdec_bench.engines.control import Control
    from specdec_bench.engines.dialect import Dialect

# These look drafts up in the text so far, and may rightly find none.
BASELINE_SPECULATES = (
    "the server speculates, but this is a baseline. If it is today's, at 'engine.baseline_url', say how it speculates "
    "in the cell's 'current'. Otherwise turn its speculation off."
)


class EngineFailure(Exception):
    """The engine cannot serve this launch, or is not running the experiment that was asked for."""

    kind: FailureKind = "engine"


class WrongExperiment(EngineFailure):
    kind = "wrong_experiment"


class NeverReady(EngineFailure):
    """The start timed out, and a second one would take as long."""


class PortTaken(EngineFailure):
    """Another program has the launch's port, which a new start can cure."""


class Setup(Section):
    """A setup is everything that is fixed once an engine has started."""

    model: str
    engine: EngineSettings
    speculation: Speculation
    gpus: int
    rules: RuleChoices = RuleChoices()

    @property
    def url(self) -> str | None:
        """A job and its baseline have the same engine settings, and speculation decides between their servers."""
        return self.engine.url if self.speculation.enabled else self.engine.baseline_url or self.engine.url

    @property
    def can_have_baseline(self) -> bool:
        return bool(self.engine.baseline_url or not self.engine.url)

    def with_env(self, env: Mapping[str, str]) -> "Setup":
        return self.model_copy(update={"engine": self.engine.model_copy(update={"env": {**self.engine.env, **env}})})


@dataclass(frozen=True)
class Remark:
    """A remark is what an engine has to say about one key of a cell."""

    level: Literal["refuse", "warn", "adjust"]
    key: KeyPath
    message: str
    kind: WarningKind = WarningKind.SETTING


@dataclass(frozen=True)
class Start:
    """These values are known only when a launch starts. A plan shows placeholders instead."""

    port: str
    served_name: str
    """The name is unique to one start, so that no other server on the port can pass for ours."""
    version: str | None
    folder: str | None = None
    """The invocation's `files` will lie in this folder."""
    nodes: int = 1
    node_rank: int = 0
    head_host: str = ""
    head_port: str = ""
    """The nodes of one engine meet at this host and port."""
    api_key: str | None = None
    """An engine with `key_in_file` gets the marker of this start's own key here."""
    on_slurm: bool = False
    on_every_numa_node: bool = True
    """The launch has cores on each, and so beside each of its GPUs."""

    @classmethod
    def fresh(cls, port: int, version: str | None, **more: Any) -> "Start":
        return cls(str(port), f"specdec-{secrets.token_hex(6)}", version, **more)


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    env: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    per_gpu: bool = False
    """On Slurm, it is started through MPI once for each GPU, and not once on each node."""
    cleanup: list[str] = field(default_factory=list)
    """This command runs when the engine's processes have ended."""
    private_files: dict[str, str] = field(default_factory=dict)
    """These lie beside `files` until the server is ready, with their secrets revealed, and only for their owner."""


@dataclass(frozen=True)
class MemoryUse:
    """An engine takes this much of its GPU, apart from its weights and its KV cache."""

    working_bytes: int
    most_sequences: int
    largest_share: float
    """The settings let it have no more than this share of the GPU in all."""


@dataclass(frozen=True)
class Validation:
    """An engine's `stages` judge a launch by these."""

    python: list[str]
    """This command starts the engine's Python. It is empty if that is unknown."""
    arguments: list[str]
    plain: list[str]
    """These arguments name the same model, and hardly any setting."""


@dataclass(frozen=True)
class Served:
    """A running server says this of itself."""

    name: str
    version: str | None
    max_seq_len: int | None
    settings: dict[str, Any] = field(default_factory=dict)
    """The server has chosen or changed these settings by itself."""


@dataclass(frozen=True)
class Facts:
    """These say how a started engine runs, and are None where it does not tell."""

    kv_cache_tokens: int | None = None
    cuda_graphs: Graphs | None = None
    graph_tokens: int | None = None
    """The largest CUDA graph holds a step of this many tokens."""
    overlap: bool | None = None
    """The host schedules the next step while the GPU works on this one."""
    logit_rows: int | None = None
    """Scoring a text takes the memory of at most this many tokens' logits, however long the text is."""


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
    recorded: Mapping[str, Any] | None = None
    """A replayed request is this body. `prompt` and `sampling` then only come as near to it as they can."""
    prefix_cache: bool = False


class Drafts(msgspec.Struct, frozen=True):
    """The counts are an engine's own integers, for one request or for many."""

    verify_steps: int
    drafted: int | None
    """The count is None where the other two are derived from an average."""
    accepted: int
    accepted_by_position: tuple[int, ...] = ()
    """The list is empty if the engine does not say."""
    positions: Literal["all", "drafted", "accepted"] = "all"
    """`accepted_by_position` covers every position that the engine drafts, or ends at the last drafted or accepted."""
    accepted_by_step: tuple[int, ...] = ()
    drafted_by_step: tuple[int, ...] = ()
    """Some engines list each verify step of a request."""

    @staticmethod
    def by_position(histogram: Sequence[int]) -> tuple[int, ...]:
        """Entry j of `histogram` counts the steps that accepted exactly j drafts."""
        return tuple(sum(histogram[position:]) for position in range(1, len(histogram)))


@dataclass(frozen=True)
class Counters:
    """A total of the server's is None where the engine has no such figure."""

    drafts: Drafts | None = None
    output_tokens: int | None = None
    preemptions: int | None = None
    waiting: int | None = None
    cached_tokens: int | None = None


class Chunk(msgspec.Struct, gc=False, omit_defaults=True):
    token_ids: list[int] | None = None
    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """This is the reply's total so far."""
    drafts: Drafts | None = None
    tokens_per_iteration: float | None = None
    """This running average counts the prefill as an iteration."""
    all_token_ids: list[int] | None = None
    """Some servers send the ids only at the end."""
    error: str | None = None
    tool_calls: list[tuple[int, str, str]] | None = None
    """Each is a call's number, and further text of its name and of its arguments."""
    cached_tokens: int | None = None


Candidate = tuple[int | None, float]
"""A candidate is a token's id, if the engine gives it, and its logprob."""


class Probe(msgspec.Struct):
    """A probe is an untimed reply, for the parity check of replies that cannot be scored."""

    token_ids: list[int]
    finish_reason: str | None
    candidates: list[list[Candidate]] | None = None
    """Each position's likeliest tokens are None if they were not asked for, and empty if they did not come."""


SCORED_CANDIDATES = 5
_BYTES_PER_LOGIT = 12
"""An engine holds each logit in half precision, a copy in single precision, and its logprob."""


class TokenScore(msgspec.Struct, gc=False):
    """This is the target's view of one place in a reply."""

    logprob: float
    text: str
    likeliest: list[tuple[int, float]]
    """These ids and logprobs are in falling order."""
    likeliest_text: str


class Unscorable(Exception):
    """The text says why a reply cannot be scored. It is stored, so it quotes nothing."""


@dataclass(frozen=True)
class Scoring:
    """The target is to score these tokens as a reply to this request."""

    request: Request
    prompt_tokens: int
    token_ids: list[int]
    vocabulary: int
    spare_bytes: int
    facts: Facts
    speculates: bool

    @property
    def most_rows(self) -> int:
        """The device has room to score this many tokens."""
        rows = self.spare_bytes // (_BYTES_PER_LOGIT * self.vocabulary)
        return sys.maxsize if self.facts.logit_rows and self.facts.logit_rows <= rows else rows

    @property
    def candidates(self) -> int:
        """Each costs the server time, and a greedy token is set only against the first."""
        return SCORED_CANDIDATES if self.request.sampling.temperature else 1

    def with_prompt(self, prompt_ids: list[int]) -> "Scoring":
        """A chat template's special tokens often lie at the vocabulary's end, and so tell its size."""
        if len(prompt_ids) != self.prompt_tokens:
            raise Unscorable("the engine tokenizes the prompt differently from when it answered")
        return replace(self, vocabulary=max(self.vocabulary, *prompt_ids))


CaveatKind = Literal["faked", "lossy", "remembers", "tree", "shortens", "adapts", "capped"]
"""The last four limit what the counts say of the draft length.

A `tree` drafts more tokens than its depth. An engine that `shortens` may draft fewer tokens, or none. One that `adapts`
may also draft more, and does not count how many. Counts by position are `capped` if they end before the draft length.
"""
Caveat = tuple[CaveatKind, str]
"""A caveat is a kind, and the setting that causes it."""


class Engine(ABC):
    """A plugin sets `name` and implements the abstract methods. Unless it only has `engine.url`, `invocation` too."""

    name: str
    distribution: str
    """An image is asked for the version of this package."""
    key_variable: str | None = None
    """The server takes an API key from this variable."""
    key_in_file: bool = False
    """A key that changes with each start goes through `Start.api_key`, and not through the variable."""
    imposes_acceptance: bool = False
    """The invocation honours `speculation.assume_acceptance`."""
    follows_schedule: bool = False
    """The invocation honours `speculation.schedule`."""
    sends_any_field: bool = False
    """`encode` sends `Request.recorded` and `sampling.extra_body`, as `openai_api.request_fields` does."""
    caches_prefixes: bool = False
    """The invocation honours `engine.prefix_cache`."""
    is_generic: bool = False
    """The server is known only to speak OpenAI's API: it may lack /health, and its cache cannot be emptied."""
    logs_compilation: str | None = None
    """A line of the log has this text when a kernel is compiled while requests are served."""
    max_concurrency: int | None = None
    versions: Sequence[str] = ()
    """The newest is first. If a cell declares none, a plan assumes the first that no rule refuses."""
    rules_file: Path | None = None
    stages: Path | None = None
    """This script has the engine's own checks of a command, as `validating.py` describes. It needs `validation`."""
    dialect: "Dialect | None" = None
    """With this, `init --from` reads the engine's deployments."""
    tells: Sequence[str] = ()
    """A start on a GPU should give these fields of `Facts`."""
    metrics_path: str | None = None
    """`watch` reads this page, and gives it to `reading`."""

    @abstractmethod
    def review(self, settings: EngineSettings, speculation: Speculation, sampling: Sampling) -> Iterator[Remark]:
        """Refuse by name each setting that cannot reach the engine, and announce changed defaults."""

    def default_gpus(self, settings: EngineSettings) -> int:
        return settings.tensor_parallel * settings.pipeline_parallel * settings.data_parallel

    def needs_one_node(self, settings: EngineSettings) -> str | None:
        """Say why these settings cannot span nodes, and what to do about it, or return None if they can."""
        return None

    def missing(self, settings: EngineSettings) -> str | None:
        """Say what this machine lacks to start the engine, without executing anything."""
        return None

    def installed_version(self, settings: EngineSettings) -> str | None:
        """Return the version that a start would get, found without starting a server."""
        return None

    def image_version(self, settings: EngineSettings, ask_inside: Callable[[list[str]], str | None]) -> str | None:
        """Return the version in the cell's image. `ask_inside` runs a command there and returns its output."""
        return version_in(ask_inside(version_question(["python3"], self.distribution)))

    def invocation(self, setup: Setup, start: Start) -> Invocation:
        raise NotImplementedError

    def validation(self, setup: Setup, start: Start) -> Validation:
        raise NotImplementedError

    def memory_use(self, setup: Setup, vocabulary: int) -> MemoryUse | None:
        """Return None unless the engine can start beside others on a GPU, and rests while it has no requests."""
        return None

    def with_kv_cache(self, setup: Setup, size_bytes: int) -> Setup:
        """Return a setup that takes just this much for its KV cache. An engine with a `memory_use` needs this."""
        raise NotImplementedError

    def knows(self, version: str | None) -> bool:
        """Say whether the version is no newer than those that this class was written for."""
        return not (self.versions and is_newer(version, self.versions[0]))

    def api_key(self, settings: EngineSettings) -> str | None:
        return settings.env.get(self.key_variable or f"{self.name.upper()}_API_KEY")

    def caveats(self, setup: Setup) -> Iterator[Caveat]:
        """Yield the settings that make acceptance mean something else."""
        return iter(())

    def setting_to_paste(self, speculation: Speculation) -> str | None:
        """Return what turns this speculation on in a deployment."""
        return None

    def measured_setting_to_paste(self, speculation: Speculation, served: Served, adjusted: Adjusted) -> str | None:
        """Return the setting for the server that was measured, with all that rules changed.

        `speculation` has its adjusted args already. An engine that does not override this gets the rest as comments.
        """
        tiers = speculation.tiers
        setting = self.schedule_to_paste(speculation, tiers) if tiers else self.setting_to_paste(speculation)
        rest = comments({"the variables": adjusted.engine_env, "the engine's settings": adjusted.engine_args})
        return setting and "\n".join([*rest, setting])

    def schedule_to_paste(self, speculation: Speculation, lengths: Sequence[tuple[int, int, int]]) -> str | None:
        """Return the setting with a draft length for each (first, last) batch size, or None if there is none."""
        return None

    @abstractmethod
    async def describe(self, control: "Control", setup: Setup, served_name: str | None) -> Served:
        """Raise EngineFailure unless the server is the one that was started, with the right model."""

    def facts(self, setup: Setup, served: Served, log: Iterable[bytes]) -> Facts:
        """`log` has the lines of this start, and none for a server at a URL."""
        return Facts()

    async def counters(self, control: "Control") -> Counters:
        return Counters()

    def reading(self, text: str, /) -> Reading | None:
        """Return the totals on the page at `metrics_path`, or None if it is not this engine's."""
        return None

    async def forget(self, control: "Control") -> None:
        """Empty whatever earlier requests left that could speed up later ones."""
        return

    async def empty_prefix_cache(self, control: "Control", served: Served) -> None:
        """An engine that honours `cache_salt` needs nothing here."""
        return

    def gains_from_repeats(self, setup: Setup) -> bool:
        """Say whether, until `forget`, a prompt could gain from having been sent before under another salt."""
        return any(kind == "remembers" for kind, _ in self.caveats(setup))

    async def count_tokens(self, control: "Control", served: Served, request: Request) -> int | None:
        """Return the length of the prompt as the model will see it. None or CallFailed means it is unknown."""
        return None

    async def score(self, control: "Control", served: Served, scoring: Scoring) -> list[TokenScore]:
        """Score the reply by prefill, which does not speculate, or as much of its beginning as fits in memory."""
        raise Unscorable(f"{self.name} cannot score a given text")

    async def probe(self, control: "Control", served: Served, request: Request, candidates: int) -> Probe | None:
        """Return a reply with that many likeliest tokens at each position, or None if the engine cannot."""
        return None

    @abstractmethod
    def encode(self, served: Served, request: Request) -> tuple[str, bytes]:
        """Return the path and JSON body of a streaming request."""

    @abstractmethod
    def decode(self, data: bytes, /) -> Chunk:
        """Parse the data of one server-sent event. This runs for every step of every reply."""
