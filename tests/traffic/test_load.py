"""What is sent, in which order, and what happens when it goes wrong."""

import numpy as np
import pytest

from specdec_bench.traffic.dialogue import without_reasoning
from specdec_bench.workloads.arrivals import poisson_times_s

NO_WARMUP = {"warmup": 0}


def first_turns(server):
    return [request["messages"][0]["content"] for request in server.requests]


def test_every_sampling_value_is_sent(bench, serve):
    bench.measure(server := serve(), workload=NO_WARMUP)
    defaults = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "ignore_eos": False}
    assert (defaults | {"presence_penalty": 0, "frequency_penalty": 0}).items() <= server.requests[0].items()


def test_a_fixed_concurrency_is_reached_and_never_passed(bench, serve):
    bench.prompts(*(f"prompt {n}" for n in range(12)))
    jobs = bench.measure(server := serve(step_ms=10), workload={"concurrency": 4}).jobs
    assert (server.peak_in_flight, jobs.loc[0, "concurrency_peak"], jobs.loc[0, "requests"]) == (4, 4, 12)


def test_replies_of_equal_length_do_not_move_in_waves(bench, serve):
    bench.prompts(*(f"prompt {n}" for n in range(12)))
    results = bench.measure(serve(step_ms=5), workload={"concurrency": 4}, sampling={"max_tokens": 60})
    first, *others = results.requests.sort_values("start_s").head(4).itertuples()
    tokens_by_then = [np.searchsorted(first.chunk_ms, other.start_s * 1000) for other in others]
    assert all(tokens >= least for tokens, least in zip(tokens_by_then, (15, 30, 45), strict=True))
    assert results.jobs.loc[0, "steady_start_s"] >= others[-1].start_s


def test_a_load_fills_even_if_replies_end_early_or_prompts_are_few(bench, serve):
    bench.prompts(*(f"prompt {n}" for n in range(9)))
    server = serve(step_ms=20, stop_after=8)
    jobs = bench.measure(server, workload={"concurrency": [4, 8, 9]} | NO_WARMUP, sampling={"max_tokens": 999}).jobs
    assert list(jobs.sort_values("concurrency")["concurrency_peak"]) == [4, 8, 9]


def test_warm_up_has_a_prompt_as_long_as_the_longest(bench, serve):
    bench.prompts("short", "word " * 800)
    bench.measure(server := serve())
    assert 780 <= max(len(text.split()) for text in first_turns(server)[:2]) <= 800


def test_arrivals_are_poisson_and_follow_the_seed():
    gaps = np.diff(poisson_times_s(50, 20_000, seed=1))
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 50, 1 / 50), rel=0.03)
    assert poisson_times_s(50, 5, seed=1) == poisson_times_s(50, 5, seed=1) != poisson_times_s(50, 5, seed=2)


def test_arrivals_do_not_wait_for_replies(bench, serve):
    bench.prompts(*(f"prompt {n}" for n in range(10)))
    bench.measure(server := serve(ttft_ms=1000), workload={"request_rate": 500} | NO_WARMUP)
    assert server.peak_in_flight == 10


def test_both_sides_get_the_same_seeds_and_each_request_its_own(bench, serve):
    bench.prompts(["a", "b"], "c")
    plain, drafting = serve(), serve(draft_length=3)
    for server in (plain, drafting):
        bench.measure(server, workload=NO_WARMUP)
    seeds = [request["seed"] for request in plain.requests]
    assert seeds == [request["seed"] for request in drafting.requests] and len(set(seeds)) == 3


def test_warm_up_uses_other_prompts_and_is_not_counted(bench, serve):
    results = bench.measure(server := serve(), workload={"warmup": 3})
    assert first_turns(server)[3:] == ["first prompt", "second prompt"]
    assert not any("prompt" in text for text in first_turns(server)[:3])
    assert (results.jobs.loc[0, "requests"], len(results.requests)) == (2, 2)


def test_no_job_shares_a_cache_with_an_earlier_one(bench, serve):
    bench.measure(server := serve(), workload={"concurrency": [1, 2]} | NO_WARMUP)
    salts = [request["cache_salt"] for request in server.requests]
    assert salts[0] == salts[1] != salts[2] == salts[3]


