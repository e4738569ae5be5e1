"""A cell's `current` is launched like any choice, and is the reference of the verdict."""

from dataclasses import replace

import pytest

import specdec_bench
from specdec_bench.planning.model import Job
from specdec_bench.reports.text import money
from tests.answers import notes, reasons
from tests.bench import cli
from tests.queues import CASES, Site, speculating, true_capacity
from tests.round_trials import CALM, Machine, Truth
from tests.simulated_runner import _running_on
from tests.simulation import Noise, changed, experiment, joined, stored

STEADY = Noise(launch=0.002)


def today(length, speedups, noise=STEADY, **options):
    return changed(experiment(speedups, noise, **options), length, deployed=True)


@pytest.mark.parametrize(
    ("tables", "outcome", "length", "gain"),
    [
        (today(2, {1: 1.4, 2: 1.65, 3: 1.72}), "use", 3, 1.72 / 1.65),
        (today(2, {1: 1.4, 2: 1.70, 3: 1.72}), "keep", 2, 1),
        (today(3, {2: 1.72, 3: 1.71}), "keep", 3, 1),
        (today(2, {1: 0.9, 2: 0.8}), "off", 0, 1.25),
        (today(2, {1: 0.9, 2: 0.99}), "keep", 2, 1),
        (today(2, {1: 1.003, 2: 0.8}, Noise(launch=0.01)), "off", 0, 1.25),
        (today(0, {2: 1.5}), "use", 2, 1.5),
        (today(0, {2: 1.015}), "keep", 0, 1),
        (today(2, {2: 1.6, 3: 1.75}, repeats=1), "undecided", 2, 1),
        (changed(today(3, {2: 1.5, 3: 2.0}), 3, parity="fail"), "use", 2, 0.75),
    ],
)
def test_a_change_needs_a_proven_gain_that_is_worth_having(tmp_path, tables, outcome, length, gain):
    [row] = specdec_bench.load(stored(tmp_path, tables)).recommend().to_dict("records")
    assert (row["outcome"], row["draft_length"]) == (outcome, length)
    assert row["gain_over_current"] == pytest.approx(gain, rel=0.015)
    assert isinstance(row["setting"], str) == (outcome == "use")


def test_without_a_result_of_todays_there_is_no_answer(tmp_path):
    results = specdec_bench.load(stored(tmp_path, changed(today(2, {2: 1.5, 3: 2.0}), 2, status="failed")))
    assert reasons(results) == ["today lacking"] and results.recommend()["setting"].isna().all()


def test_a_choice_that_failed_is_a_doubt_of_keeping(tmp_path):
    results = specdec_bench.load(stored(tmp_path, changed(today(2, {1: 1.2, 2: 1.5, 3: 2.0}), 3, status="failed")))
    assert reasons(results) == ["keep"] and "lacking" in notes(results)


def test_each_load_has_its_verdict_in_every_format(tmp_path):
    light, heavy = {1: 1.4, 2: 1.7, 3: 1.71}, {1: 1.31, 2: 1.17, 3: 1.0}
    folder = stored(tmp_path, joined(today(2, light, concurrency=8), today(2, heavy, concurrency=32)))
    short, text = (" ".join(cli("report", folder, *flags).stdout.split()) for flags in ([], ["--details"]))
    assert "concurrency 32 use mtp 1 1.12×" in short and "Today's setting is mtp 2" in short
    assert "concurrency 8: keep mtp 2. The best alternative, mtp 3, gives 1.0" in text
    assert "concurrency 32: change to mtp 1: 1.12×" in text and "today's speed, and 1.31×" in text
    assert "Keep mtp 2 for all loads" in short
    for form in ("html", "markdown", "json"):
        assert "change to mtp 1" in cli("report", folder, "--details", "--format", form).stdout
    ranking = specdec_bench.load(folder).ranking()
    assert list(ranking["choice"]) == ["mtp 2", "mtp 1", "mtp 2"] and list(ranking["deployed"]) == [True, False, True]
    assert list(ranking["gain_over_current"]) == pytest.approx([1, 1.31 / 1.17, 1], rel=0.01)


def test_it_is_planned_once_and_changes_no_id(bench):
    lengths = {"matrix": {"k": [1, 2]}, "speculation": {"draft_length": "{{ k }}"}}
    before = {job.job_id for job in specdec_bench.plan(bench.cell(**lengths)).jobs}
    inside = specdec_bench.plan(bench.cell(**lengths, current={"method": "mtp", "draft_length": 2}))
    assert {job.job_id for job in inside.jobs} == before and not inside.findings
    assert [job.setup.speculation.draft_length for job in inside.jobs if job.deployed] == [2]
    outside = specdec_bench.plan(bench.cell(**lengths, current={"method": "ngram", "draft_length": 5}), only="*k=1")
    assert [job.name for job in outside.jobs] == ["cell_baseline", "cell_k=1", "cell_current"]
    assert [job.name for job in specdec_bench.plan(bench.cell(current="none")).jobs if job.deployed] == [
        "cell_baseline"
    ]


def test_each_engine_may_have_its_own(bench):
    engines = {"vllm": {"current": {"method": "mtp", "draft_length": 1}}, "sglang": {"current": "none"}}
    cell = bench.cell(matrix={"e": list(engines)}, engine={"name": "{{ e }}"}, engines=engines)
    found = {job.engine: job.draft_length for job in map(Job.record, specdec_bench.plan(cell).jobs) if job.deployed}
    assert found == {"vllm": 1, "sglang": 0}


