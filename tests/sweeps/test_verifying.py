"""`verify` on the stand-in, whose steps take a known time."""

import json
import re

import pandas as pd
import pytest

import specdec_bench
from tests.bench import cli

# At draft length 3 a step makes 2 tokens, in 20 ms when alone and in 20 + 3 × 12 ms or more beside other requests.
PACE = {"step_ms": 20, "batch_token_ms": 12}
LOADS = {"concurrency": [1, 4], "requests": 3, "requests_per_slot": 2, "warmup": 0}


def chosen(bench, prompts=20, pace=PACE, workload=LOADS, **changes):
    bench.prompts(*(f"prompt number {number}" for number in range(prompts)))
    bench.standin(**pace)
    bench.run(workload=workload, **{"parity": False, "sampling": {"max_tokens": 17}} | changes)
    return len(bench.starts())


def launched(bench, since):
    argvs = [start["argv"] for start in bench.starts()[since:]]
    return [
        json.loads(argv[argv.index("--speculative-config") + 1]) for argv in argvs if "--speculative-config" in argv
    ]


def words(done):
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.long
def test_a_winning_schedule_runs_on_fresh_prompts_and_between_the_loads_and_is_offered_once_settled(bench):
    before = chosen(bench)
    cell = specdec_bench.load(bench.out)
    done = cli("verify", "cell.yaml")
    assert done.returncode == 0 and "is undecided, and so is not offered" in words(done)
    assert "--set repeats=3" in words(done) and "per_batch_size" not in done.stdout
    assert "passed. It matched or beat mtp 3" in words(cli("verify", "cell.yaml", "--set", "repeats=3"))
    results = specdec_bench.verify("cell.yaml")
    setting = results.recommend()["schedule_setting"][0]
    assert json.loads(setting.split("'")[1]) in launched(bench, before) and "per_batch_size" in setting
    assert len(bench.starts()) == before + 3 * 3
    table = results.verification().dropna(subset="schedule")
    assert list(zip(table["concurrency"], table["between"], strict=True)) == [(1, False), (2, True), (4, False)]
    assert set(table["outcome"]) == {"passed"} and set(table["reused_prompts"]) == {0}
    assert not set(specdec_bench.load(bench.out / "verify").requests["prompt_id"]) & set(cell.requests["prompt_id"])
    assert results.jobs.equals(cell.jobs) and results.speedups().equals(cell.speedups())

    url = f"file://{bench.folder}/uploaded"
    specdec_bench.run("cell.yaml", upload=url)
    assert specdec_bench.load(url).recommend()["schedule_setting"][0] == setting and len(bench.starts()) == before + 9


@pytest.mark.long
def test_a_slow_schedule_of_a_what_if_is_rejected_with_one_launch_of_each_setting(bench):
    what_if = {"assume_acceptance": [0.9, 0.8, 0.7]}
    random = LOADS | {"dataset": "random", "prompt_tokens": 8}
    before = chosen(bench, pace={"step_ms": 10, "schedule_step_ms": 40}, workload=random, speculation=what_if)
    done = cli("verify", "cell.yaml", "--schedule", "{1: 3, 4: 0, 16: 3}")
    assert done.returncode == 1 and "the mtp schedule {1: 3, 4: 0, 16: 3} is rejected" in words(done)
    assert "No load reaches a batch of 5, so the schedule can be rejected here, but cannot pass" in words(done)
    assert "against mtp 3, and" in words(done) and "--speculative-config" not in done.stdout
    assert len(bench.starts()) == before + 3
    assert "13 done" in cli("status", bench.out).stdout
    assert "verify/launches" in cli("logs", bench.out, "cell_schedule").stdout
    (bench.out / "verify/jobs.parquet").unlink()
    assert cli("collect", bench.out).returncode == 0 and (bench.out / "verify/jobs.parquet").exists()

    # Another schedule leaves this verdict standing, and needs no further launch of the fixed length.
    cli("verify", "cell.yaml", "--schedule", "{4: 2}")
    assert len(bench.starts()) == before + 5
    table = specdec_bench.load(bench.out).verification().dropna(subset="schedule")
    assert set(table["outcome"]) == {"rejected"} and len(set(map(str, table["schedule"]))) == 2


@pytest.mark.long
def test_a_length_whose_gain_is_gone_is_withdrawn_and_a_failed_launch_is_tried_again(bench):
    before = chosen(bench, pace={"step_ms": 10}, workload={"requests": 3})
    bench.standin(step_ms=10, longest_draft=2)
    done = cli("verify", "cell.yaml")
    assert done.returncode == 1 and "But its verification is undecided: it failed" in words(done)
    bench.standin(step_ms=10, draft_token_ms=20)
    done = cli("verify", "cell.yaml")
    assert done.returncode == 1 and "no answer: mtp 3 failed verification" in words(done)
    assert "--speculative-config" not in done.stdout and len(bench.starts()) == before + 3


@pytest.mark.long
def test_an_engine_that_refuses_schedules_gets_its_best_length_verified(bench):
    rule = {"name": "no-schedules", "when": {"before": "0.33", "settings": {"speculation.schedule": {"set": True}}}}
    before = chosen(bench, prompts=10, rules={"add": [rule | {"action": "refuse", "reason": "It is too old."}]})
    refused = cli("verify", "cell.yaml", "--schedule", "{1: 3, 4: 1}")
    assert refused.returncode == 2 and "It is too old" in refused.stderr
    assert cli("verify", "cell.yaml").returncode == 0 and len(bench.starts()) == before + 2
    report = words(cli("report", bench.out))
    assert "at concurrency 1, 2 and 4, some were also used to choose" in report
    assert (
        "mtp 3 passed at concurrency 1" in report and "cannot be launched, so none is offered: It is too old" in report
    )


