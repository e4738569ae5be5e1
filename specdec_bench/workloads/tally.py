"""Count what a file holds beside what is sent. A field is used, known to be harmless, or named."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from specdec_bench.workloads.options import ReadOptions

_HARMLESS = {"answer", "answers", "output", "outputs", "reference", "solution", "response", "completion", ""}
"""These hold a reply, but for the column without a title, which numbers the rows."""
_LABELS = {
    "source", "src_id", "sub_category", "difficulty", "multiturn", "language", "license", "split", "name", "type",
    "model", "model_name", "modelid",
}  # fmt: skip
"""These are harmless as long as they are too short to be a part of the task."""
_LONGEST_LABEL = 80
_OF_LOGS = {
    "stream", "stream_options", "store", "user", "metadata", "tags", "kind", "status", "level", "response_body",
    "method", "url", "endpoint", "path", "route", "request_path", "target_url", "call_type", "provider", "usage",
    "latency", "cost", "spend", "total_tokens", "environment", "version", "resource", "resource_attributes",
    "end_time", "endtime", "endtimeunixnano", "updated_at", "updatedat", "completion_start_time",
    "completionstarttime", "traceid", "projectid", "parentspanid", "parentobservationid", "model_group",
    "request_model", "response_model", "provided_model_name", "providedmodelname",
}  # fmt: skip
"""A log says this about a request, and it changes nothing of what a model is asked."""
_MOST_NAMES = 1000


@dataclass
class EntryTally:
    """This is what reading a file came across, beside its conversations."""

    unused: Counter[str] = field(default_factory=Counter)
    """Each field that is not sent maps to how many entries have it."""
    models: Counter[str] = field(default_factory=Counter)
    no_calls: int = 0
    """These spans and observations are no calls of a model."""
    unwanted: int = 0
    """These do not match `where`."""

    def admits(self, reading: ReadOptions, entry: dict[str, Any], model: str | None) -> bool:
        if (where := reading.path("where")) and not where.find(entry | ({"model": model} if model else {})):
            self.unwanted += 1
            return False
        if model and len(self.models) < _MOST_NAMES:
            self.models[model] += 1
        return True

    def leave_unused(self, names: set[str]) -> None:
        if names and len(self.unused) < _MOST_NAMES:
            self.unused.update(sorted(names))


def is_harmless(key: str, value: Any) -> bool:
    return key in _HARMLESS or value in ("", [], {}) or (key in _LABELS and len(str(value)) <= _LONGEST_LABEL)


def is_of_logs(key: str) -> bool:
    return key in _OF_LOGS or key.endswith(("_id", "_cost"))
