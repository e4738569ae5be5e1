"""Which stored jobs run again, and which leave the tables."""

import pandas as pd
import pytest

import specdec_bench


@pytest.mark.long
def test_a_retrained_drafter_runs_again_but_its_baseline_does_not(bench):
    bench.write("head/model.safetensors", b"old")
    speculation = {"method": "eagle3", "draft_model": "./head"}
    bench.run(speculation=speculation)
    bench.write("head/model.safetensors", b"new")
    jobs = bench.run(speculation=speculation).jobs
    assert (list(jobs["attempt"]), len(bench.starts())) == ([0, 1], 3)
    assert list(specdec_bench.load(bench.out, all=True).jobs["current"]) == [True, False, True]
    assert len(pd.read_parquet(bench.out / "requests.parquet")) == 4


@pytest.mark.long
def test_an_upgraded_engine_runs_again_and_so_does_rerun(bench):
    bench.run(baseline=False)
    bench.standin(version="0.33.0")
    assert list(bench.run(baseline=False).jobs["attempt"]) == [1]
    assert list(specdec_bench.run("cell.yaml", rerun=True).jobs["attempt"]) == [2]


def test_jobs_that_an_edited_cell_drops_are_kept_aside_and_come_back(bench):
    bench.run(baseline=False)
    assert list(bench.run(baseline=False, speculation={"draft_length": 1}).jobs["draft_length"]) == [1]
    assert sorted(specdec_bench.load(bench.out, all=True).jobs["draft_length"]) == [1, 3]
    jobs = bench.run(baseline=False, name="renamed").jobs
    assert (jobs[["name", "draft_length"]].to_numpy().tolist(), len(bench.starts())) == ([["renamed", 3]], 2)


def test_only_and_other_cells_leave_stored_jobs_in_the_tables(bench):
    cell = bench.cell(baseline=False, name="d{{ k }}", matrix={"k": [1, 3]}, speculation={"draft_length": "{{ k }}"})
    assert list(specdec_bench.run(cell, only="d1").jobs["name"]) == ["d1"]
    assert list(specdec_bench.run(cell, only="d3").jobs["name"]) == ["d1", "d3"]
    other = bench.cell("other.yaml", baseline=False, gpus=1)
    assert list(specdec_bench.run(other).jobs["name"]) == ["d1", "d3", "other"]
