"""A note is something that a reader should know, as a kind with values. `reports.notes` has the words of each kind."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from specdec_bench.analysis.disqualification import Disqualification
from specdec_bench.analysis.experiments import Choice
from specdec_bench.grouping import grouped

NoteKind = Literal[
    # These could change the decision.
    "no answer", "slower end to end", "flattered", "lost cache hits", "other ceilings", "lacking", "pending",
    "stopped early",
    "load not as asked", "nothing keeps up", "far from baseline", "left out", "unexplored", "never ran",
    "schedule unproven", "rejected elsewhere", "verification undecided", "parity warns",
    "decays",
    # These are cautions.
    "imposed", "ties", "fewer launches", "longest", "shortest", "only", "adjusted", "ties with off", "required runs",
    "ties with today",
    "chance", "waits for host", "unsteady", "crowded",
    "search goes on", "cannot win", "offered load", "reply lengths", "cache hits", "drift", "hosts",
    "lock-step",
    # These explain a speed-up.
    "drafter loses", "cause",
    # These are about a capacity.
    "no load kept", "search ceiling", "list ceiling", "listed loads", "short probes", "quota", "few requests",
    "few probes",
]  # fmt: skip


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    choices: Sequence[Choice] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    variant: Hashable = None
    """Notes of one kind and variant differ only in their choices and figures, so a report may say them once."""


def cannot_win(disqualified: Mapping[Choice, Disqualification]) -> Iterator[Note]:
    for choices in grouped(disqualified, lambda choice: disqualified[choice].cause).values():
        why = disqualified[choices[0]]
        yield Note("cannot win", choices, {"why": why}, (why.kind, len(choices) > 1, choices[0].is_baseline))