def test_of_two_cells_in_one_folder_the_later_says_what_is_deployed():
    machine = Deployed(Truth([{2: 1.5, 3: 1.8}]), CALM).grid(1)
    later = machine.folder / "later.yaml"
    later.write_text("extends: cell.yaml\ncurrent: {draft_length: 3}")
    with _running_on(machine):
        [row] = specdec_bench.run(later, out=machine.results.folder).recommend().to_dict("records")
    assert (row["current"], row["outcome"], machine.launches) == ("mtp 3", "keep", 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"current": {"method": "mtp"}}, "'current.draft_length' is missing"),
        ({"current": {"draft_length": 2}}, "'current.method' is missing"),
        ({"current": {"method": "eagle3", "draft_length": 2}}, "Add 'current.draft_model'"),
        ({"current": {"method": "mtp", "draft_len": 2}}, "Did you mean 'draft_length'"),
        ({"current": "none", "baseline": False}, "needs the baseline"),
        ({"current": "none", "engine": {"url": "http://127.0.0.1:1", "command": None}}, "'engine.baseline_url'"),
        ({"current_command": "vllm serve acme/tiny"}, "needs 'current'"),
    ],
)
def test_its_mistakes_are_named_as_its_own(bench, changes, message):
    [mistake] = bench.mistakes(bench.cell(**changes))
    assert message in mistake


class Deployed(Machine):
    length = 2

    def cell(self):
        lengths, prompts, own = super().cell()
        return lengths, prompts, own | {"current": {"method": "mtp", "draft_length": self.length}}

    def verify(self, **options):
        with _running_on(self):
            return specdec_bench.verify(self.folder / "cell.yaml", out=self.folder / "results", **options)


def test_tune_launches_it_and_another_current_needs_no_launch():
    machine = Deployed(Truth([{1: 1.3, 2: 1.5, 3: 1.7, 4: 1.8, 5: 1.7, 6: 1.6, 7: 1.5}]), CALM).tune()
    [row] = machine.score().answers
    assert (row["outcome"], row["current"]) == ("use", "mtp 2")
    assert row["gain_over_current_low"] < machine.truth.speedups[0][row["draft_length"]] / 1.5
    assert row["gain_over_current_high"] > machine.truth.speedups[0][row["draft_length"]] / 1.5
    spent, machine.length = machine.launches, row["draft_length"]
    assert machine.tune().score().answers[0]["outcome"] == "keep" and machine.launches == spent


@pytest.mark.long
@pytest.mark.parametrize(
    ("chosen", "later", "choice", "outcome"),
    [
        ({2: 1.5, 3: 1.8}, {2: 1.5, 3: 1.8}, "mtp 3", "passed"),
        ({2: 1.5, 3: 1.8}, {2: 1.8, 3: 1.6}, "mtp 3", "rejected"),
        ({2: 0.8, 3: 0.7}, {2: 0.8, 3: 0.7}, "off", "passed"),
        ({2: 0.8, 3: 0.7}, {2: 1.2, 3: 0.7}, "off", "rejected"),
    ],
)
def test_verify_holds_a_change_to_its_gain_over_todays(chosen, later, choice, outcome):
    machine = Deployed(Truth([chosen]), replace(CALM, launch=0.003)).grid(2)
    machine.curves[1] = later
    results = machine.verify()
    [row] = results.verification().to_dict("records")
    assert (row["choice"], row["outcome"]) == (choice, outcome)
    assert row["gain_over_current"] == pytest.approx((later | {0: 1})[row["draft_length"]] / later[2], rel=0.03)
    assert (results.recommend()["outcome"][0] == "no answer") == (outcome == "rejected")
    assert "today's" in cli("report", results.folder, "--details").stdout


def test_verify_launches_nothing_where_todays_stays():
    machine = Deployed(Truth([{2: 1.8, 3: 1.5}]), CALM).grid(1)
    assert machine.verify().verification().empty and machine.launches == 3


@pytest.mark.long
def test_capacity_and_cost_are_against_todays():
    class DeployedSite(Site):
        def cell(self):
            lengths, prompts, own = super().cell()
            return lengths, prompts, own | {"current": {"method": "mtp", "draft_length": 1}}

    cases = {length: speculating(CASES["bound by its slots", "request_rate"], length) for length in (0, 1, 4)}
    site = DeployedSite(cases, duration_s=60, noise=Noise(launch=0.01)).grid(2)
    results = site.results
    [row] = results.recommend().to_dict("records")
    truth = true_capacity(cases[4]) / true_capacity(cases[1])
    assert (row["outcome"], row["draft_length"]) == ("use", 4)
    assert row["gain_over_current_low"] < truth < row["gain_over_current_high"]
    table = results.capacity(gpu_price=2).set_index("draft_length")
    assert table["gain_over_current"][4] == row["gain_over_current"] and table["deployed"][1]
    text = " ".join(cli("report", results.folder, "--gpu-price", "2").stdout.split())
    assert "as many as today's mtp 1" in text and f"not {money(table['cost_per_million_tokens'][1])}" in text
