"""What a cell may say, once its matrix is expanded and its templates are rendered."""

import math
from pathlib import PurePath
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_serializer,
    model_validator,
)

from specdec_bench.cells import fields
from specdec_bench.cells.fields import Count, Label, Number, PassThrough, Positive, Section, Whole, listed
from specdec_bench.cells.rules import RuleChoices, VersionText
from specdec_bench.secrets import MARKER

MAX_CONCURRENCY = 65_536
MAX_DRAFT_LENGTH = 1024
MAX_TIMED_REQUESTS = 1_000_000
SEARCH = "search"
AUTO = "auto"
_LOADS = "a number, a list of numbers,"
SEARCH_DURATION_S = 60.0
RECORDED = "recorded"
SCORES = ("number", "choice", "exact")
LoadKey = Literal["concurrency", "request_rate", "speed"]
_SEARCH_RANGES = {"concurrency": (1, 256), "request_rate": (0.1, 1000), "speed": (0.1, 100)}
SHORT_FORMS = {"engine": "name", "speculation": "method", "current": "method"}
"""These sections may be one word, which stands for the given key."""


class EngineSettings(Section):
    name: fields.Keyword = "transformers"
    tensor_parallel: Count = 1
    pipeline_parallel: Count = 1
    data_parallel: Count = 1
    expert_parallel: Count = 1
    max_seq_len: Count | None = None
    container: Label | None = None
    args: PassThrough = Field(default_factory=dict)
    env: fields.Variables = Field(default_factory=dict)
    command: fields.Command | None = None
    startup_timeout_s: Positive = 1800
    version: VersionText | None = None
    prefix_cache: bool = False
    url: Label | None = None
    baseline_url: Label | None = None
    api_key: Label | None = None
    headers: fields.Headers = Field(default_factory=dict)
    ca_file: Label | None = None

    @field_validator("url", "baseline_url")
    @classmethod
    def _is_a_server(cls, url: str | None) -> str | None:
        if url is None:
            return None
        try:
            parts = urlsplit(MARKER.sub("secret", url))
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or parts.query or parts.fragment:
            raise ValueError("should be a server's address, such as http://127.0.0.1:8000")
        return url.rstrip("/").removesuffix("/v1")


_Share = Annotated[Number, Field(ge=0, le=1)]
_DraftLength = Annotated[Whole, Field(le=MAX_DRAFT_LENGTH)]
_Concurrency = Annotated[Count, Field(le=MAX_CONCURRENCY)]


def _keys_as_stored(schedule: dict[int, int]) -> dict[str, int]:
    """JSON's keys are text, which sorts otherwise than numbers do. A stored job must hash like a planned one."""
    return {str(size): length for size, length in schedule.items()}


# With a `field_serializer` instead, `exclude_defaults` would keep an unset schedule, and every job's id would change.
_Schedule = Annotated[dict[_Concurrency, _DraftLength], Field(min_length=1), PlainSerializer(_keys_as_stored)]


class Speculation(Section):
    method: fields.Keyword | None = None
    schedule: _Schedule | None = None
    """Each key is the largest batch size of a draft length. Beyond the last key, the last length holds."""
    draft_length: _DraftLength | None = Field(default=None, validate_default=True)
    """With a schedule, this is its longest."""
    draft_model: Label | None = None
    args: PassThrough = Field(default_factory=dict)
    assume_acceptance: Annotated[list[_Share], BeforeValidator(listed), Field(min_length=1)] | None = None

    @field_validator("schedule", mode="wrap")
    @classmethod
    def _is_a_schedule(cls, written: Any, check: ValidatorFunctionWrapHandler) -> dict[int, int] | None:
        try:
            schedule = check(written)
        except ValidationError:
            raise ValueError("should map batch sizes from 1 to draft lengths, such as {8: 5, 32: 3, 128: 0}") from None
        if schedule is None:
            return None
        if len(schedule) < len(written):
            raise ValueError("should have each batch size once")
        if not any(schedule.values()):
            raise ValueError("should have a draft length above 0")
        return dict(sorted(schedule.items()))

    @field_validator("draft_length")
    @classmethod
    def _is_the_longest(cls, length: int | None, info: ValidationInfo) -> int | None:
        if not (schedule := info.data.get("schedule")):
            return length
        longest: int = max(schedule.values())
        if length not in (None, longest):
            raise ValueError(f"should be left out, or be {longest}, the longest in 'speculation.schedule'")
        return longest

    @field_validator("assume_acceptance")
    @classmethod
    def _never_rises(cls, rates: list[float] | None) -> list[float] | None:
        if rates and rates != sorted(rates, reverse=True):
            raise ValueError("should never rise: entry n is the share of all steps that accept at least n drafts")
        return rates

    @property
    def enabled(self) -> bool:
        return self.method not in (None, "none") and bool(self.draft_length)

    @property
    def tiers(self) -> list[tuple[int, int, int]]:
        """Each tier of the schedule is (first batch size, last batch size, draft length). A fixed length has none."""
        entries = sorted((int(last), length) for last, length in (self.schedule or {}).items())
        firsts = [1, *(last + 1 for last, _ in entries)]
        return [(first, last, length) for first, (last, length) in zip(firsts, entries, strict=False)]

    @property
    def schedule_label(self) -> str | None:
        """The label is such as `schedule 5/3/0`."""
        return "schedule " + "/".join(str(length) for *_, length in self.tiers) if self.schedule else None


