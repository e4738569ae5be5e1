"""Limits, jobs of a given duration and searches, on a stand-in whose pace is known."""

import json
import math
import signal

import pytest

import specdec_bench
from specdec_bench.measure.worker import work
from tests.answers import notes, reasons
from tests.bench import cli

LIMITS = {"ttft_ms": 150, "attainment": 0.8}
# A reply takes 20 ms and 8 steps of 40 ms, so one that waits for a slot is late.
PACE = {"ttft_ms": 20, "step_ms": 40, "accepts": [0]}


def search(key="concurrency", **more):
    return {key: "search", "duration_s": 0.8, "warmup": 0, **more}


def test_a_failed_request_misses_the_limits(bench, serve):
    bench.prompts("one", "two", "three", "FAULT:refuse")
    job = bench.measure(serve(), limits={"ttft_ms": 5000}, workload={"max_failed_share": 0.5}).records[0]
    assert job.attainment == 0.75 and job.goodput_requests_per_s == pytest.approx(3 / job.duration_s)
    assert job.goodput_tokens_per_s == pytest.approx(27 / job.duration_s)


@pytest.mark.long
def test_other_limits_judge_stored_jobs_without_running_them_again(bench):
    bench.standin(ttft_ms=30)
    assert set(bench.run(limits={"ttft_ms": 5000}).jobs["attainment"]) == {1}
    results = bench.run(limits={"ttft_ms": 10})
    assert set(results.jobs["attainment"]) == {0} and len(bench.starts()) == 2
    assert reasons(results) == ["over limit"]
    assert json.loads(results.jobs["settings"][0])["limits"]["ttft_ms"] == 10


def test_a_timed_job_reuses_its_prompts_under_a_new_salt_and_says_so(bench, serve):
    server = serve()
    results = bench.measure(server, workload={"request_rate": 20, "duration_s": 0.5, "warmup": 0})
    [job], sent = results.records, [(body["messages"][0]["content"], body["cache_salt"]) for body in server.requests]
    assert job.requests == len(set(sent)) == 10 and len({text for text, _ in sent}) == 2
    assert sorted(results.requests["lap"]) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert results.requests["start_s"].max() < 1 and results.requests["late_ms"].notna().all()
    assert any("sent up to 5 times" in text for _, text in job.warnings)


def test_random_prompts_are_new_in_every_lap(bench, serve):
    server, workload = serve(), {"dataset": "random", "prompt_tokens": 8, "requests": 2, "warmup": 0}
    [job] = bench.measure(server, workload=workload | {"concurrency": 2, "duration_s": 0.3}).records
    assert len({tuple(body["prompt"]) for body in server.requests}) == job.requests > 2
    assert not any(kind == "reused prompts" for kind, _ in job.warnings)


def test_a_method_that_remembers_replies_gets_no_prompt_twice(bench, serve):
    workload = {"concurrency": 1, "duration_s": 30}
    [job] = bench.measure(serve(draft_length=3), speculation={"method": "suffix"}, workload=workload).records
    assert job.requests == 2 and any(kind == "out of prompts" for kind, _ in job.warnings)


@pytest.mark.long
def test_laps_of_a_prompt_are_one_prompt_in_an_interval(bench):
    results = bench.run(workload={"concurrency": 2, "duration_s": 0.3})
    assert results.jobs["requests"].min() > 4 and results.speedups()["prompts"][0] == 2


@pytest.mark.long
def test_a_rate_beyond_the_engine_is_named_with_what_it_can_do(bench, serve):
    workload = {"request_rate": 12, "duration_s": 3, "warmup": 0}
    [job] = bench.measure(serve(**PACE, slots=2), workload=workload).records
    assert job.keeps_up is False and job.service_rate == pytest.approx(2 / 0.34, rel=0.25)
    assert any(kind == "cannot keep up" for kind, _ in job.warnings)


@pytest.mark.long
@pytest.mark.parametrize("processes", [1, 2])
def test_a_search_finds_the_slots_and_leaves_an_overload_early(bench, serve, processes):
    workload = search(search_start=9, duration_s=1.5, client_processes=processes)
    results = bench.measure(serve(**PACE, slots=2), limits=LIMITS | {"attainment": 0.95}, workload=workload)
    [row], jobs = results.capacity().to_dict("records"), results.jobs.sort_values("probe")
    assert (row["capacity"], row["lowest_missed"], row["state"]) == (2, 3, "found") and row["probes"] == len(jobs) <= 8
    assert jobs["left_early"].iloc[0] and jobs["search_id"].nunique() == 1
    assert row["output_tokens_per_s_per_gpu"] == pytest.approx(2 * 9 / 0.34, rel=0.25)


@pytest.mark.parametrize(
    ("limit_ms", "state", "words"),
    [(5, "none", "With off, no load meets the limits, not even 1"), (5000, "ceiling", "ended at its ceiling of 4")],
)
def test_a_search_says_when_it_reaches_an_end_of_its_range(bench, serve, limit_ms, state, words):
    workload = search(search_max=4, duration_s=0.1)
    results = bench.measure(serve(ttft_ms=20), limits={"ttft_ms": limit_ms}, workload=workload)
    assert list(results.capacity()["state"]) == [state]
    assert words in " ".join(cli("report", bench.out).stdout.split())


