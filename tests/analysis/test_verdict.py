import math
from statistics import NormalDist

import pandas as pd
import pytest

import specdec_bench
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from tests.answers import lengths_in, loads, notes, reasons
from tests.bench import cli
from tests.simulation import Noise, changed, experiment, joined, stored


@pytest.fixture
def recommend(tmp_path):
    return lambda tables, *goal: specdec_bench.load(stored(tmp_path, tables)).recommend(*goal).to_dict("records")


def test_the_shortest_within_one_percent_wins_with_its_setting(recommend):
    [row] = recommend(experiment({1: 1.4, 3: 1.99, 5: 2.0, 7: 1.9}, Noise(launch=0.002)))
    assert (row["draft_length"], row["at_edge"], row["covers_launches"]) == (3, False, True)
    assert row["speedup"] == pytest.approx(1.99, rel=0.01) and row["outcome"] == "use" and "mtp 1" not in row["ties"]
    assert row["setting"] == """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'"""


@pytest.mark.parametrize(
    ("tables", "outcome", "length", "reason"),
    [
        (experiment({3: 0.9}), "off", 0, "no gain"),
        (experiment({3: 1.02}, Noise(launch=0.1)), "undecided", 0, "too wide"),
        (experiment({3: 2.0}, repeats=1), "use", 3, "gain"),
        (experiment({3: 1.1}, repeats=1), "undecided", 0, "too wide"),
        (experiment({}), "no answer", None, "no rival"),
        (changed(experiment({3: 2.0}), 3, status="pending"), "no answer", None, "lacking"),
        (changed(experiment({1: 0.8, 3: 2.0}), 3, status="failed"), "no answer", None, "lacking"),
        (changed(experiment({3: 2.9}), 3, failed_requests=12), "no answer", None, "lacking"),
        (changed(experiment({3: 2.0}), 3, parity="fail"), "off", 0, "all disqualified"),
        (changed(experiment({1: 1.3, 3: 2.0}), 3, status="failed"), "use", 1, "gain"),
        (experiment({3: 1.5}, Noise(launch=3), repeats=2, seed=3), "undecided", 0, "too wide"),
        (experiment({3: 1.5}, repeats=1, prompts=1), "no answer", None, "no interval"),
    ],
)
def test_the_four_outcomes(recommend, tmp_path, tables, outcome, length, reason):
    [row] = recommend(tables)
    assert (row["outcome"], row["draft_length"] if length is not None else None) == (outcome, length)
    assert reasons(specdec_bench.load(tmp_path)) == [reason]
    assert pd.isna(row["draft_length"]) == pd.isna(row["speedup"]) == (length is None)


def test_a_length_with_one_launch_borrows_the_variation_of_its_family(tmp_path):
    jobs, requests = experiment({1: 1.1, 2: 1.1, 3: 1.1}, Noise(launch=0.01))
    tables = jobs[(jobs["draft_length"] != 3) | (jobs["repeat"] == 0)], requests
    row = specdec_bench.load(stored(tmp_path, tables)).speedups(pooled=True).iloc[-1]
    assert (row["repeats"], row["launch_variation"]) == (1, "learned") and 1 < row["decode_speedup_low"] < 1.1


def test_calm_repeats_of_one_method_say_nothing_of_another(tmp_path):
    tables = joined(experiment({2: 1.0}, method="ngram"), experiment({3: 1.1}, repeats=1))
    [row] = specdec_bench.load(stored(tmp_path, tables)).recommend().to_dict("records")
    assert row["outcome"] == "undecided" and pd.isna(row["speedup_low"])


def test_a_slow_spell_widens_the_interval_of_one_launch(recommend):
    jobs, requests = experiment({3: 2.0}, repeats=1, prompts=200)
    spell = requests["job_id"].str.contains("mtp") & (requests["prompt_id"].astype(int) < 60)
    [calm], [slow] = (recommend((jobs, requests.assign(e2e_ms=requests["e2e_ms"] * (1 + n * spell)))) for n in (0, 3))
    assert calm["outcome"] == "use" and slow["outcome"] == "undecided"


@pytest.mark.parametrize(
    ("fault", "kind", "values"),
    [
        ({"status": "failed"}, "failed", (1, 3)),
        ({"parity": "fail"}, "parity", ()),
        ({"failed_requests": 18}, "drops requests", (6, 24)),
    ],
)
def test_a_failed_or_lossy_job_cannot_win(recommend, tmp_path, fault, kind, values):
    [row] = recommend(changed(experiment({1: 1.3, 3: 2.0}), 3, repeat=1, **fault))
    found = notes(specdec_bench.load(tmp_path))
    why = found["cannot win"].values["why"]
    assert (row["draft_length"], lengths_in(found["cannot win"]), why.kind, why.values) == (1, [3], kind, values)
    assert ("lacking" in found) == (kind != "parity")


