"""Simulated experiments, whose truth is known. scripts/benchmarks/intervals.py has more scenarios."""

import pytest

from specdec_bench import load
from tests import calibration
from tests.simulation import USUAL

pytestmark = pytest.mark.timeout(900)
needs_h200 = pytest.mark.skipif(not calibration.H200.exists(), reason="needs the H200 tables")


@pytest.mark.long
def test_intervals_hold_the_truth_93_to_98_times_in_100():
    held = calibration.coverage(400, **calibration.BY_KIND["Waits for its host, 3 repeat(s)"])
    assert 0.93 <= min(held.values()) <= max(held.values()) <= 0.98, held


@pytest.mark.long
def test_eight_lengths_without_effect_seldom_yield_a_winner_and_a_real_gain_does():
    assert calibration.winners(300, 1.0, noise=USUAL) <= 0.05
    assert calibration.winners(50, 1.3, noise=USUAL) >= 0.9


@pytest.mark.parametrize(("chance", "length", "published"), calibration.LEVIATHAN)
def test_simulated_acceptance_gives_leviathans_table(chance, length, published):
    assert calibration.simulated_tokens_per_step(chance, length) == pytest.approx((published,) * 2, abs=0.01)


@pytest.mark.long
def test_the_steady_stretch_needs_no_allowance_for_the_ramp():
    held = calibration.coverage(300, **calibration.SCENARIOS["96 prompts at concurrency 32"])
    assert min(held["throughput"], held["decode"]) >= 0.92


@pytest.mark.long
@needs_h200
@pytest.mark.parametrize(("repeats", "prompts"), [(1, 24), (1, 200), (3, 24)])
def test_intervals_and_winners_hold_under_the_noise_of_real_gpus(repeats, prompts):
    scenario = {"noise": calibration.h200_noise(), "repeats": repeats, "prompts": prompts}
    assert 0.93 <= calibration.decode_coverage(500, **scenario) <= 0.98
    assert calibration.winners(150, 1.0, **scenario) <= 0.05


@needs_h200
def test_one_launch_on_an_h200_holds_what_another_machine_found():
    first, second = (
        load(calibration.H200 / name).speedups(pooled=True).query("draft_length == 3").set_index("concurrency")
        for name in ("first", "second")
    )
    second = second[~second["choice"].str.contains("per_batch_size")]
    for concurrency, found in second["decode_speedup"].items():
        assert first.loc[concurrency, "decode_speedup_low"] < found < first.loc[concurrency, "decode_speedup_high"]
    assert len(second) == 3 and 0.7 < second.loc[32, "decode_speedup_low"] < second.loc[32, "decode_speedup_high"] < 1.4
