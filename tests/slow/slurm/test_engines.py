"""How engines meet Slurm: TensorRT-LLM's tasks, through the real srun and its PMIx, and what cannot span nodes."""

import os

import pytest

import specdec_bench
from tests.standins import container_runtime

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.timeout(600)]


def run_trtllm(sweep, engine, **changes):
    """Returns the nodes of the MPI workers beside the one server, by rank."""
    sweep.write_cell(**{"gpus": None, "workloads": [{"dataset": "before.jsonl"}], "engine": engine} | changes)
    sweep.run()
    sweep.assert_each_job_done_once()
    starts = sweep.bench.starts()
    assert sum("options" in start for start in starts) == 1
    assert specdec_bench.load(sweep.out).jobs["accepted_tokens"].gt(0).all()
    return {start["rank"]: start["node"] for start in starts if "rank" in start}


def test_trtllm_starts_under_pyxis_on_one_node(on_slurm, bench, monkeypatch):
    bench.write("trtllm.sqsh", "image")
    sweep = on_slurm("container_runtime: pyxis\nimages: {'acme/trtllm:1': ./trtllm.sqsh}")
    engine = bench.install("trtllm", "1.3.0rc26") | {"container": "acme/trtllm:1", "tensor_parallel": 4}
    monkeypatch.setenv("PATH", container_runtime.install(bench.folder, "srun"))
    monkeypatch.setenv("HF_HUB_CACHE", str(bench.folder / "hub"))
    monkeypatch.setenv("SPECDEC_COMPILE_CACHE", str(bench.folder / "compiled"))
    assert run_trtllm(sweep, engine) == dict.fromkeys([1, 2, 3], "n1")
    assert f"--container-image={bench.folder}/trtllm.sqsh" in container_runtime.calls(bench.folder)[-1]


@pytest.mark.parametrize(
    ("size", "gpus", "workers"), [(2, 3, {1: "n1"}), (8, None, {rank: f"n{1 + rank // 4}" for rank in range(1, 8)})]
)
def test_trtllm_starts_from_an_environment_that_is_not_active(on_slurm, bench, monkeypatch, size, gpus, workers):
    sweep, path = on_slurm(), os.environ["PATH"]
    engine = bench.install("trtllm", "1.3.0rc26") | {"command": ["engines/bin/trtllm-serve"], "tensor_parallel": size}
    monkeypatch.setenv("PATH", path)
    assert run_trtllm(sweep, engine, gpus=gpus) == workers


def test_sglang_replicas_that_would_span_nodes_are_never_submitted(on_slurm, bench, cluster):
    sweep = on_slurm()
    sweep.write_cell(gpus=None, engine=bench.install("sglang", "1.0.1") | {"tensor_parallel": 4, "data_parallel": 2})
    assert "SGLang's replicas cannot span nodes" in " ".join(sweep.run(status=3).split())
    assert not cluster("sacct", "--noheader")
