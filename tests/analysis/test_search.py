"""The model of draft lengths, and the rounds that it steers, on made-up machines and on published curves."""

from dataclasses import replace

import numpy as np
import pytest

from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.stats.length_model import LengthMeasurement, LengthSeries, length_posteriors
from specdec_bench.analysis.stats.noise import LaunchVariance
from tests.calibration import H200, h200_noise
from tests.round_trials import (
    AUTO,
    CALM,
    PUBLISHED,
    TUNE,
    Machine,
    Truth,
    apertus,
    false_winners,
    flat,
    made_up,
    scored,
    winners_held,
)  # fmt: skip

pytestmark = pytest.mark.timeout(900)
needs_h200 = pytest.mark.skipif(not H200.exists(), reason="needs the H200 tables")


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
    [posterior] = length_posteriors([LengthSeries(measurements, untried=[7], spread=LaunchVariance(0.01**2, 4))])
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
    measurement = LengthMeasurement(1.0, 1 + drafting * shares.sum(), tuple(shares), verify_steps=steps)
    assert measurement.tokens_error(length) == pytest.approx(tokens.std() / tokens.mean(), rel=0.05)


def test_beaten_lengths_are_dropped_and_the_leader_is_repeated():
    tokens = {k: min(k, 3) + 1.0 for k in range(1, 8)}
    machine = Machine(Truth([{k: tokens[k] / (1 + 0.3 * k) for k in tokens}], tokens), CALM).until_decided(AUTO)
    lengths = [job.draft_length for job in machine.jobs]
    assert lengths.count(6) == lengths.count(7) == 1 < lengths.count(3) == lengths.count(0)
    assert machine.losses() == [0] and not machine.last.over_budget


@pytest.mark.parametrize(("prompt", "launch", "grows"), [(0.4, 0.003, True), (0.0, 0.1, False)])
def test_rounds_spend_where_the_doubt_is(prompt, launch, grows):
    machine = Machine(Truth([{3: 1.06}]), replace(CALM, prompt=prompt, launch=launch), seed=1).until_decided(AUTO)
    assert machine.rounds > 2 and (len(machine.sets[0]) > 1) == grows


def test_rounds_end_early_if_only_prompts_that_do_not_exist_would_help():
    machine = Machine(Truth([{3: 1.03}]), replace(CALM, prompt=0.4)).until_decided(AUTO, 40, more_prompts=False)
    assert machine.last.out_of_prompts and machine.launches < 12


@pytest.mark.parametrize(("gain", "least", "most"), [(2.5, 3, 5), (1.1, 6, 10)])
def test_a_search_outspends_its_grid_only_to_prove_a_gain(gain, least, most):
    machine = Machine(Truth([dict.fromkeys(range(1, 5), gain)]), CALM).until_decided(TUNE)
    assert least <= machine.launches <= most and machine.answers()[0].outcome == "use"


@pytest.mark.parametrize(("others", "reason"), [((0.8, 1.25, 0.75, 1.0), "luck"), ((0.98, 1.17, 1.29, 1.3), "gain")])
def test_two_launches_that_agree_prove_nothing_while_the_other_lengths_scatter(others, reason):
    curve = dict(zip((1, 2, 3, 5), others, strict=True)) | {4: 1.31}
    machine = Machine(Truth([curve], flat().tokens), CALM).grid(1)
    machine.run([job for job in machine.planned if job.draft_length == 4])
    [answer] = machine.answers()
    assert answer.reason == reason and max(estimate.low for estimate in answer.rivals.values()) > 1.15


def test_a_search_keeps_a_limit():
    """The machine's TTFT is 80 ms, and 8 more for each draft token. Without the limit, length 7 is best."""
    goal, truth = Goal(limits={"ttft_ms_mean": 107}), Truth([{k: 1 + 0.3 * k for k in range(1, 8)}])
    assert Machine(truth).until_decided(TUNE, 12, goal).answers(goal)[0].winner.draft_length == 3


def test_a_limit_far_out_of_reach_ends_the_search_after_one_round():
    machine = Machine(made_up(0)).until_decided(TUNE, goal=Goal(limits={"ttft_ms_mean": 10}))
    assert machine.rounds == 1 and not machine.last.over_budget


def test_a_launch_that_no_further_round_could_use_goes_to_a_third_length():
    assert {job.draft_length for job in Machine(made_up(0, 8)).until_decided(TUNE, 4).jobs} == {0, 3, 5, 8}


@pytest.mark.parametrize("seed", range(4))
def test_each_length_that_is_launched_is_measured_at_every_load(seed):
    machine = Machine(made_up(seed, 16, loads=3), CALM, seed).until_decided(TUNE)
    measured = {(job.concurrency, job.draft_length) for job in machine.jobs}
    assert machine.rounds > 1 and len(measured) == 3 * len({length for _, length in measured})


def test_new_lengths_leave_room_to_prove_a_gain():
    """Without acceptance there is no model, and every further length would teach something."""
    curves = [{k: top - 0.04 * abs(k - best) for k in range(1, 13)} for top, best in ((3, 8), (1.25, 2))]
    machine = Machine(Truth(curves), CALM).until_decided(TUNE, 9)
    assert [answer.outcome for answer in machine.answers()] == ["use", "use"]


def test_without_the_model_off_needs_the_shortest_length():
    machine = Machine(Truth([{k: 1.2 / k for k in range(1, 17)}]), CALM).until_decided(TUNE)
    assert machine.answers()[0].winner.draft_length == 1


@pytest.mark.long
def test_few_launches_find_one_of_16_lengths_within_two_percent():
    machines = (Machine(made_up(seed, 16), CALM, seed).until_decided(TUNE) for seed in range(60))
    launches, close, *_ = scored(machines, 0.02)
    assert launches <= 8.5 and close >= 0.93


@pytest.mark.long
@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the published curves")
def test_tune_on_the_published_apertus_curves():
    launches, close, mean, worst = scored((Machine(truth).until_decided(TUNE) for truth in apertus()), 0.02)
    assert launches < 9.5 and close >= 52 / 54 and mean < 0.003 and worst < 0.04


@pytest.mark.long
@needs_h200
def test_auto_chooses_as_well_as_five_repeats_for_half_the_launches():
    noise = h200_noise()
    auto = scored((Machine(made_up(seed), noise, seed).until_decided(AUTO) for seed in range(60)), 0.03)
    grid = scored((Machine(made_up(seed), noise, seed).grid(5) for seed in range(60)), 0.03)
    assert auto[0] <= grid[0] / 2 and auto[1] >= grid[1]


@pytest.mark.long
@needs_h200
@pytest.mark.parametrize("options", [AUTO, TUNE])
def test_looking_after_every_round_yields_few_false_winners(options):
    noise = h200_noise()
    assert false_winners(Machine(flat(), noise, seed).until_decided(options) for seed in range(150)) <= 0.05


@pytest.mark.long
def test_the_intervals_of_tune_hold_under_drift():
    machines = (Machine(made_up(seed), CALM, seed, drift=0.015).until_decided(TUNE) for seed in range(100))
    assert winners_held(machines) >= 0.93