LOOKUP_METHODS = frozenset({"ngram", "ngram_gpu", "suffix"})
NO_SPECULATION = Speculation(method="none", draft_length=0)


class Sampling(Section):
    temperature: Annotated[Number, Field(ge=0)] = 0.0
    top_p: Annotated[Number, Field(gt=0, le=1)] = 1.0
    top_k: Annotated[Whole, BeforeValidator(lambda k: 0 if k in (-1, "-1") else k)] = 0
    min_p: _Share = 0.0
    repetition_penalty: Positive = 1.0
    presence_penalty: Annotated[Number, Field(ge=-2, le=2)] = 0.0
    frequency_penalty: Annotated[Number, Field(ge=-2, le=2)] = 0.0
    max_tokens: Count = 1024
    ignore_eos: bool = False
    extra_body: PassThrough = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.temperature, self.max_tokens, *self.extra_body))

    @model_serializer(mode="wrap")
    def _without_empty_extras(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Engines send a dump of this as fields of the request."""
        return {key: value for key, value in dump(self).items() if key != "extra_body" or value}


class Limits(Section):
    """The share `attainment` of the requests must each keep all the latencies that are given."""

    ttft_ms: Positive | None = None
    tpot_ms: Positive | None = None
    e2e_ms: Positive | None = None
    attainment: Annotated[Number, Field(gt=0, le=1)] = 0.99

    @property
    def latencies(self) -> dict[str, float]:
        return {name: most for name in ("ttft_ms", "tpot_ms", "e2e_ms") if (most := getattr(self, name))}

    def misses_allowed(self, requests: float) -> int:
        return math.floor((1 - self.attainment) * requests + 1e-9)


_Concurrencies = Annotated[tuple[_Concurrency, ...], BeforeValidator(listed), Field(min_length=1)]
_Rates = Annotated[tuple[Positive, ...], BeforeValidator(listed), Field(min_length=1)]


def _or_word(numbers: Any, word: str, expected: str) -> WrapValidator:
    """The union's own check would name every mistake twice, once for each of its forms."""
    adapter: TypeAdapter[Any] = TypeAdapter(numbers, config=ConfigDict(allow_inf_nan=False))

    def check(written: Any, _: ValidatorFunctionWrapHandler) -> Any:
        words = [each.strip().lower() for each in listed(written) if isinstance(each, str) and each.strip().isalpha()]
        if words and (words != [word] or len(listed(written)) > 1):
            raise ValueError(f"should be {expected} or '{word}'")
        return word if words else None if written is None else adapter.validate_python(written)

    return WrapValidator(check)


class Workload(Section):
    name: Label | None = None
    dataset: Label
    concurrency: Annotated[_Concurrencies | Literal["search"] | None, _or_word(_Concurrencies, SEARCH, _LOADS)] = None
    request_rate: Annotated[_Rates | Literal["search"] | None, _or_word(_Rates, SEARCH, _LOADS)] = None
    replay: bool = False
    arrivals: Annotated[Label, AfterValidator(lambda text: RECORDED if text.lower() == RECORDED else text)] | None = (
        None
    )
    speed: Annotated[_Rates | Literal["search"] | None, _or_word(_Rates, SEARCH, _LOADS)] = None
    duration_s: Annotated[Positive, Field(le=86_400)] | None = None
    search_min: Positive | None = None
    search_max: Positive | None = None
    search_start: Positive | None = None
    search_probes: Annotated[Count, Field(ge=2, le=32)] = 8
    requests: Annotated[Count | Literal["auto"] | None, _or_word(Count, AUTO, "a number")] = None
    draw: Literal["even", "first"] = "even"
    requests_per_slot: Count | None = None
    categories: Annotated[tuple[Label, ...], BeforeValidator(listed), Field(min_length=1)] | None = None
    prompt_tokens: Annotated[Count, Field(le=10_000_000)] | None = None
    """A list gives each length in turn."""
    warm_cache: bool = False
    system_prompt: str | None = None
    chat_template: bool = True
    chat_template_args: PassThrough = Field(default_factory=dict)
    warmup: Annotated[Whole, Field(le=MAX_CONCURRENCY)] | None = None
    timeout_s: Positive = 300
    client_processes: Annotated[Count, Field(le=64)] | None = None
    max_failed_share: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    skip: Whole = 0
    skip_unusable: bool = False
    store_text: bool = True
    """A log's default is false. This one stays, since ids leave out what equals it."""
    entries_key: Label | None = None
    request_key: Label | None = None
    where: Label | None = None
    time_key: Label | None = None
    time_unit: Literal["days", "s", "ms", "us", "ns"] | None = None
    keep_fields: Annotated[tuple[Label, ...], BeforeValidator(listed)] = ()
    score: Label | None = None

    @field_validator("score")
    @classmethod
    def _is_a_way_to_mark(cls, written: str | None) -> str | None:
        if written is None or written.lower() in SCORES:
            return written and written.lower()
        module, _, function = written.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), function)):
            raise ValueError(f"should be {', '.join(SCORES)}, or a function of yours as package.module:function")
        return written

    @model_validator(mode="after")
    def _keeps_a_log_private(self) -> "Workload":
        if (self.replay or self.arrivals == RECORDED) and "store_text" not in self.model_fields_set:
            vars(self)["store_text"] = False
        return self

    @property
    def label(self) -> str:
        return self.name or PurePath(self.dataset.removeprefix("builtin:")).stem or self.dataset

    @property
    def load_key(self) -> LoadKey:
        return "speed" if self.arrivals else "request_rate" if self.request_rate else "concurrency"

    @property
    def sizes(self) -> tuple[float, ...]:
        """A search has no loads of its own."""
        written = getattr(self, self.load_key) or (1,)
        written = (written,) if isinstance(written, int | float) else written  # A stored job has only its own.
        return () if isinstance(written, str) else tuple(dict.fromkeys(written))

    @property
    def search_range(self) -> tuple[float, float]:
        lowest, highest = _SEARCH_RANGES[self.load_key]
        return self.search_min or min(lowest, self.search_max or lowest), self.search_max or highest


def _shorthand(section: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {SHORT_FORMS[section]: value} if isinstance(value, str) else value)


class Cell(Section):
    name: Label | None = None
    model: Label
    engine: Annotated[EngineSettings, _shorthand("engine")] = EngineSettings()
    speculation: Annotated[Speculation, _shorthand("speculation")] = Speculation()
    current: Annotated[Speculation | None, _shorthand("current")] = None
    """This is deployed today. Each verdict is against it."""
    current_command: str | None = None
    """It is never run. A report offers it with the change that it advises."""
    sampling: Sampling = Sampling()
    workloads: Annotated[tuple[Workload, ...], Field(min_length=1)]
    limits: Limits | None = None
    repeats: fields.Repeats = 1
    baseline: bool = True
    seed: Whole = 0
    gpus: Whole | None = None
    parity: bool | None = None
    parity_prompts: Annotated[Count, Field(le=1024)] = 8
    rules: RuleChoices = RuleChoices()
    reference_tokenizer: Label | None = None

    @property
    def planned_repeats(self) -> int:
        """With `auto`, the later rounds are planned from the results of the first."""
        return 1 if self.repeats == "auto" else self.repeats
