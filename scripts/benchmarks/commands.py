"""How long commands take to start, and how they grow with the job.

.venv/bin/python scripts/benchmarks/commands.py AIPERF
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
from usage import COMMAND, measured

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from tests.simulation import USUAL, experiment, joined, stored, with_acceptance  # noqa: E402


def fastest(*command: object, env: dict[str, str] | None = None) -> float:
    return min(measured(*command, env=env).wall_s for _ in range(5))


def start_up(aiperf: str, folder: Path) -> None:
    for config, rows, words in (("qualitative", 880, 200), ("throughput_32k", 96, 24_000)):
        (folder / config).mkdir()
        prompts = [
            {"question_id": n, "category": f"c{n % 3}", "turns": [f"word{n % 10} " * words]} for n in range(rows)
        ]
        pd.DataFrame(prompts).to_parquet(folder / config / "test.parquet")
    unit_s, help_s = fastest(aiperf, "--help"), fastest(COMMAND, "--help")
    cell = ROOT / "cells/qwen3.5-4b-mtp-vllm.yaml"
    plan_s = fastest(COMMAND, "plan", cell, "--out", folder / "none", env=os.environ | {"SPEED_BENCH": str(folder)})
    print(f"`aiperf --help`: {unit_s:.2f} s. `--help` {help_s / unit_s:.2f} and `plan` {plan_s / unit_s:.2f} of that.")


def growth(folder: Path) -> None:
    plans, reports = [], []
    for scale in (1, 10):
        cell = {
            "matrix": {"k": list(range(10)), "size": list(range(1, 10 * scale + 1))},
            "model": "acme/tiny",
            "engine": {"name": "vllm", "args": {"max_num_seqs": "{{ size }}"}},
            "speculation": {"method": "mtp", "draft_length": "{{ k }}"},
            "workloads": [{"dataset": "builtin:mixed", "concurrency": list(range(1, 11))}],
        }
        (folder / "cell.yaml").write_text(json.dumps(cell))
        plans.append(measured(COMMAND, "plan", folder / "cell.yaml", "--out", folder / "none").wall_s)
        truth = dict.fromkeys(range(1, 5), 1.5)
        parts = (experiment(truth, USUAL, repeats=2, prompts=1000, workload=f"w{n}") for n in range(10 * scale))
        results = stored(folder / str(scale), joined(*(with_acceptance(part, 0.7) for part in parts)))
        reports.append(measured(COMMAND, "report", results))
    print(f"`plan` of 10,000 jobs takes {plans[1]:.1f} s, {plans[1] / plans[0]:.1f} times that of 1,000.")
    small, large = reports
    ratio = f"{large.wall_s / small.wall_s:.1f} times that of 100,000"
    print(f"`report` on 1,000,000 requests takes {large.wall_s:.1f} s, {ratio}, and {large.peak_mb:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        start_up(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__), Path(name))
        growth(Path(name))
