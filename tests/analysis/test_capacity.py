"""Capacities, limits and rankings from simulated servers."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import specdec_bench
from specdec_bench.capacity.estimate import LoadResult, read_capacity
from specdec_bench.capacity.load_search import LoadSearch
from tests.answers import disqualified, notes, reasons
from tests.bench import ROOT, cli
from tests.queues import SATURATING, alarms
from tests.simulation import QUIET, changed, experiment, joined, stored


def one_at_a_time(rate, service_s, tpot_ms, seed, count=40):
    """Request columns of a server that takes `service_s` for each request of 11 tokens, mostly before the first."""
    starts_s, free_s, ends_s = np.cumsum(np.random.default_rng(seed).exponential(1 / rate, count)), 0, []
    for start_s in starts_s:
        ends_s.append(free_s := max(free_s, start_s) + service_s)
    e2e_ms = (ends_s - starts_s) * 1000
    return {"start_s": starts_s, "ttft_ms": e2e_ms - 10 * tpot_ms, "e2e_ms": e2e_ms, "output_tokens": 11}


def at_rate(rate, servers, seed=0, count=40, **settings):
    """`servers` maps a draft length to its service time and TPOT."""
    jobs, requests = experiment(dict.fromkeys(set(servers) - {0}, 1), repeats=1, prompts=count, concurrency=1)
    for job in jobs.itertuples():
        for column, values in one_at_a_time(rate, *servers[job.draft_length], seed, count).items():
            requests.loc[requests["job_id"] == job.job_id, column] = values
    texts = [json.loads(text) | {"workload": {"name": "chat"}} | settings for text in jobs["settings"]]
    ids = {column: jobs[column] + f"-{rate}" for column in ("job_id", "baseline_id")}
    jobs = jobs.assign(concurrency=None, request_rate=float(rate), settings=list(map(json.dumps, texts)), **ids)
    return jobs, requests.assign(job_id=requests["job_id"] + f"-{rate}")


@pytest.mark.parametrize("seed", range(8))
def test_a_choice_that_cannot_keep_up_cannot_win(tmp_path, seed):
    tables = at_rate(3.5, {0: (1 / 4.2, 15), 3: (1 / 2.9, 5)}, seed)
    results = specdec_bench.load(stored(tmp_path, tables))
    assert reasons(results) == ["all disqualified"] and disqualified(results)[3].kind == "overloaded"


@pytest.mark.parametrize("name", SATURATING)
def test_overload_shows_before_the_backlog_is_long_and_lighter_loads_raise_no_alarm(name):
    server, most = SATURATING[name]
    assert alarms(server, 1.3 * most, 600, 20) >= 0.9
    assert [alarms(server, share * most, 150, 20) for share in (0.03, 0.3, 0.6)] == [0, 0, 0]


def test_a_limit_is_on_the_requests_of_all_launches(tmp_path):
    jobs, requests = experiment({3: 2.0}, prompts=100, ttft_ms=200)
    slow = requests["job_id"].str.endswith("mtp3-2")
    requests.loc[slow, ["ttft_ms", "e2e_ms"]] += 800
    jobs.loc[jobs["job_id"].str.endswith("mtp3-2"), "ttft_ms_p99"] += 800
    results = specdec_bench.load(stored(tmp_path, (jobs, requests)))
    assert [results.recommend(limits={name: 500})["outcome"][0] for name in ("ttft_ms_p99", "ttft_ms_p50")] == [
        "off",
        "use",
    ]


@pytest.mark.parametrize("in_cell", [True, False])
def test_a_list_of_loads_gives_a_bracket(tmp_path, in_cell):
    own, given = ({"limits": {"ttft_ms": 1000, "attainment": 0.9}}, None) if in_cell else ({}, {"ttft_ms_p90": 1000})
    tables = joined(
        *(at_rate(rate, {0: (1 / 14, 3), 3: (1 / 36, 1)}, count=600, **own) for rate in (5, 10, 20, 30, 50))
    )
    results = specdec_bench.load(stored(tmp_path, tables))
    off, drafting = results.capacity(given).to_dict("records")
    assert (off["capacity"], drafting["capacity"], drafting["capacity_gain"]) == pytest.approx((10, 30, 3))
    assert off["capacity_low"] < 10 and off["capacity_high"] > 20 and drafting["capacity_gain_low"] < 30 / 20
    assert len(results.recommend(limits=given)) == 5 and len(results.recommend("capacity", given)) == 1
    report = cli("report", tmp_path, *([] if in_cell else ["--limit", "ttft_ms_p90=1000"])).stdout
    assert "draft length 3 carries at least 30 requests/s: 3.00×" in " ".join(report.split())


def test_one_unlucky_probe_does_not_decide():
    results = [LoadResult(load, kept, 0.8 if kept else 1.5, 1000) for load, kept in
               [(10, False), (9.5, True), (10.6, True), (13, True), (14, False), (15, False)]]  # fmt: skip
    assert 13 <= read_capacity(results, False).value <= 14


@pytest.mark.parametrize(("is_concurrency", "start", "truth"), [(True, 5, 8), (False, 10, 16)])
def test_a_search_goes_on_when_a_heavier_load_contradicts_a_miss(is_concurrency, start, truth):
    search, results = LoadSearch(is_concurrency, 1, 100, start, 14, "same"), []
    while load := search.next_load(results):
        kept = bool(results) and load <= truth
        results.append(LoadResult(load, kept, load / truth if results else 1.2, 1000))
    assert read_capacity(results, is_concurrency).value == pytest.approx(truth, rel=0.06)


def test_the_interval_reaches_a_heavier_load_that_kept_the_limits_when_the_probes_ran_out():
    found = read_capacity([LoadResult(load, load != 5, 1.2 if load == 5 else 0.5, 100) for load in (5, 3, 4, 6)], True)
    assert (found.value, found.value * np.exp(found.above)) == pytest.approx((4, 6))


def test_the_ranking_tells_settings_apart_whose_speed_ups_are_the_same(tmp_path):
    def engine(name, slowness, gpus):
        jobs, requests = experiment({1: 1.3, 3: 1.5}, replace(QUIET, launch=0.01), engine=name, concurrency=4)
        settings = [json.dumps(json.loads(text) | {"gpus": gpus}) for text in jobs["settings"]]
        ids = {column: name + jobs[column] for column in ("job_id", "baseline_id")}
        jobs = jobs.assign(settings=settings, output_tokens_per_s=jobs["output_tokens_per_s"] / slowness, **ids)
        times = {column: requests[column] * slowness for column in ("ttft_ms", "e2e_ms")}
        return changed((jobs, requests.assign(job_id=name + requests["job_id"], **times)), 3, matrix='{"k": 3}')

    results = specdec_bench.load(stored(tmp_path, joined(engine("vllm", 2.2, 1), engine("sglang", 1, 4))))
    by_user, by_gpu = results.ranking(), results.ranking("throughput", gpu_price=2)
    assert list(by_user["engine"]) == ["sglang", "vllm"] and list(by_user["k"]) == list(by_user["draft_length"]) == [
        3,
        3,
    ]
    leader, second = by_user.to_dict("records")
    assert second["ratio_to_leader_low"] < 1 / 2.2 < second["ratio_to_leader_high"] < 0.5
    assert leader["tokens_per_s_per_user_low"] < 1.5 * 50 < leader["tokens_per_s_per_user_high"] < 80
    assert list(by_gpu["engine"]) == ["vllm", "sglang"] and by_gpu["ratio_to_leader"][1] == pytest.approx(
        2.2 / 4, rel=0.03
    )
    assert by_gpu["cost_per_million_tokens"][0] == pytest.approx(2e6 / 3600 / by_gpu["output_tokens_per_s"][0])
    assert "Ranking by speed per user" in cli("report", tmp_path).stdout
    assert "at the best draft lengths" in cli("report", tmp_path, "--format", "html").stdout


def on_the_h200(tmp_path, **settings):
    """A real search, whose two sides had a calm light probe and unsteady ones near the edge."""
    shutil.copytree(ROOT / "results/h200/llama-capacity", tmp_path, dirs_exist_ok=True)
    jobs = pq.read_table(tmp_path / "jobs.parquet")
    texts = [json.dumps(json.loads(text) | settings) for text in jobs["settings"].to_pylist()]
    pq.write_table(jobs.set_column(jobs.column_names.index("settings"), "settings", [texts]), tmp_path / "jobs.parquet")
    return tmp_path


def test_swings_near_the_edge_are_not_taken_for_an_unsteady_machine(tmp_path):
    [answer] = specdec_bench.load(on_the_h200(tmp_path)).recommend().to_dict("records")
    assert answer["outcome"] == "use"


def test_a_second_real_search_proves_the_gain_and_each_holds_the_others():
    first, second = (
        specdec_bench.load(ROOT / f"results/h200/llama-capacity{name}").recommend().iloc[0] for name in ("", "-second")
    )
    assert second["outcome"] == "use" and 1 < second["speedup_low"] < first["speedup"] < second["speedup_high"]
    assert first["speedup_low"] < second["speedup"] < first["speedup_high"]


def test_the_headline_is_the_whole_engines_capacity_with_its_gpus_and_its_interval(tmp_path):
    said = " ".join(cli("report", on_the_h200(tmp_path, gpus=4)).stdout.split())
    assert re.search(r"carries 4\d\.\d \[[\d.]+, [\d.]+\] requests/s on 4 GPUs", said)


def test_a_limit_that_every_choice_meets_at_every_load_gives_no_capacity_in_the_summary(tmp_path):
    stored(tmp_path, joined(*(at_rate(rate, {0: (1 / 14, 3), 3: (1 / 36, 1)}) for rate in (1, 2))))
    summary, details = (cli("report", tmp_path, "--limit", "ttft_ms_p99=5000", *more) for more in ([], ["--details"]))
    assert "carries" not in summary.stdout and "carries at least 2" in " ".join(details.stdout.split())
    assert "[0.00, ∞]" not in details.stdout


def test_the_summary_has_the_capacity_of_speculation_when_the_baseline_carries_more(tmp_path):
    tables = joined(*(at_rate(rate, {0: (1 / 36, 1), 3: (1 / 14, 3)}, count=600) for rate in (5, 10, 20, 30, 50)))
    said = " ".join(cli("report", stored(tmp_path, tables), "--limit", "ttft_ms_p90=1000").stdout.split())
    assert "without speculation carries at least 30" in said and re.search(r"mtp 3 10 \[.*?\] 0\.33×", said)


def test_a_rate_that_nothing_keeps_up_with_is_not_repeated_for_each_choice(tmp_path):
    results = specdec_bench.load(stored(tmp_path, at_rate(9, {0: (1 / 4, 15), 3: (1 / 3, 5)})))
    assert reasons(results) == ["overloaded"] and "cannot win" not in notes(results)
