"""Run one configuration from the flags of NVIDIA's `run.py`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from specdec_bench.api.planning import plan_with_runner
from specdec_bench.api.results import Results
from specdec_bench.errors import BadInput
from specdec_bench.importing import nvidia_flags
from specdec_bench.importing.cell_files import as_yaml, literal
from specdec_bench.importing.nvidia_cell import read_runtime_params, to_cell
from specdec_bench.planning.model import Plan
from specdec_bench.reports import nvidia
from specdec_bench.results.files import replacing
from specdec_bench.secrets import Vault
from specdec_bench.sweeps.fixed import Grid
from specdec_bench.sweeps.loop import Observer, RunOptions, Sweep

_PLACE = "specdec-bench once"


@dataclass
class Once:
    words: Sequence[str]

    def __post_init__(self) -> None:
        parser = nvidia_flags.parser(_PLACE)
        parser.add_argument("--runner", default="local", help="as for 'run'")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for 'run'")
        self.flags = flags = parser.parse_args(self.words)
        self.folder = Path(flags.save_dir or "results/once")
        self.params = read_runtime_params(Path(flags.runtime_params)) if flags.runtime_params else {}
        self.notes: list[str] = []

    def run(self, observer: Observer) -> Results:
        cell = self._write_cell()
        for note in self.notes:
            observer.notify(f"Note: {note}")
        plan, place = plan_with_runner(cell, self.flags.runner, self.flags.set, (), None, observer.notify)
        Sweep(plan, place, self.folder, RunOptions(rerun=True), observer).run(Grid())
        self._write_nvidias_files(plan, results := Results(self.folder))
        return results

    def _write_cell(self) -> Path:
        flags = self.flags
        if (path := nvidia_flags.dataset_of(flags)[1]) and flags.dataset != "random" and not os.path.exists(path):
            raise BadInput.at(path, "these prompts do not exist. Check the path.")
        for name in ("model_dir", "draft_model_dir", "tokenizer"):
            if (written := getattr(flags, name)) and os.path.exists(written):
                setattr(flags, name, os.path.abspath(written))
        cell = {"name": "once", **to_cell(flags, self.params, _PLACE, self.notes), "baseline": False}
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "once.yaml"
        file.write_text(as_yaml(literal(cell, self.notes), "The last run of 'specdec-bench once'."), encoding="utf-8")
        return file

    def _write_nvidias_files(self, plan: Plan, results: Results) -> None:
        job, flags = plan.jobs[-1], self.flags
        record = next(record for record in results.records if record.job_id == job.job_id)
        if not (flags.save_dir and record.done and (provenance := record.provenance)):
            return
        requests = results.requests[results.requests["job_id"] == job.job_id]
        files = nvidia.metric_files(requests, flags.tp_size)
        configuration = vars(flags) | {"runtime_params": self.params, "timestamp": provenance.finished_at}
        configuration |= {"engine_version": provenance.engine_version, "gpu": next(iter(provenance.gpus), None)}
        files["configuration.json"] = Vault().hide({key: value for key, value in configuration.items() if key != "set"})
        kind = nvidia_flags.dataset_of(flags)[0]
        if kind != "random" and "acceptance_rate.json" in files:
            stem = "mtbench" if kind == "mtbench" else "specbench"
            files |= {"specbench_results.json": files["acceptance_rate.json"][0]} if stem == "specbench" else {}
            prompts = {each.prompt_id: each.turns for each in plan.launches[-1].prompts[job.prompts_hash]}
            lines = (json.dumps(response) + "\n" for response in nvidia.responses(requests, prompts))
            with replacing(self.folder / f"{stem}_responses.jsonl", like=self.folder / "parts") as file:
                file.write("".join(lines).encode())
        for name, value in files.items():
            (self.folder / name).write_text(json.dumps(value, indent=4))
