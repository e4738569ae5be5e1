"""What the rounds of `tune` and `repeats: auto` spent, and why they ended."""

from collections.abc import Iterator

from specdec_bench.reports.document import Block, Items, Line
from specdec_bench.reports.text import counted
from specdec_bench.results.state import Tuning

_OVER_BUDGET = (
    "The budget ended the search while another choice could still be better. A larger --budget goes on from here."
)
_OUT_OF_PROMPTS = "The doubt that is left comes from the prompts, and the data set has no more. Use a larger one."
_WITHOUT_MODEL = "The search went on without its model"
_CONTRADICTIONS = {
    "no positions": f"{_WITHOUT_MODEL}: the engine gives no acceptance by position.",
    "acceptance": f"{_WITHOUT_MODEL}: acceptance at a long draft does not predict a shorter one, as with lookups.",
    "step cost": "The time of a step jumps between lengths, as at a CUDA-graph size. An untried one may surprise.",
}


def spending(tuning: Tuning) -> Iterator[Block]:
    rounds = f" in {counted(tuning.rounds, 'round')}" if tuning.rounds else ""
    if tuning.searched:
        hours = (
            f", and {tuning.gpu_hours:.3g} of about {tuning.grid_gpu_hours:.3g} GPU-hours" if tuning.gpu_hours else ""
        )
        spent = f"{tuning.launches} of the full grid's {tuning.grid_launches} launches{hours}"
        if tuning.launches > tuning.grid_launches:
            hours = f" and {tuning.gpu_hours:.3g} GPU-hours" if tuning.gpu_hours else ""
            spent = f"{tuning.launches} launches{hours}, where the full grid takes {tuning.grid_launches} launches"
        yield Line(f"Tuned in {spent}.", "strong")
    else:
        hours = f", and {tuning.gpu_hours:.3g} GPU-hours" if tuning.gpu_hours else ""
        yield Line(f"'repeats: auto' took {counted(tuning.launches, 'launch')}{rounds}{hours}.", "strong")
    notes = [_OVER_BUDGET] if tuning.over_budget else []
    notes += [_OUT_OF_PROMPTS] if tuning.out_of_prompts else []
    notes += [_CONTRADICTIONS[kind] for kind in tuning.contradictions]
    if notes or tuning.notes:
        yield Items(notes or tuning.notes)
