"""Group jobs into launches, and hear what the rules say of each."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from specdec_bench.cells.nodes import KeyPath
from specdec_bench.cells.rules import Rule
from specdec_bench.cells.schema import NO_SPECULATION
from specdec_bench.engines.protocol import Setup
from specdec_bench.machine.gpus import architecture
from specdec_bench.machine.site import Site
from specdec_bench.planning.model import Finding, Job, Launch
from specdec_bench.planning.prompts import Origin
from specdec_bench.rules.applying import AppliedRules, adjust, assume
from specdec_bench.rules.conditions import Demands, Machine
from specdec_bench.secrets import CREDENTIAL_MARKER
from specdec_bench.workloads.conversation import Conversation

Localise = Callable[[Setup], tuple[Setup, Site]]
"""A runner gives a setup its site's command, variables and paths."""
PromptSets = Mapping[str, tuple[Conversation, ...]]


@dataclass(frozen=True)
class LaunchMaker:
    localise: Localise
    gpu: str | None

    def adjustments(self, written: Setup, demands: Demands) -> str:
        setup = self.localise(written)[0]
        return _changes(setup, self._assumed(setup, demands), demands)

    def launch(self, jobs: Sequence[Job], demands: Demands, prompts: PromptSets, written: Setup) -> Launch:
        setup, site = self.localise(written)
        assumed, plain = self._assumed(setup, demands), setup.model_copy(update={"speculation": NO_SPECULATION})
        fingerprint = {"site": _site_state(written, setup, site), "adjustments": _changes(plain, assumed, demands)}
        if setup.speculation.enabled:
            fingerprint["speculation_adjustments"] = _changes(setup, assumed, demands)
        return Launch.model_construct(
            launch_id=jobs[0].launch_id,
            repeat=jobs[0].repeat,
            setup=setup,
            site=site,
            assumed=assumed,
            demands=demands,
            planned_fingerprint=dict(fingerprint),
            jobs=tuple(jobs),
            prompts={job.prompts_hash: prompts[job.prompts_hash] for job in jobs},
        )

    def _assumed(self, setup: Setup, demands: Demands) -> Machine:
        return assume(setup, architecture(self.gpu) if setup.gpus else None, demands)


def _changes(setup: Setup, machine: Machine, demands: Demands) -> str:
    changes = (item for adjustment in adjust(setup, machine, demands)[1] for item in adjustment.changes.items())
    return " ".join(sorted(f"{path}={json.dumps(value)}" for path, value in changes)) or "none"


def _site_state(written: Setup, local: Setup, site: Site) -> str:
    """Say what a profile adds to the command. Checkpoints and images are known by their content instead."""
    added = {name: value for name, value in local.engine.env.items() if name not in written.engine.env}
    words = [f"{name}={value}" for name, value in sorted(added.items()) if name != "CUDA_VISIBLE_DEVICES"]
    words += [*site.setup, *(() if written.engine.command else local.engine.command or ())]
    words += [str(site.container_runtime), *site.container_args, *site.mounts] if local.engine.container else []
    words += [local.engine.container] if local.engine.container and not written.engine.container else []
    words += [f"nodes={site.nodes}"] if site.nodes > 1 else []
    shown = (CREDENTIAL_MARKER.sub("<secret>", word) for word in words)
    return " ".join(word for word in shown if not re.fullmatch(r"\w+=<secret>", word)) or "none"


def in_running_order(launches: Sequence[Launch]) -> list[Launch]:
    # One repeat of everything before the next, and every other one backwards, so that drift hits all alike.
    places = sorted((launch.repeat, -n if launch.repeat % 2 else n) for n, launch in enumerate(launches))
    return [launches[abs(n)] for _, n in places]


def review(launch: Launch, origins: Mapping[str, Origin], unavailable: dict[str, str]) -> Iterator[Finding]:
    """Refusals are logged as mistakes of the job's point, and what cannot run is added to `unavailable`."""
    applied = AppliedRules(launch.setup, launch.assumed, launch.demands)
    for adjustment in applied.adjustments:
        place = origins[launch.jobs[0].job_id].point.mistake_log.locate(_key_of(adjustment.rule))
        yield Finding("adjust", str(place), f"{_assumption(launch, adjustment.rule)}{adjustment}")
    known: dict[tuple[int, int], list[Rule]] = {}
    for job in launch.jobs:
        if (key := (id(job.sampling), id(job.setup.rules))) not in known:
            known[key] = applied.objections(job.setup, job.sampling)
        for rule in known[key]:
            mistake_log, message = origins[job.job_id].point.mistake_log, rule.message
            if rule.action == "refuse":
                mistake_log.add(_key_of(rule), message)
            elif rule.action == "unavailable":
                unavailable[job.job_id] = message
            else:
                yield Finding("warn", str(mistake_log.locate(_key_of(rule))), _assumption(launch, rule) + message)


def _assumption(launch: Launch, rule: Rule) -> str:
    """The node may find another version, for which the rule does not hold."""
    is_guess = (rule.when.since or rule.when.before) and launch.assumed.version and not launch.setup.engine.version
    return f"if the engine is version {launch.assumed.version}: " if is_guess else ""


def _key_of(rule: Rule) -> KeyPath:
    """The setting that the rule's author named last is taken for the culprit: YAML puts merged keys first."""
    paths = [path for path in rule.when.settings if not path.startswith(("config.", "load."))]
    return tuple(paths[-1].split(".")) if paths else ("engine",)
