"""The job record, which travels from the plan to the report, and the record of one request. Unknown is None, never 0.

Their fields are the columns of the two tables, in order. docs/metrics.md defines the figures.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec

from specdec_bench.results.cell_goal import CellGoal
from specdec_bench.results.kinds import FailureKind, JobWarning, WarningKind, with_kinds
from specdec_bench.results.parity.evidence import Parity, ParityDetail, ParityPass
from specdec_bench.results.settings import Fingerprint, JobSettings, Provenance

Row = dict[str, Any]
"""A row is a record as a file holds it. A column that it lacks is null."""
JobStatus = Literal["pending", "done", "failed", "waived", "unavailable"]
Graphs = Literal["full", "piecewise", "off"]
STRETCHES = 6
"""A job is cut into this many stretches of time, to see slow spells."""
_SHORTEST_SOAK_S = 300
LARGEST_RATIO = 1000.0
"""A failed request counts as this many times over its limits."""
_LEAST_STEADY_SHARE = 0.2


@dataclass(kw_only=True, eq=False, slots=True)
class JobRecord:
    job_id: str
    name: str | None = None
    launch_id: str | None = None
    baseline_id: str | None = None
    status: JobStatus | None = None
    """The status is None for a planned job that no sweep has asked for."""
    error: str | None = None
    warnings: list[JobWarning] = field(default_factory=list)
    engine: str = ""
    model: str = ""
    method: str | None = None
    draft_model: str | None = None
    draft_length: int = 0
    temperature: float | None = None
    workload: str | None = None
    concurrency: int | None = None
    request_rate: float | None = None
    repeat: int = 0
    attempt: int | None = None
    matrix: dict[str, Any] | None = None
    settings: JobSettings
    provenance: Provenance | None = None
    requests: int | None = None
    failed_requests: int | None = None
    output_tokens: int | None = None
    duration_s: float | None = None
    output_tokens_per_s: float | None = None
    ttft_ms_mean: float | None = None
    ttft_ms_p50: float | None = None
    ttft_ms_p90: float | None = None
    ttft_ms_p99: float | None = None
    tpot_ms_mean: float | None = None
    tpot_ms_p50: float | None = None
    tpot_ms_p90: float | None = None
    tpot_ms_p99: float | None = None
    step_ms_mean: float | None = None
    step_ms_p50: float | None = None
    step_ms_p90: float | None = None
    step_ms_p99: float | None = None
    e2e_ms_mean: float | None = None
    e2e_ms_p50: float | None = None
    e2e_ms_p90: float | None = None
    e2e_ms_p99: float | None = None
    verify_steps: int | None = None
    drafted_tokens: int | None = None
    accepted_tokens: int | None = None
    accepted_by_position: list[int] | None = None
    acceptance_length: float | None = None
    acceptance_rate: float | None = None
    acceptance_by_position: list[float] | None = None
    conditional_acceptance_by_position: list[float | None] | None = None
    acceptance_source: Literal["request", "server", "derived"] | None = None
    tokens_per_step: float | None = None
    parity: Parity | None = None
    parity_detail: ParityDetail | None = None
    concurrency_mean: float | None = None
    concurrency_peak: int | None = None
    preemptions: int | None = None
    waiting_requests_peak: int | None = None
    looping_share: float | None = None
    cut_off_share: float | None = None
    client_lag_ms_p99: float | None = None
    energy_j: float | None = None
    peak_gpu_memory_gib: float | None = None
    throttled_share: float | None = None
    foreign_gpu_processes: int | None = None
    reference_tokens: int | None = None
    reference_tokens_per_s: float | None = None
    reference_tpot_ms: float | None = None
    origin: str | None = None
    origin_figures: dict[str, Any] | None = None
    error_kind: FailureKind | None = None
    what_if: bool | None = None
    host: str | None = None
    baseline_attempt: int | None = None
    """Attempts of the baseline before this one are not of the job's own time."""
    earlier_baseline: bool | None = None
    """The baseline has run again since, and this attempt stays for the jobs of its time."""
    steady_start_s: float | None = None
    steady_s: float | None = None
    steady_tokens_per_s: float | None = None
    steady_energy_j: float | None = None
    attainment: float | None = None
    limit_ratio: float | None = None
    goodput_requests_per_s: float | None = None
    goodput_tokens_per_s: float | None = None
    request_rate_reached: float | None = None
    send_lag_ms_p99: float | None = None
    keeps_up: bool | None = None
    service_rate: float | None = None
    search_id: str | None = None
    """The probes of one search share this: its planned job's id, a hyphen, and how often that had finished before."""
    probe: int | None = None
    """Probes count from 1. The last has the planned job's id."""
    left_early: bool | None = None
    speed: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_hit_rate: float | None = None
    valid_json_requests: int | None = None
    valid_json_share: float | None = None
    valid_tool_call_requests: int | None = None
    valid_tool_call_share: float | None = None
    """Each share is of that many requests, which asked for JSON or offered tools."""
    kv_cache_tokens: int | None = None
    cuda_graphs: Graphs | None = None
    graph_tokens: int | None = None
    overlap: bool | None = None
    gpu_utilization: float | None = None
    prefill_stall_share: float | None = None
    stretch_deviation: float | None = None
    measured_again: bool | None = None
    rate_limited_requests: int | None = None
    deployed: bool | None = None
    """The job measures its cell's `current`."""
    current_command: str | None = None
    engines_on_gpu: int | None = None
    """This many engines with small KV caches started together, and took turns. It is None with a full KV cache."""
    accuracy: float | None = None
    acceptance_from: str | None = None
    """With `requests: auto`, the job stopped early, and its rates of acceptance are those of the job with this id."""
    own_tokens_per_step: float | None = None
    """The few requests of such a job had this."""

    # The rest are no columns of the table.
    parity_pass: ParityPass | None = None
    """The verdict is made from this and the baseline's, when a folder is read."""
    folder: str | None = None
    """The folder is set only where several folders are read together."""
    current: bool = True
    """A job is not current if it was replaced, or is no longer planned."""
    unexplored: bool = False
    """Rounds have neither launched this job's setting nor ruled it out."""
    goal: CellGoal = field(default_factory=CellGoal)
    """The cell was last run for this goal. Cells that share a baseline share the goal that was given last."""
    stored_json: dict[str, str | None] = field(default_factory=dict)
    """The settings and provenance stay as they were read, so that later releases leave their text as it is."""

    @property
    def key(self) -> tuple[str | None, str, int | None]:
        return self.folder, self.job_id, self.attempt

    @property
    def planned_id(self) -> str:
        return self.search_id.partition("-")[0] if self.search_id else self.job_id.partition(".")[0]

    @property
    def is_earlier_probe(self) -> bool:
        return bool(self.search_id) and self.planned_id != self.job_id.partition(".")[0]

    @property
    def is_baseline(self) -> bool:
        """The server at `engine.baseline_url` may speculate."""
        engine = self.settings.engine
        return not self.draft_length or bool(engine.url and engine.url == engine.baseline_url)

    @property
    def done(self) -> bool:
        return self.status == "done"

    @property
    def rerun_failed(self) -> bool:
        return self.warns_of(WarningKind.RERUN_FAILED)

    def warns_of(self, kind: WarningKind) -> bool:
        return any(each.kind == kind for each in self.warnings)

    @property
    def parity_unchecked(self) -> bool:
        """The check broke off, so that another try may make it."""
        return self.parity is None and self.parity_detail is not None and not self.parity_detail.method

    @property
    def finished_at(self) -> datetime | None:
        return (
            datetime.fromisoformat(self.provenance.finished_at)
            if self.provenance and self.provenance.finished_at
            else None
        )

    @property
    def is_soak(self) -> bool:
        """Say whether the job is meant to send its prompts many times."""
        duration_s = 0 if self.settings.load.searched else self.settings.load.duration_s or 0
        return duration_s >= _SHORTEST_SOAK_S or bool(duration_s and self.settings.workload.warm_cache)

    @property
    def has_steady_stretch(self) -> bool:
        return bool(self.steady_s and self.duration_s and self.steady_s >= _LEAST_STEADY_SHARE * self.duration_s)

    @property
    def tokens_per_s(self) -> float | None:
        return self.steady_tokens_per_s if self.has_steady_stretch else self.output_tokens_per_s

    @property
    def fingerprint(self) -> Fingerprint:
        """Before the load's shape was stored, all slots started together."""
        known = self.provenance.fingerprint if self.provenance else {}
        return {"load_shape": "lock-step"} | known if known else {}

    def fail(self, kind: FailureKind, error: str) -> None:
        """The first failure stands, since later ones usually follow from it."""
        if not self.error:
            self.status, self.error_kind, self.error = "failed", kind, error

    def as_row(self) -> Row:
        row = {column: getattr(self, column) for column in COLUMNS}
        row |= {"warnings": [text for _, text in self.warnings], "warning_kinds": [kind for kind, _ in self.warnings]}
        for column in _JSON_COLUMNS:
            value = self.settings.as_dict() if column == "settings" and not self.stored_json else row[column]
            if column not in self.stored_json:
                row[column] = None if value is None else json.dumps(msgspec.to_builtins(value))
        return row | self.stored_json

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "JobRecord":
        values = {column: value for column in COLUMNS if (value := row.get(column)) is not None}
        for column, kind in _JSON_COLUMNS.items():
            if column in values and kind:
                values[column] = msgspec.convert(json.loads(values[column]), kind)
        prompts_hash = values["provenance"].prompts_hash if "provenance" in values else None
        values["settings"] = _settings(row.get("settings"), prompts_hash, *map(row.get, _SETTINGS_COLUMNS))
        values["warnings"] = with_kinds(row.get("warnings") or [], row.get("warning_kinds"))
        values["parity_pass"] = msgspec.convert(row.get("parity_pass"), ParityPass | None)
        return cls(**values, stored_json={column: row.get(column) for column in ("settings", "provenance")})