def test_later_turns_carry_the_models_own_replies_without_reasoning(bench, serve):
    bench.prompts(["One?", "Two?"])
    workload = {"system_prompt": "Be brief", "chat_template_args": {"enable_thinking": True}} | NO_WARMUP
    results = bench.measure(server := serve(reply_text="<think>Hmm</think>\n\nYes."), workload=workload)
    sent = [(message["role"], message["content"]) for message in server.requests[1]["messages"]]
    assert sent == [("system", "Be brief"), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")]
    assert server.requests[1]["chat_template_kwargs"] == {"enable_thinking": True}
    assert list(results.requests["turn"]) == [0, 1]


@pytest.mark.parametrize(
    ("text", "answer"), [("Hmm</think>A", "A"), ("<think>never closed", ""), (" Use <think> tags", " Use <think> tags")]
)
def test_reasoning_is_recognised_without_a_parser(text, answer):
    assert without_reasoning(text) == answer


def test_raw_completion_sends_text_and_random_prompts_send_ids(bench, serve):
    server = serve()
    bench.measure(server, workload={"chat_template": False} | NO_WARMUP)
    bench.measure(server, workload={"dataset": "random", "prompt_tokens": 33, "requests": 1} | NO_WARMUP)
    assert [request["prompt"] for request in server.requests[:2]] == ["first prompt", "second prompt"]
    assert len(server.requests[2]["prompt"]) == 33


@pytest.mark.parametrize(("ignore_eos", "tokens"), [(False, 4), (True, 9)])
def test_replies_end_naturally_unless_told_otherwise(bench, serve, ignore_eos, tokens):
    results = bench.measure(serve(stop_after=4), sampling={"ignore_eos": ignore_eos})
    assert list(results.requests["output_tokens"]) == [tokens] * 2


def test_prompts_too_long_for_the_context_are_named_before_anything_is_sent(bench, serve):
    bench.prompts("short", {"id": "essay", "turns": ["word " * 95]})
    error = bench.measure(server := serve(max_model_len=100)).jobs.loc[0, "error"]
    assert "'essay' (104)" in error and "Raise engine.max_seq_len to 104" in error and not server.requests


def test_a_later_turn_that_the_context_shortens_is_a_failed_request(bench, serve):
    bench.prompts(["word " * 85, "more"])
    requests = bench.measure(serve(max_model_len=100)).requests
    assert list(requests["status"]) == ["done", "failed"] and "cut the reply at 5 of 9" in requests.loc[1, "error"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("error", "the sampler broke"),
        ("cut", "cut in mid-reply"),
        ("silence", "silent for 1 s"),
        ("refuse", "HTTP 400: this prompt is refused"),
        ("abort", "'abort'"),
    ],
)
def test_a_failed_request_keeps_its_row_and_the_job_goes_on(bench, serve, fault, cause):
    bench.prompts("fine", [f"FAULT:{fault}", "never sent"], "fine too")
    results = bench.measure(serve(), workload={"timeout_s": 1})
    assert list(results.requests["status"]) == ["done", "failed", "done"]
    assert cause in results.requests.loc[1, "error"] and cause in results.jobs.loc[0, "error"]
    assert results.jobs.loc[0, ["status", "failed_requests", "output_tokens"]].tolist() == ["failed", 1, 18]


def test_a_cell_can_allow_a_share_of_failures(bench, serve):
    bench.prompts("a", "b", "c", "FAULT:error")
    assert bench.measure(serve(), workload={"max_failed_share": 0.25}).jobs.loc[0, "status"] == "done"


def test_a_job_gives_up_when_all_requests_fail(bench, serve):
    bench.prompts(*["FAULT:refuse"] * 100)
    job = bench.measure(serve()).jobs.loc[0]
    assert job["requests"] == 16 and "gave up" in job["error"]


def test_a_dead_engine_ends_the_launch_at_once(bench, serve):
    bench.prompts("FAULT:dead", *["never sent"] * 20)
    jobs = bench.measure(serve(), workload={"concurrency": [1, 2]}).jobs
    assert jobs["error"].str.contains("the engine died").all() and jobs["requests"].sum() == 1


def test_a_server_that_answers_503_while_loading_is_waited_for(bench, serve):
    results = bench.measure(server := serve(loading_s=1), workload=NO_WARMUP)
    assert (results.jobs.loc[0, "status"], len(server.requests)) == ("done", 2)


def test_the_engines_queue_and_preemptions_are_recorded(bench, serve):
    job = bench.measure(serve(ttft_ms=600, waiting=5, preemptions_per_request=2), workload=NO_WARMUP).jobs.loc[0]
    assert (job["waiting_requests_peak"], job["preemptions"]) == (5, 4)
