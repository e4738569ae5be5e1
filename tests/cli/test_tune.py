import json
import math
import re

import pytest

import specdec_bench
from tests.answers import lengths_in, notes
from tests.bench import cli

GRID = {"matrix": {"k": list(range(1, 13))}, "speculation": {"draft_length": "{{ k }}"}, "gpus": 1, "parity": False}


@pytest.fixture
def cell(bench, monkeypatch):
    """Every step accepts 3 drafts at most, and each draft token costs half a step: draft length 3 is best by 11%."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    bench.standin(accepts=[3], step_ms=20, draft_token_ms=10)
    return bench.cell(**GRID, sampling={"max_tokens": 25}, workload={"concurrency": 2})


@pytest.mark.long
def test_tune_finds_the_best_in_few_launches_and_agrees_with_report(bench, cell):
    result = cli("tune", cell)
    launches = len(bench.starts())
    assert result.returncode == 0 and "use mtp with draft length 3" in result.stdout and launches <= 9
    assert f"Tuned in {launches} of the full grid's 13 launches, and" in result.stdout
    assert cli("report", "results/local").stdout == result.stdout == cli("tune", cell).stdout
    assert len(bench.starts()) == launches
    assert "predicted, mtp" in cli("report", bench.out, "--format", "html").stdout
    estimate = json.loads(cli("plan", cell, "--json").stdout)["estimate"]
    untried = 12 - len(set(specdec_bench.load(bench.out).jobs.query("status == 'done'")["draft_length"]) - {0})
    assert estimate["launches"] == untried and estimate["gpu_hours"] == estimate["hours"] > 0


@pytest.mark.long
def test_a_budget_holds_and_a_failing_length_rules_out_longer_ones(bench, cell):
    bench.standin(accepts=[3], step_ms=20, draft_token_ms=10, longest_draft=8)
    jobs = specdec_bench.tune(cell, budget=3).jobs
    assert dict(zip(jobs["draft_length"], jobs["status"], strict=True)) == {0: "done", 4: "done", 12: "failed"}
    screen = " ".join(cli("report", bench.out).stdout.split())
    assert "The budget ran out" in screen and screen.count("a larger --budget") == 1
    assert [json.loads(each.read_text())["ruled_out"] for each in bench.out.glob("tunings/*.json")] == [[]]


@pytest.mark.long
def test_a_search_that_was_cut_short_says_neither_off_nor_what_it_may_lose(bench, cell):
    """Length 1 would run at 1.25 times the baseline's speed, length 4 at 0.6 times."""
    bench.standin(accepts=[1], step_ms=8, draft_token_ms=4.8)
    [row] = (results := specdec_bench.tune(cell, budget=3)).recommend().to_dict("records")
    assert row["outcome"] == "undecided" and math.isnan(row["most_lost"])
    assert 1 in lengths_in(notes(results)["unexplored"])
    assert "The search stopped before" in cli("status", bench.out).stdout


@pytest.mark.long
def test_a_length_that_the_search_has_not_reached_is_named_with_its_drafter(bench):
    bench.standin(accepts=[1], step_ms=8, draft_token_ms=4.8)
    speculation = {"method": "ngram", "draft_length": "{{ k }}", "args": {"prompt_lookup_max": "{{ window }}"}}
    cell = bench.cell(matrix={"k": [1, 2, 3, 4, 8], "window": [2, 4]}, speculation=speculation, parity=False)
    specdec_bench.tune(cell, budget=5)
    screen = " ".join(cli("report", bench.out).stdout.split())
    assert re.search(r"not reached ngram 1[\d, ]* \(.+?\) and ngram 1[\d, ]* \(.+?\), which", screen)


