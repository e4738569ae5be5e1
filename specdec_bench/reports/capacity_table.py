"""Capacities as a table for programs."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from specdec_bench.analysis.capacity import CapacityAnswer, CapacityRow
from specdec_bench.reports.frames import CHOICE_COLUMNS, estimate_columns, frame, identity_of
from specdec_bench.reports.labels import Labels

_FIGURES = [
    *(f"{name}{end}" for name in ("capacity", "capacity_gain") for end in ("", "_low", "_high")), "capacity_per_gpu",
    "output_tokens_per_s", "output_tokens_per_s_per_gpu", "cost_per_million_tokens", "highest_kept", "lowest_missed",
]  # fmt: skip
_COLUMNS = [
    "experiment", "choice", *(column for column in CHOICE_COLUMNS if column not in ("concurrency", "request_rate",
    "speed")), "load", *_FIGURES, "state", "searched", "recommended", "gpus", "repeats", "probes", "what_if",
]  # fmt: skip


def capacity_table(found: Sequence[CapacityAnswer], labels: Labels) -> pd.DataFrame:
    return frame((_row(each, row, labels) for each in found for row in each.rows), _COLUMNS, _FIGURES)


def _row(found: CapacityAnswer, row: CapacityRow, labels: Labels) -> dict[str, Any]:
    choice, readings = row.choice, row.choice.capacities
    nothing = 0.0 if row.state == "none" else None
    own = {
        "load": found.experiment.load.searched,
        "capacity": nothing,
        "capacity_per_gpu": row.capacity.value / choice.gpus if row.capacity else nothing,
        "output_tokens_per_s": row.tokens_per_s,
        "output_tokens_per_s_per_gpu": row.per_gpu,
        "cost_per_million_tokens": row.cost,
        "highest_kept": max(filter(None, (each.kept for each in readings)), default=None),
        "lowest_missed": min(filter(None, (each.missed for each in readings)), default=None),
        "state": row.state,
        "searched": found.searched,
        "recommended": bool(found.verdict and found.verdict.winner is choice and found.verdict.outcome != "undecided"),
        "gpus": choice.first.settings.gpus,
        "repeats": len({(probe.folder, probe.repeat) for each in choice.probed for probe in each.probes}),
        "probes": sum(len(each.probes) for each in choice.probed),
    }
    own |= estimate_columns("capacity", row.capacity) | estimate_columns("capacity_gain", row.gain)
    return identity_of(labels, found.experiment, choice) | own
