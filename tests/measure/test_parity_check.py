"""Timed replies are scored or compared, on stand-ins with planted faults."""

import json
import math
from types import SimpleNamespace

import pytest

import specdec_bench
from specdec_bench.cells.schema import Sampling
from specdec_bench.engines.protocol import Facts, Scoring, TokenScore
from specdec_bench.measure.privacy import withhold_text
from specdec_bench.measure.token_scores import add_scores
from specdec_bench.results.parity.evidence import Output, ParityPass, ScoredReply
from specdec_bench.workloads.conversation import Conversation
from tests.bench import cli, merged


@pytest.fixture
def checked(bench, serve):
    """Measures a stand-in that drafts beside one that does not, and returns the row of `quality()`."""
    bench.prompts(*(f"shared start {number}" for number in range(12)))

    def measure(behaviour, **changes):
        measure.servers = drafting, plain = serve(draft_length=3, **behaviour), serve(**behaviour)
        usual = {"parity": True, "parity_prompts": 12, "sampling": {"max_tokens": 100}, "workload": {"warmup": 0}}
        measure.results = bench.measure(drafting, **merged(usual | {"engine": {"baseline_url": plain.url}}, changes))
        return measure.results.quality().iloc[-1]

    return measure


def screen(bench):
    return " ".join(cli("report", bench.out).stdout.split())


def scoring_requests(server):
    return [body for body in server.requests if body.get("prompt_logprobs")]


def test_a_fault_after_token_70_is_found_with_its_place_and_bars_the_choice(bench, checked):
    row = checked({"wrong_from": 70})
    assert (row["state"], row["check"], row["tokens_checked"], row["begins_at"]) == ("fail", "scored", 1200, 71)
    assert (row["wrong_share"], row["baseline_wrong_share"]) == (0.3, 0)
    assert "token 71: after ' w158" in row["example"] and "came ' w7', whose logprob is 20.0 below" in row["example"]
    assert checked.results.recommend()["outcome"].item() == "off"
    assert "1,200 output tokens were checked against the model's own probabilities, and 1 of 1 result failed" in (
        text := screen(bench)
    )
    assert "begins at about token 71" in text and "came ' w7'" in text
    assert json.loads(cli("report", bench.out, "--format", "json").stdout)["quality"][0]["state"] == "fail"


def test_a_healthy_engine_passes_and_the_line_says_what_would_have_been_found(bench, checked):
    row = checked({})
    # 10 wrong tokens against none have p = 2 ** -10, and a Poisson mean of 15.7 gives 10 or more 95 times in 100.
    assert row["state"] == "pass" and row["detectable_share"] == pytest.approx(15.7 / 1200, rel=0.01)
    assert "with no fault. This check can detect 1 wrong token in 76, but could miss rarer faults" in screen(bench)


def test_a_fault_in_batches_is_found_at_its_load(bench, checked):
    behaviour = {"wrong_from": 0, "wrong_in": "batches", "step_ms": 1}
    checked(behaviour, workload={"concurrency": [1, 4]}, sampling={"max_tokens": 20})
    assert list(checked.results.quality()["state"]) == ["pass", "fail"]
    assert "It passes at concurrency 1" in screen(bench)


def test_a_fault_on_cache_hits_is_named_so(bench, checked):
    bench.prompts(*(f"{'shared' if number % 2 else number} start {number}" for number in range(12)))
    row = checked({"wrong_from": 0, "wrong_in": "hits", "caches": True}, engine={"prefix_cache": True})
    assert row["state"] == "fail" and "only in requests with cache hits" in row["summary"]


@pytest.mark.parametrize(("bias", "state"), [(0, "pass"), (0.5, "fail")])
def test_a_biased_sampler_is_found_though_each_token_is_likely(checked, bias, state):
    row = checked({"sampler_bias": bias, "gap": 0.35}, sampling={"temperature": 0.7})
    # The runner-up has a chance of 1 / (1 + e ** 0.5), and the bias takes its share of that.
    assert (row["state"], row["wrong_share"]) == (state, 0)
    assert row["first_choice_shift"] == pytest.approx(0.378 * bias, abs=0.06)


