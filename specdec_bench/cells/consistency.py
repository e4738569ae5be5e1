"""Mistakes that lie between a cell's keys, whichever engine it names."""

from collections.abc import Iterator

from specdec_bench.cells.schema import (
    AUTO,
    MAX_CONCURRENCY,
    MAX_TIMED_REQUESTS,
    RECORDED,
    SEARCH_DURATION_S,
    Cell,
    Speculation,
    Workload,
)
from specdec_bench.cells.validation import MistakeLog
from specdec_bench.secrets import MARKER, is_secret

_MAY_HOLD_SECRETS = {
    "engine": {"args", "env", "command", "url", "baseline_url", "api_key", "headers"},
    "speculation": {"args"},
    "current": {"args"},
    "sampling": {"extra_body"},
}
_NO_EXTRAS = {"model", "messages", "prompt", "stream", "stream_options", "n", "cache_salt"}


def check_consistency(cell: Cell, mistake_log: MistakeLog) -> None:
    check_speculation(cell.speculation, mistake_log)
    _check_current(cell, mistake_log)
    _check_running_server(cell, mistake_log)
    for key in sorted(cell.sampling.extra_body.keys() & _NO_EXTRAS):
        cause = f"'{key}' cannot be passed through: specdec-bench sets it, and times one streamed reply"
        mistake_log.add(("sampling", "extra_body", key), f"{cause}. Remove it.")
    for index, workload in enumerate(cell.workloads):
        _check_workload(workload, index, mistake_log)
        if workload.warm_cache and not cell.engine.prefix_cache:
            message = "the engine's prefix cache is off. Add 'prefix_cache: true' to 'engine', or remove 'warm_cache'."
            mistake_log.add(("workloads", index, "warm_cache"), message)
        for key, message in _timing_mistakes(workload, bool(cell.limits) or mistake_log.covers(("limits",))):
            if not mistake_log.covers(("workloads", index, workload.load_key)):
                mistake_log.add(("workloads", index, key), message)
        if (
            cell.limits
            and cell.limits.latencies.keys() == {"tpot_ms"}
            and workload.load_key == "concurrency"
            and not workload.sizes
        ):
            cause = "only TPOT has a limit, which queued requests always meet, so the search would not end"
            mistake_log.add(("workloads", index, "concurrency"), f"{cause}. Add 'ttft_ms' or 'e2e_ms' to 'limits'.")
    if cell.limits and not cell.limits.latencies and not any(path[:1] == ("limits",) for path in mistake_log.paths):
        mistake_log.add(("limits",), "'limits' names no latency. Add 'ttft_ms', 'tpot_ms' or 'e2e_ms'.")
    names = [workload.name for workload in cell.workloads]
    for index, name in enumerate(names):
        if name and name in names[:index]:
            mistake_log.add(("workloads", index, "name"), f"two workloads are called '{name}'. Rename one.")
    if cell.engine.max_seq_len and cell.sampling.max_tokens >= cell.engine.max_seq_len:
        cause = f"max_tokens ({cell.sampling.max_tokens}) leaves no room for a prompt"
        limit = f"engine.max_seq_len ({cell.engine.max_seq_len})"
        mistake_log.add(("sampling", "max_tokens"), f"{cause} in {limit}. Lower the first or raise the second.")
    _check_secrets(cell, mistake_log)


def check_speculation(speculation: Speculation, mistake_log: MistakeLog) -> None:
    if speculation.method is None and (speculation.draft_length or speculation.draft_model or speculation.args):
        mistake_log.add(("speculation", "method"), "'speculation.method' is missing. Add it, such as 'method: ngram'.")
    no_length = speculation.draft_length is None and not mistake_log.covers(("speculation", "schedule"))
    if speculation.method not in (None, "none") and no_length:
        message = "'speculation.draft_length' is missing. Add it, such as 'draft_length: 3'."
        mistake_log.add(("speculation", "draft_length"), message)


