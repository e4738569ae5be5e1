"""Read the times that logs and traces give their requests. A unit is stated, certain, or asked for."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dateutil import parser

from specdec_bench.errors import brief
from specdec_bench.workloads.formats.entry import BadEntry, BadFile, MayBeGrouped
from specdec_bench.workloads.paths import entry_path

TIME_KEYS = (
    "timestamp", "@timestamp", "timestamp_ms", "time_ms", "timestamp_s", "time_s", "arrival_time", "arrived_at",
    "start_time", "starttime", "starttimeunixnano", "start_time_unix_nano", "request_created_at", "received_at",
    "request_time", "time", "ts", "created_at", "createdat", "created", "time_iso8601", "msec",
)  # fmt: skip
_PER_SECOND = {"days": 1 / 86_400, "s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIT_IN_KEY = {
    "s": r"[_(\[](s|secs?|seconds)[)\]]?$",
    "ms": r"[_(\[]ms[)\]]?$|millis(econds)?[)\]]?$",
    "us": r"[_(\[]us[)\]]?$|micros(econds)?[)\]]?$",
    "ns": r"[_(\[]ns[)\]]?$|nanos?(econds)?[)\]]?$",
}
_OUR_ERA_S = (1e9, 4e9)
"""From 2001 to 2096, a time since 1970 shows its unit by its size."""
_LIKE_A_TIME = re.compile(r"time|date|_at$|^ts|^t$|arriv|start")
_GROUPED = re.compile(r"\d{1,3}(?P<mark>[,.' \xa0\u202f])\d{3}((?P=mark)\d{3})*(?P<rest>(?!(?P=mark))[.,]\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,6}E\+(09|1\d)")
_YEAR_LAST = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d\d")


@dataclass
class Clock:
    """All entries of a file are timed by the same key: the one that is stated, or that the first has."""

    key: str | None = None
    unit: str | None = None
    source: str | None = None
    """This says in words how the first time was read."""

    def __post_init__(self) -> None:
        self._path = entry_path("time_key", self.key) if self.key else None

    @property
    def used(self) -> frozenset[str]:
        return self._path.names if self._path else frozenset({self.key or ""})

    def seconds(self, entry: Mapping[str, Any], fields: Mapping[str, Any]) -> float:
        """`fields` are the entry's and its request's, under plain keys."""
        if not self.key:
            self.key = time_key_of(fields)
        if not self.key and isinstance(response := fields.get("response"), dict) and "created" in response:
            self.key, self._path = "response.created", entry_path("time_key", "response.created")
        value = self._path.find({**fields, **entry}) if self._path else fields.get(self.key or "")
        if value is None or not self.key:
            likely = ", ".join(f"'{key}'" for key in fields if _LIKE_A_TIME.search(key))
            remedy = "Fill it in, or name its key with 'time_key'" + (f", such as {likely}" if likely else "")
            cause = "this entry has no time" + (f" under '{self.key}'" if self.key else "")
            raise BadEntry(f"{cause}. {'Fill it in' if self.source else remedy}.")
        time = _parsed(value, self.key)
        if isinstance(time, datetime):
            self.source = self.source or f"'{self.key}', as dates"
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        if not self.source and not self.unit:
            self.unit = next((unit for unit, end in _UNIT_IN_KEY.items() if re.search(end, self.key.lower())), None)
        if not (unit := self.unit or _unit_since_1970(time)):
            cause = f"'{self.key}' is {brief(value)}, and nothing says in which unit"
            if self.source:
                raise BadEntry(f"{cause}. Write it like the times before it.")
            known = "Mooncake's traces are in ms, and Alibaba's in s"
            raise BadFile(f"{cause}. Add 'time_unit' to the workload: {', '.join(_PER_SECOND)}. {known}.")
        self.source = self.source or f"'{self.key}', in {unit}"
        return time / _PER_SECOND[unit]


def time_key_of(fields: Mapping[str, Any]) -> str | None:
    """A date comes before a small number, which may be a duration, as nginx's `request_time` is."""
    keys = [key for key in TIME_KEYS if key in fields]
    for key in keys:
        with suppress(BadEntry):
            if isinstance(time := _parsed(fields[key], key), datetime) or _unit_since_1970(time):
                return key
    return next((key for key in keys if key != "request_time"), None)


def _unit_since_1970(number: float) -> str | None:
    for unit in ("s", "ms", "us", "ns"):
        if _OUR_ERA_S[0] <= number / _PER_SECOND[unit] < _OUR_ERA_S[1]:
            return unit
    return None


def _parsed(value: Any, key: str) -> float | datetime:
    if isinstance(value, MayBeGrouped):
        raise value.refusal(key)
    time = _from_text(value.strip(), key) if isinstance(value, str) else value
    if isinstance(time, datetime) or (isinstance(time, (int, float)) and type(time) is not bool and abs(time) < 1e20):
        return time
    raise BadEntry(f"'{key}' is {brief(value)}. Give a number, such as 12.5, or a date as in 2025-03-14T09:26:53.5.")


def _from_text(text: str, key: str) -> float | datetime | None:
    if "E" in text and _ROUNDED.fullmatch(text):
        raise BadEntry(f"'{key}' is {text}: a spreadsheet has rounded its digits away. Export the column as text.")
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        pass
    try:
        return datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        pass
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise BadEntry(f"'{key}' is {text}, which can be read in two ways. Write {text.replace(',', '')} or {text}0.")
    if re.fullmatch(r"\d+,\d+", text):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped["mark"], "").replace(",", "."))
    return _date(text, key)


def _date(text: str, key: str) -> datetime | None:
    """A date without a zone is taken for UTC. Only with dots is the day known to come first."""
    numbers = _YEAR_LAST.match(text)
    if (
        numbers
        and numbers[2] != "."
        and int(numbers[1]) != int(numbers[3])
        and int(numbers[1]) <= 12 >= int(numbers[3])
    ):
        raise BadEntry(
            f"'{key}' is {brief(text)}, where day and month may be either way. Write it as 2025-03-14 09:26."
        )
    text = re.sub(r"(?<=/\d{4}):", " ", text)  # Web servers join the date and the time with a colon.
    try:
        first, second = (
            parser.parse(text, default=datetime(year, year % 12, year % 12), dayfirst=bool(numbers), tzinfos=_zone)
            for year in (2005, 2007)
        )
    except (ValueError, OverflowError):
        return None
    return first if first == second else None


def _zone(name: str | None, offset_s: int | None) -> int:
    """A zone's name shifts all times alike, so only an offset counts."""
    return offset_s or 0
