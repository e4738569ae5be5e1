"""A submission can be cut at any point and repeated, whatever the site has made of sbatch."""

import os
import re
import shutil
import sys

import pytest

from tests.bench import COMMAND, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.timeout(600)]
TWO_SHAPES = {"name": "tp{{ tp }}", "matrix": {"tp": [1, 2]}, "engine": {"tensor_parallel": "{{ tp }}"}, "gpus": None}


@pytest.fixture
def wrap_sbatch(bench, monkeypatch):
    """Puts a site's own script before sbatch. `real` is Slurm's, $CALL counts from 1, and `kill 0` ends the command."""
    real = shutil.which("sbatch")
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")

    def wrap(lines):
        head = f'#!/bin/bash\nreal() {{ {real} "$@"; }}\necho >>calls\nCALL=$(wc -l <calls)\n'
        bench.write("bin/sbatch", f"{head}{lines}\n").chmod(0o755)

    return wrap


@pytest.mark.parametrize(
    "lines",
    [
        'real "$@"; [ $CALL != 1 ] || kill -9 0',
        '[ $CALL != 2 ] || kill -9 0; real "$@"',
        'real "$@"; [ $CALL != 2 ] || kill -9 $(ps -o ppid= $PPID)',
    ],
    ids=["after the first array", "before the second", "before the collector, sparing submitit"],
)
def test_a_submission_that_was_cut_is_completed_by_the_next(on_slurm, cluster, wrap_sbatch, lines):
    sweep = on_slurm()
    sweep.write_cell(**TWO_SHAPES)
    wrap_sbatch(lines)
    sweep.start("--detach").communicate()
    assert "already submitted" in sweep.run("--detach")
    assert "of 6 jobs finished" in sweep.cli("status").stdout
    sweep.open_gate()
    cluster.wait_until_empty()
    sweep.assert_each_job_done_once()
    assert len(sweep.bench.starts()) == 2


def test_a_job_that_is_accepted_after_it_was_given_up_starts_no_engine(on_slurm, cluster, wrap_sbatch):
    sweep = on_slurm()
    wrap_sbatch('[ $CALL != 1 ] || kill -9 0; real "$@"')
    sweep.start("--detach").communicate()
    [lost] = sweep.out.glob("batches/*/slurm/.*.sh")
    sweep.run("--detach")
    sweep.engine_at_gate()
    late = cluster("sbatch", "--parsable", lost)
    wait_for(lambda: late not in cluster("squeue", "--noheader", "--format=%i").split())
    assert "given up for lost" in lost.with_name(f"{late}_0_log.out").read_text()
    sweep.open_gate()
    cluster.wait_until_empty()
    sweep.assert_each_job_done_once()
    assert len(sweep.bench.starts()) == 1


def test_a_job_is_submitted_once_however_sbatch_answers(on_slurm, cluster, wrap_sbatch):
    cluster("scontrol", "update", "partition=normal", "state=down")
    answers = [
        'real --parsable "$1"',
        'echo Your job 999 of 1000; real "$1"',
        'real "$1" >/dev/null',
        'real "$1"; false',
    ]
    for number, lines in enumerate(answers, start=1):
        sweep = on_slurm()
        sweep.out = sweep.bench.folder / f"out{number}"
        wrap_sbatch(lines)
        assert "Submitted" in sweep.run("--detach") and "3 already submitted" in sweep.run("--detach")
        assert len(cluster("squeue", "--noheader").splitlines()) == 2 * number
    sweep.open_gate()
    cluster("scontrol", "update", "partition=normal", "state=up")
    cluster.wait_until_empty()
    for number in range(len(answers)):
        sweep.out = sweep.bench.folder / f"out{number + 1}"
        sweep.assert_each_job_done_once()
    assert len(sweep.bench.starts()) == len(answers)


def test_plan_shows_the_script_that_slurm_gets(on_slurm, cluster):
    cluster("scontrol", "update", "partition=normal", "state=down")
    sweep = on_slurm("setup: module load cuda\nsbatch: {exclusive: true, contiguous: false}")
    sweep.write_cell(baseline=True)
    shown = sweep.command(COMMAND, "plan", "cell.yaml", "--runner", "site.yaml", "--out", sweep.out, "--scripts")
    sweep.run("--detach")
    held = re.sub(r"\d{8}-\d{6}-\w{6}", "BATCH", cluster("scontrol", "write", "batch_script", "1", "-"))
    assert "#SBATCH --array=0-1%2" in held and "submitit.core._submit" in held and held in shown.stdout


def test_a_site_that_refuses_gres_gets_another_option(on_slurm, wrap_sbatch):
    wrap_sbatch('! grep -q -e --gres "$1" || { echo "sbatch: error: --gres is not allowed" >&2; exit 1; }; real "$@"')
    for request in ("gres", "gpus", "gpus-per-node"):
        sweep = on_slurm(f"gpu_request: {request}")
        sweep.out = sweep.bench.folder / request
        sweep.write_cell(**TWO_SHAPES | {"matrix": {"tp": [2, 6]}})
        sweep.open_gate()
        if request == "gres":
            assert "set 'gpu_request'" in " ".join(sweep.run(status=2).split())
        else:
            sweep.run()
            sweep.assert_each_job_done_once()
    gpus = sorted(len(start["env"]["CUDA_VISIBLE_DEVICES"].split(",")) for start in sweep.bench.starts())
    assert gpus == [2, 2, 3, 3, 3, 3]


def test_cancel_says_when_slurm_keeps_a_job_and_ends_a_stopped_worker(on_slurm, cluster, bench, wrap_sbatch):
    sweep = on_slurm()
    sweep.run("--detach")
    sweep.engine_at_gate().parents()[1].suspend()
    impatient = "import specdec_bench.runners.slurm.tracking as t, specdec_bench.cli.main as m"
    for script, words in [("echo Access denied >&2; exit 1", "Access denied"), ("", "still has job 1 (RUNNING)")]:
        bench.write("bin/scancel", f"#!/bin/sh\n{script}\n").chmod(0o755)
        result = sweep.command(
            sys.executable, "-c", f"{impatient}; t._CANCEL_PATIENCE_S = 1; m.main()", "cancel", "out"
        )
        assert result.returncode == 1 and words in result.stderr
    (bench.folder / "bin/scancel").unlink()
    assert "Cancelled" in sweep.cli("cancel").stderr and not cluster("squeue", "--noheader")
    sweep.assert_nothing_broken_or_left()