@pytest.mark.long
@pytest.mark.parametrize(("accepts", "draft_token_ms", "advice"), [(3, 10, set()), (7, 0, {"longest"})])
def test_lengths_that_the_search_ruled_out_are_not_advised(bench, cell, accepts, draft_token_ms, advice):
    bench.standin(accepts=[accepts], step_ms=20, draft_token_ms=draft_token_ms)
    cell = bench.cell(**GRID | {"matrix": {"k": [1, 3, 4, 7]}}, sampling={"max_tokens": 25})
    results = specdec_bench.tune(cell)
    assert results.recommend()["at_edge"][0] and notes(results).keys() & {"longest", "shortest"} == advice


@pytest.mark.long
def test_another_drafters_lengths_say_nothing_of_the_winners(bench, cell):
    settings = [{"m": "mtp", "k": 3}, *({"m": "ngram", "k": k} for k in (5, 7, 9, 12))]
    changes = {"matrix": {"s": settings}, "speculation": {"method": "{{ s.m }}", "draft_length": "{{ s.k }}"}}
    results = specdec_bench.tune(bench.cell(**GRID | changes, sampling={"max_tokens": 25}))
    [tuning] = bench.out.glob("tunings/*.json")
    assert json.loads(tuning.read_text())["ruled_out"]
    assert "only" in notes(results)
    tuning.write_text("damaged")
    assert not specdec_bench.load(bench.out).speedups().empty


@pytest.mark.long
def test_a_winner_of_a_later_round_is_verified(bench, cell):
    results = specdec_bench.tune(cell)
    assert list(results.recommend()["draft_length"]) == [3] and results.jobs.query("draft_length == 3")["repeat"].min()
    assert "unexplored" not in notes(results)
    assert list(specdec_bench.verify(cell).verification()["draft_length"]) == [3]


@pytest.mark.parametrize(
    ("changes", "budget", "words"),
    [
        ({}, "6", "nothing to tune"),
        (GRID | {"baseline": False}, "6", "needs baselines"),
        (GRID, "1", "take 2 launches"),
        (GRID, "2x", "no budget"),
    ],
)
def test_what_cannot_be_tuned_is_refused(bench, changes, budget, words):
    with pytest.raises(specdec_bench.BadInput, match=words):
        specdec_bench.tune(bench.cell(**changes), budget=budget)


@pytest.mark.long
def test_the_goal_of_a_tuning_is_the_default_of_its_folder(bench):
    """A step takes 20 ms and 10 more for each draft token, all of which are accepted."""
    bench.standin(accepts=[6], step_ms=20, draft_token_ms=10)
    cell = bench.cell(**GRID | {"matrix": {"k": [2, 6]}, "gpus": 0}, sampling={"max_tokens": 43})
    tuned = cli("tune", cell, "--limit", "step_ms_p50=60")
    assert "step_ms_p50 60 ms" in tuned.stdout and cli("report", "results/local").stdout == tuned.stdout
    results = specdec_bench.load(bench.out)
    assert [results.recommend(limits=limits)["draft_length"][0] for limits in (None, {})] == [2, 6]
    assert "draft length 6" in cli("report", bench.out, "--limit", "none").stdout
    assert list(specdec_bench.verify(cell).verification()["draft_length"]) == [2]
    specdec_bench.run(cell, upload=(url := f"file://{bench.folder}/uploaded"))
    assert specdec_bench.load(url).recommend()["draft_length"][0] == 2
    assert cli("run", cell, "--limit", "none").returncode == 0
    assert specdec_bench.load(bench.out).recommend()["draft_length"][0] == 6


@pytest.mark.long
def test_each_cell_of_a_folder_keeps_its_own_goal(bench):
    bench.standin(step_ms=10)
    cells = [bench.cell(f"{load}.yaml", {"concurrency": load, "name": f"w{load}"}, parity=False) for load in (1, 2)]
    specdec_bench.run(cells[0], objective="throughput", limits={"tpot_ms_mean": 0.1})
    answers = specdec_bench.run(cells[1]).recommend().sort_values("concurrency")
    assert list(answers["objective"]) == ["throughput", "per_user"] and list(answers["outcome"] == "use") == [
        False,
        True,
    ]
