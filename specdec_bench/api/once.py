"""Run one configuration from the flags of NVIDIA's `run.py`."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from specdec_bench.api.planning import plan_with_runner
from specdec_bench.api.results import Results
from specdec_bench.errors import BadInput
from specdec_bench.importing import nvidia_flags
from specdec_bench.importing.cell_files import as_yaml, literal
from specdec_bench.importing.nvidia_cell import Data, read_runtime_params, to_cell
from specdec_bench.planning.model import Plan
from specdec_bench.reports import nvidia
from specdec_bench.results.files import replacing
from specdec_bench.secrets import Vault
from specdec_bench.sweeps.fixed import Grid
from specdec_bench.sweeps.loop import Observer, RunOptions, Sweep

_PLACE = "specdec-bench once"


def once(words: Sequence[str], observer: Observer) -> Results:
    parser = nvidia_flags.parser(_PLACE)
    parser.add_argument("--runner", default="local", help="as for 'run'")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for 'run'")
    flags = parser.parse_args(words)
    folder, notes = Path(flags.save_dir or "results/once"), list[str]()
    params = read_runtime_params(Path(flags.runtime_params)) if flags.runtime_params else {}
    if (path := nvidia_flags.dataset_of(flags)[1]) and flags.dataset != "random" and not os.path.exists(path):
        raise BadInput.at(path, "these prompts do not exist. Check the path.")
    for name in ("model_dir", "draft_model_dir", "tokenizer"):
        if (written := getattr(flags, name)) and os.path.exists(written):
            setattr(flags, name, os.path.abspath(written))
    cell, file = {"name": "once", **to_cell(flags, params, _PLACE, notes), "baseline": False}, folder / "once.yaml"
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(as_yaml(literal(cell, notes), "The last run of 'specdec-bench once'."), encoding="utf-8")
    for note in notes:
        observer.notify(f"Note: {note}")
    plan, place = plan_with_runner(file, flags.runner, flags.set, (), None, observer.notify)
    Sweep(plan, place, folder, RunOptions(rerun=True), observer).run(Grid())
    _write_nvidias_files(flags, params, plan, results := Results(folder))
    return results


def _write_nvidias_files(flags: Namespace, params: Data, plan: Plan, results: Results) -> None:
    job = plan.jobs[-1]
    record = next(record for record in results.records if record.job_id == job.job_id)
    if not (flags.save_dir and record.done and (provenance := record.provenance)):
        return
    requests = results.requests[results.requests["job_id"] == job.job_id]
    files = nvidia.metric_files(requests, flags.tp_size)
    configuration = vars(flags) | {"runtime_params": params, "timestamp": provenance.finished_at}
    configuration |= {"engine_version": provenance.engine_version, "gpu": next(iter(provenance.gpus), None)}
    files["configuration.json"] = Vault().hide({key: value for key, value in configuration.items() if key != "set"})
    kind = nvidia_flags.dataset_of(flags)[0]
    if kind != "random" and "acceptance_rate.json" in files:
        stem = "mtbench" if kind == "mtbench" else "specbench"
        files |= {"specbench_results.json": files["acceptance_rate.json"][0]} if stem == "specbench" else {}
        prompts = {each.prompt_id: each.turns for each in plan.launches[-1].prompts[job.prompts_hash]}
        lines = (json.dumps(response) + "\n" for response in nvidia.responses(requests, prompts))
        with replacing(results.folder / f"{stem}_responses.jsonl", like=results.folder / "parts") as file:
            file.write("".join(lines).encode())
    for name, value in files.items():
        (results.folder / name).write_text(json.dumps(value, indent=4))
