"""What a plan has to know and to say of recorded requests and times."""

import heapq
import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specdec_bench.cells.schema import Sampling, Workload
from specdec_bench.errors import Mistake
from specdec_bench.results.kinds import JobWarning, WarningKind
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.reading import Dataset
from specdec_bench.workloads.stretches import Extent
from specdec_bench.workloads.tally import EntryTally
from specdec_bench.workloads.times import TIME_KEYS
from specdec_bench.workloads.traces import Trace, estimated_tokens

_DEFAULT_TEMPERATURE = 1.0
_NAMED, _LONGEST_NAME = 60, 50
_WITH_REPLAY = " If your engine takes such a field, list it in 'keep_fields'."
_WITHOUT_REPLAY = " Set 'request_key' to pick the prompt's field, or 'replay: true' to send requests as recorded."
_WITHOUT_TIMES = " Set 'arrivals: recorded' to keep their times."
_NEUTRAL = {
    key: value
    for key, value in {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}.items()
    if key in Sampling.model_fields
}
_SCHEMA_FIELDS = {"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "json_schema"}


@dataclass
class Fields:
    """This is what the requests of a job ask of an engine, beyond a prompt and sampling."""

    names: Counter[str] = field(default_factory=Counter)
    """`images` and `tool messages` count as fields."""
    tool_choices: set[str] = field(default_factory=set)
    schemas: bool = False
    temperature: float = 0.0
    max_tokens: int = 0
    """The temperature and `max_tokens` are the highest of any request."""
    sampling: dict[str, float] = field(default_factory=dict)
    """Some engines cannot speculate with these, and each has a value that is not neutral."""

    def add(self, body: Mapping[str, Any]) -> None:
        self.names.update(body.keys())
        messages = [each for each in body.get("messages", ()) if isinstance(each, dict)]
        parts = (part for each in messages if isinstance(each.get("content"), list) for part in each["content"])
        self.names.update({"images" for part in parts if not (isinstance(part, dict) and "text" in part)})
        self.names.update({"tool messages" for each in messages if each["role"] == "tool" or each.get("tool_calls")})
        if body.get("tools") and (choice := body.get("tool_choice") or "auto") != "none":
            self.tool_choices.add("auto" if choice == "auto" else "forced")
        given = {key: body[key] for key in _NEUTRAL if isinstance(body.get(key), int | float)}
        self.sampling |= {key: value for key, value in given.items() if value != _NEUTRAL[key]}
        form = body.get("response_format")
        self.schemas |= bool(body.keys() & _SCHEMA_FIELDS or (isinstance(form, dict) and form.get("type") != "text"))
        if isinstance(temperature := body.get("temperature", _DEFAULT_TEMPERATURE), int | float):
            self.temperature = max(self.temperature, temperature)
        if isinstance(most := body.get("max_completion_tokens") or body.get("max_tokens"), int):
            self.max_tokens = max(self.max_tokens, most)


@dataclass(frozen=True)
class Source:
    """This is what the plan shows of the file that a job's prompts come from. None of it is stored."""

    files: tuple[Path, ...] = ()
    count: int = 0
    models: Sequence[tuple[str, int]] = ()
    left_out: Mapping[str, int] = field(default_factory=dict)
    skipped: Sequence[Mistake] = ()
    time_source: str | None = None
    extent: Extent | None = None

    def with_tally(self, tally: EntryTally) -> "Source":
        counts = {"that are not model calls": tally.no_calls, "by 'where'": tally.unwanted}
        left_out = {what: count for what, count in counts.items() if count}
        return replace(self, models=tally.models.most_common(), left_out=left_out)


def fields_of(conversations: Iterable[Conversation], sampling: Sampling) -> Fields:
    found = Fields()
    for conversation in conversations:
        if conversation.request:
            found.add(json.loads(conversation.request))
    if not found.names:
        found.add(sampling.extra_body)
    return found


def with_defaults(conversation: Conversation, sampling: Sampling, workload: Workload) -> Conversation:
    """What the cell spells out fills in what a request lacks. Our own defaults never do. A trace's length wins."""
    if not conversation.request:
        return conversation
    body = json.loads(conversation.request)
    written = sampling.model_dump(include=sampling.model_fields_set - {"extra_body"}) | sampling.extra_body
    unwanted = {key for key, value in sampling.extra_body.items() if value is None} & body.keys()
    body = {key: value for key, value in body.items() if key not in unwanted}
    if "max_completion_tokens" in body:
        written.pop("max_tokens", None)
    if workload.chat_template_args and "messages" in body:
        written["chat_template_kwargs"] = workload.chat_template_args
    if conversation.traced_tokens:
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        body[limit] = conversation.traced_tokens[1]
    elif not (unwanted or written.keys() - body.keys()):
        return conversation
    body |= {key: value for key, value in written.items() if key not in body and value is not None}
    return replace(conversation, request=json.dumps(body, ensure_ascii=False, separators=(",", ":")))


def earliest(conversations: Iterable[Conversation], count: int | None) -> list[Conversation]:
    """A log is often in the order in which requests ended."""

    def time_s(conversation: Conversation) -> float:
        return conversation.time_s or 0

    return heapq.nsmallest(count, conversations, time_s) if count else sorted(conversations, key=time_s)


def reading_warnings(dataset: Dataset, workload: Workload) -> Iterator[JobWarning]:
    if dataset.without_user:
        yield WarningKind.EMPTY_CHATS.warning(f"{dataset.without_user} without a user's message are left out.")
    if count := dataset.skipped.count:
        more = f" And {count - len(dataset.skipped.first):,} more." if count > len(dataset.skipped.first) else ""
        named = " ".join(str(each if workload.store_text else f"{each.place}.") for each in dataset.skipped.first)
        yield WarningKind.SKIPPED.warning(f"{count:,} cannot be used, and are left out. {named}{more}")
    remedy = _WITH_REPLAY if workload.replay else _WITHOUT_REPLAY
    timed = "" if workload.arrivals or not dataset.tally.unused.keys() & {*TIME_KEYS} else _WITHOUT_TIMES
    yield from tally_warnings(dataset.tally, remedy + timed)


def tally_warnings(tally: EntryTally, remedy: str = "") -> Iterator[JobWarning]:
    if tally.unused:
        listed = ", ".join(f"'{name[:_LONGEST_NAME]}'" for name, _ in tally.unused.most_common(_NAMED))
        listed += f" and {len(tally.unused) - _NAMED} more" if len(tally.unused) > _NAMED else ""
        verb = "are" if len(tally.unused) > 1 else "is"
        yield WarningKind.UNUSED_FIELDS.warning(f"{listed} {verb} not sent.{remedy}")
    if len(tally.models) > 1:
        cause = f"the entries name {len(tally.models):,} models or adapters, and all go to the cell's"
        yield WarningKind.SEVERAL_MODELS.warning(f"{cause}. To pick one, add where: \"model == 'NAME'\".")


def replay_warnings(conversations: Sequence[Conversation], fields: Fields) -> Iterator[JobWarning]:
    if (lacking := len(conversations) - fields.names["temperature"]) and fields.names:
        which = "the" if lacking == len(conversations) else "some"  # A count would differ from load to load.
        cause = f"{which} requests have no temperature, so the engine's default applies, which is usually 1"
        yield WarningKind.UNRECORDED.warning(f"{cause}. If your servers use another, set 'sampling.temperature'.")


def tick_warning(tick_s: int) -> JobWarning:
    cause = "they are whole seconds" if tick_s == 1 else f"they are multiples of {tick_s:,} s"
    return WarningKind.COARSE_TIMES.warning(f"{cause}, so each request is sent at a random moment within its own.")


def trace_warning(trace: Trace, conversations: Sequence[Conversation]) -> JobWarning:
    ratios = [estimated_tokens(each) / each.traced_tokens[0] for each in conversations if each.traced_tokens]
    misses = sorted(abs(ratio - 1) for ratio in ratios)
    if (typical := statistics.median(ratios)) < 0.8:
        text = f"your prompts are about {1 - typical:.0%} shorter than the trace's. Use a dataset with longer ones."
    else:
        text = f"your prompts' estimated lengths differ from the trace's by {statistics.median(misses):.0%}"
        text += f" at the median, and by {misses[-1]:.0%} at most."
    if reused := sum(bool(each.lap) for each in conversations):
        text += f" A prompt is reused in {reused:,} of {len(conversations):,} requests."
    text += " The trace's shared prefixes are not reproduced." if trace.has_prefixes else ""
    text += f" Rows without input or output are left out ({trace.empty:,})." if trace.empty else ""
    return WarningKind.TRACE.warning(text)
