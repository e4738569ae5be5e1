"""What a job was asked to measure, and where its numbers came from: the `settings` and `provenance` columns."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from specdec_bench.cells.fields import Section
from specdec_bench.cells.schema import EngineSettings, Limits, LoadKey, Sampling, Speculation, Workload

Fingerprint = dict[str, str | None]
"""A fingerprint is what a job's names stood for, such as a model's revision. None means unknown."""
LOAD_SHAPE = "staggered"
_OPTIONAL = ("rules", "first_prompts_hash", "limits")


class Load(Section):
    concurrency: int | None = None
    request_rate: float | None = None
    warmup: int
    duration_s: float | None = None
    speed: float | None = None
    """Recorded times pass this much faster. The request rate is then their mean."""
    searched: LoadKey | None = None
    """A search has this and no size. Each of its probes has both."""
    search_warmup: int | None = None
    """This is the `warmup` of a search's workload, as it was written."""

    @property
    def size(self) -> float:
        return self.speed or self.concurrency or self.request_rate or 0

    @property
    def key(self) -> LoadKey:
        return self.searched or ("speed" if self.speed else "concurrency" if self.concurrency else "request_rate")

    def without_size(self) -> "Load":
        """Return the load of a search, given that of one of its probes."""
        return self.model_copy(update={self.key: None, "request_rate": None, "warmup": 0, "searched": self.key})

    def __str__(self) -> str:
        if self.speed:
            return f"speed {self.speed:g} ({self.request_rate or 0:.3g} requests/s)"
        if self.concurrency:
            return f"concurrency {self.concurrency}"
        if self.request_rate:
            return f"{self.request_rate:g} requests/s"
        return f"highest {self.searched.replace('_', ' ')}" if self.searched else "unknown load"


@dataclass(frozen=True, eq=False)
class JobSettings:
    model: str
    engine: EngineSettings
    speculation: Speculation
    gpus: int
    seed: int
    sampling: Sampling
    reference_tokenizer: str | None
    workload: Workload
    load: Load
    rules: list[Any]
    """This part of the cell's own rules changes the engine's command."""
    prompts_hash: str | None
    foreign: dict[str, Any] = field(default_factory=dict)
    """An imported job keeps the settings of the tool that it comes from."""
    first_prompts_hash: str | None = None
    """A later round with further prompts is pooled with the first round, which had these."""
    limits: Limits | None = None

    def as_dict(self) -> dict[str, Any]:
        plain = {key: vars(value) if isinstance(value, Section) else value for key, value in vars(self).items()}
        plain["workload"] = plain["workload"] | plain.pop("load")
        foreign = plain.pop("foreign")
        return {key: value for key, value in plain.items() if key not in _OPTIONAL or value} | dict(foreign)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "JobSettings":
        """Nothing is validated: what was once stored must open, whatever a cell may say today."""
        workload = stored["workload"]
        return cls(
            stored["model"],
            EngineSettings.model_construct(**stored["engine"]),
            Speculation.model_construct(**stored["speculation"]),
            stored.get("gpus", 0),
            stored.get("seed", 0),
            Sampling.model_construct(**stored["sampling"]),
            stored.get("reference_tokenizer"),
            Workload.model_construct(**{"dataset": ""} | workload),
            Load.model_construct(**{"warmup": 0} | workload),
            stored.get("rules", []),
            stored["prompts_hash"],
            {key: value for key, value in stored.items() if key not in cls.__dataclass_fields__},
            stored.get("first_prompts_hash"),
            Limits.model_construct(**stored["limits"]) if "limits" in stored else None,
        )


class Adjusted(msgspec.Struct, frozen=True, omit_defaults=True):
    """Rules set or changed these settings. Each has its whole value at the launch, with any part that the cell gave."""

    engine_args: dict[str, Any] = {}
    engine_env: dict[str, str] = {}
    speculation_args: dict[str, Any] = {}


NOTHING_ADJUSTED = Adjusted()


class Provenance(msgspec.Struct, frozen=True):
    """The command and the variables hold markers in place of secrets."""

    finished_at: str | None = None
    harness_version: str | None = None
    python_version: str | None = None
    engine_version: str | None = None
    driver_version: str | None = None
    gpus: list[str | None] = []
    gpu_architecture: str | None = None
    cpu: str | None = None
    container: str | None = None
    image_state: str | None = None
    model_revision: str | None = None
    draft_model_revision: str | None = None
    prompts_hash: str | None = None
    command: list[str] | None = None
    env: dict[str, str] | None = None
    files: dict[str, str] | None = None
    adjustments: list[str] = []
    adjusted: Adjusted = NOTHING_ADJUSTED
    """This is what the rules' `adjustments` come to, as data."""
    server_settings: dict[str, Any] = {}
    max_seq_len: int | None = None
    slurm_job_id: str | None = None
    startup_s: float | None = None
    fingerprint: Fingerprint = {}
    phases_s: dict[str, float] = {}
    """The launch spent its time like this since it stored the job before, or since it began."""


def differences(old: Fingerprint, new: Fingerprint) -> dict[str, tuple[str | None, str | None]]:
    """Only what is known on both sides can differ."""
    return {key: (value, new[key]) for key, value in old.items() if value and new.get(key) not in (None, value)}
