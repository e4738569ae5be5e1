"""`tune` and `repeats: auto`, from the cell to the answer, on made-up machines and on published curves."""

from dataclasses import replace

import pytest

from tests.round_trials import (
    CALM,
    PUBLISHED,
    WITHOUT_GPU,
    Machine,
    Truth,
    apertus,
    false_winners,
    flat,
    made_up,
    scored,
    winners_held,
)
from tests.simulation import KINDS, WAITING

pytestmark = pytest.mark.timeout(900)


def test_beaten_lengths_are_dropped_and_the_leader_is_repeated():
    tokens = {k: min(k, 3) + 1.0 for k in range(1, 8)}
    machine = Machine(Truth([{k: tokens[k] / (1 + 0.3 * k) for k in tokens}], tokens), CALM).auto()
    lengths = list(machine.ran["draft_length"])
    assert lengths.count(6) == lengths.count(7) == 1 < lengths.count(3) == lengths.count(0)
    assert machine.score().losses == [0] and not machine.tuning["over_budget"]


@pytest.mark.parametrize(("prompt", "launch", "grows"), [(0.4, 0.003, True), (0.0, 0.1, False)])
def test_rounds_spend_where_the_doubt_is(prompt, launch, grows):
    machine = Machine(
        Truth([{3: 1.06}]), replace(CALM if grows else WAITING, prompt=prompt, launch=launch), seed=1
    ).auto()
    assert machine.rounds > 2 and (machine.results.requests["prompt_id"].nunique() > 24) == grows


def test_rounds_end_early_if_only_prompts_that_do_not_exist_would_help():
    machine = Machine(Truth([{3: 1.03}]), replace(CALM, prompt=0.4), dataset=24).auto(40)
    assert machine.tuning["out_of_prompts"] and machine.launches < 12


@pytest.mark.parametrize(("gain", "least", "most"), [(2.5, 3, 5), (1.12, 6, 10)])
def test_a_search_outspends_its_grid_only_to_prove_a_gain(gain, least, most):
    machine = Machine(Truth([dict.fromkeys(range(1, 5), gain)]), WITHOUT_GPU).tune()
    assert least <= machine.launches <= most and machine.score().answers[0]["outcome"] == "use"


@pytest.mark.parametrize(("noise", "runs_again"), [(CALM, False), (WITHOUT_GPU, True), (WAITING, True)])
def test_a_new_length_needs_a_new_baseline_unless_the_machine_is_calm(noise, runs_again):
    machine = Machine(made_up(3), noise).tune()
    assert machine.rounds > 1 and (list(machine.ran["draft_length"]).count(0) > 1) == runs_again


def test_a_search_keeps_a_limit():
    """The machine's TTFT is 80 ms, and 8 more for each draft token. Without the limit, length 7 is best."""
    limits, truth = {"ttft_ms_mean": 107}, Truth([{k: 1 + 0.3 * k for k in range(1, 8)}])
    assert Machine(truth).tune(12, limits=limits).score(limits=limits).answers[0]["draft_length"] == 3


def test_a_limit_far_out_of_reach_ends_the_search_after_one_round():
    machine = Machine(made_up(0)).tune(limits={"ttft_ms_mean": 10})
    assert machine.rounds == 1 and not machine.tuning["over_budget"]


def test_a_launch_that_no_further_round_could_use_goes_to_a_third_length():
    assert set(Machine(made_up(0, 8)).tune(4).ran["draft_length"]) == {0, 3, 5, 8}


@pytest.mark.parametrize("seed", range(4))
def test_each_length_that_is_launched_is_measured_at_every_load(seed):
    machine = Machine(made_up(seed, 16, loads=3), CALM, seed).tune()
    measured = {(job.concurrency, job.draft_length) for job in machine.ran.itertuples()}
    assert machine.rounds > 1 and len(measured) == 3 * len({length for _, length in measured})


