import numpy as np
import pytest

from specdec_bench.digests import seed_from
from specdec_bench.workloads.arrivals import poisson_times_s


def test_processes_share_one_queue_and_one_clock(bench, serve):
    bench.prompts(*(f"prompt {number}" for number in range(40)))
    server = serve(draft_length=3, per_request=True, step_ms=20)
    results = bench.measure(server, workload={"concurrency": 5, "client_processes": 2, "warmup": 0})
    job, requests = results.jobs.loc[0], results.requests
    assert (job["status"], job["concurrency_peak"], server.peak_in_flight, job["acceptance_length"]) == (
        "done",
        5,
        5,
        2,
    )
    assert sorted(requests["prompt_id"].astype(int)) == list(range(1, 41)) and job["client_lag_ms_p99"] >= 0
    assert np.allclose(requests["start_s"], np.array(server.arrivals_s) - server.arrivals_s[0], atol=0.3)


def test_arrivals_keep_their_schedule_across_processes(bench, serve):
    bench.prompts(*(f"prompt {number}" for number in range(9)))
    requests = bench.measure(serve(), workload={"request_rate": 4, "client_processes": 3}).requests
    assert list(requests["start_s"]) == pytest.approx(poisson_times_s(4, 9, seed_from(0, 0)), abs=0.3)


@pytest.mark.long
def test_a_dead_engine_ends_the_job_in_every_process(bench):
    bench.prompts("fine", "FAULT:crash", *["never"] * 20)
    [error] = bench.run(baseline=False, workload={"concurrency": 2, "client_processes": 2}).jobs["error"]
    assert "the engine died (it exited with status 1)" in error
