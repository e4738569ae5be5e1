"""Capacities in words, and as tables for readers."""

import math
from collections.abc import Iterator, Mapping, Sequence

from specdec_bench.analysis import capacities
from specdec_bench.analysis.carried import CapacityAnswer, Carried
from specdec_bench.analysis.experiments import Experiment
from specdec_bench.grouping import grouped
from specdec_bench.reports.advice import times, why_barred
from specdec_bench.reports.cautions import cannot_win
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import amount, between, limits_in_words, money
from specdec_bench.results.records import JobRecord

_LONG_RAMP = 0.15
_MOST_IN_FULL = 2


def capacity_blocks(found: CapacityAnswer, labels: Labels) -> Iterator[Block]:
    yield Line(headline(found, labels), "strong")
    if notes := list(capacity_notes(found, labels)):
        yield Items(notes)
    yield capacity_figures(found, labels)


def capacities_briefly(
    found: Sequence[CapacityAnswer], labels: Labels, names: Mapping[Experiment, str]
) -> Iterator[Block]:
    if len(found) <= _MOST_IN_FULL:
        for each in found:
            yield from [Heading(f"Capacity: {names[each.sweep.experiments[0]]}", 3)] if len(found) > 1 else []
            yield from capacity_blocks(each, labels)
        return
    for limits, same in grouped(found, lambda each: limits_in_words(each.experiment.limits, each.goal.limits)).items():
        titles = ["capacity", "against off", *(["cost of a\nmillion tokens"] if same[0].goal.gpu_price else [])]
        rows = [[names[each.sweep.experiments[0]], *_best_cells(each, labels)][: 2 + len(titles)] for each in same]
        yield from (Heading(f"Capacity within {limits}", 3), Table(["workload", "best"], titles, rows))
    notes = ((note, names[each.sweep.experiments[0]]) for each in found for note in capacity_notes(each, labels))
    kinds = grouped(notes, lambda each: each[0][-20:]).values()  # A note ends with its remedy.
    texts = [f"{name}: {note}" + (f" Similar in {len(more)} more." if more else "") for (note, name), *more in kinds]
    yield from [Items(texts)] if texts else []


def _best_cells(found: CapacityAnswer, labels: Labels) -> list[str]:
    if not (best := _best(found)):
        return ["–", "none", "–", "–"]
    proven = not best.choice.draft_length or (found.answer and found.answer.speculates)
    gain = times(best.gain) if best.choice.draft_length else ""
    return [labels[best.choice] + ("" if proven else ", unproven"), _load(found, best), gain, money(best.cost)]


def _best(found: CapacityAnswer) -> Carried | None:
    answer = found.answer
    # A capacity stands even if the baseline's is unknown, and the gain therefore not measured.
    barred = [choice for choice, bar in answer.barred.items() if bar != "not measured"] if answer else []
    able = [row for row in found.rows if row.capacity and row.choice not in barred]
    chosen = (row for row in able if answer and answer.speculates and row.choice is answer.winner)
    largest = max(able, key=lambda row: (row.capacity.value if row.capacity else 0, row.per_gpu or 0), default=None)
    return next(chosen, largest)


def capacity_figures(found: CapacityAnswer, labels: Labels) -> Table:
    unit = found.experiment.anchor.settings.load.key.replace("request_rate", "requests/s")
    titles = [f"capacity,\n{unit}", "against off", f"tokens/s{_a_gpu(found)}"]
    titles += ["cost of a\nmillion tokens"] if found.goal.gpu_price else []
    rows = [
        [
            labels[row.choice],
            between(row.capacity) if row.capacity else row.state,
            times(row.gain) if row.choice.draft_length else "",
            amount(row.per_gpu),
            money(row.cost),
        ][: len(titles) + 1]
        for row in found.rows
    ]
    return Table(["method,\ndraft length"], titles, rows)


def headline(found: CapacityAnswer, labels: Labels) -> str:
    within = f"Within {limits_in_words(found.experiment.limits, found.goal.limits)}"
    answer, off = found.answer, next((row for row in found.rows if not row.choice.draft_length), None)
    if not (best := _best(found)):
        others = " that can be recommended" if any(row.capacity for row in found.rows) else ""
        return f"{within}, no setting{others} carries any load that was tried."
    what_if = "what-if: " if best.choice.what_if else ""
    text = f"{what_if}{within}, {_subject(found, best, labels)} carries {_load(found, best)}"
    if best.gain and best is not off:
        unproven = "" if answer and answer.speculates else ", which is not yet proven"
        text += f": {times(best.gain)} as many as without speculation{unproven}."
    elif best is off:
        text += ", and no draft length carries more." if answer and answer.reason == "no gain" else "."
    else:
        text += ". Without speculation, no load keeps these limits." if off and off.state == "none" else "."
    if best.cost and (price := found.goal.gpu_price):
        instead = f", not {money(off.cost)}" if off and off.cost and off is not best else ""
        hour = "a GPU-hour" if _a_gpu(found) else "an hour"
        text += f" At {price:,.2f} {hour}, a million tokens cost {money(best.cost)}{instead}."
    return text


