"""Real vLLM through real Slurm. It needs every core, so it has no `slurm` mark."""

import json

import pytest

import specdec_bench
from tests.slow.test_vllm import CPU_ARGS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_vllm_cell_runs_on_a_node_without_network(gated, cluster, vllm, tiny_checkpoint):
    site = {"kind": "slurm", "engines": {"vllm": {"command": [str(vllm)]}}}
    sweep = gated(cluster.prefix, json.dumps(site | {"models": {"acme/tiny": str(tiny_checkpoint)}}))
    sweep.write_cell(engine={"command": None, "max_seq_len": 512, "args": CPU_ARGS})
    sweep.run()
    sweep.assert_each_job_done_once()
    jobs = specdec_bench.load(sweep.out).jobs
    assert jobs["drafted_tokens"].gt(0).all() and set(jobs["acceptance_source"]) == {"request"}
    assert json.loads(jobs.loc[0, "provenance"])["slurm_job_id"] == "1"