@pytest.mark.parametrize(("wrong_from", "state"), [(None, "pass"), (70, "fail")])
def test_an_engine_that_cannot_score_has_its_timed_replies_compared(bench, checked, wrong_from, state):
    row = checked({"scores": False, "wrong_from": wrong_from})
    assert (row["state"], row["check"]) == (state, "compared") and "12 of 12 identical" in row["summary"]
    assert state == "pass" or 67 <= row["begins_at"] <= 80
    assert len(scoring_requests(checked.servers[0])) == 3
    assert ("Comparing finds only gross faults" in screen(bench)) == (state == "pass")


@pytest.mark.long
def test_more_prompts_are_sent_again_while_there_is_time_unless_the_cell_gives_their_number(bench):
    bench.prompts(*(f"prompt {number}" for number in range(20)))
    bench.standin(scores=False, ttft_ms=400)
    assert "20 of 20 identical" in bench.run(workload={"warmup": 0}).quality()["summary"].item()
    written = bench.run(parity_prompts=3, workload={"warmup": 0, "concurrency": 20}).quality()["summary"]
    assert any("3 of 3 identical" in summary for summary in written)


@pytest.mark.long
def test_a_fault_in_the_replies_that_were_not_scored_is_seen_by_comparing(bench, checked):
    bench.prompts(*(f"{'long ' * 6000 * bool(number)}{number}" for number in range(12)))
    behaviour = {"wrong_from": 0, "wrong_in": "hits", "caches": True, "max_model_len": 8192}
    row = checked(behaviour, engine={"prefix_cache": True})
    assert (row["state"], row["check"]) == ("warn", "compared") and "scored show no fault" in row["summary"]


def test_sampled_replies_that_cannot_be_scored_are_said_to_be_unchecked(bench, checked):
    assert checked({"scores": False}, sampling={"temperature": 0.7})["state"] == "unchecked"
    assert "nothing was checked: the engine gave no scores (status 400), and only greedy" in screen(bench)
    assert checked.results.recommend()["outcome"].item() != "no answer"


def test_a_running_server_is_asked_for_scores_only_on_request(checked):
    assert checked({}, parity=None)["check"] == "compared"
    assert not any(map(scoring_requests, checked.servers))


@pytest.mark.parametrize(("up_to", "check"), [(512, "scored"), (4096, "compared")])
def test_scores_that_a_drafter_spoils_raise_no_alarm(checked, up_to, check):
    row = checked({"spoils_scores_up_to": up_to})
    assert (row["state"], row["check"]) == ("pass", check)


def test_a_greedy_reply_is_scored_with_its_cells_template_fields_and_one_candidate(checked):
    checked({}, sampling={"extra_body": {"chat_template_kwargs": {"prefix": "Be brief"}}})
    assert checked.results.quality()["check"].item() == "scored"
    assert {body["prompt_logprobs"] for body in scoring_requests(checked.servers[0])} == {1}


def test_the_room_for_logits_follows_the_prompts_highest_token_and_the_v2_runners_chunks():
    def rows(highest, **facts):
        scoring = Scoring(None, 1, [], 32_000, 12 * 32_000 * 1000, Facts(**facts), False)
        return scoring.with_prompt([highest]).most_rows

    assert (rows(5), rows(128_000), rows(128_000, logit_rows=512)) == (1000, 250, 250)
    assert rows(5, logit_rows=512) > 10**6


def test_no_text_is_scored_whose_logits_would_not_fit(bench, checked):
    bench.prompts("word " * 5560, "word " * 6000)
    row = checked({"max_model_len": 8192})
    # Without NVML there is room for 2 GiB, at 12 bytes for each of 32,000 logits of a token.
    assert [len(body["prompt"]) for body in scoring_requests(checked.servers[0])] == [5592]
    assert row["tokens_checked"] == 32 and "1 because the prompt's logits would not fit" in row["summary"]
    assert "only up to token 32 of a reply" in screen(bench)


