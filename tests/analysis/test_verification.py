"""Verdicts on made-up verifications, whose true speeds are known."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest

import specdec_bench
from specdec_bench.planning.identity import experiment_key, setup_hash
from specdec_bench.results.state import Trial, TrialLoad, write_trial
from tests.answers import loads as load_answers
from tests.answers import notes
from tests.bench import cli
from tests.simulation import BUSY, QUIET, Noise, changed, experiment, joined, records, stored

SCHEDULED = 99
"""This draft length stands for the schedule in a table of speed-ups."""
SCHEDULE = {1: 3, 8: 0}
CHOSEN = {1: {3: 2.0}, 8: {3: 0.6}}
WINS = {1: {3: 2.0, SCHEDULED: 2.0}, 3: {3: 1.0, SCHEDULED: 1.0}, 8: {3: 0.8, SCHEDULED: 1.0}}


def sweep(truth, noise=QUIET, schedule=SCHEDULE, seed=0, **options):
    found = (experiment(each, noise, concurrency=load, seed=seed + load, **options) for load, each in truth.items())
    jobs, requests = joined(*found)

    def scheduled(text):
        settings = json.loads(text)
        if settings["speculation"]["draft_length"] == SCHEDULED:
            settings["speculation"] |= {"schedule": schedule, "draft_length": max(schedule.values())}
        return json.dumps(settings)

    lengths = jobs["draft_length"].replace(SCHEDULED, max(schedule.values()))
    return jobs.assign(settings=jobs["settings"].map(scheduled), draft_length=lengths), requests


def verified(folder, tables, chosen=None, given=False):
    chosen = chosen or sweep(CHOSEN)
    stored(folder, chosen)
    stored(folder / "verify", (tables[0], tables[1].assign(prompt_id="fresh-" + tables[1]["prompt_id"])))
    jobs, measured = records(tables[0]), {experiment_key(job.settings) for job in records(chosen[0])}
    keys = dict.fromkeys(experiment_key(job.settings) for job in jobs)
    loads = [TrialLoad(key, key if key in measured else None) for key in keys]
    for setup in {setup_hash(job.settings) for job in jobs if job.draft_length}:
        write_trial(folder / "verify", Trial(setup, loads, 0, given=given))
    return specdec_bench.load(folder)


def report(folder, *options):
    return " ".join(cli("report", folder, *options).stdout.split())


def offer(results):
    return tuple(
        results.recommend().loc[0, ["schedule_verification", "schedule_setting"]].replace({float("nan"): None})
    )


@pytest.mark.long
def test_a_schedule_that_matches_or_beats_the_fixed_length_is_offered_in_every_format(tmp_path):
    outcome, setting = offer(verified(tmp_path, sweep(WINS)))
    assert outcome == "passed" and '"num_speculative_tokens_per_batch_size": [[1, 1, 3], [2, ' in setting
    for form in ("terminal", "markdown", "html"):
        text = report(tmp_path, "--format", form)
        assert "passed" in text and "num_speculative_tokens_per_batch_size" in text
    rows = [row for row in json.loads(report(tmp_path, "--format", "json"))["verification"] if row["schedule"]]
    assert [(row["concurrency"], row["between"]) for row in rows] == [(1, False), (3, True), (8, False)]
    assert [row["speedup_over_fixed"] for row in rows] == pytest.approx([1, 1, 1 / 0.8], rel=0.02)
    assert ",passed,passed," in report(tmp_path, "--format", "csv")


def test_one_launch_each_rejects_a_schedule_as_slow_as_that_of_the_h200(tmp_path):
    chosen = sweep({1: {3: 0.96}, 8: {3: 1.10}, 32: {3: 0.95}}, repeats=1)
    truth = {1: {3: 1.05, SCHEDULED: 0.42}, 8: {3: 1.06, SCHEDULED: 0.44}, 32: {3: 0.98, SCHEDULED: 0.24}}
    tables = sweep(truth, schedule={8: 3, 32: 0, 128: 3}, repeats=1)
    assert offer(verified(tmp_path, tables, chosen, given=True)) == ("rejected", None)
    verifications = load_answers(specdec_bench.load(tmp_path))[0].deployment.verifications.by_setup.values()
    [found] = (each for each in verifications if each.schedule)
    assert "rejected" in report(tmp_path) and found.worst.run.load.concurrency == 32


def test_a_schedule_that_loses_only_between_the_loads_is_rejected(tmp_path):
    assert offer(verified(tmp_path, sweep(WINS | {3: {3: 1.4, SCHEDULED: 1.0}}))) == ("rejected", None)
    failing = specdec_bench.load(tmp_path).verification().query("check == 'slower'")
    assert list(failing["between"]) == [True] and "Add concurrency 3" in report(tmp_path)


def test_one_launch_cannot_show_a_match_unless_the_cell_has_repeats(tmp_path):
    once = sweep(WINS, repeats=1)
    assert offer(verified(tmp_path / "a", once, sweep(CHOSEN, repeats=1))) == ("undecided", None)
    assert "repeat verify with --set repeats=3" in report(tmp_path / "a")
    assert offer(verified(tmp_path / "b", once))[0] == "passed"


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [({"status": "failed"}, "undecided"), ({"status": "pending"}, "undecided"), ({"parity": "fail"}, "rejected")],
)
def test_a_schedule_that_is_unmeasured_or_lossy_at_one_load_is_not_offered(tmp_path, fault, outcome):
    tables = joined(changed(sweep({8: {SCHEDULED: 1.0}}), 3, **fault), sweep(WINS))
    assert offer(verified(tmp_path, tables)) == (outcome, None)


def test_a_tier_that_no_load_reached_is_not_offered(tmp_path):
    tables = sweep(WINS, schedule={1: 3, 8: 0, 64: 3})
    verified(tmp_path, tables, given=True)
    assert list(specdec_bench.load(tmp_path).recommend()["schedule_setting"]) == [None, None]
    assert "No load reached batch sizes 9 to 64" in report(tmp_path)


def test_more_launches_are_not_advised_for_a_schedule_that_they_cannot_pass(tmp_path):
    verified(tmp_path, sweep(WINS, schedule={1: 3, 8: 0, 64: 3}, repeats=1), sweep(CHOSEN, repeats=1), given=True)
    text = report(tmp_path)
    assert "with an interval above 0.90. - No load reached" in text


def test_where_off_is_the_best_single_setting_a_schedule_must_match_that_too(tmp_path):
    chosen = sweep({1: {3: 1.2}, 8: {3: 0.5}})
    tables = sweep({1: {3: 1.2, SCHEDULED: 1.2}, 8: {3: 0.5, SCHEDULED: 0.7}})
    assert offer(verified(tmp_path, tables, chosen)) == ("rejected", None)


@pytest.mark.parametrize(
    "tables",
    [sweep(WINS, version="0.35.0"), sweep(WINS, device="B200"), sweep(WINS, schedule={1: 3, 8: 1})],
    ids=["version", "GPU", "schedule"],
)
def test_a_verification_of_something_else_does_not_count(tmp_path, tables):
    assert offer(verified(tmp_path, tables)) == (None, None)
    assert "verify CELL" in report(tmp_path)


def test_a_load_that_was_added_since_has_to_be_verified_too(tmp_path):
    assert offer(verified(tmp_path, sweep(WINS), sweep(CHOSEN | {6: {3: 0.9}}))) == ("undecided", None)


@pytest.mark.parametrize(
    ("gain", "noise", "outcome", "check"),
    [
        (1.5, QUIET, "use", "holds"),
        (1.0, Noise(launch=0.1), "use", "unclear"),
        (0.9, QUIET, "no answer", "no gain"),
    ],
)
def test_fresh_prompts_change_the_verdict_on_a_fixed_length(tmp_path, gain, noise, outcome, check):
    results = verified(tmp_path, sweep({1: {3: gain}}, noise), sweep({1: {3: 2.0}}))
    [row], [found] = results.recommend().to_dict("records"), results.verification().to_dict("records")
    assert (row["outcome"], found["check"], pd.isna(row["setting"])) == (outcome, check, outcome != "use")
    assert ("verification undecided" in notes(results)) == (check == "unclear")
    assert (f"{found['speedup']:.2f}×" in row["verdict"]) and results.ranking()["proven"][0] == (outcome == "use")


@pytest.mark.parametrize(("ttft_ms", "outcome"), [(200.0, "use"), (90.0, "no answer")])
def test_a_slower_winner_holds_only_while_off_still_breaks_the_limit(tmp_path, ttft_ms, outcome):
    def tables(off_ms):
        jobs, requests = sweep({1: {3: 0.8}})
        ttft_ms = requests["job_id"].str.contains("mtp").map({True: 95.0, False: off_ms})
        return jobs, requests.assign(ttft_ms=ttft_ms, e2e_ms=requests["e2e_ms"] - requests["ttft_ms"] + ttft_ms)

    results = verified(tmp_path, tables(ttft_ms), tables(200.0))
    assert list(results.recommend(limits={"ttft_ms_mean": 100})["outcome"]) == [outcome]


@pytest.mark.parametrize(("light", "offered"), [(2.0, True), (1.5, False)])
def test_a_cells_own_schedule_is_no_fixed_length_and_must_match_one(tmp_path, light, offered):
    tables = sweep({1: {2: 2.0, SCHEDULED: light}, 8: {2: 0.9, SCHEDULED: 1.3}}, schedule={4: 3, 8: 1})
    rows = (results := specdec_bench.load(stored(tmp_path, tables))).recommend().to_dict("records")
    assert rows[1]["choice"] == "mtp schedule 3/1" and ("schedule unproven" in notes(results)) != offered
    assert pd.notna(rows[1]["setting"]) == pd.notna(rows[1]["schedule_setting"]) == offered
    assert load_answers(results)[0].deployment.compromise.choice.draft_length == 2
    assert ("per_batch_size" in report(tmp_path)) == offered


@pytest.mark.long
@pytest.mark.parametrize(
    ("share", "passes", "rejections"), [(1.0, range(15, 21), range(3)), (0.9, range(2), range(15, 21))]
)
def test_an_equal_schedule_mostly_passes_and_one_a_tenth_slower_hardly_ever(tmp_path, share, passes, rejections):
    truth, outcomes = WINS | {1: {3: 2.0, SCHEDULED: 2.0 * share}}, []
    for seed in range(20):
        tables = sweep(truth, Noise(launch=0.02, request=0.05), seed=100 * seed, repeats=5)
        outcomes.append(offer(verified(tmp_path / str(seed), tables))[0])
    assert outcomes.count("passed") in passes and outcomes.count("rejected") in rejections


def test_a_schedule_that_costs_nothing_passes_on_a_busy_gpu_with_two_repeats(tmp_path):
    calm = replace(BUSY, launch=0.01)
    chosen, again = sweep(CHOSEN, calm, repeats=1), sweep(WINS, calm, seed=50, repeats=2)
    assert offer(verified(tmp_path, again, chosen))[0] == "passed"


def test_the_report_says_how_fast_a_given_length_was(tmp_path):
    verified(tmp_path, sweep({1: {2: 1.7}, 8: {2: 1.2}}), given=True)
    said = r"passed.* 1\.70× \S+ \S+ against the baseline at concurrency 1; 1\.20× .* at concurrency 8"
    assert re.search(said, report(tmp_path))


def test_a_given_length_that_is_rejected_is_no_reason_to_choose_again(tmp_path):
    verified(tmp_path, sweep({1: {2: 0.7}, 8: {2: 0.5}}), given=True)
    assert "mtp 2 is rejected" in (said := report(tmp_path)) and "choose again" not in said
