"""Intervals that follow each launch's evidence, on real launches and on simulated machines of both kinds."""

from dataclasses import replace

import pytest

import specdec_bench
from tests.answers import notes
from tests.bench import SHARED
from tests.calibration import CLOSE, H200, gate_outcomes, winners, winners_hold
from tests.real_launches import LAUNCHES, left_out, real_sets
from tests.simulation import BUSY, KINDS, WAITING, changed, experiment, stored

needs_real = pytest.mark.skipif(not LAUNCHES.exists(), reason="needs the results of real GPUs")
both_kinds = pytest.mark.parametrize("noise", KINDS.values(), ids=KINDS)


@pytest.mark.parametrize(
    ("evidence", "least", "most"),
    [
        ({}, 1.02, 1.05),
        ({"gpu_utilization": 0.5}, 1.3, 1.5),
        ({"stretch_deviation": 0.07}, 1.07, 1.09),
        ({"stretch_deviation": 0.07, "gpu_utilization": None}, 1.18, 1.25),
        ({"throttled_share": 1.0}, 1.05, 1.08),
        ({"gpu_utilization": None}, 1.1, 1.15),
        ({"gpu_utilization": None, "stretch_deviation": None}, 1.3, 1.4),
    ],
    ids=["busy", "waits for its host", "unsteady", "unsteady at a URL", "throttled", "no GPU figures", "no evidence"],
)
def test_one_launchs_evidence_sets_its_interval(tmp_path, evidence, least, most):
    tables = changed(experiment({3: 2.0}, BUSY, repeats=1), 3, **evidence)
    [row] = specdec_bench.load(stored(tmp_path, tables)).speedups().itertuples()
    assert least < row.decode_speedup_high / row.decode_speedup < most


def test_repeats_that_scatter_overrule_calm_evidence(tmp_path):
    [row] = (
        specdec_bench.load(stored(tmp_path, experiment({3: 2.0}, replace(BUSY, launch=0.2), repeats=4)))
        .speedups(pooled=True)
        .itertuples()
    )
    assert row.decode_speedup_low < 2 < row.decode_speedup_high and row.decode_speedup_high > 1.1 * row.decode_speedup


@pytest.mark.parametrize(("noise", "is_named"), [(BUSY, False), (WAITING, True)])
def test_a_host_that_is_the_limit_is_named(tmp_path, noise, is_named):
    results = specdec_bench.load(stored(tmp_path, experiment({3: 1.03}, replace(noise, launch=0), repeats=1)))
    assert ("waits for host" in notes(results)) == is_named


@needs_real
def test_one_launch_on_a_busy_h100_is_narrow_and_holds_two_other_machines():
    results = specdec_bench.load(SHARED / "h100/grid")
    table = results.speedups().set_index(["draft_length", "concurrency"])
    for load, others in {1: (2.19, 2.20), 8: (2.13, 2.14)}.items():
        low, value, high = table.loc[(3, load), ["decode_speedup_low", "decode_speedup", "decode_speedup_high"]]
        assert 0.92 * value < low < min(others) and max(others) < high < 1.08 * value
    assert not any("mtp 1" in ties or "eagle3 1" in ties for ties in results.recommend()["ties"])


@needs_real
def test_old_results_without_evidence_stay_wide_enough_for_another_machine():
    first, second = (specdec_bench.load(H200 / name).speedups() for name in ("first", "second"))
    both = first.merge(second, on=["name", "concurrency"], suffixes=("", "_second"))
    assert (
        len(both)
        and both["decode_speedup_second"].between(both["decode_speedup_low"], both["decode_speedup_high"]).all()
    )


@needs_real
def test_each_set_of_real_launches_is_covered_by_the_constants_of_the_others():
    for name in (sets := real_sets()):
        _, held, count = left_out(name, sets)
        assert held >= 0.9 * count


@pytest.mark.long
@both_kinds
def test_winners_are_real_and_their_intervals_hold(noise):
    assert winners_hold(150, CLOSE, noise=noise, repeats=1) >= 0.93
    assert winners(150, 1.0, noise=noise, repeats=1) <= 0.05


@pytest.mark.long
@both_kinds
def test_an_unchanged_run_passes_the_gate(noise):
    assert gate_outcomes(100, 0, noise=noise, repeats=1)["passed"] >= 95


@pytest.mark.parametrize(("noise", "loss"), [(BUSY, 0.1), (WAITING, 0.35)])
def test_one_repeat_finds_a_loss_that_every_speculative_job_shares(noise, loss):
    assert gate_outcomes(3, loss, noise=noise, repeats=1) == {"failed": 3}
