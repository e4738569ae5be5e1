"""Acceptance as a ranking, as a profile, and as the rates of a what-if."""

import json
import re

import jsonschema
import pytest
import yaml

import specdec_bench
from specdec_bench.api.schemas import cell_schema
from tests.bench import ROOT, cli
from tests.simulation import changed, experiment, joined, stored, with_acceptance


def drafters(folder, **chances):
    """Each accepts a token with its chance. There is no baseline."""
    tables = (with_acceptance(experiment({2: 1, 3: 1}, method=m, repeats=1), chance) for m, chance in chances.items())
    jobs, requests = joined(*tables)
    requests["output_tokens"] = 61 + requests["accepted_tokens"]
    jobs = jobs[jobs["draft_length"] > 0]
    jobs = jobs.assign(output_tokens=jobs["verify_steps"] + jobs["accepted_tokens"] + 24)
    return specdec_bench.load(stored(folder, (jobs, requests[requests["job_id"].isin(jobs["job_id"])])))


def assumed(bench, source, **speculation):
    cell = bench.cell(speculation={"assume_acceptance": source, **speculation}, baseline=False)
    jsonschema.validate(yaml.safe_load(cell.read_text()), cell_schema())
    return specdec_bench.plan(cell).jobs[0].setup.speculation.assume_acceptance


def test_drafters_are_ranked_at_each_length_without_a_baseline(tmp_path):
    found = drafters(tmp_path, mtp=0.6, eagle3=0.8).acceptance_ranking()
    assert list(found["choice"]) == ["eagle3 2", "mtp 2", "eagle3 3", "mtp 3"] and list(found["rank"]) == [1, 2, 1, 2]
    truth = [sum(chance**n for n in range(length + 1)) for length in (2, 3) for chance in (0.8, 0.6)]
    assert ((found["tokens_per_step_low"] < truth) & (found["tokens_per_step_high"] > truth)).all()
    assert (found["tokens_per_step_high"] / found["tokens_per_step_low"]).max() < 1.08
    assert found["ratio_to_leader_low"][3] < truth[3] / truth[2] < found["ratio_to_leader_high"][3] < 1
    assert "by acceptance" in cli("report", tmp_path).stdout


def test_a_profile_and_its_folder_give_a_what_if_the_same_rates(bench):
    drafters(bench.folder / "real", mtp=0.6, eagle3=0.8)
    result = cli("report", "real", "--format", "acceptance")
    assert result.returncode == 2 and "mtp" in result.stderr and "eagle3" in result.stderr
    assert cli("report", "real", "--format", "acceptance", "--drafter", "mtp", "-o", "mtp.json").returncode == 0
    profile = json.loads((bench.folder / "mtp.json").read_text())
    assert profile["marginal_accept_rates"] == pytest.approx([0.6, 0.36, 0.216], abs=0.03)
    assert profile["conditional_accept_rates"] == pytest.approx([0.6] * 3, abs=0.04)
    assert profile["mean_accept_length"] == pytest.approx(1 + sum(profile["marginal_accept_rates"]), abs=1e-3)
    assert list(profile["accept_length_by_k"]) == ["2", "3"] and list(profile["per_category"]) == ["code", "prose"]
    assert assumed(bench, "mtp.json") == assumed(bench, "real") == profile["marginal_accept_rates"]
    assert assumed(bench, "real", draft_length=2) == profile["marginal_accept_rates"][:2]
    card = cli("report", "real", "--format", "model-card", "--drafter", "mtp").stdout
    assert f"| 1 | {profile['marginal_accept_rates'][0]:.1%} |" in card and "| prose |" in card


def test_whole_words_of_a_name_go_before_a_part_of_a_word():
    results = specdec_bench.load(ROOT / "results/h200/smollm2-checks")
    greedy, sampled = (results.acceptance_profile(f"temperature {t}")["mean_accept_length"] for t in (0, 0.7))
    assert (greedy, sampled) == pytest.approx((2.47, 2.18), abs=0.01)


def test_a_real_run_has_categories_and_contexts_even_if_only_the_server_counts(bench, serve):
    rows = [
        ("easy", "ACCEPT:3"),
        ("easy", "ACCEPT:3 too"),
        ("hard", "ACCEPT:1 " + "w " * 200),
        ("hard", "ACCEPT:1 " * 200),
    ]
    bench.prompts(*({"category": name, "turns": [text]} for name, text in rows))
    profile = bench.measure(serve(draft_length=3)).acceptance_profile()
    assert profile["marginal_accept_rates"] == [1, 0.3333, 0.3333]
    assert {name: each["tokens_per_step"] for name, each in profile["per_category"].items()} == {"easy": 4, "hard": 2}
    assert [(each["start"], each["tokens_per_step"]) for each in profile["per_context"]] == [(0, 4), (128, 2)]


