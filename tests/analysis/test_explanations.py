"""Why a choice is as fast as it is."""

import json
import re

import pytest

import specdec_bench
from tests.bench import H200_WHAT_IF, cli
from tests.simulation import changed, experiment, joined, stored, with_acceptance

HEALTHY = {
    "cuda_graphs": "full",
    "graph_tokens": 512,
    "overlap": True,
    "kv_cache_tokens": 100_000,
    "preemptions": 0,
    "gpu_utilization": 0.95,
    "prefill_stall_share": 0.1,
    "cache_hit_rate": 0.6,
    "concurrency_peak": 64,
}
COUNTS = {"tokens_per_step": 2.5, "acceptance_rate": 0.5, "acceptance_by_position": [0.7, 0.5, 0.3]}


def load(speedup, concurrency=1, plain=None, method="mtp", **columns):
    prompts = 2 * concurrency + 8
    jobs, requests = experiment({3: speedup}, concurrency=concurrency, prompts=prompts, repeats=2, method=method)
    tables = jobs.assign(settings=[json.dumps(json.loads(text) | {"gpus": 1}) for text in jobs["settings"]]), requests
    return changed(changed(tables, 0, **HEALTHY | (plain or {})), 3, **HEALTHY | COUNTS | columns)


def opened(tmp_path, *tables):
    return specdec_bench.load(stored(tmp_path, joined(*tables)))


def test_a_speed_up_is_tokens_per_step_over_the_cost_of_a_step(tmp_path):
    light, heavy = opened(tmp_path, load(2.0), load(0.5, 16)).explain().to_dict("records")
    assert (light["step_cost"], heavy["step_cost"]) == pytest.approx((1.25, 5), rel=0.01)
    assert light["break_even_tokens_per_step"] == light["step_cost"] < light["step_cost_high"]
    assert light["break_even_acceptance_rate"] == pytest.approx(0.25 / 3, abs=0.005)
    assert light["gain_ends_at"] == pytest.approx(4, rel=0.02)
    assert (light["cause_kinds"], heavy["cause_kinds"]) == ([], ["batch"])


def test_the_report_says_why_and_what_to_try(tmp_path):
    opened(tmp_path, load(0.5, overlap=False))
    report = " ".join(cli("report", tmp_path).stdout.split())
    assert "a step gives 2.50 tokens" in report and "would be slower even at 100%" in report
    assert "does not overlap scheduling" in report and "Try a newer version" in report
    [row] = json.loads(cli("report", tmp_path, "--format", "json").stdout)["explanations"]
    assert row["cause_kinds"] == ["overlap off"]


@pytest.mark.parametrize(
    ("kind", "columns", "words"),
    [
        ("never right", {"acceptance_by_position": [0.01, 0, 0], "verify_steps": 10**5}, "accepted in 1% of steps"),
        ("few drafts", {"verify_steps": 10}, "of the steps have a draft"),
        ("graphs off", {"cuda_graphs": "piecewise"}, "without the full CUDA graphs"),
        ("graphs too small", {"graph_tokens": 128}, "has 256 tokens, and the CUDA graphs hold only 128"),
        ("overlap off", {"overlap": False}, "does not overlap"),
        ("cache room", {"preemptions": 9, "kv_cache_tokens": 70_000}, "100,000 in the baseline, and 9 requests"),
        ("cache room", {"kv_cache_tokens": 1_000}, "1,000 tokens, against 100,000"),
        ("cache hits", {"cache_hit_rate": 0.1}, "falls from 60% to 10%"),
        ("prefills", {"prefill_stall_share": 0.4}, "40% of the decode time"),
        ("host", {"gpu_utilization": 0.5}, "busy 50% of the time, against 95%"),
    ],
)
def test_each_cause_is_named_from_its_evidence(tmp_path, kind, columns, words):
    [row] = opened(tmp_path, load(0.9, 64, **columns)).explain().to_dict("records")
    assert row["cause_kinds"] == [kind] and words in row["causes"][0]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"cuda_graphs": "off", "overlap": False, "preemptions": 9},
        {"gpu_utilization": 0.5, "prefill_stall_share": 0.4},
        dict.fromkeys(HEALTHY),
    ],
)
def test_what_the_baseline_shares_or_nobody_measured_is_no_cause(tmp_path, columns):
    assert opened(tmp_path, load(0.9, 64, columns, **columns)).explain()["causes"].item() == []


