"""What the rounds of `tune` and `repeats: auto` spent, and why they ended."""

from collections.abc import Iterator

from specdec_bench.reports.document import Block, Items, Line
from specdec_bench.reports.text import counted, gpu_time
from specdec_bench.results.state import Tuning

_OVER_BUDGET = (
    "The budget ran out while another setting could still be better. Run again with a larger --budget to continue."
)
_OUT_OF_PROMPTS = "The remaining uncertainty comes from the prompts, and all have been used. Use a larger dataset."
_WITHOUT_MODEL = "The search could not predict untried draft lengths"
_CONTRADICTIONS = {
    "no positions": f"{_WITHOUT_MODEL}: the engine does not report acceptance by position.",
    "acceptance": f"{_WITHOUT_MODEL}: acceptance changes with the draft length.",
    "step cost": "Step time jumps between draft lengths, as it does at a CUDA graph size, so untried lengths "
    "may differ from their predictions.",
}


def spending(tuning: Tuning) -> Iterator[Block]:
    rounds = f" in {counted(tuning.rounds, 'round')}" if tuning.rounds else ""
    hours = f", and {gpu_time(tuning.gpu_hours)}" if tuning.gpu_hours else ""
    if tuning.searched:
        text = f"Tuned in {tuning.launches} of the full grid's {tuning.grid_launches} launches{hours}."
        if tuning.launches >= tuning.grid_launches:
            once = f"Launching every setting once takes {tuning.grid_launches}."
            text = f"Tuning took {tuning.launches} launches, with any repeats{hours}. {once}"
        yield Line(text)
    else:
        yield Line(f"'repeats: auto' took {counted(tuning.launches, 'launch')}{rounds}{hours}.")
    notes = [_OVER_BUDGET] if tuning.over_budget else []
    notes += [_OUT_OF_PROMPTS] if tuning.out_of_prompts else []
    notes += [_CONTRADICTIONS[kind] for kind in tuning.contradictions]
    if notes or tuning.notes:
        yield Items(notes or tuning.notes)