@pytest.mark.long
def test_requests_that_an_engine_sheds_are_misses_and_do_not_fail_the_search(bench):
    bench.standin(**PACE, sheds_above=3)
    results = bench.run(baseline=False, limits=LIMITS, workload=search(search_start=4, duration_s=0.4))
    [row] = results.capacity().to_dict("records")
    assert (row["capacity"], row["bound"]) == (3, "failures") and set(results.jobs["status"]) == {"done"}


def test_a_running_servers_quota_is_no_capacity(bench, serve):
    workload = search(search_start=4, duration_s=0.4)
    [row] = bench.measure(serve(**PACE, sheds_above=3), limits=LIMITS, workload=workload).capacity().to_dict("records")
    assert (row["state"], row["bound"]) == ("quota", "quota") and math.isnan(row["capacity"])
    report = " ".join(cli("report", bench.out, "--gpu-price", "3").stdout.split())
    assert "That shows its quota, not its capacity" in report and "carries" not in report


@pytest.mark.long
def test_a_capacity_that_a_quota_has_taken_away_fails_the_gate(bench, serve):
    server, workload = serve(**PACE), search(search_start=4, search_max=4, duration_s=0.4)
    bench.measure(server, limits=LIMITS, workload=workload)
    old, server.behaviour.sheds_above = bench.out.rename("old"), 2
    bench.measure(server, limits=LIMITS, workload=workload)
    gate = cli("compare", old, bench.out)
    assert gate.returncode == 1 and "it had a capacity, and has none now" in " ".join(gate.stdout.split())


def test_users_who_only_wait_are_not_served(bench, serve):
    [mistake] = bench.mistakes(bench.cell(limits={"tpot_ms": 100}, workload=search()))
    assert "Add 'ttft_ms' or 'e2e_ms'" in mistake
    workload = {"concurrency": [2, 8], "requests": 16, "warmup": 0, "dataset": "random", "prompt_tokens": 4}
    results = bench.measure(serve(step_ms=10, accepts=[0], slots=2), limits={"tpot_ms": 100}, workload=workload)
    assert results.capacity()[["capacity", "bound"]].to_numpy().tolist() == [[2, "queue"]]


@pytest.mark.long
def test_a_search_that_lost_a_probe_is_measured_again(bench):
    bench.standin(**PACE, slots=2)
    cell = bench.cell(baseline=False, limits=LIMITS, workload=search(search_start=2, search_max=3, duration_s=0.4))
    first = specdec_bench.run(cell).jobs.sort_values("probe")["job_id"].iloc[0]
    [part] = (bench.out / "parts").glob(f"{first}*.parquet")
    part.unlink()
    assert not specdec_bench.load(bench.out).capacity()["capacity"].notna().any()
    assert specdec_bench.run(cell).capacity()["capacity"].item() >= 2 and len(bench.starts()) == 2


@pytest.mark.long
def test_an_interrupted_search_resumes_and_a_rerun_replaces_all_its_probes(bench, serve):
    server = serve(**PACE, slots=3)
    cell = bench.cell(
        engine={"url": server.url, "command": None},
        speculation=None,
        limits=LIMITS,
        workload=search(search_start=2, duration_s=0.4),
    )
    [launch] = specdec_bench.plan(cell).launches

    def interrupt(progress):
        if progress.detail.startswith("probe 2"):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        work([launch], bench.out, interrupt)
    first = specdec_bench.run(cell)
    assert sorted(first.jobs["probe"]) == list(range(1, len(first.jobs) + 1)) and set(first.jobs["attempt"]) == {0}
    assert len(first.jobs) > 2 and len(first.requests) == first.jobs["requests"].sum()
    again = specdec_bench.run(cell, rerun=True)
    assert set(again.jobs["search_id"]).isdisjoint(first.jobs["search_id"]) and again.jobs["search_id"].nunique() == 1
    assert again.jobs.set_index("probe")["concurrency"][1] == first.capacity()["highest_kept"][0]


@pytest.mark.long
def test_a_load_that_kills_the_engine_is_too_much_and_the_search_goes_on(bench):
    bench.standin(**PACE, dies_above=3)
    results = bench.run(baseline=False, limits=LIMITS, workload=search(search_start=5, duration_s=0.4))
    assert list(results.capacity()["capacity"]) == [3] and "failed" in set(results.jobs["status"])


