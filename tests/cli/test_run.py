"""The commands, as a user runs them."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

import specdec_bench
from tests.bench import cli, cli_process

JOB_COLUMNS = """job_id name launch_id baseline_id status error warnings engine model method draft_model draft_length
temperature workload concurrency request_rate repeat matrix settings provenance requests failed_requests output_tokens
duration_s output_tokens_per_s verify_steps drafted_tokens accepted_tokens accepted_by_position acceptance_length
acceptance_rate acceptance_source tokens_per_step parity preemptions client_lag_ms_p99 energy_j peak_gpu_memory_gib"""
REQUEST_COLUMNS = """job_id prompt_id turn category status error finish_reason prompt_tokens output_tokens start_s
ttft_ms tpot_ms e2e_ms chunk_ms chunk_tokens token_ids text verify_steps drafted_tokens accepted_tokens"""
SWEEP = {"matrix": {"k": [1, 3]}, "speculation": {"draft_length": "{{ k }}"}}


def test_a_sweep_runs_once_and_is_stored_for_plain_pandas(bench):
    bench.standin(step_ms=5)
    cell = bench.cell(**SWEEP)
    first = cli_process("run", cell)
    assert first.returncode == 0, first.stderr
    assert "3 jobs, including 1 baseline, in 3 launches" in first.stderr and "mtp 3" in first.stdout
    assert max(map(len, first.stdout.splitlines()[:-1])) <= 100

    jobs, requests = (pd.read_parquet(bench.out / f"{name}.parquet") for name in ("jobs", "requests"))
    latencies = {f"{a}_ms_{b}" for a in ("ttft", "tpot", "step", "e2e") for b in ("mean", "p50", "p90", "p99")}
    assert {*JOB_COLUMNS.split(), *latencies} <= set(jobs) and set(REQUEST_COLUMNS.split()) <= set(requests)
    assert (list(jobs["draft_length"]), list(jobs["status"]), len(requests)) == ([0, 1, 3], ["done"] * 3, 6)
    assert pq.read_schema(bench.out / "jobs.parquet").metadata[b"specdec_bench.format_version"] == b"1"
    assert list(specdec_bench.load(bench.out).jobs["k"].dropna()) == [1, 3]
    provenance = json.loads(jobs.loc[2, "provenance"])
    assert provenance["engine_version"] == "0.32.0" and provenance["startup_s"] > 0
    assert provenance["command"][2:] in [start["argv"] for start in bench.starts()]

    second = cli("run", cell)
    assert (second.returncode, second.stdout, len(bench.starts())) == (0, first.stdout, 3)
    assert cli("report", bench.out.relative_to(bench.folder)).stdout == first.stdout and not bench.survivors()


def test_results_open_where_no_engine_can_be_imported(bench, serve):
    bench.measure(serve(draft_length=3))
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'vllm', 'specdec_bench.engines']))"
    read = "import specdec_bench; r = specdec_bench.load('results/local'); print(len(r.requests), len(r.speedups()))"
    assert subprocess.check_output([sys.executable, "-c", f"{block}; {read}"], text=True) == "2 1\n"


@pytest.mark.parametrize("command", ["run", "plan"])
def test_a_bad_cell_gives_status_2_and_nothing_starts(bench, command):
    result = cli(command, bench.cell("good.yaml"), bench.cell(seeed=1, repeats=0))
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 2)
    assert not bench.starts() and not bench.out.exists()


def test_what_cannot_run_here_is_named_and_the_rest_runs(bench):
    cells = bench.cell("small.yaml", baseline=False), bench.cell("large.yaml", gpus=2, baseline=False)
    result = cli("run", *cells)
    assert result.returncode == 3 and "Cannot run here: 1 job of large.yaml\n- needs 2 GPUs" in result.stdout
    assert dict(specdec_bench.load(bench.out).jobs[["name", "status"]].to_numpy()) == {
        "small": "done",
        "large": "unavailable",
    }
    assert cli("plan", *cells).returncode == 0


def test_a_failed_job_gives_status_1_with_its_log_and_runs_again(bench):
    bench.standin(start_fault="exit")
    result = cli("run", bench.cell(baseline=False))
    assert result.returncode == 1 and "CUDA out of memory" in result.stdout and "engine.log" in result.stdout
    bench.standin()
    assert cli("run", "cell.yaml").returncode == 0


def test_plan_as_json_has_jobs_launches_and_findings(bench):
    planned = json.loads(cli("plan", bench.cell(gpus=1), "--json", "--set", "speculation.draft_length=5").stdout)
    assert [job["draft_length"] for job in planned["jobs"]] == [0, 5]
    assert {"launch_id", "gpus", "command", "files"} <= planned["launches"][0].keys()
    assert [finding["level"] for finding in planned["findings"]] == ["unavailable"]


def test_a_launch_file_runs_by_hand_without_its_cell_or_prompts(bench):
    bench.run(baseline=False)
    shutil.copy(next(bench.out.glob("launches/*/launch.json")), "launch.json")
    for name in ("cell.yaml", "prompts.jsonl"):
        (bench.folder / name).unlink()
    assert cli("work", "launch.json", "--out", "again").returncode == 0
    assert list(pd.read_parquet("again/requests.parquet")["output_tokens"]) == [9, 9]
    assert cli("work", "again/jobs.parquet").returncode == 2


def test_secrets_reach_the_engine_but_no_file_or_output(bench):
    cell = bench.cell(engine={"args": {"api_key": "key-in-the-cell"}, "env": {"HF_TOKEN": "{{ env.MY_TOKEN }}"}})
    env = os.environ | {"MY_TOKEN": "token-in-the-shell"}
    outputs = [cli_process(*command, cell, env=env) for command in (["run"], ["plan"], ["plan", "--json"])]
    assert [output.returncode for output in outputs] == [0, 0, 0]
    start = bench.starts()[0]
    assert (start["env"]["VLLM_API_KEY"], start["env"]["HF_TOKEN"]) == ("key-in-the-cell", "token-in-the-shell")
    files = [path for path in bench.out.rglob("*") if path.is_file()]
    texts = [str(pq.read_table(path).to_pylist()) for path in files if path.suffix == ".parquet"]
    texts += [str(start["argv"]), *(str(path.read_bytes()) for path in files), *(o.stdout + o.stderr for o in outputs)]
    assert not [text for text in texts if "key-in-the-cell" in text or "token-in-the-shell" in text]
    assert "num_speculative_tokens" in outputs[1].stdout
