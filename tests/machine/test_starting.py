"""An engine's process, from start to end."""

import json
import socket

import pytest

from specdec_bench.machine.triage import first_cause


@pytest.mark.long
@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ({"start_fault": "exit"}, "exited with status 1 while starting: torch.OutOfMemoryError: CUDA out of memory"),
        ({"start_fault": "hang"}, "not ready after 2 s (engine.startup_timeout_s): its last line is: Waiting for"),
        ({"served_name": "someone-elses"}, "another server answers on this launch's port"),
    ],
)
def test_a_bad_start_gives_its_cause_and_leaves_no_process(bench, behaviour, cause):
    bench.standin(**behaviour)
    [error] = bench.run(baseline=False, engine={"startup_timeout_s": 2}).jobs["error"]
    assert cause in error
    # A port that another server took is the one fault that another try can cure.
    assert len(bench.starts()) == (3 if "served_name" in behaviour else 1) and not bench.survivors()


def test_a_crash_in_mid_job_gives_its_cause_and_leaves_no_worker_behind(bench):
    bench.prompts("fine", "FAULT:crash", "never sent")
    results = bench.run(baseline=False)
    assert "the engine died (it exited with status 1): RuntimeError: CUDA error" in results.jobs.loc[0, "error"]
    assert list(results.requests["status"]) == ["done", "failed"] and not bench.survivors()


def test_a_version_without_per_request_counts_is_read_from_its_counters(bench):
    bench.standin(version="0.17.1", token_ids=False)
    job = bench.run(baseline=False).jobs.loc[0]
    assert (job["acceptance_source"], job["acceptance_length"], job["output_tokens"]) == ("server", 2, 18)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            """\
(EngineCore pid=7) WARNING 01-01 00:00:00 [a.py:1] ImportError: an optional kernel is missing
(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9] EngineCore failed to start.
(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9] Traceback (most recent call last):
(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9]     raise ValueError(
(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9] ValueError: the KV cache is too small
(APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above.""",
            "ValueError: the KV cache is too small",
        ),
        (
            "usage: vllm [-h]\nvllm: error: unrecognized arguments: --typo",
            "vllm: error: unrecognized arguments: --typo. This version lacks that flag. "
            "Correct it in engine.args, or set engine.version if the build has none.",
        ),
        ("KeyError: 'x'\n\nThe above exception was the direct cause of it:\n\nOSError: no model", "OSError: no model"),
        ("", "its log is empty"),
    ],
)
def test_the_cause_is_the_first_error_and_not_the_last_symptom(log, cause):
    assert first_cause(log.splitlines()) == cause


@pytest.mark.parametrize(
    ("log", "begins", "remedy"),
    [
        (
            """\
[09/01/2026-10:00:00] [TRT-LLM] [W] RuntimeError: a kernel is missing, so another is used
TensorCompare.cu:112: _assert_async_cuda_kernel: block: [0,0,0], thread: [0,0,0] Assertion `input[0] != 0` failed.
Error: Failed to initialize the TMA descriptor 710
[09/01/2026-10:00:09] [TRT-LLM] [RANK 0] [E] RuntimeError: Failed to initialize cutlass TMA WS grouped gemm""",
            "TensorCompare.cu:112",
            "A GPU assertion failed",
        ),
        (
            """\
[2026-09-01 10:00:00 TP0] Scheduler hit an exception: Traceback (most recent call last):
  File "scheduler.py", line 1, in run
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB
[2026-09-01 10:00:01] Received sigquit from a child process. It usually means the child failed.""",
            "torch.OutOfMemoryError",
            "use more GPUs",
        ),
        (
            'Traceback (most recent call last):\n  File "e.py", line 9, in _forward_prefill_only\nTypeError: no input',
            "TypeError: no input",
            "NVBug 6336682",
        ),
        ("AssertionError: Synthetic acceptance not supported with CPU sampling", "AssertionError", "needs a GPU"),
        ("[FATAL tini (7)] exec /app/llama-server failed: No such file or directory", "[FATAL", "'engine.command'"),
    ],
)
def test_known_causes_come_with_their_remedy(log, begins, remedy):
    cause = first_cause(log.splitlines())
    assert cause.startswith(begins) and remedy in cause and "TMA" not in cause


def test_a_launch_has_a_key_of_its_own_that_no_compile_cache_or_other_user_sees(bench):
    jobs = bench.run(repeats=2, speculation=None).jobs
    first, second = bench.starts()
    assert first["key"] != second["key"] and first["key_file_mode"] == 0o600
    hashed = [
        {name: value for name, value in each["env"].items() if name.startswith("VLLM_")} for each in (first, second)
    ]
    assert hashed[0] == hashed[1] and first["key"] not in " ".join(first["argv"])
    assert not any(first["key"].encode() in file.read_bytes() for file in bench.out.rglob("*") if file.is_file())
    assert set(json.loads(jobs.loc[0, "provenance"])["phases_s"]) == {
        "preparing",
        "starting",
        "warming up",
        "measuring",
    }
    assert set(jobs["host"]) == {socket.gethostname()}
