"""`repeats: auto` on the stand-in, from the cell to the report."""

import json

import pytest

import specdec_bench
from tests.bench import cli

AUTO = {"speculation": {"draft_length": "{{ k }}"}, "repeats": "auto", "parity": False, "sampling": {"max_tokens": 25}}


@pytest.fixture
def cell(bench):
    """Length 3 runs at 1.6 times the baseline's speed, and length 12 at 0.6 times."""
    bench.standin(accepts=[3], step_ms=20, draft_token_ms=10)
    return bench.cell(**AUTO, matrix={"k": [3, 12]}, workload={"concurrency": 2})


def rounds(results):
    done = results.jobs.query("status == 'done'")
    return [sorted(same["draft_length"]) for _, same in done.groupby("repeat")]


@pytest.mark.long
def test_a_beaten_length_is_dropped_and_a_larger_budget_goes_on(bench, cell):
    assert "or 10 launches are spent in all (the default --budget)" in " ".join(cli("plan", cell).stdout.split())
    assert json.loads(cli("plan", cell, "--json", "--budget", 3).stdout)["budget"] == {"launches": 3, "gpu_hours": None}
    assert "The budget ran out" in cli("run", cell, "--budget", 3).stdout and len(bench.starts()) == 3
    second = cli("run", cell)
    assert second.returncode == 0 and "Next round: draft length 3 and a baseline" in second.stderr
    assert "use mtp with draft length 3" in second.stdout and "The budget ran out" not in second.stdout
    results, launches = specdec_bench.load(bench.out), len(bench.starts())
    assert rounds(results)[:2] == [[0, 3, 12], [0, 3]] and f"took {launches} launches" in second.stdout
    repeat_of = results.jobs.set_index("job_id")["repeat"]
    assert all(repeat_of[job.baseline_id] == job.repeat for job in results.records if job.draft_length)
    assert cli("run", cell).stdout == second.stdout and len(bench.starts()) == launches


@pytest.mark.long
def test_stored_repeats_count_and_a_rerun_begins_again(bench, cell):
    specdec_bench.run(cell, overrides="repeats=2")
    assert rounds(specdec_bench.run(cell))[:2] == [[0, 3, 12]] * 2 and len(bench.starts()) == 6
    assert rounds(specdec_bench.run(cell, rerun=True))[:2] == [[0, 3, 12], [0, 3]]


@pytest.mark.long
def test_a_new_load_begins_the_budget_again(bench, cell):
    specdec_bench.run(cell, budget=3)
    wider = bench.cell(**AUTO, matrix={"k": [3, 12]}, workload={"concurrency": [1, 2]})
    assert list(specdec_bench.run(wider, budget=3).recommend()["concurrency"]) == [1, 2]
    specdec_bench.run(wider, budget=3)
    assert len(bench.starts()) == 6


@pytest.mark.long
@pytest.mark.parametrize("start", [4, 5], ids=["leader", "baseline"])
def test_one_failed_start_of_a_setting_that_has_worked_is_made_good(bench, cell, start):
    bench.standin(accepts=[3], step_ms=20, draft_token_ms=10, failing_start=start)
    results = specdec_bench.run(cell, budget=5)
    assert set(results.jobs["status"]) == {"done"} and list(results.recommend()["draft_length"]) == [3]
    assert len(bench.starts()) > 5


@pytest.mark.long
def test_doubt_about_prompts_is_met_with_new_prompts_which_verify_then_avoids(bench):
    """Half the prompts gain 2.3 times, and the others fall to 0.6."""
    bench.standin(step_ms=12, draft_token_ms=3)
    bench.prompts(*(f"prompt {n} ACCEPT:{n % 2 * 3}" for n in range(400)))
    cell = bench.cell(**AUTO, matrix={"k": [3]}, workload={"concurrency": 8, "requests": 8, "warmup": 0})
    result = cli("run", cell, "--budget", 8)
    assert "on new prompts" in result.stderr and result.returncode == 0
    results = specdec_bench.load(bench.out)
    prompts = results.requests.groupby("job_id")["prompt_id"].agg(frozenset)
    sets = set(prompts)
    assert len(sets) > 1 and sum(map(len, sets)) == len(used := frozenset().union(*sets))
    assert all(prompts[job.job_id] == prompts[job.baseline_id] for job in results.records if job.draft_length)
    assert len(results.recommend()) == 1 and results.speedups(pooled=True)["prompts"].max() == len(used)
    specdec_bench.verify(cell, schedule={4: 3, 8: 1})
    assert used.isdisjoint(specdec_bench.load(bench.out / "verify").requests["prompt_id"])


@pytest.mark.parametrize(
    ("changes", "budget", "words"),
    [
        ({"repeats": 2}, "9", "no cell here has 'repeats: auto'"),
        ({}, "2", "the first round takes 3 launches"),
        ({}, "1h", "uses no GPU"),
        ({"baseline": False}, None, "baseline"),
    ],
)
def test_what_rounds_cannot_do_is_refused(bench, changes, budget, words):
    with pytest.raises(specdec_bench.BadInput, match=words):
        specdec_bench.run(bench.cell(**AUTO | changes, matrix={"k": [1, 2]}), budget=budget)
