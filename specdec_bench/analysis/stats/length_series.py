"""What the choices of one experiment have measured, as measurements for the model of draft lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.stats.compare import Comparer
from specdec_bench.analysis.stats.estimate import Estimate, Floats
from specdec_bench.analysis.stats.length_model import LengthMeasurement, LengthSeries, length_posteriors
from specdec_bench.grouping import grouped


def standings(compare: Comparer, choices: Sequence[Choice], metric: str) -> dict[Choice, Estimate]:
    """Return the speed-up that each would have on all the prompts of the most launched, which comes first.

    The errors of the others are those against it.
    """
    own = {choice: compare.speedups(choice).estimates[metric] for choice in choices}
    anchor = max(choices, key=lambda choice: (len(choice.baselines), own[choice].value))
    found = {anchor: own[anchor]}
    for choice in (choice for choice in choices if choice is not anchor):
        ratio = compare.ratio(choice, anchor, metric)
        found[choice] = replace(ratio, value=ratio.value * own[anchor].value) if ratio else own[choice]
    return found


def series_of(
    compare: Comparer, family: Sequence[Choice], found: Mapping[Choice, Estimate], metric: str
) -> LengthSeries:
    """`found` are the standings of these choices, and perhaps of others."""
    anchor, measurements = next(iter(found)), {}
    for choice in family:
        # Every length was given the first prompts, so their acceptance can be compared.
        first = Choice([job for job in choice.jobs if not job.settings.first_prompts_hash])
        acceptance = first.mean("tokens_per_step"), tuple(first.by_position)
        error = 0.0 if choice is anchor else found[choice].prompt_error
        steps = first.mean("verify_steps")  # Not their sum: greedy repeats take the same steps again.
        measurements[choice.draft_length] = LengthMeasurement(
            found[choice].value, *acceptance, frozenset(choice.baselines.values()), error, steps
        )
    spreads = (compare.noise.of(side, metric) for side in (family[0].paired, family[0].control))
    own, of_baseline = (each if each.learned else None for each in spreads)
    return LengthSeries(measurements, (), found[anchor].prompt_error, own, of_baseline, metric == "capacity")


def modelled_speedups(compare: Comparer, choices: Sequence[Choice], metric: str) -> dict[Choice, Floats]:
    """Return the model's draws of each choice's speed-up."""
    found = standings(compare, choices, metric)
    draws: dict[Choice, Floats] = {}
    for family in grouped(choices, lambda choice: choice.family).values():
        [posterior] = length_posteriors([series_of(compare, family, found, metric)])
        draws |= {choice: posterior.speedups[choice.draft_length] for choice in family}
    return draws