def test_rates_that_mix_unlike_workloads_say_so(bench):
    parts = {"short": 0.9, "long": 0.1}
    jobs, requests = joined(*(with_acceptance(experiment({3: 1}, workload=w), parts[w]) for w in parts))
    stored(bench.folder / "real", (jobs.assign(tokens_per_step=None), requests))
    assert cli("report", "real", "--format", "acceptance", "-o", "real.json").returncode == 0
    for source in ("real", "real.json"):
        result = cli("plan", bench.cell(speculation={"assume_acceptance": source}))
        said = " ".join((result.stdout + result.stderr).split())
        assert re.search(r"a mix of acceptance lengths from 1\.1\d on long to 3\.4\d on short", said)


def test_imposed_acceptance_makes_no_profile(tmp_path):
    stored(tmp_path, changed(with_acceptance(experiment({3: 1}), 0.5), 3, what_if=True))
    result = cli("report", tmp_path, "--format", "acceptance")
    assert result.returncode == 2 and "its jobs have imposed acceptance" in result.stderr


def test_another_tools_profile_may_have_only_conditional_rates_and_lie_in_a_checkpoint(bench):
    bench.write("head/speculation_profile.json", json.dumps({"conditional_accept_rates": [0.8, 0.5, 0.5], "other": 1}))
    assert assumed(bench, "head") == [0.8, 0.4, 0.2] and assumed(bench, "0.5", draft_length=1) == [0.5]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (None, "p.json does not exist"),
        ("{\n[", "p.json:2: this is not an acceptance profile"),
        ([0.5], "Expected `object`"),
        ({"jobs": []}, "has no 'marginal_accept_rates'"),
        ({"marginal_accept_rates": [0.5, 0.6, 0.1]}, "rates that rise"),
        ({"marginal_accept_rates": [80, 60, 10]}, "outside 0 to 1"),
        ({"marginal_accept_rates": [0, 0, 0], "measured": False}, "placeholder"),
        ({"marginal_accept_rates": [1, 1, 1], "schema_version": "2.0"}, "schema version 2.0"),
        ({"marginal_accept_rates": [1, 1, 1], "steps_with_draft": 0.3}, "only 30% of the steps"),
        ({"marginal_accept_rates": [1, 0.1, 0.1], "mean_draft_length": 1.2}, "had 1.2 of 3 tokens"),
        ({"marginal_accept_rates": [0.5]}, "needs 3 rates"),
    ],
)
def test_a_profile_that_cannot_be_imposed_is_refused(bench, content, named):
    if content:
        bench.write("p.json", content if isinstance(content, str) else json.dumps(content))
    [mistake] = bench.mistakes(bench.cell(speculation={"assume_acceptance": "p.json"}))
    assert named in mistake


def test_an_interval_stays_within_what_a_step_can_give_and_needs_prompts_that_differ(bench, serve):
    accepted = {"wide": (1, 3, 3), "two": (1, 3), "same": (3, 3, 3)}
    rows = [(name, f"ACCEPT:{count} {name} {n}") for name, counts in accepted.items() for n, count in enumerate(counts)]
    bench.prompts(*({"category": name, "turns": [text]} for name, text in rows))
    parts = bench.measure(serve(draft_length=3)).acceptance_profile()["per_category"]
    ends = {name: (each["tokens_per_step_low"], each["tokens_per_step_high"]) for name, each in parts.items()}
    assert ends == {"wide": (1, 4), "two": (None, None), "same": (None, None)}


def test_no_acceptance_rate_above_all_is_given_as_the_break_even(tmp_path):
    stored(tmp_path, with_acceptance(experiment({3: 0.2}), 0.7))
    assert re.search(r"% +never", cli("report", tmp_path, "--details").stdout)


def test_a_drafter_is_chosen_by_its_matrix_label(bench, serve):
    drafters = [{"label": "released", "path": "acme/a"}, {"label": "ours", "path": "acme/b"}]
    own = {"matrix": {"drafter": drafters}, "speculation": {"method": "eagle3", "draft_model": "{{ drafter.path }}"}}
    results = bench.run(engine={"command": None, "url": serve(draft_length=3).url}, **own)
    assert "acme/b" in json.dumps(results.acceptance_profile("ours"))