def _check_current(cell: Cell, mistake_log: MistakeLog) -> None:
    def refuse(message: str, *key: str) -> None:
        mistake_log.add(("current", *key), message)

    if not (current := cell.current):
        if cell.current_command and not mistake_log.covers(("current",)):
            message = "'current_command' needs 'current'. Say there how the command speculates, or write 'none'."
            mistake_log.add(("current_command",), message)
    elif current.method is None:
        refuse("'current.method' is missing. Add it, or write 'current: none' if nothing speculates today.", "method")
    elif current.assume_acceptance:
        refuse("'current' is a real deployment, so its acceptance cannot be assumed. Remove it.", "assume_acceptance")
    elif cell.engine.url and not cell.engine.baseline_url:
        refuse("'current' needs a running server of its own. Name it in 'engine.baseline_url'.")
    elif not cell.baseline:
        refuse("a verdict against 'current' needs the baseline. Remove it or 'baseline: false'.")


def _check_running_server(cell: Cell, mistake_log: MistakeLog) -> None:
    engine = cell.engine
    if not engine.url and not mistake_log.covers(("engine", "url")):
        for key in (key for key in ("baseline_url", "api_key", "headers", "ca_file") if getattr(engine, key)):
            mistake_log.add(("engine", key), f"'engine.{key}' is for a running server. Add 'engine.url', or remove it.")
    elif engine.baseline_url and engine.baseline_url == engine.url:
        remedy = "Give 'url' the server to judge, and 'baseline_url' the one to compare it with."
        mistake_log.add(("engine", "baseline_url"), f"both addresses are the same. {remedy}")
    elif engine.baseline_url and cell.speculation.method is None:
        remedy = "Say what the server at 'url' does, such as 'speculation: {method: eagle3, draft_length: 3}'."
        mistake_log.add(
            ("engine", "baseline_url"), f"the cell has no speculation to compare with this baseline. {remedy}"
        )


def _check_workload(workload: Workload, index: int, mistake_log: MistakeLog) -> None:
    def refuse(key: str, message: str) -> None:
        mistake_log.add(("workloads", index, key), message)

    if workload.concurrency and workload.request_rate:
        refuse("request_rate", "a workload has 'concurrency' or 'request_rate'. Use two workloads for both.")
    random = workload.dataset.lower() == "random"
    for key in (key for key in ("concurrency", "request_rate", "requests_per_slot") if getattr(workload, key)):
        if workload.arrivals:
            refuse(key, f"'arrivals' gives the times, so '{key}' has no effect. Remove it; 'speed' scales the load.")
    if workload.requests == AUTO and (workload.duration_s or workload.arrivals or not workload.sizes):
        refuse(
            "requests", "'auto' cannot be used with a duration or recorded times. Give a number, or remove 'requests'."
        )
    if workload.speed and not workload.arrivals:
        refuse("speed", "'speed' scales recorded times. Add 'arrivals: recorded' or a trace, or use 'request_rate'.")
    for key in (key for key in ("time_key", "time_unit") if getattr(workload, key) and not workload.arrivals):
        refuse(key, f"'{key}' is for recorded times. Add 'arrivals: recorded' or a trace, or remove it.")
    if workload.keep_fields and not workload.replay:
        refuse("keep_fields", "'keep_fields' is for logged requests. Add 'replay: true', or remove it.")
    for key in sorted({"model", "stream", "stream_options"}.intersection(workload.keep_fields)):
        refuse("keep_fields", f"'{key}' cannot be kept, since specdec-bench sets it. Remove it.")
    for key in filter(is_secret, workload.keep_fields):
        refuse(
            "keep_fields",
            f"'{key}' is a credential, and those in a log are never sent. Put yours in 'sampling.extra_body'.",
        )
    for key in ("system_prompt", "chat_template") if workload.replay else ():
        if key in workload.model_fields_set:
            refuse(key, f"'replay' sends requests as they were recorded, so '{key}' has no effect. Remove it.")
    if random and (workload.replay or workload.arrivals == RECORDED):
        refuse(
            "replay" if workload.replay else "arrivals", "random prompts cannot be replayed. Name a log as 'dataset'."
        )
    elif random and workload.arrivals and workload.prompt_tokens:
        refuse("prompt_tokens", "the trace gives the lengths. Remove 'prompt_tokens'.")
    elif random and not (workload.prompt_tokens or workload.arrivals):
        refuse("prompt_tokens", "random prompts need a length. Add it, such as 'prompt_tokens: 1024'.")
    if workload.score and (random or workload.arrivals not in (None, RECORDED)):
        cause = "random prompts have no reference" if random else "a trace sets each reply's length"
        refuse("score", f"{cause}, so no reply can be scored. Remove 'score'.")
    if workload.prompt_tokens and not random and (workload.replay or workload.arrivals):
        refuse("prompt_tokens", "a log or a trace has lengths of its own. Remove 'prompt_tokens'.")
    if workload.warm_cache and (random or (workload.sizes and not workload.duration_s and not workload.arrivals)):
        refuse("warm_cache", "only real prompts that are sent again can gain from it. Add 'duration_s', or remove it.")
    if random or not workload.chat_template:
        reason = "random prompts are sent" if random else "'chat_template: false' sends prompts"
        for key in ("system_prompt", "chat_template_args"):
            if getattr(workload, key):
                refuse(key, f"{reason} without the chat template, so '{key}' has no effect. Remove it.")


