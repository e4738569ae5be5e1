"""The kinds of warning and of failure that a job can have. Code looks at a kind; people read the text beside it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

FailureKind = Literal[
    "engine", "wrong_experiment", "rule", "context", "prompts", "requests", "counts", "harness", "scheduler"
]


class WarningKind(StrEnum):
    """A value is also the title that its warnings begin with, except for those of rules and settings."""

    RULE = "rule"
    SETTING = "setting"
    IMPORTED = "imported"
    WHAT_IF = "what-if"
    RANDOM_PROMPTS = "random prompts"
    EMPTY_CHATS = "empty chats"
    SKIPPED = "skipped entries"
    UNUSED_FIELDS = "unused fields"
    UNMARKED = "unmarked prompts"
    UNRECORDED = "unrecorded setting"
    COARSE_TIMES = "coarse times"
    UNUSUAL = "unusual traffic"
    SEVERAL_MODELS = "several models"
    TRACE = "filled trace"
    BUFFERING = "buffering"
    NO_COUNTS = "no counts"
    REPLICAS = "replicas"
    WARM_CACHE = "warm cache"
    COLD_CACHE = "cold cache"
    TOO_FEW_PROMPTS = "too few prompts"
    PROMPT_LENGTH = "prompt length"
    QUEUED = "queued requests"
    HANDICAP = "only with speculation"
    LOOPING = "looping replies"
    CUT_OFF = "cut-off replies"
    FAILED_REQUESTS = "failed requests"
    TIGHT_CONTEXT = "tight context"
    TOO_FEW_REQUESTS = "too few requests"
    PREEMPTIONS = "preemptions"
    WAITING = "waiting requests"
    OVERLOADED = "cannot keep up"
    LATE_REQUESTS = "late requests"
    REUSED_PROMPTS = "reused prompts"
    OUT_OF_PROMPTS = "out of prompts"
    FAKED = "faked acceptance"
    LOSSY = "lossy acceptance"
    REMEMBERS = "drafts from memory"
    DRAFT_SHAPE = "draft shape"
    NO_DRAFTS = "no drafts"
    NONE_ACCEPTED = "no accepted drafts"
    DERIVED = "derived acceptance"
    MIXED_COUNTS = "mixed counts"
    SHARED_SERVER = "shared server"
    COUNTS_DISAGREE = "counts disagree"
    BUSY_CLIENT = "busy client"
    BUSY_HOST = "busy host"
    COMPILED = "compiled while timed"
    THROTTLING = "throttling"
    SHARED_GPU = "shared GPU"
    UNEQUAL_STARTS = "unequal starts"
    RERUN_FAILED = "failed rerun"
    NO_FINGERPRINT = "no fingerprint"
    NEWER_ENGINE = "newer engine"
    UNREAD_FACTS = "unread facts"

    @classmethod
    def _missing_(cls, value: object) -> "WarningKind":
        return cls.SETTING

    def warning(self, detail: str) -> "JobWarning":
        return JobWarning(self, f"{self}: {detail}")


class JobWarning(NamedTuple):
    kind: WarningKind
    text: str


def with_kinds(texts: Sequence[str], kinds: Sequence[str] | None) -> list[JobWarning]:
    """Results from before kinds were stored have only the titles in their texts."""
    kinds = kinds or [text.partition(":")[0] for text in texts]
    return [JobWarning(WarningKind(kind), text) for kind, text in zip(kinds, texts, strict=True)]
