"""The verdict, the ranking and the charts rest on one comparison."""

import pytest

import specdec_bench
from specdec_bench.reports.render.html.charts import _over_loads
from tests.simulation import experiment, joined, stored


@pytest.fixture
def drifted(tmp_path):
    """The machine is twice as fast in the second round, in which only ngram 4 runs, at 0.86 times its baseline."""
    jobs, requests = joined(
        experiment({2: 1.5}, method="draft_model", repeats=10), experiment({4: 0.86}, method="ngram", repeats=20)
    )
    jobs = jobs[(jobs["method"] != "ngram") | (jobs["repeat"] >= 10)]
    later = jobs["repeat"] >= 10
    jobs = jobs.assign(output_tokens_per_s=jobs["output_tokens_per_s"] * (1 + later))
    faster = 1 + requests["job_id"].isin(jobs.loc[later, "job_id"])
    requests = requests.assign(**{name: requests[name] / faster for name in ("ttft_ms", "e2e_ms")})
    return specdec_bench.load(stored(tmp_path, (jobs, requests)))


@pytest.mark.parametrize("objective", ["per_user", "throughput"])
def test_under_drift_the_ranking_leads_with_the_verdicts_winner(drifted, objective):
    [verdict], ranking = drifted.recommend(objective).to_dict("records"), drifted.ranking(objective)
    assert verdict["choice"] == "draft_model 2" and list(ranking["choice"]) == ["draft_model 2", "off"]
    assert (
        ranking["ratio_to_leader"][1]
        == pytest.approx(1 / verdict["speedup"])
        == ranking["score"][1] / ranking["score"][0]
    )
    assert ranking["ratio_to_leader_high"][1] == pytest.approx(1 / verdict["speedup_low"])


def test_under_drift_the_charts_show_the_speed_ups_of_the_tables(drifted):
    study = drifted.study
    off, *drafting = (_over_loads(study, [choice])[0][0] for choice in study.experiments[0].choices)
    assert [speed / off for speed in drafting] == pytest.approx([1.5, 0.86], rel=0.01)


def test_a_shorter_draft_that_wins_within_one_percent_leads_the_ranking_too(tmp_path):
    results = specdec_bench.load(stored(tmp_path, joined(experiment({2: 1.99}), experiment({5: 2.0}, method="eagle3"))))
    ranking = results.ranking()
    assert results.recommend()["choice"][0] == ranking["choice"][0] == "mtp 2" and ranking["ratio_to_leader"][1] > 1


def test_a_setting_whose_baseline_ran_again_on_a_faster_machine_gains_no_rank(tmp_path):
    """Both settings are as fast. One's baseline then runs again, beside a further length, at twice the speed."""
    jobs, requests = experiment({2: 1.5, 4: 1.2}, repeats=1)
    old, later = jobs["draft_length"] == 0, jobs["draft_length"] == 4
    first = jobs[old].assign(job_id=jobs["job_id"][old] + ".0", earlier_baseline=True, duration_s=1.0)
    jobs.loc[jobs["draft_length"] == 2, "baseline_id"] = first["job_id"].item()
    kept = requests[requests["job_id"].isin(jobs["job_id"][old])].assign(job_id=first["job_id"].item())
    faster = 1 + requests["job_id"].isin(jobs["job_id"][old | later])
    requests = requests.assign(**{name: requests[name] / faster for name in ("ttft_ms", "e2e_ms")})
    other, its = experiment({2: 1.5}, repeats=1, device="H200")
    other = other.assign(job_id="o" + other["job_id"], baseline_id="o" + other["baseline_id"])
    tables = joined((jobs, requests), (first, kept), (other, its.assign(job_id="o" + its["job_id"])))
    [_, second] = specdec_bench.load(stored(tmp_path, tables)).ranking().itertuples()
    assert second.ratio_to_leader == pytest.approx(1, abs=0.02) and second.ratio_to_leader_high > 1.8


def test_a_faster_side_that_reaches_longer_prompts_does_not_seem_to_wait_longer(tmp_path):
    jobs, requests = experiment({3: 2.0}, repeats=1)
    jobs["settings"] = jobs["settings"].str.replace('"concurrency": 1', '"concurrency": 1, "duration_s": 5')
    further = requests["prompt_id"].astype(int) >= 12
    requests = requests.assign(**{name: requests[name] + 900 * further for name in ("ttft_ms", "e2e_ms")})
    tables = jobs, requests[~further | requests["job_id"].str.contains("mtp")]
    assert specdec_bench.load(stored(tmp_path, tables)).speedups()["ttft_speedup"].item() == pytest.approx(1, abs=0.02)
