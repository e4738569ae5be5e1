"""Whatever the cluster does, no finished job is lost or repeated, and no process is left."""

import time

import pytest

from tests.bench import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.timeout(600)]


def assert_resumes(sweep, run):
    sweep.engine_at_gate(arrival=2)
    sweep.open_gate()
    sweep.finish(run)
    sweep.assert_each_job_done_once()
    assert len(sweep.bench.starts()) == 2


def test_a_job_that_never_fits_the_time_limit_fails_after_two_tries_and_the_next_runs(on_slurm):
    sweep = on_slurm("time: 1:00")
    output = sweep.run(status=1)
    assert sweep.statuses() == {"before": "done", "gated": "failed", "after": "done"}
    assert "did not fit Slurm's time limit of 00:01:00 in 2 tries" in " ".join(output.split())
    assert len(sweep.gate.read_text().split()) == 2
    sweep.open_gate()
    assert "1 to run, 2 already done" in sweep.run()
    sweep.assert_each_job_done_once()


def test_the_time_limit_resumes_at_the_unfinished_job(on_slurm):
    sweep = on_slurm("time: 1")
    assert_resumes(sweep, sweep.start())


def test_preemption_resumes(on_slurm, cluster):
    sweep = on_slurm("partition: preempt")
    run = sweep.start()
    sweep.engine_at_gate()
    cluster("sbatch", "--nodes=2", "--ntasks=128", "--output=/dev/null", "--wrap=true")
    assert_resumes(sweep, run)


def test_a_requeue_resumes(on_slurm, cluster):
    sweep = on_slurm()
    run = sweep.start()
    sweep.engine_at_gate()
    cluster("scontrol", "requeue", cluster.running_job())
    assert_resumes(sweep, run)


def test_a_lost_node_resumes_on_the_other(on_slurm, cluster):
    sweep = on_slurm()
    run = sweep.start()
    _guard, _worker, task, step_daemon, *_ = sweep.engine_at_gate().parents()
    node = sweep.bench.starts()[0]["env"]["SLURMD_NODENAME"]
    cluster.sandbox("stop", node)
    step_daemon.kill()
    task.kill()
    cluster("scontrol", "update", f"nodename={node}", "state=down", "reason=test")
    assert_resumes(sweep, run)
    assert sweep.bench.starts()[1]["env"]["SLURMD_NODENAME"] != node


def test_scancel_fails_the_rest_with_its_cause(on_slurm, cluster):
    sweep = on_slurm(start_fault="deaf")
    run = sweep.start()
    sweep.engine_at_gate()
    cluster("scancel", cluster.running_job())
    assert "was cancelled" in sweep.finish(run, 1)
    assert sweep.statuses() == {"before": "done", "gated": "failed", "after": "failed"}
    sweep.assert_a_second_run_does_the_rest()


def test_a_controller_restart_is_waited_out(on_slurm, cluster):
    sweep = on_slurm()
    run = sweep.start()
    sweep.engine_at_gate()
    cluster.sandbox("stop", "slurmctld")
    assert "Slurm does not answer" in sweep.cli("status").stdout
    sweep.open_gate()
    wait_for(lambda: not sweep.bench.survivors())
    time.sleep(5)
    assert run.poll() is None
    cluster.sandbox("up")
    assert "Slurm does not answer" in sweep.finish(run)
    sweep.assert_each_job_done_once()


def test_with_accounting_down_a_killed_job_is_still_noticed(on_slurm, cluster):
    sweep = on_slurm()
    cluster.sandbox("stop", "slurmdbd")
    run = sweep.start()
    _guard, _worker, task, *_ = sweep.engine_at_gate().parents()
    task.kill()
    assert "Slurm job 1 failed" in sweep.finish(run, 1)
    sweep.assert_a_second_run_does_the_rest()