_FIELDS = [each.name for each in fields(JobRecord)]
COLUMNS = _FIELDS[: _FIELDS.index("parity_pass")]
_JSON_COLUMNS: dict[str, Any] = {"matrix": dict, "provenance": Provenance, "parity_detail": ParityDetail}
_JSON_COLUMNS |= {"settings": None, "origin_figures": dict}
_SPECULATION = ("method", "draft_model", "draft_length")
_SETTINGS_COLUMNS = ("model", "engine", *_SPECULATION, "temperature", "concurrency", "request_rate")


@lru_cache(maxsize=4096)
def _settings(text: str | None, prompts_hash: str | None, *columns: Any) -> JobSettings:
    """The columns fill in what the text lacks, as it does for an imported job. Repeats share the result."""
    model, engine, method, draft_model, draft_length, temperature, concurrency, request_rate = columns
    stored = {"model": model, "prompts_hash": prompts_hash} | json.loads(text or "{}")
    sections: dict[str, Row] = {
        "engine": {"name": engine},
        "speculation": {"method": method, "draft_model": draft_model, "draft_length": draft_length},
        "sampling": {"temperature": temperature},
        "workload": {"concurrency": concurrency, "request_rate": request_rate},
    }
    return JobSettings.from_dict(stored | {name: known | stored.get(name, {}) for name, known in sections.items()})