def test_scoring_stops_at_its_share_of_the_time(checked):
    checked({"score_ms": 120}, parity_prompts=1, sampling={"max_tokens": 20})
    # A job under 2 s earns 0.2 s. The first call is not counted, and a third would not fit.
    assert len(scoring_requests(checked.servers[0])) == 2


def test_a_private_workload_is_scored_without_an_example(bench, checked):
    row = checked({"wrong_from": 0}, workload={"store_text": False})
    assert row["state"] == "fail" and row.isna()["example"]
    assert not any(b" w7" in file.read_bytes() for file in bench.out.rglob("*") if file.is_file())


def test_private_tokens_are_keyed_by_their_prompt_even_if_the_pass_broke_off():
    def stored(prompt):
        made = ParityPass(reference={"1": Output([5], "stop")}, error="it died")
        withhold_text(job := SimpleNamespace(parity_pass=made, error=None), [], [Conversation("1", "", (prompt,))])
        return job.parity_pass.reference["1"].token_ids

    assert stored("a secret") != stored("another secret")


def test_a_logged_request_with_a_grammar_is_not_held_to_the_first_choice(bench, checked):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 30, "temperature": 0}
    harmless = {"response_format": {"type": "text"}, "logit_bias": {}, "service_tier": "auto"}
    bench.prompts(chat | harmless, chat | {"response_format": {"type": "json_object"}})
    row = checked({}, workload={"replay": True}, sampling=None)
    assert row["tokens_checked"] == 30 and "1 because the request has a grammar" in row["summary"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "state", "status"),
    [
        ({"sampling": {"temperature": 0.7}}, "fail", 1),
        ({"speculation": {"assume_acceptance": [0.5] * 3}}, "unchecked", 0),
        ({"speculation": {"assume_acceptance": [0.5] * 3}, "parity": True}, "fail", 1),
        ({"speculation": {"args": {"rejection_sample_method": "fly"}}}, "lossy", 0),
    ],
    ids=["sampled", "what-if", "what-if on request", "lossy on purpose"],
)
def test_wrong_tokens_fail_the_run_unless_they_are_meant(bench, changes, state, status):
    bench.standin(wrong_from=70)
    assert cli("run", bench.cell(**merged({"sampling": {"max_tokens": 100}}, changes))).returncode == status
    results = specdec_bench.load(bench.out)
    assert results.quality()["state"].item() == state
    assert all(("checking parity" in job.provenance.phases_s) == (state != "unchecked") for job in results.records)
    assert (
        state != "lossy" or "with this effect: 60 of 200 scored tokens are wrong" in results.quality()["summary"].item()
    )


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        ({}, (1 - 4 / 7, 12 / 49)),
        ({"top_k": 2}, (1 / 3, 2 / 9)),
        ({"top_p": 0.8}, (1 / 3, 2 / 9)),
        ({"min_p": 0.6}, (0, 0)),
    ],
)
def test_a_first_choice_is_set_against_its_chance_under_the_requests_sampling(sampling, expected):
    """At temperature 0.5, the three candidates' odds are 4 : 2 : 1."""
    reply, likeliest = ScoredReply(prompt_id="", tokens=0), [(n, -1 - n * 0.34657) for n in range(3)]
    add_scores(reply, [0], [TokenScore(-1, "", likeliest, "")], Sampling(temperature=0.5, **sampling))
    assert reply.first_choices == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("sampling", "wrong"),
    [({}, 0), ({"top_p": 0.97}, 0), ({"top_p": 0.9}, 1), ({"top_p": 0.5}, 2), ({"top_k": 2}, 1), ({"min_p": 0.1}, 1)],
)
def test_a_token_that_the_requests_sampling_rules_out_is_wrong(sampling, wrong):
    """The reply has each candidate once. 70% of the probability lies before the second, and 96% before the third."""
    likeliest = [(token, math.log(chance)) for token, chance in enumerate((0.7, 0.26, 0.04))]
    reply, scores = ScoredReply(prompt_id="", tokens=0), [TokenScore(own, "", likeliest, "") for _, own in likeliest]
    add_scores(reply, [0, 1, 2], scores, Sampling(temperature=1, **sampling))
    assert reply.wrong == wrong
