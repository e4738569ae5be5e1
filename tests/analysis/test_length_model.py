"""The model of draft lengths."""

import numpy as np
import pytest

from specdec_bench.analysis.stats.length_model import LengthMeasurement, LengthSeries, length_posteriors
from specdec_bench.analysis.stats.noise import Repeats


def geometric(length, cost):
    """Each draft token is accepted with a chance of 0.8."""
    shares = tuple(0.8 ** np.arange(1, length + 1))
    return LengthMeasurement((1 + sum(shares)) / cost, 1 + sum(shares), shares)


def test_the_curve_between_measured_lengths_is_predicted():
    [posterior] = length_posteriors([LengthSeries({k: geometric(k, 1.05 + 0.1 * k) for k in (3, 12)}, untried=[6])])
    assert np.median(posterior.speedups[6]) == pytest.approx((1 - 0.8**7) / 0.2 / 1.65, rel=0.02)
    assert not posterior.contradiction


@pytest.mark.parametrize(
    ("measurements", "why"),
    [
        ({4: LengthMeasurement(2.0, 2.5, (0.6, 0.4, 0.3, 0.2)), 12: geometric(12, 2)}, "acceptance"),
        ({k: geometric(k, 1 + 0.02 * k + 0.6 * (k > 5)) for k in (2, 5, 6, 9, 12)}, "step cost"),
        ({12: LengthMeasurement(2.0, 3.0, ())}, "no positions"),
    ],
)
def test_a_contradiction_is_named_and_untried_lengths_stay_open(measurements, why):
    [posterior] = length_posteriors([LengthSeries(measurements, untried=[7], repeats=Repeats(1.2, 4))])
    assert posterior.contradiction == why and np.log(posterior.speedups[7]).std() > 0.02


@pytest.mark.parametrize(("more", "why"), [(1, None), (20, "acceptance")])
def test_chance_in_few_steps_does_not_contradict_the_model(more, why):
    """Seen on an H100, where both lengths had the same imposed acceptance. Length 4 misses its prediction by 7%."""
    measurements = {
        4: LengthMeasurement(2.36, 3.342, (0.83, 0.65, 0.52, 0.4), verify_steps=228 * more),
        7: LengthMeasurement(2.1, 3.561, (0.81, 0.58, 0.43, 0.34, 0.22, 0.16, 0.1), verify_steps=214 * more),
    }
    assert length_posteriors([LengthSeries(measurements, untried=[6])])[0].contradiction == why


@pytest.mark.parametrize(("length", "drafting"), [(7, 1.0), (3, 1.0), (7, 0.2)])
def test_the_error_of_tokens_per_step_is_their_scatter(length, drafting):
    shares, steps = np.array([0.83, 0.6, 0.45, 0.36, 0.22, 0.16, 0.09]), 200
    accepted = (np.random.default_rng(0).random((2000, steps, 1)) < shares[:length]).sum(axis=2)
    tokens = 1 + drafting * accepted.mean(axis=1)
    reading = LengthMeasurement(1.0, 1 + drafting * shares.sum(), tuple(shares), verify_steps=steps)
    assert reading.tokens_error(length) == pytest.approx(tokens.std() / tokens.mean(), rel=0.05)
