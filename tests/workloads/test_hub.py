"""`hf://` datasets, through the real hub client and a cache that the test fills."""

import os

import pandas as pd
import pytest

from specdec_bench import plan
from tests.bench import cli_process

PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH"


@pytest.fixture
def plan_from_cache(bench):
    def plan_from_cache(turn, dataset="hf://acme/prompts/qualitative"):
        repo = "hub/datasets--acme--prompts"
        bench.write(f"{repo}/refs/main", "a" * 40)
        file = bench.write(f"{repo}/snapshots/{'a' * 40}/qualitative/test.parquet", b"")
        pd.DataFrame([{"question_id": "q", "category": "c", "turns": [turn]}]).to_parquet(file)
        result = cli_process(
            "plan", bench.cell(workload={"dataset": dataset}), env=os.environ | {"HF_HUB_CACHE": "hub"}
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return plan_from_cache


def test_a_hub_data_set_gives_the_same_job_as_a_local_copy(bench, plan_from_cache):
    local = bench.prompts({"question_id": "q", "category": "c", "turns": ["Hello"]})
    job_id = plan(bench.cell(workload={"dataset": str(local)})).jobs[0].job_id
    assert job_id in plan_from_cache("Hello")


def test_placeholders_on_the_hub_make_jobs_unavailable(plan_from_cache):
    assert "cannot run here: 1 of 1 conversations in hf://" in plan_from_cache(PLACEHOLDER)


def test_a_data_set_that_cannot_be_fetched_makes_jobs_unavailable(plan_from_cache):
    assert "cannot run here: hf://acme/other/x cannot be fetched" in plan_from_cache("Hello", "hf://acme/other/x")


def test_placeholders_in_a_local_file_are_bad_input(bench):
    bench.prompts("Fine", ["Fine too", PLACEHOLDER])
    [mistake] = bench.mistakes(bench.cell())
    assert "1 of 2 conversations" in mistake and "prepare_data.py" in mistake
