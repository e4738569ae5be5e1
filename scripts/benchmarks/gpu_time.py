"""Time `tune` beside a full grid and `vllm bench sweep serve`, on one machine, for a cell of vLLM with random prompts.

python scripts/benchmarks/gpu_time.py CELL OUT METHOD... [--runner PROFILE] [--set KEY=VALUE] --grid-from CHECKOUT

A METHOD is tune, grid or peer. With ":cold" it begins with empty compile caches, and otherwise with those that earlier
methods left in OUT, where "compile" or a grid must have filled them. Each holds the GPU from its start to its end, so
that is what is timed. The grid and the peer send six requests, or four for each slot.
The peer needs pandas in vLLM's environment, and without it fails only after its last run. Afterwards, against_grid.py
scores the lengths that `tune` chose.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import specdec_bench

FEWEST, PER_SLOT = 6, 4
ADDRESS = {"--port": "8731", "--served-model-name": "model"}
PEER_FIGURES = ("date", "completed", "failed", "duration", "output_throughput", "mean_tpot_ms", "median_itl_ms")
CACHES = ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


def own_command(verb: str, given: argparse.Namespace, out: Path, *overrides: str) -> list[str]:
    options = [f"--runner={given.runner}", f"--out={out}", *(f"--set={each}" for each in (*given.set, *overrides))]
    return [sys.executable, "-P", "-m", "specdec_bench", verb, given.cell, *options]


def peer_command(given: argparse.Namespace, out: Path) -> list[str]:
    """The peer starts the same servers as the plan, and sends the same lengths at the same loads."""
    launches = specdec_bench.plan(given.cell, runner=given.runner, overrides=given.set).launches
    commands, job = [launch.preview()[0].command for launch in launches], launches[0].jobs[0]
    flag = "--speculative-config"
    [plain] = (each for each in commands if flag not in each)
    serve = [ADDRESS.get(before, word) for before, word in zip(["", *plain], plain, strict=False)]
    servers = [{flag[2:]: each[each.index(flag) + 1]} if flag in each else {} for each in commands]
    sizes = sorted(map(int, job.workload.sizes))
    loads = [{"max-concurrency": size, "num-prompts": max(FEWEST, PER_SLOT * size)} for size in sizes]
    out.mkdir(parents=True)
    for name, entries in (("serve", servers), ("bench", loads)):
        named = [each | {"_benchmark_name": str(number)} for number, each in enumerate(entries)]
        (out / f"{name}.json").write_text(json.dumps(named))
    options = {"--model": launches[0].setup.model, "--dataset-name": "random", "--temperature": 0, **ADDRESS}
    options |= {"--random-input-len": job.workload.prompt_tokens, "--random-output-len": job.sampling.max_tokens}
    bench = [serve[0], "bench", "serve", "--ignore-eos", *(f"{name}={value}" for name, value in options.items())]
    sweep = [serve[0], "bench", "sweep", "serve", "--serve-cmd", shlex.join(serve), "--bench-cmd", shlex.join(bench)]
    sweep += ["--serve-params", str(out / "serve.json"), "--bench-params", str(out / "bench.json")]
    return [*sweep, "--num-runs", "1", "--server-ready-timeout", "900", "--output-dir", str(out)]


def peer_table(out: Path) -> pd.DataFrame:
    """Return the peer's summary with a column for the draft length, and without this machine's paths."""
    [summary] = map(pd.read_csv, out.glob("*/summary.csv"))
    configs = summary["speculative-config"].fillna("{}").map(json.loads)
    summary["draft_length"] = [each.get("num_speculative_tokens", 0) for each in configs]
    summary["concurrency"] = summary["max_concurrency"]
    return summary[["concurrency", "draft_length", *PEER_FIGURES]].round(4)


def command_for(method: str, given: argparse.Namespace, out: Path) -> list[str]:
    if method == "grid":
        counts = (f"workloads.0.requests={FEWEST}", f"workloads.0.requests_per_slot={PER_SLOT}")
        return own_command("run", given, out, *counts)
    if method == "compile":
        return own_command("run", given, out, "workloads.0.requests=1")
    return peer_command(given, out) if method == "peer" else own_command(method, given, out)


def main(given: argparse.Namespace) -> None:
    root = given.out.absolute()
    record, caches = root / "seconds.json", root / "caches"
    seconds = json.loads(record.read_text()) if record.exists() else {}
    env = os.environ | {name: str(caches / name) for name in CACHES}
    for written in given.methods:
        (method, _, cold), out = written.partition(":"), root / written.replace(":", "-")
        if out.exists():
            sys.exit(f"{out} exists, so {written} would resume and time nothing. Remove it.")
        if cold:
            shutil.rmtree(caches, ignore_errors=True)
        release = {"PYTHONPATH": f"{given.grid_from}:{env.get('PYTHONPATH', '')}"}
        command, began_s = command_for(method, given, out), time.monotonic()
        subprocess.run(command, env=env | (release if method == "grid" else {}), check=True)
        seconds[written] = time.monotonic() - began_s
        record.write_text(json.dumps(seconds))
        if method == "peer":
            peer_table(out).to_csv(root / "peer.csv", index=False)
    print("| Method | Seconds |\n|---|---:|", *(f"| {name} | {s:.0f} |" for name, s in seconds.items()), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cell")
    parser.add_argument("out", type=Path)
    methods = [method + cold for method in ("tune", "grid", "peer", "compile") for cold in ("", ":cold")]
    parser.add_argument("methods", nargs="+", choices=methods)
    parser.add_argument("--runner", default="local")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--grid-from", type=Path, required=True, help="a checkout of the release that runs the grid")
    main(parser.parse_args())
