"""Which part of a log or a trace a job sends, and at which times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from specdec_bench.cells.schema import Workload
from specdec_bench.planning import oddities, recordings
from specdec_bench.planning.loads import loads
from specdec_bench.results.kinds import JobWarning
from specdec_bench.results.settings import Load
from specdec_bench.workloads.arrivals import as_stretch, spread
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.stretches import busiest_stretches


@dataclass(frozen=True)
class Drawn:
    conversations: Sequence[Conversation]
    warnings: list[JobWarning]
    source: recordings.Source
    is_cut: bool = False
    """They are a stretch of a longer log."""


def stretch_s(workload: Workload, load: Load) -> float | None:
    """Return how much of a log's own time a job sends. A search may need that of its highest speed."""
    return (load.speed or workload.search_range[1]) * load.duration_s if workload.arrivals and load.duration_s else None


def stretches_s(workload: Workload, length_s: float | None) -> tuple[float, ...]:
    return tuple(sorted(filter(None, {length_s, *(stretch_s(workload, load) for load in loads(workload))})))


def is_within(time_s: float, start_s: float | None, length_s: float) -> bool:
    return start_s is None or start_s <= time_s < start_s + length_s


def busiest_of(drawn: Drawn, length_s: float | None) -> Drawn:
    pairs = [(each.time_s or 0, each) for each in drawn.conversations]
    found = busiest_stretches(lambda: pairs, [length_s or math.inf])
    source, is_cut = replace(drawn.source, extent=found.whole), None not in found.starts_s.values()
    return Drawn([each for _, each in found.items], drawn.warnings, source, is_cut)


def with_times(drawn: Drawn, length_s: float | None) -> Drawn:
    sent, log, warnings = drawn.conversations, drawn.source.extent, list(drawn.warnings)
    assert log
    if log.tick_s:
        sent = spread(sent, log.tick_s)
        warnings.append(recordings.tick_warning(log.tick_s))
    sent = as_stretch(sent, length_s) if length_s and drawn.is_cut else sent
    return replace(drawn, conversations=sent, warnings=[*warnings, *oddities.odd_times(log, sent)])
