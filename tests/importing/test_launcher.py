import pytest
import yaml

import specdec_bench
from tests.bench import cli

LAUNCHER = """\
job_name: sweep_t%(t)s_d%(k)s
pipeline:
  global_vars: {model: "/models/{{odd}}/tiny", gpus: 2}
  note: an old sweep
  task_0:
    script: common/specdec_bench/run.sh
    args: &args
      - --engine VLLM
      - --speculative_algorithm MTP --draft_length %(k)s --temperature %(t)s
      - --tp_size <<global_vars.gpus>> --ep_size 1 --runtime_params common/params.yaml
      - --mtbench prompts.jsonl --num_requests 1
    environment: &env
      - HF_MODEL_CKPT: <<global_vars.model>>
      - HF_TOKEN: hush-hush-hush
      - RATE: "1e3"
    slurm_config: {_factory_: slurm_factory, nodes: 1, container: "acme/vllm:1", partition: batch, srun_args: [x]}
  task_1:
    script: common/specdec_bench/quick_check.sh
    args: [--engine VLLM, --speculative_algorithm MTP, --draft_length %(k)s, --temperature %(t)s, --tp_size 2,
           --ep_size 1, --runtime_params common/params.yaml, --random_isl 64, --concurrency 8, --mystery 5]
    environment: *env
    slurm_config: {container: "acme/vllm:1"}
  task_2: {script: common/train.sh}
"""
PARAMS = "engine_args: {max_model_len: 8192, prefix_cache: true}\nsampling_kwargs: {top_p: 0.9, beam_width: 2}"


def test_launcher_files_become_one_cell_that_plans_the_same_runs(bench, monkeypatch):
    bench.write("launcher/common/params.yaml", PARAMS)
    for t, k in ((0, 3), (0, 7), (1, 3)):
        bench.write(f"launcher/examples/acme/t{t}_d{k}.yaml", LAUNCHER % {"t": t, "k": k})
    result = cli("import", "launcher", "--out", "new")
    assert result.returncode == 0, result.stderr
    for lost in ("beam_width", "--mystery", "train.sh", "srun_args", "an old sweep", "Export it as HF_TOKEN"):
        assert lost in result.stdout
    text = (bench.folder / "new/cells/sweep.yaml").read_text()
    assert "hush" not in text and yaml.safe_load(text)["matrix"]["exclude"] == [{"temperature": 1, "draft_length": 7}]

    monkeypatch.setenv("HF_TOKEN", "anew")
    jobs = [
        job
        for job in specdec_bench.plan("new/cells/sweep.yaml", runner="new/runners/imported.yaml").jobs
        if job.baseline_id
    ]
    assert sorted({job.name for job in jobs}) == ["sweep_t0_d3", "sweep_t0_d7", "sweep_t1_d3"]
    assert [(job.workload.name, job.load.concurrency) for job in jobs[:2]] == [("mtbench", 1), ("random_64", 8)]
    engine, sampling = jobs[0].setup.engine, jobs[0].sampling
    assert (jobs[0].setup.model, engine.tensor_parallel, engine.max_seq_len) == ("/models/{{odd}}/tiny", 2, 8192)
    assert (engine.args, engine.env["RATE"]) == ({"enable_prefix_caching": True}, "1e3")
    assert (sampling.top_p, sampling.max_tokens) == (0.9, 4096)

    assert cli("import", "launcher", "--out", "new").returncode == 0
    bench.write("new/cells/sweep.yaml", "edited")
    assert cli("import", "launcher", "--out", "new").returncode == 2


@pytest.mark.parametrize(("engine", "length"), [("VLLM", 8), ("SGLANG", 7)])
def test_dflash_keeps_what_the_engine_received(bench, engine, length):
    args = f"--model_dir m --engine {engine} --speculative_algorithm DFLASH --block_size 8 --random_isl 4"
    bench.write("a.yaml", f"pipeline: {{task_0: {{script: specdec_bench/run.sh, args: ['{args}']}}}}")
    assert ("block size" in cli("import", "a.yaml", "--out", ".").stdout) == (engine == "VLLM")
    assert yaml.safe_load((bench.folder / "cells/a.yaml").read_text())["matrix"]["draft_length"] == [length]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("args: ['--mtbench <<global_vars.x>>']", "is not defined"),
        ("args: ['--draft_length three']", "invalid int value"),
        ("args: ['--runtime_params gone.yaml']", "in no folder above"),
        ("environment: [A]", "cannot be read"),
    ],
)
def test_a_broken_task_is_named_and_nothing_is_written(bench, task, words):
    bench.write("a.yaml", f"pipeline:\n  task_0: {{script: specdec_bench/run.sh, {task}}}")
    result = cli("import", "a.yaml", "--out", "new")
    assert result.returncode == 2 and result.stderr.startswith("a.yaml:2: ") and words in result.stderr
    assert not (bench.folder / "new").exists()
