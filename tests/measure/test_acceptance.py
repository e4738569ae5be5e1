import pytest

FOUR_STEPS = {"draft_length": 3, "accepts": (0, 1, 3, 0)}


def only_job(results):
    [job] = results.jobs.to_dict("records")
    return job


@pytest.mark.parametrize(("per_request", "source"), [(True, "request"), (False, "server")])
def test_four_steps_that_accept_0_1_3_and_0_drafts(bench, serve, per_request, source):
    job = only_job(bench.measure(serve(**FOUR_STEPS, per_request=per_request)))
    assert (job["status"], job["acceptance_source"]) == ("done", source)
    assert (job["verify_steps"], job["drafted_tokens"], job["accepted_tokens"]) == (8, 24, 8)  # Two requests.
    assert (job["acceptance_length"], job["acceptance_rate"], job["tokens_per_step"]) == (2, 1 / 3, 2)
    assert list(job["accepted_by_position"]) == [4, 2, 2]
    assert list(job["acceptance_by_position"]) == [1 / 2, 1 / 4, 1 / 4]
    assert list(job["conditional_acceptance_by_position"]) == [1 / 2, 1 / 2, 1]


def test_steps_without_a_draft_lower_tokens_per_step_but_not_acceptance_length(bench, serve):
    server = serve(draft_length=3, accepts=(None, None, None, None, 3))
    job = only_job(bench.measure(server, speculation={"method": "ngram"}))
    assert (job["acceptance_length"], job["tokens_per_step"]) == (4, 8 / 5)


def test_drafts_that_the_end_cuts_off_do_not_inflate_tokens_per_step(bench, serve):
    job = only_job(bench.measure(serve(draft_length=3, accepts=(3,)), sampling={"max_tokens": 7}))
    assert (job["acceptance_length"], job["tokens_per_step"]) == (4, 6 / 2)


def test_a_baseline_has_null_acceptance_and_not_zero(bench, serve):
    jobs = bench.measure(serve()).jobs
    assert jobs[["verify_steps", "acceptance_length", "acceptance_rate", "acceptance_source"]].isna().all(axis=None)
    assert (jobs.loc[0, "status"], jobs.loc[0, "tokens_per_step"]) == ("done", 1)


def test_acceptance_is_split_by_category_and_position(bench, serve):
    bench.prompts(*({"category": category, "turns": ["Hello"]} for category in "aab"))
    results = bench.measure(serve(**FOUR_STEPS, per_request=True))
    table = results.acceptance_by_category()[["category", "requests", "verify_steps", "acceptance_length"]]
    assert table.to_numpy().tolist() == [["a", 2, 8, 2], ["b", 1, 4, 2]]
    positions = results.acceptance_by_position()[["position", "acceptance", "conditional_acceptance"]]
    assert positions.to_numpy().tolist() == [[1, 0.5, 0.5], [2, 0.25, 0.5], [3, 0.25, 1]]


@pytest.mark.parametrize(("fault", "cause"), [("falling", "fell from"), ("too many accepted", "more accepted tokens")])
def test_impossible_counters_give_an_error_and_no_figure(bench, fault, cause):
    bench.standin(**FOUR_STEPS, counter_fault=fault)
    results = bench.run(baseline=False)
    job = only_job(results)
    assert job["status"] == "failed" and cause in job["error"]
    assert results.jobs["acceptance_length"].isna().all() and len(results.requests) == 2


@pytest.mark.parametrize(
    ("behaviour", "changes", "cause"),
    [
        ({"draft_length": 0}, {"speculation": {"draft_length": 3}}, "reports no drafts"),
        ({"draft_length": 7}, {"speculation": {"draft_length": 3}}, "runs draft length 7, but the cell asks for 3"),
        ({"draft_length": 3}, {"speculation": {"draft_length": 0}}, "speculates, but this is a baseline"),
        ({"draft_length": 3, "accepts": (None,)}, {}, "drafted nothing"),
        ({"served_name": "acme/other", "model": "acme/other"}, {}, "has 'acme/other', not 'acme/tiny'"),
        ({"version": "0.30.1"}, {"engine": {"version": "0.32"}}, "is version 0.30.1"),
        ({"max_model_len": 100}, {"engine": {"max_seq_len": 200}}, "context is 100 tokens"),
    ],
)
def test_a_healthy_server_with_the_wrong_experiment_is_not_measured(bench, serve, behaviour, changes, cause):
    results = bench.measure(serve(**behaviour), **changes)
    assert cause in only_job(results)["error"] and results.requests.empty


def test_without_warm_up_the_wrong_experiment_still_fails(bench, serve):
    results = bench.measure(serve(draft_length=7), speculation={"draft_length": 3}, workload={"warmup": 0})
    assert "runs draft length 7" in only_job(results)["error"]


def test_a_lookup_method_that_finds_no_match_only_warns(bench, serve):
    job = only_job(bench.measure(serve(draft_length=3, accepts=(None,)), speculation={"method": "ngram"}))
    assert job["status"] == "done" and any(text.startswith("no drafts") for text in job["warnings"])


def test_a_schedule_may_draft_nothing_at_this_load(bench):
    bench.standin(accepts=[None])
    schedule = {"num_speculative_tokens_per_batch_size": [[1, 8, 0], [9, 64, 3]]}
    job = only_job(bench.run(speculation={"args": schedule}, baseline=False))
    assert (job["status"], job["tokens_per_step"]) == ("done", 1) and "draft shape" in job["warning_kinds"]
