"""The rules again, on the node, where the GPU, the engine's version and its log are known."""

from pathlib import Path

from specdec_bench.cells.rules import Rule
from specdec_bench.planning import rules
from specdec_bench.planning.conditions import Machine, Situation
from specdec_bench.planning.model import Job, Launch


class Ruling:
    def __init__(self, launch: Launch, gpu: str | None, version: str | None, log: Path) -> None:
        self.machine = Machine(gpu=gpu or launch.assumed.gpu, version=version or launch.assumed.version)
        self.setup, self.adjustments = rules.adjust(launch.setup, self.machine, launch.demands)
        self._demands = launch.demands
        self._log, self._log_start = log, log.stat().st_size if log.exists() else 0

    def objections(self, job: Job, with_log: bool = False) -> list[Rule]:
        own = rules.rules_for(job.setup)
        situation = Situation(self.setup, self.machine, self._demands, job.sampling)
        if with_log and self._log.exists():
            with self._log.open("rb") as log:
                log.seek(self._log_start)
                texts = {text.encode() for rule in own for text in rule.when.log}
                found = {text for line in log for text in texts if text in line}
            situation.log = b"\n".join(found).decode()
        return rules.objections(situation, own)

    def warnings(self, objections: list[Rule]) -> list[str]:
        handicaps = [f"only with speculation: {each}" for each in self.adjustments if each.handicap]
        return handicaps + [f"{rule.name}: {rules.said(rule)}" for rule in objections if rule.action == "warn"]
