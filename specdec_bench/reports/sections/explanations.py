"""Why a choice is as fast as it is: in words, with what to try, and as tables."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.explain.causes import Explanation
from specdec_bench.analysis.explain.steps import Axis, Breakdowns
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Items, Line, Table
from specdec_bench.reports.frames import bin_name
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.notes import evidence, what_to_try
from specdec_bench.reports.text import amount, between, figure

_AXES: dict[Axis, str] = {
    "context": "context length",
    "reply position": "position in the reply",
    "part": "part of the reply",
}
_SIDE_BY_SIDE = 6


def split_in_words(found: Explanation) -> str | None:
    if not (found.tokens_per_step and (cost := found.step_cost)):
        return None
    text = f"a step gives {found.tokens_per_step:.2f} tokens and takes {cost.value:.2f}× as long as a baseline step."
    rate, needed = found.choice.mean("acceptance_rate"), found.break_even_acceptance_rate
    if needed is not None and rate is not None and needed > 0:
        text += f" Its acceptance rate is {rate:.0%}, and "
        text += f"it needs {needed:.0%} to break even." if needed <= 1 else "it would be slower even at 100%."
    return text


def end_of_gain(found: Explanation) -> str:
    unit, end = found.experiment.load.key.replace("_", " "), found.gain_ends_at
    return f"Its gain is estimated to end at a {unit} of about {end:,.3g}." if end else ""


def why_blocks(found: Sequence[Explanation], labels: Labels) -> Iterator[Block]:
    rows = [
        [
            labels[each.choice],
            f"{each.tokens_per_step:.2f}",
            between(cost),
            figure("{:.0%}", each.choice.mean("acceptance_rate")),
            "never"
            if (each.break_even_acceptance_rate or 0) > 1
            else figure("{:.0%}", each.break_even_acceptance_rate),
            amount(each.gain_ends_at),
        ]
        for each in found
        if (cost := each.step_cost)
    ]
    if rows:
        titles = [
            "tokens\nper step",
            "step cost,\nin baseline steps",
            "accept.\nrate",
            "breaks\neven at",
            "gain ends\nat a load of",
        ]
        yield Table([""], titles, rows)
    by_kind = grouped(((each.choice, cause) for each in found for cause in each.causes), lambda pair: pair[1].kind)
    texts = [
        f"With {labels[choice]}, {evidence(cause)}. {what_to_try(cause)}"
        + (f" It is similar with {labels.listed(each for each, _ in others)}." if others else "")
        for (choice, cause), *others in by_kind.values()
    ]
    yield from [Items(texts)] if texts else []


def bins_side_by_side(experiment: Experiment, labels: Labels, breakdowns: Breakdowns) -> Iterator[Block]:
    """What-ifs are left out, since imposed acceptance is the same in every bin."""
    real = [choice for choice in experiment.choices if choice.draft_length and choice.done and not choice.what_if]
    by_chunks = False
    for axis, title in _AXES.items():
        for choices in (real[start : start + _SIDE_BY_SIDE] for start in range(0, len(real), _SIDE_BY_SIDE)):
            columns = [{each.start: each for each in breakdowns.of(choice, axis)} for choice in choices]
            if len(bins := {start: each for column in columns for start, each in column.items()}) > 1:
                by_chunks |= any(each.source == "chunks" for each in bins.values())
                rows = [
                    [bin_name(each, axis), *(amount(c[start].tokens_per_step if start in c else None) for c in columns)]
                    for start, each in sorted(bins.items())
                ]
                yield Table([f"tokens per step, by\n{title}"], [labels[choice] for choice in choices], rows)
    if by_chunks:
        yield Line(
            "The engine reports no counts per step, so streamed chunks are used. Their mean matches its totals.",
            "faint",
        )
