"""Capacities in words, and as tables for readers."""

import math
from collections.abc import Iterator, Mapping, Sequence

from specdec_bench.analysis.capacity import CapacityAnswer, CapacityRow
from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.capacity.estimate import load_result
from specdec_bench.capacity.probed import rate_at
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.notes import in_words
from specdec_bench.reports.text import amount, between, counted, limits_in_words, money, times
from specdec_bench.results.records import JobRecord

_MOST_IN_FULL = 2
_COST = "cost per million\noutput tokens"
_BOUNDS = {
    "ttft_ms": "TTFT exceeds its limit",
    "tpot_ms": "TPOT exceeds its limit",
    "e2e_ms": "end-to-end latency exceeds its limit",
    "queue": "requests queue up",
    "failures": "requests fail",
}


def capacity_blocks(found: CapacityAnswer, labels: Labels, briefly: bool = False) -> Iterator[Block]:
    """Briefly, a table of two rows is left out if the headline compares them."""
    text = headline(found, labels)
    yield Line(text.removeprefix("what-if: ") if briefly else text, "strong")
    if notes := [in_words(note, labels) for note in found.notes()]:
        yield Items(notes)
    is_reference = found.best is not None and (found.best is found.today or found.best.choice.is_baseline)
    if not briefly or len(found.rows) > (1 if is_reference else 2):
        yield capacity_figures(found, labels)


def capacities_briefly(
    found: Sequence[CapacityAnswer], labels: Labels, names: Mapping[Experiment, str]
) -> Iterator[Block]:
    found = [each for each in found if not each.limits_decide_nothing]
    if len(found) <= _MOST_IN_FULL:
        for each in found:
            yield from [Heading(f"Capacity: {names[each.sweep.experiments[0]]}", 3)] if len(found) > 1 else []
            yield from capacity_blocks(each, labels, briefly=True)
        return
    for limits, same in grouped(found, lambda each: limits_in_words(each.experiment.limits, each.goal.limits)).items():
        titles = ["capacity", _against(same), *([_COST] if same[0].goal.gpu_price else [])]
        rows = [[names[each.sweep.experiments[0]], *_best_cells(each, labels)][: 2 + len(titles)] for each in same]
        yield from (Heading(f"Capacity within {limits}", 3), Table(["workload", "best"], titles, rows))
    notes = ((note, names[each.sweep.experiments[0]]) for each in found for note in each.notes())
    kinds = grouped(notes, lambda each: (each[0].kind, each[0].variant)).values()
    texts = [
        f"{name}: {in_words(note, labels)}" + (f" It is similar for {len(more)} more." if more else "")
        for (note, name), *more in kinds
    ]
    yield from [Items(texts)] if texts else []


def _against(found: Sequence[CapacityAnswer]) -> str:
    return "against " + " or ".join(dict.fromkeys("today's" if each.today else "the baseline" for each in found))


def _gain(found: CapacityAnswer, row: CapacityRow) -> str:
    if found.today:
        return "today's" if row is found.today else times(_if_bounded(row.over_today))
    return "" if row.choice.is_baseline else times(_if_bounded(row.gain))


def _if_bounded(ratio: Estimate | None) -> Estimate | None:
    """Two capacities that are both only lower bounds say nothing about their ratio."""
    return None if ratio and math.isinf(ratio.below) and math.isinf(ratio.above) else ratio


def _best_cells(found: CapacityAnswer, labels: Labels) -> list[str]:
    if not (best := found.best):
        return ["–", "none", "–", "–"]
    proven = best.choice.is_baseline or found.is_proven or bool(found.verdict and found.verdict.chosen)
    gain = _gain(found, best)
    return [labels[best.choice] + ("" if proven else ", unproven"), _load(found, best), gain, money(best.cost)]


def capacity_figures(found: CapacityAnswer, labels: Labels) -> Table:
    unit = found.experiment.load.key.replace("request_rate", "requests/s")
    titles = [f"capacity,\n{unit}{_on_gpus(found)}", _against([found]), f"tokens/s{_per_gpu(found)}"]
    titles += [_COST] if found.goal.gpu_price else []
    rows = [
        [
            labels[row.choice],
            between(row.capacity) if row.capacity else row.state,
            _gain(found, row),
            amount(row.per_gpu),
            money(row.cost),
        ][: len(titles) + 1]
        for row in found.rows
    ]
    return Table(["method,\ndraft length"], titles, rows)


