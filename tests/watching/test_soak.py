"""Jobs that send the same prompts for a long time."""

import json

import numpy as np
import pandas as pd
import pytest

import specdec_bench
from tests import answers
from tests.bench import cli
from tests.simulation import experiment, stored

PROMPTS, TOKENS, DURATION_S = 12, 121, 600


def soaked(folder, pace, cost=lambda share: 2.0, counts="request", prompts=PROMPTS, seed=0, luck=0.01):
    """A baseline's step takes 10 ms. Both functions take the share of the job that has passed."""
    random, (jobs, _) = np.random.default_rng(seed), experiment({3: 1.0}, repeats=1)
    ease, rows = random.lognormal(0, 0.2, prompts), []
    for job in jobs.itertuples():
        now_s = 0.0
        while now_s < DURATION_S:
            lap, prompt = divmod(sum(1 for row in rows if row["job_id"] == job.job_id), prompts)
            share, steps, step_ms = now_s / DURATION_S, TOKENS - 1, 10.0
            if job.draft_length:
                steps = round(steps / pace(share) / ease[prompt] * random.lognormal(0, luck))
                step_ms *= cost(share)
            row = {"job_id": job.job_id, "prompt_id": str(prompt), "lap": lap, "start_s": now_s, "chunks": steps + 1}
            row |= {"ttft_ms": 50.0, "e2e_ms": 50 + steps * step_ms}
            is_counted = job.draft_length and counts == "request"
            rows.append(row | ({"verify_steps": steps, "accepted_tokens": TOKENS - 1 - steps} if is_counted else {}))
            now_s += row["e2e_ms"] / 1000
    requests = pd.DataFrame(rows).assign(attempt=0, turn=0, status="done", category="c", output_tokens=TOKENS)
    settings = [json.loads(text) for text in jobs["settings"]]
    jobs["settings"] = [json.dumps(s | {"workload": s["workload"] | {"duration_s": DURATION_S}}) for s in settings]
    jobs["tokens_per_step"] = jobs["job_id"].map((TOKENS - 1) / (requests.groupby("job_id")["chunks"].mean() - 1))
    jobs = jobs.assign(acceptance_source=[None, counts], gpu_utilization=1.0, stretch_deviation=0.002)
    return specdec_bench.load(stored(folder, (jobs, requests)))


@pytest.mark.parametrize("counts", ["request", "server"])
def test_a_setting_that_gains_on_average_but_ends_slower_than_off_cannot_win(tmp_path, counts):
    results = soaked(tmp_path, lambda share: 3.6 if share < 0.55 else 1.5, counts=counts)
    assert results.speedups()["decode_speedup_low"].item() > 1.1
    assert results.recommend()["outcome"].item() == "off" and answers.disqualified(results)[3].kind == "ends slower"
    assert results.explain()["cause_kinds"].item() == ["decay"]
    own = results.over_time().query("draft_length == 3")
    assert own["tokens_per_step"].iloc[-1] / own["tokens_per_step"].iloc[0] == pytest.approx(1.5 / 3.6, rel=0.1)
    assert list(own["tpot_ms"] * own["tokens_per_step"]) == pytest.approx([20] * 24)
    assert list(own["requests_running"]) == pytest.approx([1] * 24)
    said = " ".join(cli("report", tmp_path).stdout.split())
    assert "ends slower than the baseline" in said and "acceptance decays: the same 12 prompts" in said
    assert "Try another version" in said and "prefix cache" not in said  # It is off already.


@pytest.mark.long
def test_a_decay_that_still_gains_is_a_doubt_with_its_chart(tmp_path):
    results = soaked(tmp_path, lambda share: 3.6 - 0.9 * share)
    assert results.recommend()["outcome"].item() == "use"
    assert answers.notes(results)["decays"].values["decay"].ratio.value == pytest.approx(2.77 / 3.55, abs=0.02)
    assert "tokens per step over time" in cli("report", tmp_path, "--format", "html").stdout


def test_steps_that_grow_costlier_bar_it_too_and_are_no_decay_of_acceptance(tmp_path):
    results = soaked(tmp_path, lambda share: 3.0, lambda share: 1.5 if share < 0.5 else 4.0)
    assert answers.disqualified(results)[3].kind == "ends slower" and results.explain()["cause_kinds"].item() == []


def test_harder_prompts_later_in_the_job_are_no_decay(tmp_path):
    results = soaked(tmp_path, lambda share: 3.6 if share < 0.55 else 1.5, prompts=1000)
    assert not answers.disqualified(results) and results.explain()["cause_kinds"].item() == []


@pytest.mark.long
def test_noisy_steady_soaks_show_no_decay_and_one_of_a_tenth_is_found(tmp_path):
    def causes(pace, seeds):
        return sum("decay" in soaked(tmp_path, pace, seed=n, luck=0.1).explain()["cause_kinds"].item() for n in seeds)

    assert causes(lambda share: 3.0, range(20)) == 0
    assert causes(lambda share: 3.0 if share < 0.5 else 2.7, range(20)) >= 19


@pytest.mark.parametrize("warm", [False, True])
def test_laps_find_their_prompts_in_the_cache_only_if_it_is_kept_warm(bench, serve, warm):
    bench.prompts("one two three", "four five six", "seven eight nine")
    server = serve(draft_length=3, caches=True, step_ms=2)
    workload = {"duration_s": 0.25, "warm_cache": warm}
    results = bench.measure(server, engine={"prefix_cache": True}, workload=workload)
    later = results.requests.query("lap > 0")
    assert len(later) and set(later["cached_tokens"]) == {2 if warm else 0}
    assert list(results.over_time()["tokens_per_step"].round(6).unique()) == [2]
    assert list(results.jobs["warning_kinds"][0]).count("reused prompts") == (not warm)
    assert "cold cache" not in results.jobs["warning_kinds"][0]
    said = " ".join(cli("report", bench.out).stdout.split())
    assert ("No decay: with mtp 3, tokens per step went from 2.00 to 2.00" in said) == warm


def test_a_warm_cache_without_hits_is_a_warning(bench, serve):
    bench.prompts("one", "two")  # These are too short to be cached.
    workload = {"duration_s": 0.1, "warm_cache": True}
    results = bench.measure(serve(draft_length=3, caches=True), engine={"prefix_cache": True}, workload=workload)
    assert "cold cache" in results.jobs["warning_kinds"][0]


@pytest.mark.parametrize(
    ("late", "luck", "words"),
    [(3.0, 0.01, "No decay: "), (2.5, 0.01, "Acceptance decays: "), (3.0, 0.8, "neither proven nor ruled out: ")],
)
def test_the_summary_says_whether_acceptance_decayed(tmp_path, late, luck, words):
    soaked(tmp_path, lambda share: 3.0 if share < 0.5 else late, luck=luck)
    assert words in " ".join(cli("report", tmp_path).stdout.split())


def test_hit_rates_that_are_three_points_apart_get_no_advice(tmp_path):
    jobs, requests = experiment({3: 1.5})
    jobs["cache_hit_rate"] = np.where(jobs["draft_length"], 0, 0.03)
    assert "hit rate" not in " ".join(cli("report", stored(tmp_path, (jobs, requests))).stdout.split())


def test_a_warm_cache_needs_a_cache_and_laps(bench):
    assert "prefix_cache: true" in bench.mistakes(bench.cell(workload={"warm_cache": True, "duration_s": 5}))[0]
    cell = bench.cell(engine={"prefix_cache": True}, workload={"warm_cache": True})
    assert "Add 'duration_s'" in bench.mistakes(cell)[0]
