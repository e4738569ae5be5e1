"""Sweeps on a cluster that behaves."""

import json
import signal

import pytest

import specdec_bench
from tests.bench import STANDIN, wait_for
from tests.standins import container_runtime

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.timeout(600)]


def test_a_detached_sweep_is_never_submitted_twice_and_collects_itself(on_slurm, cluster):
    sweep = on_slurm()
    assert "Submitted" in sweep.run("--detach")
    sweep.engine_at_gate()
    queue = cluster("squeue", "--noheader", "--format=%i")
    assert "3 already submitted" in sweep.run("--detach")
    follower = sweep.start()
    next(line for line in follower.stdout if "already submitted" in line)
    follower.send_signal(signal.SIGINT)
    assert "specdec-bench cancel" in sweep.finish(follower, 130)
    assert cluster("squeue", "--noheader", "--format=%i") == queue
    assert f"Slurm job {cluster.running_job()}" in sweep.cli("status").stdout
    assert "listening" in sweep.cli("logs", "mtp").stdout
    sweep.open_gate()
    cluster.wait_until_empty()
    sweep.assert_each_job_done_once()
    assert len(sweep.bench.starts()) == 1


def test_cancel_leaves_the_rest_pending(on_slurm, cluster):
    sweep = on_slurm()
    run = sweep.start()
    sweep.engine_at_gate()
    assert "Cancelled" in sweep.cli("cancel").stderr
    sweep.finish(run, 130)
    assert not cluster("squeue", "--noheader")
    assert sweep.statuses() == {"before": "done", "gated": "pending", "after": "pending"}
    sweep.assert_a_second_run_does_the_rest()


def test_shapes_get_arrays_and_a_large_engine_spans_nodes(on_slurm, cluster):
    sweep = on_slurm("max_parallel: 2")
    changes = {"matrix": {"tp": [1, 8]}, "engine": {"tensor_parallel": "{{ tp }}"}, "gpus": None, "baseline": True}
    sweep.write_cell(name="tp{{ tp }}", **changes)
    sweep.open_gate()
    sweep.run()
    sweep.assert_each_job_done_once()
    booked = cluster("sacct", "-nPX", "--format=JobID,NNodes").split()
    assert sorted(row.partition("_")[2] for row in booked if "_" in row) == ["0|1", "0|2", "1|1", "1|2"]
    starts = sweep.bench.starts()
    seen = [(len(s["env"]["CUDA_VISIBLE_DEVICES"].split(",")), "--headless" in s["argv"]) for s in starts]
    assert sorted(seen) == [(1, False)] * 2 + [(4, False)] * 2 + [(4, True)] * 2
    assert {start["env"]["SLURMD_NODENAME"] for start in starts if "--nnodes" in start["argv"]} == {"n1", "n2"}
    assert all(json.loads(text)["slurm_job_id"] for text in specdec_bench.load(sweep.out).jobs["provenance"])


def test_odd_names_stay_text_and_secrets_stay_out_of_files(on_slurm):
    sweep = on_slurm('setup: export HF_TOKEN=token-in-setup\nsbatch: {comment: "it\'s $(touch made) #1"}')
    sweep.out = sweep.bench.folder / 'it\'s a "$(touch made)" `touch made` #folder'
    sweep.write_cell(name="a 'name' $(touch made) 100%j")
    sweep.open_gate()
    sweep.run()
    sweep.assert_each_job_done_once()
    assert sweep.bench.starts()[0]["env"]["HF_TOKEN"] == "token-in-setup"
    assert not list(sweep.bench.folder.rglob("made"))
    assert not [file for file in sweep.out.rglob("*") if file.is_file() and b"token-in-setup" in file.read_bytes()]
    sweep.out = sweep.bench.folder / "100%x"
    assert "Choose another --out" in sweep.run(status=2)