@pytest.mark.long
def test_choices_share_what_they_found_and_the_gate_and_verify_take_capacities(bench):
    # A step takes 10 ms for each request in flight. Speculation gives 4 tokens per step, so it carries 4 times as many.
    bench.standin(step_ms=10, batch_ms=10, accepts=[3])
    bench.prompts("one", "two", "three", "four")
    cell = bench.cell(
        limits={"ttft_ms": 5000, "tpot_ms": 36, "attainment": 0.6},
        workload=search(duration_s=1.2, requests=2),
        parity=False,
    )
    report = cli("run", cell)
    results = specdec_bench.load(bench.out)
    off, drafting = results.capacity(gpu_price=3.6).to_dict("records")
    assert off["capacity"] == 3 and drafting["capacity"] == pytest.approx(14, abs=2)
    assert drafting["cost_per_million_tokens"] == pytest.approx(1000 / drafting["output_tokens_per_s_per_gpu"])
    assert results.jobs.query("draft_length == 3 and probe == 1")["concurrency"].item() == 3
    assert "TPOT 36 ms for 60% of requests, draft length 3 carries 1" in " ".join(report.stdout.split())
    [row] = results.recommend().to_dict("records")
    assert (row["objective"], row["outcome"], row["speedup"]) == ("capacity", "use", drafting["capacity_gain"])
    assert specdec_bench.compare(results, results).jobs["capacity_ratio"].eq(1).all()
    assert "mtp 3 passed at the highest concurrency" in cli("verify", cell).stdout
    for form in ("html", "markdown", "csv", "json"):
        assert "capacity" in cli("report", bench.out, "--format", form).stdout or form == "csv"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"workload": {"request_rate": "search"}}, "a search needs latency limits"),
        ({"workload": {"request_rate": "serach"}}, "a list of numbers, or 'search'"),
        ({"workload": {"concurrency": [4, "search"]}}, "a list of numbers, or 'search'"),
        ({"limits": {"attainment": 0.9}}, "'limits' names no latency"),
        ({"limits": {"ttft_ms": 500, "attainment": 99}}, "less than or equal to 1"),
        ({"limits": {"ttft": 500}}, "Did you mean 'ttft_ms'"),
        ({"workload": {"search_max": 8}}, "only for a search"),
        ({"limits": LIMITS, "workload": search(search_min=300)}, "is above 'search_max'"),
        ({"limits": LIMITS, "workload": search(search_max=2.5)}, "Give a whole number"),
        ({"workload": {"request_rate": 1000, "duration_s": 5000}}, "the limit is 1,000,000"),
    ],
)
def test_mistakes(bench, changes, words):
    [mistake] = bench.mistakes(bench.cell(**changes))
    assert words in mistake


def test_a_concurrency_search_sizes_the_engine_for_its_ceiling(bench):
    plan = specdec_bench.plan(bench.cell(limits=LIMITS, workload=search(search_max=96)))
    assert {(launch.demands.concurrency, launch.demands.batch) for launch in plan.launches} == {(96, 96)}


def test_a_probe_that_ran_out_of_prompts_proves_nothing(bench, serve):
    changes = {"speculation": {"method": "suffix"}, "limits": LIMITS, "workload": search(duration_s=30)}
    results = bench.measure(serve(draft_length=3), **changes)
    assert results.capacity().empty and "2 conversations ran out" in results.records[0].error


def test_a_further_limit_that_no_probe_kept_is_no_proof_that_none_would(bench, serve):
    server = serve(ttft_ms=20, batch_ms=10)
    results = bench.measure(
        server, limits={"ttft_ms": 5000}, workload=search(search_start=4, search_max=4, duration_s=0.1)
    )
    [row] = results.capacity({"tpot_ms_mean": 1}).to_dict("records")
    assert row["state"] == "unknown" and math.isnan(row["capacity"])


@pytest.mark.long
def test_a_further_limit_that_only_speculation_kept_is_not_held_against_it(bench):
    bench.standin(step_ms=40, accepts=[3])
    workload = search(search_start=4, search_max=4, duration_s=0.4)
    bench.run(speculation={"draft_length": 3}, parity=False, limits={"ttft_ms": 5000}, workload=workload)
    text = " ".join(cli("report", bench.out, "--limit", "tpot_ms_mean=30").stdout.split())
    assert "draft length 3 carries at least 4 concurrent requests" in text
    assert "No answer: no probe of the baseline was light enough" in text


@pytest.mark.long
def test_of_lengths_at_the_ceiling_the_one_with_most_room_wins(bench):
    bench.standin(step_ms=10, batch_ms=10, accepts=[3])
    cell = {"matrix": {"k": [1, 3]}, "speculation": {"draft_length": "{{ k }}"}, "parity": False}
    limits = {"ttft_ms": 5000, "tpot_ms": 18, "attainment": 0.5}
    results = bench.run(**cell, limits=limits, workload=search(search_max=3, duration_s=0.4))
    assert list(results.capacity()["state"]) == ["found", "ceiling", "ceiling"]
    assert results.recommend()["draft_length"][0] == 3 and "other ceilings" in notes(results)


@pytest.mark.long
def test_a_search_that_ran_out_of_probes_asks_for_more_probes_and_not_for_more_launches(bench):
    bench.standin(**PACE, slots=2)
    workload = search(search_start=1, search_max=16, search_probes=2, duration_s=0.8)
    results = bench.run(limits=LIMITS, workload=workload)
    said = " ".join(cli("report", bench.out).stdout.split())
    assert reasons(results) == ["too wide"] and "Raise 'search_probes'" in said and "more launch" not in said
    assert not any("waiting requests" in kinds for kinds in results.jobs["warning_kinds"])