def test_the_edge_and_slower_whole_requests_are_flagged(recommend):
    [row] = recommend(experiment({1: 1.2, 3: 1.5}, ttft_ms=5000))
    assert row["at_edge"] and row["slower_end_to_end"]


def test_the_objective_and_a_limit_change_the_answer(recommend):
    tables = experiment({3: 1.5}, ttft_ms=5000)
    goals = [("per_user",), ("throughput",), ("energy",), ("per_user", {"ttft_ms_p99": 500})]
    assert [recommend(tables, *goal)[0]["draft_length"] for goal in goals] == [3, 0, 0, 0]
    with pytest.raises(specdec_bench.BadInput, match="Did you mean 'throughput'"):
        recommend(tables, "thruput")


def test_winners_by_load_give_a_compromise_and_no_schedule_to_paste(recommend, tmp_path):
    truths = {1: {2: 1.5, 5: 2.0}, 8: {2: 1.5, 5: 1.2}, 24: {2: 0.9, 5: 0.7}}
    rows = recommend(joined(*(experiment(truth, concurrency=load) for load, truth in truths.items())))
    assert [row["draft_length"] for row in rows] == [5, 2, 0]
    assert rows[0]["schedule"] == [[1, 1, 5], [2, 8, 2], [9, 24, 0]] and rows[0]["schedule_setting"] is None
    best = loads(specdec_bench.load(tmp_path))[0].deployment.compromise
    assert (best.choice.draft_length, best.worst_loss) == pytest.approx((2, 0.25), abs=0.01)


def test_folders_combine_but_other_gpus_are_never_pooled(tmp_path):
    first = stored(tmp_path / "a", experiment({3: 1.5}))
    other = stored(tmp_path / "b", experiment({3: 2.5}, device="B200"))
    table = specdec_bench.load(first, other, stored(tmp_path / "copy", experiment({3: 1.5}))).recommend()
    assert list(table["speedup"]) == pytest.approx([1.5, 2.5], rel=0.02) and list(table["repeats"]) == [3, 3]
    assert table["experiment"].str.contains("device=").all()


def test_a_load_whose_fingerprint_knows_more_stays_in_its_sweep(tmp_path):
    light, heavy = experiment({3: 1.5}), experiment({3: 1.5}, concurrency=8, version=None)
    assert len(specdec_bench.load(stored(tmp_path, joined(light, heavy))).study.sweeps) == 1


def test_an_undecided_answer_says_what_it_could_lose_and_what_would_settle_it(tmp_path):
    def answer(repeats, folder):
        tables = experiment({3: 1.1}, Noise(launch=0.1), repeats=repeats, seed=1)
        return specdec_bench.load(stored(tmp_path / folder, tables)).recommend().iloc[0]

    first = answer(3, "first")
    high = specdec_bench.load(tmp_path / "first").speedups(pooled=True)["decode_speedup_high"].max()
    assert first["outcome"] == "undecided" and first["most_lost"] == pytest.approx(1 - 1 / high)
    words = " ".join(cli("report", tmp_path / "first").stdout.split())
    assert f"loses at most {first['most_lost']:.0%}" in words
    assert f"About {first['launches_to_settle']:.0f} more launches" in words
    assert answer(3 + int(first["launches_to_settle"]) // 2, "more")["outcome"] == "use"


def test_a_clear_winner_does_not_carry_a_doubtful_second_through_the_test():
    """By Benjamini and Hochberg, the second of eight needs p < 2 / 8 × 2.5%."""

    def with_p(p):
        return Estimate(math.exp(-NormalDist().inv_cdf(p) * 0.1), 0.1, math.inf)

    assert decide.proven_above([with_p(p) for p in (1e-6, 0.023, *[0.5] * 6)]) == [True] + [False] * 7
    assert decide.proven_above([with_p(p) for p in (1e-6, 0.006, *[0.5] * 6)]) == [True] * 2 + [False] * 6


def test_every_lap_of_a_timed_job_counts(tmp_path):
    """The baseline gets through its prompts once. The faster job begins again, and has lost its gain by then."""
    jobs, requests = experiment({3: 2.0}, Noise(), repeats=1)
    first = requests[requests["job_id"].str.contains("mtp")]
    second = first.assign(lap=1, e2e_ms=2 * first["e2e_ms"] - first["ttft_ms"], start_s=first["start_s"] + 100)
    both = pd.concat([requests.assign(lap=0), second], ignore_index=True)
    [row] = specdec_bench.load(stored(tmp_path, (jobs, both))).speedups().to_dict("records")
    assert row["decode_speedup"] == pytest.approx(2 / (0.5 + 1), rel=0.001)
