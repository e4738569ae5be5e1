"""`run cells/*.yaml`, the first command that a newcomer tries, on a machine without a GPU."""

import re

import pytest

import specdec_bench
from tests.bench import ROOT, cli

QUICKSTART = ROOT / "cells/quickstart.yaml"
FOR_GPUS = sorted(set((ROOT / "cells").glob("*.yaml")) - {QUICKSTART})


def assert_a_line_for_each_gpu_cell(report):
    lines = re.findall(r"(?m)^- (\S+\.yaml): needs \d+ GPUs?, but this machine has none\.$", report)
    assert lines == [cell.name for cell in FOR_GPUS]
    assert "stands for" not in report and "prompts_hash" not in report and "gpus: 0" not in report


@pytest.mark.long
def test_the_result_and_a_line_for_each_cell_that_cannot_run_take_at_most_50_lines(bench):
    bench.standin(step_ms=5)
    runnable = bench.cell(matrix={"k": [2, 4, 8]}, speculation={"draft_length": "{{ k }}"})
    result = cli("run", runnable, *FOR_GPUS)
    assert result.returncode == 3 and len(result.stdout.splitlines()) <= 50
    assert re.match("concurrency 1: ", result.stdout.splitlines()[2]) and "cells/" not in result.stderr
    assert_a_line_for_each_gpu_cell(result.stdout)
    assert "needs TensorRT-LLM" in cli("report", bench.out, "--details").stdout
    assert "<svg" in cli("report", bench.out, "--format", "html").stdout


@pytest.mark.parametrize("runner", ["local", "slurm"])
def test_a_plan_of_which_nothing_can_run_says_so_first(bench, monkeypatch, runner):
    monkeypatch.setenv("PATH", "")
    assert cli("plan", *FOR_GPUS, "--runner", runner).stdout.splitlines()[0].endswith("None of them can run here.")


@pytest.mark.parametrize(("gpus", "is_offered"), [(1, True), (16, False)])
def test_a_cpu_build_is_suggested_only_in_place_of_one_gpu(bench, gpus, is_offered):
    assert ("--set gpus=0" in cli("plan", bench.cell(gpus=gpus)).stdout) == is_offered


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_quickstart_runs_on_its_first_prompts(tmp_path, monkeypatch):
    """Speed depends on the machine, so only what greedy decoding fixes is asserted, and no outcome."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shorter = ["--set=workloads.0.requests=2", "--set=sampling.max_tokens=64"]
    result = cli("run", QUICKSTART, *FOR_GPUS, "--out", tmp_path, *shorter)
    assert result.returncode == 3 and len(result.stdout.splitlines()) <= 50, result.stdout
    assert_a_line_for_each_gpu_cell(result.stdout)
    jobs = specdec_bench.load(tmp_path).jobs.query("status == 'done'").sort_values("draft_length")
    assert list(jobs["draft_length"]) == [0, 2, 4, 8] and list(jobs["parity"][1:]) == ["pass"] * 3
    assert jobs["tokens_per_step"][1:].is_monotonic_increasing and jobs["tokens_per_step"].iloc[1] > 1