def _subject(found: CapacityAnswer, row: Carried, labels: Labels) -> str:
    if not row.choice.draft_length:
        return "the engine without speculation"
    alone = len({each.choice.family for each in found.rows if each.choice.draft_length}) == 1
    return f"draft length {row.choice.draft_length}" if alone else labels[row.choice]


def _load(found: CapacityAnswer, row: Carried) -> str:
    assert row.capacity
    size = amount(row.capacity.value / row.choice.gpus)
    least = "at least " if row.state == "ceiling" or not found.searched else ""
    if (probes := capacities.at_capacity(row.choice.done)) and probes[0].speed:
        rate = amount(capacities.rate_at(probes[0], row.capacity.value) / row.choice.gpus)
        return f"{least}{amount(row.capacity.value)} times the recorded traffic ({rate} requests/s{_a_gpu(found)})"
    return f"{least}{size} {'concurrent requests' if found.is_concurrency else 'requests/s'}{_a_gpu(found)}"


def _a_gpu(found: CapacityAnswer) -> str:
    return " a GPU" if found.experiment.anchor.settings.gpus else ""


def capacity_notes(found: CapacityAnswer, labels: Labels) -> Iterator[str]:
    searches = [job for row in found.rows for job in row.choice.done]
    for (state, load), rows in grouped(found.rows, _end_reached).items():
        names = labels.listed(row.choice for row in rows)
        if state == "none":
            remedy = "Loosen the limits, or " + ("lower 'search_min'" if found.searched else "add lighter loads")
            remedy = "Loosen the limits" if found.is_concurrency and load == 1 else remedy
            yield f"No load keeps the limits for {names}, not even {load:g}. {remedy}."
        elif state == "ceiling" and found.searched:
            yield f"The search ended at its ceiling of {load:g} for {names}, which may carry more. Raise 'search_max'."
        elif state == "ceiling":
            yield f"{names} kept the limits at the heaviest load, {load:g}, and may carry more."
    if not found.searched:
        key = found.experiment.anchor.settings.load.searched
        yield f"These are the highest listed loads that kept the limits. '{key}: search' finds what lies between."
    kept = capacities.at_capacity(searches)
    if (
        found.searched
        and found.experiment.anchor.settings.load.duration_s
        and (ramp := max((job.load_result.ramp for job in kept), default=0)) > _LONG_RAMP
    ):
        enough_s = 10 * ramp * (found.experiment.anchor.settings.load.duration_s or 0)
        seen = f"A request takes up to {ramp:.0%} of a probe, which flatters it"
        yield f"{seen}. Raise 'duration_s' to {math.ceil(enough_s):,}."
    limits, fewest = found.experiment.limits, min((job.requests or 0 for job in kept), default=None)
    if found.is_concurrency and limits and limits.latencies.keys() == {"tpot_ms"} and not found.goal.limits:
        yield "Only TPOT has a limit, so requests that wait in the engine's queue count as carried. Add 'ttft_ms'."
    if limits and fewest and limits.attainment < 1 and not limits.misses_allowed(fewest):
        remedy = "Raise 'duration_s'" if found.experiment.anchor.settings.load.duration_s else "Send more"
        yield f"{fewest:,} requests are too few to show that {limits.attainment * 100:g}% keep the limits. {remedy}."
    if not found.searched and found.goal.metric != "capacity" and (answer := found.answer):
        barred = [choice for choice, bar in answer.barred.items() if bar != "over limit"]
        for reason, choices in grouped(barred, lambda choice: why_barred(answer, choice)).items():
            yield cannot_win(labels, choices, reason)


def _end_reached(row: Carried) -> tuple[str, float]:
    loads = [job.capacity.value for job in row.choice.done if job.capacity and job.capacity.state == row.state]
    return row.state, loads[0] if loads and row.state != "found" else 0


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
        for probe in sorted(job.probes, key=lambda each: each.settings.load.size)
    ]
    titles = ["load", "within\nlimits", "requests", "TTFT ms\np99", "TPOT ms\np99", "output\ntokens/s"]
    return Table(["probes of", ""], titles, rows)


def _probe_state(probe: JobRecord) -> str:
    if not probe.done or probe.left_early:
        return "left early" if probe.done else "failed"
    return "kept" if probe.load_result.kept else "cannot keep up" if probe.keeps_up is False else "missed"
