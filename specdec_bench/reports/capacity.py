"""Capacities in words and as a table: the most load that each choice carries within the limits, and what that costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from specdec_bench.analysis import capacities
from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.intervals import Estimate
from specdec_bench.analysis.recommendation import Recommendation, recommend
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.reports.advice import times, why_barred
from specdec_bench.reports.cautions import cannot_win
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.tables import CHOICE_COLUMNS, estimate_columns, frame, identity_of
from specdec_bench.reports.text import amount, between, limits_in_words, money
from specdec_bench.results.records import JobRecord

_LONG_RAMP = 0.15
_MOST_IN_FULL = 2
_FIGURES = [
    *(f"{name}{end}" for name in ("capacity", "capacity_gain") for end in ("", "_low", "_high")), "capacity_per_gpu",
    "output_tokens_per_s", "output_tokens_per_s_per_gpu", "cost_per_million_tokens", "highest_kept", "lowest_missed",
]  # fmt: skip
_COLUMNS = [
    "experiment", "choice", *(column for column in CHOICE_COLUMNS if column not in ("concurrency", "request_rate",
    "speed")), "load", *_FIGURES, "state", "searched", "recommended", "gpus", "repeats", "probes", "what_if",
]  # fmt: skip


@dataclass(frozen=True)
class Carried:
    choice: Choice
    capacity: Estimate | None
    """It is None if no load kept the limits."""
    gain: Estimate | None
    tokens_per_s: float | None
    cost: float | None

    @property
    def state(self) -> str:
        if not self.capacity:
            return "none" if capacities.has_no_capacity(self.choice.done) else "unknown"
        return "ceiling" if math.isinf(self.capacity.above) else "found"

    @property
    def per_gpu(self) -> float | None:
        return self.tokens_per_s and self.tokens_per_s / self.choice.gpus


@dataclass(frozen=True)
class CapacityAnswer:
    sweep: LoadSweep
    """This is the search, or the list of loads that was read as one."""
    experiment: Experiment
    goal: Goal
    answer: Recommendation | None
    rows: Sequence[Carried]

    @property
    def is_concurrency(self) -> bool:
        return self.experiment.anchor.settings.load.searched == "concurrency"

    @property
    def searched(self) -> bool:
        return self.sweep.experiments[0] is self.experiment


def find_capacities(study: Study, goal: Goal) -> list[CapacityAnswer]:
    found = []
    for sweep in study.sweeps:
        for experiment in (each for each in study.brackets.get(sweep, sweep).experiments if each.is_search):
            current = [
                c for c in experiment.choices if c.done and c.first.current and (c.draft_length or c is experiment.off)
            ]
            rows = [_carried(study, experiment, choice, goal) for choice in current]
            found += [CapacityAnswer(sweep, experiment, goal, recommend(study, experiment, goal), rows)] if rows else []
    return found


def _carried(study: Study, experiment: Experiment, choice: Choice, goal: Goal) -> Carried:
    if capacities.has_no_capacity(choice.done) or not (capacity := study.level(choice, "capacity")):
        return Carried(choice, None, None, None, None)
    if experiment.anchor.settings.load.searched == "concurrency" and capacity.low < 1:
        capacity = replace(capacity, below=capacity.below + math.log(capacity.low)) if capacity.low else capacity
    gain = study.speedups(choice).estimates.get("capacity") if choice.draft_length else Estimate(1.0, 0.0, math.inf)
    gain = None if experiment.off and capacities.has_no_capacity(experiment.off.done) else gain
    tokens_per_s = capacities.tokens_per_s_at(choice.done, capacity.value)
    cost = capacities.cost_per_million_tokens(tokens_per_s and tokens_per_s / choice.gpus, goal.gpu_price)
    return Carried(choice, capacity, gain, tokens_per_s, cost)


def capacity_table(found: Sequence[CapacityAnswer], labels: Labels) -> pd.DataFrame:
    return frame((_row(each, row, labels) for each in found for row in each.rows), _COLUMNS, _FIGURES)


def _row(found: CapacityAnswer, row: Carried, labels: Labels) -> dict[str, Any]:
    choice, readings = row.choice, [job.capacity for job in row.choice.done if job.capacity]
    nothing = 0.0 if row.state == "none" else None
    own = {
        "load": found.experiment.anchor.settings.load.searched,
        "capacity": nothing,
        "capacity_per_gpu": row.capacity.value / choice.gpus if row.capacity else nothing,
        "output_tokens_per_s": row.tokens_per_s,
        "output_tokens_per_s_per_gpu": row.per_gpu,
        "cost_per_million_tokens": row.cost,
        "highest_kept": max(filter(None, (each.kept for each in readings)), default=None),
        "lowest_missed": min(filter(None, (each.missed for each in readings)), default=None),
        "state": row.state,
        "searched": found.searched,
        "recommended": bool(found.answer and found.answer.winner is choice and found.answer.outcome != "undecided"),
        "gpus": choice.first.settings.gpus,
        "repeats": len({(probe.folder, probe.repeat) for job in choice.done for probe in job.probes}),
        "probes": sum(len(job.probes) for job in choice.done),
    }
    own |= estimate_columns("capacity", row.capacity) | estimate_columns("capacity_gain", row.gain)
    return identity_of(labels, found.experiment, choice) | own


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
    kinds = grouped(notes, lambda each: each[0][-20:]).values()
    if texts := [
        f"{same[0][1]}: {same[0][0]}" + f" Similar in {len(same) - 1} more." * (len(same) > 1) for same in kinds
    ]:
        yield Items(texts)


def _best_cells(found: CapacityAnswer, labels: Labels) -> list[str]:
    if not (best := _best(found)):
        return ["–", "none", "–", "–"]
    proven = not best.choice.draft_length or (found.answer and found.answer.speculates)
    gain = times(best.gain) if best.choice.draft_length else ""
    return [labels[best.choice] + ("" if proven else ", unproven"), _load(found, best), gain, money(best.cost)]


def _best(found: CapacityAnswer) -> Carried | None:
    answer = found.answer
    able = [row for row in found.rows if row.capacity and not (answer and row.choice in answer.barred)]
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
