"""What the choices of one experiment have measured, as readings for the model of draft lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.intervals import Estimate, Floats
from specdec_bench.analysis.prediction import LengthSeries, Reading, believe
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped


def standings(study: Study, choices: Sequence[Choice], metric: str) -> dict[Choice, Estimate]:
    """Return the speed-up that each would have on all the prompts of the most launched, which comes first.

    The errors of the others are those against it.
    """
    own = {choice: study.speedups(choice).estimates[metric] for choice in choices}
    anchor = max(choices, key=lambda choice: (len(choice.baselines), own[choice].value))
    found = {anchor: own[anchor]}
    for choice in (choice for choice in choices if choice is not anchor):
        ratio = study.between(choice, anchor, metric)
        found[choice] = replace(ratio, value=ratio.value * own[anchor].value) if ratio else own[choice]
    return found


def series_of(study: Study, family: Sequence[Choice], found: Mapping[Choice, Estimate], metric: str) -> LengthSeries:
    """`found` are the standings of these choices, and perhaps of others."""
    anchor, readings = next(iter(found)), {}
    for choice in family:
        # Every length was given the first prompts, so their acceptance can be compared.
        first = Choice([job for job in choice.jobs if not job.settings.first_prompts_hash])
        acceptance = first.mean("tokens_per_step"), tuple(first.by_position)
        error = 0.0 if choice is anchor else found[choice].prompt_error
        steps = first.mean("verify_steps")  # Not their sum: greedy repeats take the same steps again.
        readings[choice.draft_length] = Reading(
            found[choice].value, *acceptance, frozenset(choice.baselines.values()), error, steps
        )
    spreads = (study.spread(job, metric) for job in next(iter(family[0].baselines.items())))
    own, of_baseline = (each if each.learned else None for each in spreads)
    return LengthSeries(readings, (), found[anchor].prompt_error, own, of_baseline, metric == "capacity")


def believed_speedups(study: Study, choices: Sequence[Choice], metric: str) -> dict[Choice, Floats]:
    """Return the model's draws of each choice's speed-up."""
    found = standings(study, choices, metric)
    draws: dict[Choice, Floats] = {}
    for family in grouped(choices, lambda choice: choice.family).values():
        [belief] = believe([series_of(study, family, found, metric)])
        draws |= {choice: belief.speedups[choice.draft_length] for choice in family}
    return draws