def headline(found: CapacityAnswer, labels: Labels) -> str:
    within = f"Within {limits_in_words(found.experiment.limits, found.goal.limits)}"
    verdict, off = found.verdict, next((row for row in found.rows if not row.choice.draft_length), None)
    if not (best := found.best):
        if any(row.state in ("quota", "unknown") for row in found.rows):
            return f"{within}, the capacity is not known."
        others = " that can be recommended" if any(row.capacity for row in found.rows) else ""
        return f"{within}, no setting{others} carries any load that was tried."
    what_if = "what-if: " if best.choice.what_if else ""
    text = f"{what_if}{within}, {_subject(found, best, labels)} carries {_load(found, best)}"
    if today := found.today:
        off, unproven = today, "" if verdict and verdict.is_change else ", which is not yet proven"
        if best is today:
            text += ", as it does today."
        elif _if_bounded(best.over_today):
            text += f": {times(best.over_today)} as many as today's {labels[today.choice]}{unproven}."
        else:
            text += f". Today's {labels[today.choice]} meets them at no load." if today.state == "none" else "."
    elif _if_bounded(best.gain) and best is not off:
        unproven = "" if found.is_proven else ", which is not yet proven"
        text += f": {times(best.gain)} as many as without speculation{unproven}."
    elif best is off:
        text += ", and no draft length carries more." if verdict and verdict.reason == "no gain" else "."
    else:
        text += ". Without speculation, no load meets these limits." if off and off.state == "none" else "."
    if bound := best.choice.bound:
        text += f" Beyond that, {_BOUNDS.get(bound) or f'{bound} exceeds its limit'}."
    if best.cost and (price := found.goal.gpu_price):
        instead = f", not {money(off.cost)}" if off and off.cost and off is not best else ""
        hour = "per GPU-hour" if _per_gpu(found) else "per hour"
        text += f" At {price:,.2f} {hour}, a million output tokens cost {money(best.cost)}{instead}."
    return text


def _subject(found: CapacityAnswer, row: CapacityRow, labels: Labels) -> str:
    if not row.choice.draft_length:
        return "the engine without speculation"
    alone = len({each.choice.family for each in found.rows if each.choice.draft_length}) == 1
    return f"draft length {row.choice.draft_length}" if alone else labels[row.choice]


def _load(found: CapacityAnswer, row: CapacityRow) -> str:
    """A capacity is always the whole engine's."""
    assert row.capacity
    is_least = row.state == "ceiling" or not found.searched
    size = f"at least {amount(row.capacity.value)}" if is_least else between(row.capacity)
    if (probes := row.choice.at_capacity) and probes[0].speed:
        rate = amount(rate_at(probes[0], row.capacity.value))
        return f"{size} times the recorded traffic, or {rate} requests/s{_on_gpus(found)}"
    return f"{size} {'concurrent requests' if found.is_concurrency else 'requests/s'}{_on_gpus(found)}"


def _on_gpus(found: CapacityAnswer) -> str:
    return f" on {counted(gpus, 'GPU')}" if (gpus := found.experiment.settings.gpus) else ""


def _per_gpu(found: CapacityAnswer) -> str:
    return " per GPU" if found.experiment.anchor.settings.gpus else ""


def probes_table(experiment: Experiment, labels: Labels) -> Table:
    rows = [
        [
            labels[choice] + (f", repeat {probe.repeat}" if len(choice.jobs) > 1 else ""),
            _probe_state(probe),
            f"{probe.settings.load.size:g}",
            "–" if probe.attainment is None else f"{math.floor(probe.attainment * 1000) / 1000:.1%}",
            *map(amount, (probe.requests, probe.ttft_ms_p99, probe.tpot_ms_p99, probe.tokens_per_s)),
        ]
        for choice in experiment.choices
        for job in choice.jobs
        for probe in sorted(choice.searches[job].probes, key=lambda each: each.settings.load.size)
    ]
    titles = ["load", "within\nlimits", "requests", "TTFT ms\np99", "TPOT ms\np99", "output\ntokens/s"]
    return Table(["probes of", ""], titles, rows)


def _probe_state(probe: JobRecord) -> str:
    if not probe.done or probe.left_early:
        return "stopped early" if probe.done else "failed"
    return "met limits" if load_result(probe).kept else "cannot keep up" if probe.keeps_up is False else "missed limits"