def with_steps(accepted_by_step, prompt_tokens, method="mtp", **more):
    """Both are functions of the request's number."""
    jobs, requests = load(1.5, method=method)
    rows = [accepted_by_step(int(number)) for number in requests["prompt_id"]]
    tokens, prompts = [1 + len(row) + sum(row) for row in rows], requests["prompt_id"].astype(int).map(prompt_tokens)
    return jobs, requests.assign(accepted_by_step=rows, output_tokens=tokens, prompt_tokens=prompts, **more)


def by_bin(table):
    return dict(zip(table["bin"], table["tokens_per_step"], strict=True))


def test_acceptance_that_falls_past_a_context_length(tmp_path):
    results = opened(tmp_path, with_steps(lambda n: [3 - 3 * (n % 2)] * 50, lambda n: (600, 5000)[n % 2]))
    assert by_bin(results.acceptance_by_context()) == {"512 to 1,023": 4, "4,096 to 8,191": 1}
    assert "prompts of over 4,096 tokens, from 4.00 to 1.00 tokens per step" in results.explain()["causes"].item()[0]


def test_acceptance_that_falls_along_the_reply_and_after_the_reasoning(tmp_path):
    results = opened(tmp_path, with_steps(lambda n: [3] * 16 + [0] * 63, lambda n: 600, reasoning_tokens=65))
    assert by_bin(results.acceptance_by_reply_position()) == {
        "0 to 15": 4,
        "16 to 31": 4,
        "32 to 63": 4,
        "64 to 127": 1,
    }
    assert by_bin(results.acceptance_by_part()) == {"reasoning": 4, "answer": 1}
    assert results.explain()["cause_kinds"].item() == ["reply position"]
    assert "part of the reply" in cli("report", tmp_path, "--details").stdout


@pytest.mark.parametrize("method", ["eagle3", "ngram", "suffix"])
def test_the_remedy_for_low_acceptance_fits_the_method(tmp_path, method):
    faults = {
        "context": with_steps(lambda n: [3 - 3 * (n % 2)] * 50, lambda n: (600, 5000)[n % 2], method),
        "reply position": with_steps(lambda n: [3] * 16 + [0] * 63, lambda n: 600, method),
        "never right": load(0.9, method=method, acceptance_by_position=[0.01, 0, 0], verify_steps=10**5),
        "few drafts": load(0.9, method=method, verify_steps=10),
    }
    for kind, tables in faults.items():
        [row] = opened(tmp_path / kind, tables).explain().to_dict("records")
        assert row["cause_kinds"] == [kind]
        unfit = r"lookup|match" if method == "eagle3" else r"trained on|Train the|RoPE|was made for"
        assert not re.search(unfit, row["causes"][0])


def test_long_replies_that_are_harder_throughout_are_no_fall(tmp_path):
    results = opened(tmp_path, with_steps(lambda n: [3] * 15 if n % 2 else [1] * 200, lambda n: 50))
    assert results.explain()["causes"].item() == []


@pytest.mark.parametrize("seed", range(5))
def test_acceptance_that_varies_only_by_chance_has_no_fall(tmp_path, seed):
    jobs, requests = with_acceptance(experiment({3: 1.5}, seed=seed), 0.6, seed)
    requests = requests.assign(output_tokens=61 + requests["accepted_tokens"].fillna(0).astype(int))
    tables = jobs, requests.assign(prompt_tokens=2 ** (5 + requests["prompt_id"].astype(int) % 8))
    results = opened(tmp_path, tables)
    assert len(results.acceptance_by_context()) > 4 and results.explain()["causes"].item() == []


def test_an_engines_steps_are_stored_and_give_the_same_mean_as_its_counts(bench):
    results = bench.run(sampling={"max_tokens": 17})
    drafting = results.requests.dropna(subset="accepted_by_step")
    assert [list(row) for row in drafting["accepted_by_step"]] == [[0, 1, 3, 0] * 2] * 2
    bins = results.acceptance_by_reply_position()
    assert set(bins["source"]) == {"steps"} and bins["tokens"].sum() / bins["steps"].sum() == 2


def test_on_the_h200_a_step_of_length_1_costs_more_than_it_gives():
    found = specdec_bench.load(H200_WHAT_IF).explain().set_index(["draft_length", "concurrency"])
    assert found.loc[(1, 1), "tokens_per_step"] == pytest.approx(1.93, abs=0.02)
    assert found.loc[(1, 1), "step_cost"] == pytest.approx(1.93 / 0.72, rel=0.03)
