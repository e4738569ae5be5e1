"""Read the times that logs and traces give their requests."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry, MayBeGrouped

TIME_KEYS = (
    "timestamp", "@timestamp", "timestamp_ms", "time_ms", "timestamp_s", "time_s", "arrival_time", "arrived_at",
    "start_time", "starttime", "received_at", "request_time", "time", "ts", "created_at", "created",
    "time_iso8601", "msec",
)  # fmt: skip
_EARLIEST_DATE_S = 1e9
_UNITS_PER_S = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))
"""Since 1970, a number above the first can only be in the unit that has the second in a second."""


def time_key_of(fields: Mapping[str, Any]) -> str | None:
    """A date comes before a small number, which may be a duration, as nginx's `request_time` is."""
    keys = [key for key in TIME_KEYS if key in fields]
    for key in keys if len(keys) > 1 or "request_time" in keys else []:
        with suppress(BadEntry):
            if seconds(fields[key], key) > _EARLIEST_DATE_S:
                return key
    return next((key for key in keys if key != "request_time"), None)


def seconds(value: Any, key: str, in_ms: bool = False) -> float:
    """A number is in seconds, unless its key or its size says otherwise. A date without a zone is taken for UTC."""
    if isinstance(value, MayBeGrouped):
        raise value.refusal(key)
    if isinstance(value, str):
        value = _parsed(value.strip())
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e20:
        raise BadEntry(f"'{key}' is {brief(value)}. Give seconds, such as 12.5, or a date as in 2025-03-14T09:26:53.5.")
    usual = 1e3 if in_ms or key.endswith("_ms") else 1
    return value / next((unit for least, unit in _UNITS_PER_S if value > least), usual)


def _parsed(text: str) -> Any:
    try:
        # A comma before three digits may as well group thousands, and stays a mistake.
        number = float(text.replace(",", ".") if re.fullmatch(r"\d+,(\d\d?|\d{4,})", text) else text)
        return number if math.isfinite(number) else text
    except ValueError:
        pass
    try:
        return datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text.removesuffix(" UTC")))
    except ValueError:
        return text