def _timing_mistakes(workload: Workload, has_limits: bool) -> Iterator[tuple[str, str]]:
    key, (lowest, highest) = workload.load_key, workload.search_range
    duration_s = workload.duration_s or (0 if workload.sizes else SEARCH_DURATION_S)
    if key == "request_rate" and (count := max(workload.sizes or [highest]) * duration_s) > MAX_TIMED_REQUESTS:
        cause = f"a job could send {count:,.0f} conversations, and the limit is {MAX_TIMED_REQUESTS:,}"
        yield "duration_s", f"{cause}. Lower 'duration_s' or '{key if workload.sizes else 'search_max'}'."
    given = sorted(name for name in workload.model_fields_set if name.startswith("search_"))
    if workload.sizes:
        remedy = f"Remove it, or write '{key}: search'."
        yield from ((name, f"'{name}' is only for a search. {remedy}") for name in given)
        return
    if workload.requests_per_slot:
        yield "requests_per_slot", "all probes of a search share their prompts, and 'duration_s' sizes them. Remove it."
    for name in given if key == "concurrency" else []:
        if (value := getattr(workload, name) or 1) % 1 or value > MAX_CONCURRENCY:
            yield name, f"'{name}' is a concurrency here. Give a whole number up to {MAX_CONCURRENCY:,}."
    if lowest > highest:
        yield "search_min", f"'search_min' ({lowest:g}) is above 'search_max' ({highest:g}). Raise the second."
    elif not lowest <= (workload.search_start or lowest) <= highest:
        yield "search_start", f"'search_start' is outside the search's range, {lowest:g} to {highest:g}. Change one."
    if not has_limits:
        yield key, "a search needs latency limits. Add them to the cell, such as 'limits: {ttft_ms: 500, tpot_ms: 30}'."


def _check_secrets(cell: Cell, mistake_log: MistakeLog) -> None:
    if not MARKER.search(cell.model_dump_json(exclude=_MAY_HOLD_SECRETS)):
        return
    for key, value in cell.model_dump(exclude=_MAY_HOLD_SECRETS).items():
        if found := MARKER.search(str(value)):
            cause = f"'{key}' uses {found[1]}, whose name or form marks it as a secret, and secrets are never stored"
            places = "the engine's args, env, command, url, api_key or headers, or in 'sampling.extra_body'"
            mistake_log.add((key,), f"{cause}. Rename it, or use it only in {places}.")
