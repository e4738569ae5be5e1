"""Whether a rule's condition holds."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from specdec_bench.cells.fields import Section
from specdec_bench.cells.rules import Condition, Family
from specdec_bench.cells.schema import Sampling
from specdec_bench.engines.flags import normal_flag
from specdec_bench.engines.protocol import Setup
from specdec_bench.engines.versions import is_since
from specdec_bench.machine.checkpoints import read_config


class Machine(Section):
    gpu: str | None = None
    """The GPU is given by its architecture, such as sm90."""
    version: str | None = None


class Demands(Section):
    """An engine is sized for these, so a launch that resumes with fewer jobs starts the same engine."""

    samplings: tuple[Sampling, ...] = (Sampling(),)
    batch: int = 1
    concurrency: int = 0
    """This is the highest that a job asks for, or 0 if all have request rates."""
    longest_prompt: int = 0
    """The length is in tokens, estimated on the high side."""
    tools: bool = False
    schemas: bool = False
    images: bool = False
    """Some request offers tools, asks for JSON, or has a part that is not text."""
    raw_prompts: bool = False
    """Some request is text or token ids, and no chat."""


@dataclass
class Situation:
    setup: Setup
    machine: Machine
    demands: Demands
    sampling: Sampling
    log: str = ""

    def holds(self, when: Condition) -> bool:
        setup, gpu, version = self.setup, self.machine.gpu, self.machine.version
        return (
            (not when.engine or setup.engine.name in when.engine)
            and when.speculating in (None, setup.speculation.enabled)
            and when.on_cpu in (None, not (setup.gpus or setup.url))
            and (not when.gpu or gpu in when.gpu)
            and (not when.not_gpu or gpu not in (None, *when.not_gpu))
            and self._passes(when.settings)
            and (not when.any_of or any(map(self._passes, when.any_of)))
            and (not when.since or is_since(version, when.since))
            and (not when.before or not is_since(version, when.before))
            and (not when.model or self._belongs(setup.model, when.model))
            and (not when.draft_model or self._belongs(setup.speculation.draft_model, when.draft_model))
            and (not when.log or any(text in self.log for text in when.log))
        )

    def value(self, path: str) -> Any:
        root, *steps = path.split(".")
        found: Any = self._config(self.setup.model) if root == "config" else self._settings[root]
        for step in steps:
            found = found.get(step, found.get(step.replace("-", "_"))) if isinstance(found, dict) else None
        return found

    def resolved(self, value: Any) -> Any:
        """`$speculation.draft_length` stands for that setting's value."""
        is_path = isinstance(value, str) and value.startswith(tuple(f"${root}." for root in self._settings))
        return self.value(value[1:]) if is_path else value

    @cached_property
    def _settings(self) -> dict[str, dict[str, Any]]:
        sections = {"engine": self.setup.engine, "speculation": self.setup.speculation}
        dumped = {name: vars(section) | {"args": nested(vars(section)["args"])} for name, section in sections.items()}
        load = vars(self.demands) | {"step_tokens": self._step_tokens()}
        return dumped | {"sampling": vars(self.sampling), "load": load}

    def _step_tokens(self) -> int:
        """Engines capture their larger CUDA graphs in steps of 16, so each batch is rounded up to one."""
        speculation, batch = self.setup.speculation, self.demands.batch
        reached = [tier for tier in speculation.tiers if tier[0] <= batch]
        *lighter, (_, _, length) = reached or [(1, batch, speculation.draft_length or 0)]
        steps = [(batch, length), *((last, drafts) for _, last, drafts in lighter)]
        return max(16 * math.ceil(size / 16) * (1 + drafts) for size, drafts in steps)

    def _passes(self, tests: Mapping[str, Any]) -> bool:
        return all(self._matches(self.value(path), test) for path, test in tests.items())

    def _matches(self, value: Any, test: Any) -> bool:
        if isinstance(test, list):
            return any(self._matches(value, each) for each in test)
        if not isinstance(test, dict):
            return bool(_plain(value) == _plain(self.resolved(test)))
        return all(self._applies(operator, value, operand) for operator, operand in test.items())

    def _applies(self, operator: str, value: Any, operand: Any) -> bool:
        if operator == "not":
            return not self._matches(value, operand)
        if operator == "set":
            return (value is not None) == bool(operand)
        number, bound = _plain(value), _plain(self.resolved(operand))
        if not (isinstance(number, float) and isinstance(bound, float)):
            return False
        return number > bound if operator == "above" else number < bound

    def _belongs(self, model: str | None, family: Family) -> bool:
        if model is None:
            return False
        kinds = self._config(model).get("model_types") if family.types else None
        found, patterns = (kinds, family.types) if kinds else ([model], family.names)
        return any(fnmatchcase(each.lower(), pattern.lower()) for each in found for pattern in patterns)

    def _config(self, model: str) -> dict[str, Any]:
        """A multimodal model keeps its language model's keys one level down."""
        config = read_config(model, self.setup.engine.env)
        inner = config["text_config"] if isinstance(config.get("text_config"), dict) else {}
        return inner | config | {"model_types": [str(c["model_type"]) for c in (config, inner) if "model_type" in c]}


def nested(args: Mapping[str, Any]) -> dict[str, Any]:
    """Give one form to all that engines take: dashes, `no-`, dotted keys and JSON in a text."""
    tree: dict[str, Any] = {}
    for key, written in args.items():
        name, value = normal_flag(key, written)
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError):
                value = json.loads(value)
        *parents, last = name.replace("-", "_").split(".")
        branch = tree
        for parent in parents:
            branch[parent] = dict(branch[parent]) if isinstance(branch.get(parent), dict) else {}
            branch = branch[parent]
        both = isinstance(value, dict) and isinstance(branch.get(last), dict)
        branch[last] = branch[last] | value if both else value
    return tree


def _plain(value: Any) -> Any:
    """Letter case and quotes around a number or `true` make no difference."""
    if isinstance(value, str):
        word = value.strip().lower()
        try:
            return {"true": 1.0, "false": 0.0}[word] if word in ("true", "false") else float(word)
        except ValueError:
            return word
    return float(value) if isinstance(value, int) else value
