"""Ask each launch's engine, on this machine and without a GPU, whether it accepts the launch's settings."""

import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from specdec_bench import engines
from specdec_bench.engines.programs import ask, run
from specdec_bench.engines.protocol import EngineFailure, Invocation, Setup, Start, Validation
from specdec_bench.engines.registry import get_engine
from specdec_bench.engines.versions import is_placeholder
from specdec_bench.grouping import grouped
from specdec_bench.machine.containers import Container
from specdec_bench.machine.leftovers import this_owner
from specdec_bench.machine.triage import first_cause
from specdec_bench.planning.model import Launch
from specdec_bench.rules.applying import AppliedRules
from specdec_bench.secrets import known_secrets, reveal, scrub

Outcome = Literal["accepted", "rejected", "partly checked", "unchecked"]
_VERDICT = "SPECDEC-VERDICT "
_QUIET = {"CUDA_VISIBLE_DEVICES": "", "VLLM_NO_USAGE_STATS": "1", "TRTLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_LONGEST = 600


@dataclass(frozen=True)
class Judgement:
    launch: Launch
    outcome: Outcome
    detail: str = ""


def validate(launches: Sequence[Launch], folder: Path) -> list[Judgement]:
    """One child judges all launches of an installation. Its input and its log stay in `folder`."""
    asked = [each for each in launches if get_engine(each.setup.engine.name).stages and not each.setup.engine.url]
    installations = grouped(
        asked, lambda each: each.setup.engine.model_dump_json(include={"name", "command", "container", "env"})
    )
    judgements = []
    for same in installations.values():
        folders = (folder.absolute() / f"{same[0].setup.engine.name}-{number}" for number in itertools.count(1))
        try:
            judgements += list(_validate(same, next(each for each in folders if not each.exists())))
        except EngineFailure as failure:
            judgements += [Judgement(launch, "unchecked", str(failure)) for launch in same]
    return judgements


def _validate(launches: Sequence[Launch], folder: Path) -> Iterator[Judgement]:
    engine, child = get_engine(launches[0].setup.engine.name), _Child(launches, folder)
    version, questions = child.version(), dict[str, Validation]()
    by_key = {str(number): launch for number, launch in enumerate(launches, start=1)}
    for key, launch in by_key.items():
        known = launch.assumed.version if not version or is_placeholder(version) else version
        rules = AppliedRules(launch.setup, launch.assumed.model_copy(update={"version": known}), launch.demands)
        objections = (rule for job in launch.jobs for rule in rules.objections(job.setup, job.sampling))
        if stop := next((rule for rule in objections if rule.stops), None):
            yield Judgement(launch, "rejected" if stop.action == "refuse" else "unchecked", stop.message)
            continue
        (own := folder / key).mkdir()
        start = Start("8000", "specdec", known, str(own), launch.site.nodes, head_host="127.0.0.1", head_port="8001")
        for name, text in engine.invocation(rules.setup, start).files.items():
            (own / name).write_text(text)
        questions[key] = engine.validation(rules.setup, start)
    if questions:
        verdicts, cause = child.judge(questions)
        yield from (Judgement(by_key[key], *verdicts.get(key, ("unchecked", cause))) for key in questions)


class _Child:
    def __init__(self, launches: Sequence[Launch], folder: Path) -> None:
        self._setups, self._folder = [launch.setup for launch in launches], folder
        self._setup: Setup = launches[0].setup
        self._site, settings = launches[0].site, self._setup.engine
        self._engine = get_engine(settings.name)
        if settings.container:
            if not self._site.container_runtime:
                raise EngineFailure("the runner has no container runtime.")
            Container(self._setup, self._site).prepare()
            Container(self._setup, self._site).state(pull=True)
        elif self._site.setup and not (settings.command and settings.command[0].startswith("/")):
            remedy = f"Give its full path in 'engines.{settings.name}.command'"
            raise EngineFailure(f"the profile's 'setup' runs only on nodes, and may choose the engine. {remedy}.")
        elif missing := self._engine.missing(settings):
            raise EngineFailure(f"it {missing}")
        folder.mkdir(parents=True)

    def version(self) -> str | None:
        settings = self._setup.engine
        if settings.container:
            return self._engine.image_version(settings, lambda command: self._run(command).stdout)
        return self._engine.installed_version(settings)

    def judge(self, questions: dict[str, Validation]) -> tuple[dict[str, tuple[Outcome, str]], str]:
        """Return the verdicts by launch, and why any may be missing."""
        if not (python := next(iter(questions.values())).python):
            return {}, "'engine.command' does not show which Python has the engine."
        launches = {key: {"arguments": each.arguments, "plain": each.plain} for key, each in questions.items()}
        (self._folder / "launches.json").write_text(json.dumps(launches, indent=1))
        shutil.copyfile(str(self._engine.stages), self._folder / "stages.py")
        script = shutil.copyfile(Path(engines.__file__).with_name("validating.py"), self._folder / "validating.py")
        ended = self._run([*python, str(script)])
        (self._folder / "log.txt").write_text(ended.stdout + ended.stderr)
        lines = [line for line in ended.stdout.splitlines() if line.startswith(_VERDICT)]
        found = [json.loads(line.removeprefix(_VERDICT)) for line in lines]
        verdicts = {each["key"]: (each["outcome"], each["detail"][:_LONGEST]) for each in found}
        return verdicts, f"the check gave no answer: {first_cause(ended.stderr.splitlines())}"

    def _run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        settings = self._setup.engine
        invocation = Invocation(command, settings.env | _QUIET)
        if settings.container:
            paths = [path for setup in self._setups for path in (setup.model, setup.speculation.draft_model) if path]
            container = Container(self._setup, self._site, tuple(paths))
            name = Start.fresh(0, None).served_name
            invocation = container.wrap_here(invocation, name, this_owner(), self._folder)
        try:
            ended = run(invocation.command, invocation.env, settings.startup_timeout_s)
        finally:
            if invocation.cleanup:
                ask(invocation.cleanup, {}, 60)
        secrets = known_secrets(os.environ | {name: reveal(value) for name, value in invocation.env.items()})
        ended.stdout, ended.stderr = scrub(ended.stdout, secrets), scrub(ended.stderr, secrets)
        return ended
