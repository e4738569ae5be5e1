"""Apply rules to a launch: in the plan with what is assumed, and on the node with what is found."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from specdec_bench.cells.rules import Rule
from specdec_bench.cells.schema import NO_SPECULATION
from specdec_bench.engines.data_files import shipped_rules
from specdec_bench.engines.flags import normal_flag
from specdec_bench.engines.protocol import Setup
from specdec_bench.engines.registry import get_engine
from specdec_bench.planning.conditions import Demands, Machine, Situation

STOPPING = ("refuse", "unavailable")


@dataclass(frozen=True)
class Adjustment:
    rule: Rule
    changes: dict[str, Any]
    handicap: bool
    """It changes the engine as a whole, but only speculation needs it: the baseline runs without."""

    def __str__(self) -> str:
        changes = ", ".join(f"{path} is set to {json.dumps(value)}" for path, value in self.changes.items())
        return f"{changes}{', but not in the baseline' if self.handicap else ''}. {said(self.rule)}"


def said(rule: Rule) -> str:
    return f"{rule.reason} {rule.source}"


def rules_for(setup: Setup) -> list[Rule]:
    known = (*shipped_rules(setup.engine.name), *setup.rules.add)
    return [rule for rule in known if rule.name not in setup.rules.disable]


def adjust(setup: Setup, machine: Machine, demands: Demands) -> tuple[Setup, list[Adjustment]]:
    """Each rule sees the changes of those before it. None overrides what is written."""
    adjustments = []
    rules = [] if setup.engine.url else [rule for rule in rules_for(setup) if rule.set]
    for sampling in demands.samplings:
        situation = Situation(setup, machine, demands, sampling)
        for rule in rules:
            if not situation.holds(rule.when):
                continue
            plain = Situation(setup.model_copy(update={"speculation": NO_SPECULATION}), machine, demands, sampling)
            changes = {}
            for path, value in rule.set.items():
                if changed := _with_default(setup, path, situation.resolved(value)):
                    setup, changes[path] = changed, situation.resolved(value)
            if changes:
                handicap = any(path.startswith("engine.") for path in changes) and not plain.holds(rule.when)
                adjustments.append(Adjustment(rule, changes, handicap))
                situation = Situation(setup, machine, demands, sampling)
    return setup, adjustments


def objections(situation: Situation, rules: Sequence[Rule]) -> list[Rule]:
    """The rules that refuse or warn, once the adjustments are made."""
    return [rule for rule in rules if not rule.set and situation.holds(rule.when)]


def assume(setup: Setup, gpu: str | None, demands: Demands) -> Machine:
    """The declared version, or else the newest that supports the launch."""
    versions = [setup.engine.version] if setup.engine.version else get_engine(setup.engine.name).versions
    machines = [Machine(gpu=gpu, version=version) for version in versions] or [Machine(gpu=gpu)]

    def stops(machine: Machine) -> int:
        adjusted, rules = adjust(setup, machine, demands)[0], rules_for(setup)
        situations = (Situation(adjusted, machine, demands, sampling) for sampling in demands.samplings)
        return sum(rule.action in STOPPING for situation in situations for rule in objections(situation, rules))

    if len(machines) == 1 or not stops(machines[0]):
        return machines[0]
    return min(machines, key=stops)


def shaping_rules(setup: Setup) -> list[object]:
    """The part of a cell's own rules that changes what is measured, and so belongs in its ids."""
    if not (setup.rules.add or setup.rules.disable):
        return []
    known = {rule.name: rule for rule in shipped_rules(setup.engine.name)}
    changed = [*setup.rules.add, *(known[name] for name in sorted(setup.rules.disable) if name in known)]
    return [
        [rule.name in setup.rules.disable, rule.model_dump(include={"when", "set"}, exclude_defaults=True)]
        if rule in setup.rules.add
        else rule.name
        for rule in changed
        if rule.set and rule.when.speculating in (None, setup.speculation.enabled)
    ]


def _with_default(setup: Setup, path: str, value: Any) -> Setup | None:
    """None if the setting is written already."""
    name, part, *steps = path.split(".")
    if name == "speculation" and not setup.speculation.enabled:
        return None
    section = getattr(setup, name)
    if part == "env":
        variable = ".".join(steps)
        text = value if isinstance(value, str) else json.dumps(value)
        return None if variable in section.env else setup.with_env({variable: text})
    spelt = {normal_flag(key, item)[0].replace("-", "_"): key for key, item in section.args.items()}
    steps[0] = steps[0].replace("-", "_")
    if any(".".join(steps[:end]) in spelt for end in range(2, len(steps) + 1)):
        return None
    args = _inserted(section.args, [spelt.get(steps[0], steps[0]), *steps[1:]], value)
    return None if args is None else setup.model_copy(update={name: section.model_copy(update={"args": args})})


def _inserted(tree: Any, steps: Sequence[str], value: Any) -> dict[str, Any] | None:
    step, *rest = steps
    if not isinstance(tree, dict) or (step in tree and not rest):
        return None
    if not rest:
        return tree | {step: value}
    branch = _inserted(tree.get(step, {}), rest, value)
    return None if branch is None else tree | {step: branch}
