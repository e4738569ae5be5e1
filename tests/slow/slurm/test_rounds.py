"""Sweeps of several rounds, with nobody there to plan the next."""

import pytest

import specdec_bench
from tests.answers import lengths_in, notes
from tests.bench import COMMAND

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.timeout(600)]
CELL = {"name": "k{{ k }}", "speculation": {"draft_length": "{{ k }}"}, "baseline": True, "parity": False}


def test_detached_rounds_go_on_by_themselves_and_keep_secrets_out_of_files(on_slurm, cluster):
    sweep = on_slurm(accepts=[3], step_ms=20, draft_token_ms=10)
    sweep.write_cell(**CELL, matrix={"k": [3, 12]}, repeats="auto", workloads=[{"dataset": "prompts.jsonl"}])
    options = ["--budget", "5", "--set", "engine.env.HF_TOKEN=token-in-set"]
    assert "A Slurm job plans each further round" in sweep.run("--detach", *options)
    cluster.wait_until_empty()
    sweep.assert_each_job_done_once()
    assert sorted(specdec_bench.load(sweep.out).jobs["draft_length"]) == [0, 0, 3, 3, 12]
    assert "Nothing is running" in sweep.cli("status").stdout
    assert "took 5 launches in 2 rounds" in sweep.cli("report").stdout
    assert {start["env"]["HF_TOKEN"] for start in sweep.bench.starts()} == {"token-in-set"}
    assert not [file for file in sweep.out.rglob("*") if file.is_file() and b"token-in-set" in file.read_bytes()]


def test_cancel_ends_a_detached_search_and_the_same_command_resumes_it(on_slurm, cluster):
    sweep = on_slurm(accepts=[3], step_ms=20, draft_token_ms=10)
    sweep.write_cell(**CELL, matrix={"k": list(range(1, 7))}, workloads=[{"dataset": "gated.jsonl", "warmup": 0}])
    tune = [COMMAND, "tune", "cell.yaml", "--runner", "site.yaml", "--out", sweep.out, "--budget", "5"]
    assert sweep.command(*tune, "--detach").returncode == 0
    sweep.engine_at_gate()
    assert "Cancelled" in sweep.cli("cancel").stderr
    cluster.wait_until_empty()
    assert "done" not in set(specdec_bench.load(sweep.out).jobs["status"])
    sweep.open_gate()
    resumed = sweep.command(*tune)
    assert resumed.returncode == 0 and "Tuned in 5 of the full grid's 7 launches" in resumed.stdout
    cluster.wait_until_empty()
    sweep.assert_each_job_done_once()


def test_a_search_that_a_changed_cell_ends_says_what_it_has_not_reached(on_slurm, cluster):
    sweep = on_slurm(accepts=[5], step_ms=20, draft_token_ms=2.5)
    workloads = [{"dataset": "gated.jsonl", "warmup": 0}]
    sweep.write_cell(**CELL, matrix={"k": list(range(1, 9))}, workloads=workloads)
    tune = [COMMAND, "tune", "cell.yaml", "--runner", "site.yaml", "--out", sweep.out, "--detach"]
    assert sweep.command(*tune).returncode == 0
    sweep.write_cell(**CELL, matrix={"k": list(range(1, 10))}, workloads=workloads)
    sweep.open_gate()
    cluster.wait_until_empty()
    assert "The search stopped before" in sweep.cli("status").stdout
    assert {1, 2, 4, 5, 6, 7} <= set(lengths_in(notes(specdec_bench.load(sweep.out))["unexplored"]))
