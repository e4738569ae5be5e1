"""The gate, on simulated runs."""

import pytest

import specdec_bench
from tests.simulation import Noise, changed, experiment, stored


def gate(tmp_path, old, new):
    return specdec_bench.compare(stored(tmp_path / "old", old), stored(tmp_path / "new", new))


@pytest.mark.parametrize(("launch", "speed", "repeats"), [(0.04, 1, 1), (0.01, 0.97, 1), (0.01, 0.97, 3)])
def test_noise_and_losses_within_the_threshold_pass(tmp_path, launch, speed, repeats):
    def run(speedup, seed):
        return experiment(dict.fromkeys(range(1, 20), speedup), Noise(launch=launch), seed=seed, repeats=repeats)

    found = gate(tmp_path, run(2, seed=1), run(2 * speed, seed=2))
    assert found.passed and (found.jobs["least_detectable_loss"] > 0.05).all()


def test_a_loss_beyond_the_threshold_fails(tmp_path):
    assert not gate(tmp_path, experiment({3: 2.0}), experiment({3: 1.8})).passed


def test_more_failed_requests_fail(tmp_path):
    found = gate(tmp_path, experiment({3: 2.0}), changed(experiment({3: 2.9}), 3, failed_requests=12))
    assert [fault for match in found.gate.matches for fault in match.faults] == ["drops requests"] and not found.passed