class RequestRecord(msgspec.Struct, kw_only=True, gc=False):
    job_id: str = ""
    attempt: int = 0
    prompt_id: str
    turn: int
    category: str
    status: Literal["done", "failed"]
    error: str | None
    finish_reason: str | None
    seed: int
    prompt_tokens: int | None
    output_tokens: int | None
    start_s: float
    ttft_ms: float | None
    tpot_ms: float | None
    e2e_ms: float | None
    chunk_ms: list[float]
    chunk_tokens: list[int] | None
    token_ids: list[int] | None
    text: str | None
    reasoning: str | None
    verify_steps: int | None
    drafted_tokens: int | None
    accepted_tokens: int | None
    accepted_by_position: Sequence[int] | None
    looping: bool | None
    reference_tokens: int | None
    steady_tokens: float | None = None
    steady_ms: float | None = None
    lap: int = 0
    """The prompt had been sent this often before in the job."""
    late_ms: float | None = None
    cached_tokens: int | None = None
    tool_calls: str | None = None
    """This is a JSON list, of each call's `name` and `arguments`."""
    valid_json: bool | None = None
    valid_tool_call: bool | None = None
    accepted_by_step: Sequence[int] | None = None
    drafted_by_step: Sequence[int] | None = None
    reasoning_tokens: int | None = None
    correct: bool | None = None
    chunks: int | None = None
