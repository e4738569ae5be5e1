import dataclasses
import os
import subprocess

import pytest

from specdec_bench import load, plan
from specdec_bench.engines.protocol import Counters, Drafts
from specdec_bench.machine.cpu_use import CpuUse
from specdec_bench.machine.telemetry import GpuReadings
from specdec_bench.measure.acceptance import Acceptance
from specdec_bench.measure.warnings import Evidence, find_warnings
from tests.bench import COMMAND

CLEAN = {
    "requests": 100,
    "failed_requests": 0,
    "output_tokens": 1000,
    "looping_share": 0,
    "cut_off_share": 0,
    "duration_s": 10,
    "steady_s": 6,
    "concurrency_peak": 8,
    "waiting_requests_peak": 1,
    "client_lag_ms_p99": 1,
    "ttft_ms_p50": 50,
    "tpot_ms_p50": 20,
}
DRAFTS = Drafts(10, 30, 10)


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({}, []),
        ({"row": {"cut_off_share": 0.5}}, ["cut-off replies"]),
        ({"row": {"concurrency_peak": 5}}, ["too few requests"]),
        ({"row": {"steady_s": 1}}, ["too few requests"]),
        ({"row": {"requests": 10}}, ["too few requests"]),
        ({"row": {"waiting_requests_peak": 6}}, ["waiting requests"]),
        ({"row": {"client_lag_ms_p99": 40}}, ["busy client"]),
        ({"row": {"failed_requests": 1}}, ["failed requests"]),
        ({"change": Counters(preemptions=2)}, ["preemptions"]),
        ({"change": Counters(output_tokens=5000)}, ["shared server"]),
        ({"change": Counters(Drafts(10, 30, 11))}, ["counts disagree"]),
        ({"gpu": GpuReadings(throttled=[False, True], throttle_reasons={"heat"})}, ["throttling"]),
        ({"gpu": GpuReadings(foreign_pids={7})}, ["shared GPU"]),
        ({"cpu": CpuUse(busy_share=1, foreign_share=0.5)}, ["busy host"]),
        ({"cpu": CpuUse(busy_share=1, foreign_share=0.1)}, []),
        ({"cpu": CpuUse(busy_share=0.4, foreign_share=0.3)}, []),
        ({"unfingerprinted": ["model"]}, ["no fingerprint"]),
    ],
)
def test_each_warning_comes_alone_and_with_a_remedy(bench, changes, kinds):
    job = plan(bench.cell(workload={"concurrency": 8})).jobs[-1]
    clean = {"acceptance": Acceptance(DRAFTS, "request"), "change": Counters(DRAFTS), "gpu": GpuReadings()}
    rest = {"overflow": None, "caveats": [], "unfingerprinted": []}
    record = dataclasses.replace(job.record(), **CLEAN | changes.get("row", {}))
    seen = {key: value for key, value in (clean | rest | changes).items() if key != "row"}
    warnings = find_warnings(Evidence(record, **seen))
    assert [kind for kind, _ in warnings] == [text.partition(":")[0] for _, text in warnings] == kinds
    assert all(". " in text for _, text in warnings)


def test_looping_replies_are_counted_and_marked(bench, serve):
    bench.prompts("FAULT:loop", "a", "b", "c")
    results = bench.measure(serve(draft_length=3, accepts=(3,)), sampling={"max_tokens": 40})
    assert list(results.requests["looping"]) == [True, False, False, False]
    assert any(text.startswith("looping replies: 25%") for text in results.jobs.loc[0, "warnings"])


@pytest.mark.parametrize(("method", "kind"), [("synthetic", "faked acceptance"), ("fly", "lossy acceptance")])
def test_acceptance_that_means_something_else_is_flagged(bench, method, kind):
    jobs = bench.run(speculation={"args": {"rejection_sample_method": method}}, baseline=False).jobs
    assert any(text.startswith(kind) for text in jobs.loc[0, "warnings"])


@pytest.mark.parametrize(("prompt", "warned"), [("FAULT:compile", True), ("plain", False)])
def test_only_a_kernel_compiled_during_the_timed_part_is_a_warning(bench, prompt, warned):
    bench.standin(step_ms=20, log_line="Triton kernel JIT compilation during inference: _warm")
    bench.prompts(prompt, "another")
    [warnings] = bench.run(baseline=False).jobs["warning_kinds"]
    assert ("compiled while timed" in warnings) == warned


@pytest.mark.long
def test_another_program_on_the_launchs_core_is_a_warning(bench):
    bench.standin(step_ms=400)
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]) as other:
        try:
            subprocess.run([*pinned, COMMAND, "run", bench.cell(baseline=False, workload={"warmup": 0})], check=True)
        finally:
            other.kill()
    assert "busy host" in load(bench.out).jobs.loc[0, "warning_kinds"]


def test_the_embedded_engines_threads_do_not_spin_unless_the_cell_asks(bench):
    for env, policy in (({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")):
        cell = bench.cell(engine={"name": "transformers", "command": None, "env": env}, speculation={"method": "ngram"})
        assert plan(cell).to_dict()["launches"][0]["env"]["OMP_WAIT_POLICY"] == policy