@pytest.mark.long
def test_the_engine_is_sized_as_it_was_for_the_cell_and_must_not_have_changed(bench):
    rule = {"name": "sized", "when": {}, "action": "adjust", "reason": "Why."}
    rule["set"] = {"engine.args.max_num_seqs": "$load.longest_prompt"}
    bench.prompts(*["short"] * 3, *["a rather longer prompt"] * 3)
    bench.standin(step_ms=10)
    bench.run(workload={"requests": 3, "draw": "first"}, parity=False, rules={"add": [rule]})
    assert set(specdec_bench.verify("cell.yaml").verification()["outcome"]) == {"passed"}
    assert len({start["argv"][start["argv"].index("--max-num-seqs") + 1] for start in bench.starts()}) == 1
    bench.standin(step_ms=10, version="0.35.0")
    done = cli("verify", "cell.yaml")
    assert done.returncode == 2 and "0.32.0 → 0.35.0" in done.stderr and len(bench.starts()) == 4
    assert "An earlier verification no longer counts" in words(cli("run", "cell.yaml"))


@pytest.mark.long
def test_nothing_is_launched_where_the_answer_is_off_or_open(bench):
    before = chosen(bench, pace={"step_ms": 5, "draft_token_ms": 15}, workload={"requests": 2, "warmup": 0})
    done = cli("verify", "cell.yaml")
    assert done.returncode == 0 and "nothing to verify: speculation should be off at every load" in words(done)
    done = cli("verify", "cell.yaml", "--limit", "tpot_ms_p50=0.1")
    assert done.returncode == 2 and "recommends no setting" in done.stderr
    done = cli("verify", bench.cell("other.yaml", speculation={"draft_length": 5}))
    assert done.returncode == 2 and "has no result of this cell" in done.stderr
    assert len(bench.starts()) == before and not (bench.out / "verify").exists()


def test_a_cell_must_have_run_first(bench):
    done = cli("verify", bench.cell())
    assert done.returncode == 2 and "there is nothing to verify: no such folder. Run the cell first" in done.stderr


@pytest.mark.parametrize("written", ["3", "{8: 3", "{}", "{0: 3}", "{8: 0}", "[[1, 8, 3]]", ""])
def test_a_schedule_that_is_none_is_refused(bench, written):
    done = cli("verify", bench.cell(), "--schedule", written)
    assert done.returncode == 2 and done.stderr.startswith("--schedule: ") and "'{8: 3, 32: 0, 128: 3}'" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize(("requests", "check", "outcome"), [(3, "holds", "passed"), (None, "reused", "undecided")])
def test_a_given_length_is_launched_and_passes_only_on_prompts_that_did_not_choose(bench, requests, check, outcome):
    axis = {"matrix": {"k": [3]}, "speculation": {"draft_length": "{{ k }}"}}
    before = chosen(bench, prompts=6, pace={"step_ms": 20}, workload={"requests": requests, "warmup": 0}, **axis)
    done = cli("verify", "cell.yaml", "--draft-length", 4)
    assert done.returncode == 0
    assert set(re.findall(r"Launch \d of \d: (.*)", done.stdout + done.stderr)) == {
        "vllm, baseline",
        "vllm, mtp, draft length 4",
    }
    [row] = specdec_bench.load(bench.out).verification().to_dict("records")
    assert (row["draft_length"], row["check"], row["outcome"]) == (4, check, outcome)
    assert [each["num_speculative_tokens"] for each in launched(bench, before)] == [4]


@pytest.mark.long
def test_requests_auto_leaves_built_in_prompts_to_verify_on(bench):
    cell = bench.cell(workload={"dataset": "builtin:mixed", "requests": "auto", "concurrency": 8}, parity=False)
    specdec_bench.run(cell)
    assert cli("verify", cell, "--draft-length", 4).returncode in (0, 1)
    [row] = specdec_bench.load(bench.out).verification().to_dict("records")
    assert (row["prompts"], row["reused_prompts"]) == (25, 0)


@pytest.mark.parametrize("options", [["0"], ["-1"], ["2", "--schedule", "{8: 3}"]])
def test_a_draft_length_that_is_none_is_refused(bench, options):
    done = cli("verify", bench.cell(), "--draft-length", *options)
    assert done.returncode == 2 and done.stderr.startswith("--draft-length: ")


@pytest.mark.long
def test_a_given_length_keeps_an_axis_that_only_happens_to_equal_the_winning_length(bench):
    speculation = {"draft_length": "{{ k }}", "args": {"window": "{{ window }}"}}
    matrix = {"include": [{"k": 3, "window": 3}, {"k": 1, "window": 2}]}
    chosen(bench, pace={"step_ms": 20}, workload={"requests": 3, "warmup": 0}, matrix=matrix, speculation=speculation)
    assert cli("verify", "cell.yaml", "--draft-length", 4).returncode == 0
    jobs = pd.read_parquet(bench.out / "verify/jobs.parquet").query("draft_length == 4")
    assert list(map(json.loads, jobs["matrix"])) == [{"window": 3}]