def test_what_the_cluster_cannot_do_is_said(on_slurm, cluster):
    for profile, status, words in [
        ("partition: normol", 2, "Did you mean 'normal'?"),
        ("time: 2-0", 2, "the partition allows 1-00:00:00"),
        ("sbatch: {mem: 9T}", 2, "Slurm refused launches of 1 node(s)"),
        ("nodes_online: false", 3, "needs the model acme/tiny"),
        ("setup: module load cuda", 1, 'line 1 of "setup" in the profile failed'),
    ]:
        sweep = on_slurm()
        sweep.bench.write("site.yaml", f"kind: slurm\n{profile}\n" + "nodes_online: true" * (status != 3))
        assert words in " ".join(sweep.run(status=status).split())
        assert not cluster("squeue", "--noheader")
    sweep.write_cell(gpus=None, engine={"tensor_parallel": 16})
    assert "needs 4 node(s) with 4 GPU(s) each, but the partition has 2" in sweep.run(status=3)
    assert not sweep.bench.starts()


def test_1200_launches_are_accepted_and_wait_with_slurms_reason(on_slurm, cluster):
    sweep = on_slurm()
    cluster("scontrol", "update", "partition=normal", "state=down")
    sweep.write_cell(repeats=1200, workloads=[{"dataset": "before.jsonl"}])
    sweep.run("--detach")
    names = cluster("squeue", "--noheader", "--array", "--format=%j").split()
    assert sorted(names.count(name) for name in set(names)) == [1, 199, 1001]
    wait_for(lambda: "waiting: PartitionDown" in sweep.cli("status").stdout)
    sweep.cli("cancel")
    assert not cluster("squeue", "--noheader") and "1,200 pending" in sweep.cli("status").stdout


def test_with_pyxis_only_the_engine_runs_in_the_image(on_slurm, bench, monkeypatch):
    bench.write("vllm.sqsh", "image")
    sweep = on_slurm("container_runtime: pyxis\nimages: {'acme/vllm:1': ./vllm.sqsh}\nmounts: /usr/share")
    sweep.write_cell(gpus=1, engine={"container": "acme/vllm:1"})
    sweep.open_gate()
    assert "needs pyxis" in sweep.run(status=3)
    monkeypatch.setenv("PATH", container_runtime.install(bench.folder, "srun"))
    monkeypatch.setenv("HF_HUB_CACHE", cache := str(bench.folder / "hub"))
    monkeypatch.setenv("SPECDEC_COMPILE_CACHE", str(bench.folder / "compiled"))
    sweep.run()
    [compiled] = bench.folder.glob("compiled/vllm.sqsh-*")
    assert bench.starts()[0]["env"]["VLLM_CACHE_ROOT"] == f"{compiled}/vllm"
    sweep.assert_each_job_done_once()
    serve, [launch] = container_runtime.calls(bench.folder)[-1], sweep.out.glob("launches/*")
    *options, variables, python, server = serve[: serve.index("serve")]
    assert options == [
        *["srun", "--overlap", "--export=ALL", "--kill-on-bad-exit=1", "--nodes=1", "--ntasks=1", "--nodelist=n1"],
        *["--cpus-per-task=16", "--container-writable", f"--container-image={bench.folder}/vllm.sqsh"],
        f"--container-mounts={cache}:{cache},{compiled}:{compiled},{launch}:{launch}:ro,/usr/share:/usr/share",
    ]
    assert variables.startswith("--container-env=") and "VLLM_CACHE_ROOT" in variables and [python, server] == STANDIN


def test_a_search_picks_its_probes_on_the_node(on_slurm, bench):
    sweep = on_slurm(step_ms=20, ttft_ms=20, slots=3)
    search = {"dataset": "prompts.jsonl", "concurrency": "search", "duration_s": 0.5, "search_start": 3}
    sweep.write_cell(workloads=[search], limits={"ttft_ms": 110, "attainment": 0.8}, sampling={"max_tokens": 40})
    assert "probe 2" in sweep.run()
    assert list(specdec_bench.load(sweep.out).capacity()["capacity"]) == [3] and len(bench.starts()) == 1
