"""Searches for capacity, from the cell to the answer, on simulated servers whose true capacity is known."""

import numpy as np
import pandas as pd
import pytest

from tests.queues import CASES, Site, speculating, trial, true_capacity
from tests.simulation import Noise


@pytest.mark.long
@pytest.mark.parametrize("key", ["request_rate", "concurrency"])
def test_searches_find_the_true_capacity_and_their_intervals_hold(key):
    found = [trial(CASES["bound by TPOT", key], seed) for seed in range(15)]
    errors, probes, held = map(np.array, zip(*found, strict=True))
    assert np.mean(np.abs(errors) <= 0.1) >= 0.93 and probes.max() <= 8 and held.mean() >= 0.93


@pytest.mark.long
def test_tune_finds_the_length_that_carries_most():
    cases = {length: speculating(CASES["slow", "request_rate"], length) for length in (0, 1, 2, 4, 7)}
    truths = pd.Series({length: true_capacity(case) for length, case in cases.items()})
    answer = Site(cases, duration_s=300, noise=Noise(launch=0.01)).tune(10).answer()
    assert answer["objective"] == "capacity" and truths[answer["draft_length"]] > 0.95 * truths.max()
