"""What a watch has shown: each server's figures, whether they have decayed, and what to try next."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from specdec_bench.analysis.stats import decay, decide
from specdec_bench.analysis.watching import HARDLY_EVER, WatchedServer, usual_loads
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table, Toned
from specdec_bench.reports.text import amount, at_most, counted, figure, times
from specdec_bench.results.readings import Reading
from specdec_bench.results.served import Activity, Uptime

FIGURES = ["accepted by\nposition", "tokens\nper step", "TPOT\nms", "output\ntokens/s", "running", "waiting"]
_MOST_POSITIONS, _MOST_NAMED = 8, 3
_SPECULATES = 1.05
_TRAFFIC = (
    "The server's metrics cannot tell decay from a change in traffic. If a restart brings acceptance back, "
    "it was decay. To be sure, run a soak test, which sends the same prompts early and late."
)


def figures(activity: Activity, running: float | None, waiting: float | None) -> list[str]:
    shares = at_most([f"{share:.0%}" for share in activity.acceptance_by_position], _MOST_POSITIONS, " ")
    speeds = map(amount, (activity.tpot_ms, activity.output_tokens_per_s, running, waiting))
    return [shares or "–", figure("{:.2f}", activity.tokens_per_step), *speeds]


def state(server: WatchedServer) -> Toned:
    if server.log.is_shared:
        return Toned("several servers share this address", "bad")
    if server.log.error:
        return Toned(f"down: {server.log.error}", "doubt")
    if not (server.test and server.test.latest):
        return Toned("too early to judge", "faint")
    ratio = f"{server.test.latest.ratio.value:.2f}× its start"
    return Toned(f"decayed to {ratio}", "bad") if server.test.has_decayed else Toned(f"at {ratio}", "plain")


def watch_blocks(servers: Sequence[WatchedServer]) -> Iterator[Block]:
    uptimes = [each for server in servers for each in server.log.uptimes]
    span = (
        f", {_time(min(u.first.time_s for u in uptimes))} to {_time(max(u.last.time_s for u in uptimes))}"
        if uptimes
        else ""
    )
    yield Heading(f"Watched {counted(len(servers), 'server')}{span}", 2)
    totals = ((server.log.url, server.deployed) for server in servers)
    yield Table(["server"], FIGURES, [[url, *figures(a, a.requests_running, a.requests_waiting)] for url, a in totals])
    for server in servers:
        yield from _verdict(server)
    if any(test.latest for server in servers for test in server.tests.values()):
        yield Line(_TRAFFIC, "faint")
    if notes := grouped(((each, text) for each in servers for text in _notes(each)), lambda pair: pair[1]):
        yield Items([f"{_names(each for each, _ in same)}: {text}" for text, same in notes.items()])
    lasts = {each: each.log.as_deployed[-1].last for each in servers if each.log.as_deployed}
    for same in grouped(lasts, lambda each: (lasts[each].engine, lasts[each].model)).values():
        if loads := usual_loads(same):
            yield Line(f"To try other lengths at the loads of {_names(same)}, fill in this cell for 'tune':")
            yield Code(_cell(lasts[same[0]], sorted({k for each in same for k in each.lengths_to_try}), loads))


def _names(servers: Iterable[WatchedServer]) -> str:
    return at_most([each.log.url for each in servers], _MOST_NAMED)


def _verdict(server: WatchedServer) -> Iterator[Line]:
    url, judged = server.log.url, [test.latest for test in server.tests.values() if test.latest]
    if server.log.is_shared:
        cause = "its counters jump back and forth, so several servers share this address, and there are no figures"
        yield Line(f"{url}: {cause}. Watch each replica's own address.", "bad")
    elif decayed := server.decayed():
        yield from (Line(f"{url}: {_decay(server, each)}", "bad") for each in decayed[-_MOST_NAMED:])
        if more := decayed[:-_MOST_NAMED]:
            yield Line(f"{url}: it also decayed after {counted(len(more), 'earlier start')}.", "bad")
    elif judged:
        falls = [each for each in judged if each.ratio.value < decide.LARGE_DECAY and decide.is_below(each.ratio)]
        shown = (falls or judged)[-1]
        change = f"from {shown.early:.2f} to {shown.late:.2f}, {times(shown.ratio)}"
        change += "" if server.test and shown is server.test.latest else ", before a restart"
        doubt = " Chance or a change of traffic may explain that. Watch for longer." if falls else ""
        yield Line(f"{url}: no decay is proven. Tokens per step went {change}.{doubt}", "doubt" if falls else "good")
    elif server.log.as_deployed:
        least = decay.FEWEST_BLOCKS * decay.FEWEST_REQUESTS
        needs = f"{decay.FEWEST_BLOCKS} readings and {least} requests without a restart"
        if server.log.as_deployed[-1].last.requests is None:
            needs = f"{least} readings with new tokens and no restart, since this engine counts no requests"
        yield Line(f"{url}: too little traffic to judge decay, which takes {needs}. Watch for longer.", "doubt")
    elif server.log.total.output_tokens:
        yield Line(f"{url}: it generated tokens but counted no decode steps, so it may not speculate.", "doubt")
    else:
        yield Line(f"{url}: it generated no tokens. Watch it while it has traffic.", "doubt")


def _decay(server: WatchedServer, uptime: Uptime) -> str:
    found = server.tests[uptime].latest
    assert found
    text = f"acceptance has decayed, from {found.early:.2f} tokens per step to {found.late:.2f}, {times(found.ratio)}"
    text += f", by {_time(uptime.last.time_s)}."
    later = server.log.uptimes[server.log.uptimes.index(uptime) + 1 :]
    if after := next(filter(None, (each.activity.tokens_per_step for each in later)), None):
        return f"{text} After the restart, it gave {after:.2f}."
    return text


def _notes(server: WatchedServer) -> Iterator[str]:
    log, deployed, useful = server.log, server.deployed, server.useful_positions
    events = {"restart": max(len(log.uptimes) - 1, 0), "outage": log.outages}
    if seen := [counted(count, name) for name, count in events.items() if count]:
        yield f"{' and '.join(seen)}." + (f" It is still down: {log.error}." if log.error else "")
    if any(each.activity.tokens_per_step and each not in log.as_deployed for each in log.uptimes):
        yield "its model or draft length changed at a restart. The table has only the latest."
    if count := sum(test.recoveries for test in server.tests.values()):
        yield f"acceptance fell and came back without a restart {counted(count, 'time')}, as when traffic changes."
    if useful is not None and useful < (length := len(deployed.accepted_by_position)):
        which = f"token {length} is" if useful + 1 == length else f"tokens {useful + 1} to {length} are"
        yield f"draft {which} accepted in under {HARDLY_EVER:.0%} of verify steps, so a shorter draft may be faster."
    if log.as_deployed and not deployed.accepted_by_position:
        cause = "its engine has no such counters"
        cause = cause if (deployed.tokens_per_step or 1) > _SPECULATES else f"either it does not speculate, or {cause}"
        yield f"it gives no acceptance by position: {cause}."


def _cell(last: Reading, lengths: list[int], loads: list[int]) -> str:
    """A name with a brace would be read as a template."""
    return "\n".join(
        [
            f"matrix: {{k: {lengths}}}",
            f"model: {json.dumps(last.model) if last.model and '{' not in last.model else 'YOUR_MODEL'}",
            f"engine: {last.engine}",
            'speculation: {method: YOUR_METHOD, draft_length: "{{ k }}"}',
            f"workloads: [{{dataset: YOUR_PROMPTS.jsonl, concurrency: {loads}}}]",
        ]
    )


def _time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M} UTC"