def test_new_lengths_leave_room_to_prove_a_gain():
    """Without acceptance there is no model, and every further length would teach something."""
    curves = [{k: top - 0.04 * abs(k - best) for k in range(1, 13)} for top, best in ((3, 8), (1.25, 2))]
    machine = Machine(Truth(curves), CALM).tune(9)
    assert [answer["outcome"] for answer in machine.score().answers] == ["use", "use"]


def test_without_the_model_off_needs_the_shortest_length():
    machine = Machine(Truth([{k: 1.2 / k for k in range(1, 17)}]), CALM).tune()
    assert machine.score().answers[0]["draft_length"] == 1


@pytest.mark.long
@pytest.mark.parametrize(("lengths", "most"), [(7, 4), (16, 5)])
def test_on_a_calm_machine_few_launches_find_the_best_of_three_loads_within_three_percent(lengths, most):
    scores = [Machine(made_up(seed, lengths, 3), CALM, seed).tune().score() for seed in range(100, 130)]
    # A gain near 1 takes further launches to prove, or to rule out.
    clear = [score.launches for score in scores if max(score.truth.speedups[-1].values()) > 1.25]
    assert len(clear) > 10 and sum(each <= most for each in clear) >= 0.9 * len(clear)
    assert scored(scores, 0.03)[1] >= 0.95


@pytest.mark.long
@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the published curves")
def test_tune_on_the_published_apertus_curves():
    launches, close, mean, worst = scored((Machine(truth).tune().score() for truth in apertus()), 0.02)
    assert launches < 6 and close >= 52 / 54 and mean < 0.003 and worst < 0.06


@pytest.mark.long
def test_auto_chooses_as_well_as_five_repeats_for_half_the_launches():
    noise = WAITING
    auto = scored((Machine(made_up(seed), noise, seed).auto().score() for seed in range(16)), 0.03)
    grid = scored((Machine(made_up(seed), noise, seed).grid(5).score() for seed in range(16)), 0.03)
    assert auto[0] <= grid[0] / 2 and auto[1] >= grid[1]


@pytest.mark.long
@pytest.mark.parametrize("noise", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("command", "trials"), [(Machine.auto, 20), (Machine.tune, 40)])
def test_looking_after_every_round_yields_few_false_winners(command, trials, noise):
    assert false_winners(command(Machine(flat(), noise, seed)).score() for seed in range(trials)) <= 0.05


@pytest.mark.long
def test_the_intervals_of_tune_hold_under_drift():
    scores = (Machine(made_up(seed), WITHOUT_GPU, seed, drift=0.015).tune().score() for seed in range(100))
    assert winners_held(scores) >= 0.93


class AutoMachine(Machine):
    """It notes the loads of each launch in their order, with their prompts and whether they may stop early."""

    def __init__(self, *args):
        super().__init__(*args)
        self.served = []

    def cell(self):
        lengths, prompts, own = super().cell()
        return lengths, prompts, {"workload": own["workload"] | {"requests": "auto"}}

    def serve(self, launch, folder):
        self.served.append([(job.load.concurrency, job.prompts_hash, job.is_auto) for job in launch.jobs])
        super().serve(launch, folder)


def test_a_light_load_that_is_measured_again_can_still_stop_early():
    """Only concurrency 1 is in doubt, and mostly because of its prompts."""
    machine = AutoMachine(Truth([{3: 1.03}, {3: 0.4}]), replace(CALM, prompt=0.4)).auto()
    assert len(machine.served) > 2 and len({launch[0][1] for launch in machine.served}) > 1
    for launch in machine.served:
        assert launch == [(2, launch[0][1], True), (1, launch[0][1], True)]


def test_a_resumed_search_does_not_overrun_its_budget_for_a_new_baseline():
    for seed in (100, 101, 103):
        machine = Machine(made_up(seed, 16), CALM, seed)
        assert machine.tune(budget=4).launches <= 4 and machine.tune(budget=5).launches <= 5
