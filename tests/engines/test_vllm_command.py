import json

import pytest

from specdec_bench import plan


@pytest.fixture
def launches(bench):
    def launches(**changes):
        changes["engine"] = {"command": None, **changes.get("engine", {})}
        return plan(bench.cell(**changes)).to_dict()["launches"]

    return launches


def after(flag, command):
    return command[command.index(flag) + 1]


def test_the_baseline_differs_only_in_speculation(launches):
    baseline, job = (launch["command"] for launch in launches())
    assert baseline[:5] == ["vllm", "serve", "acme/tiny", "--host", "127.0.0.1"]
    assert "--no-enable-prefix-caching" in baseline and after("--generation-config", baseline) == "vllm"
    config = '{"method": "mtp", "num_speculative_tokens": 3}'
    assert job == [*baseline, "--speculative-config", config, "--per-request-spec-decode-metrics", "detailed"]


def test_usage_reporting_is_off_and_internal_traffic_stays_on_loopback(launches):
    assert {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}.items() <= launches()[0]["env"].items()


@pytest.mark.parametrize(
    ("args", "tail"),
    [
        ({"enforce_eager": True}, ["--enforce-eager"]),
        ({"async_scheduling": False}, ["--no-async-scheduling"]),
        ({"async-scheduling": "False"}, ["--no-async-scheduling"]),
        ({"no_async_scheduling": False}, ["--async-scheduling"]),
        (
            {"attention_config": {"use_trtllm_attention": False}},
            ["--attention-config", '{"use_trtllm_attention": false}'],
        ),
        ({"cudagraph_capture_sizes": [1, 2]}, ["--cudagraph-capture-sizes", "1", "2"]),
        ({"max_logprobs": -1}, ["--max-logprobs=-1"]),
        ({"chat_template": "a b; $(c)"}, ["--chat-template", "a b; $(c)"]),
    ],
)
def test_args_pass_through_whole(launches, args, tail):
    assert launches(engine={"args": args})[0]["command"][-len(tail) :] == tail


def test_the_cell_can_turn_the_prefix_cache_on(launches):
    command = launches(engine={"args": {"enable_prefix_caching": True}})[0]["command"]
    assert [argument for argument in command if "prefix" in argument] == ["--enable-prefix-caching"]


def test_parallel_sizes_set_the_flags_and_the_gpus(launches):
    sizes = {"tensor_parallel": 2, "pipeline_parallel": 3, "data_parallel": 4, "expert_parallel": 8}
    launch = launches(engine=sizes, gpus=None)[0]
    assert [after(f"--{kind}-parallel-size", launch["command"]) for kind in ("tensor", "pipeline", "data")] == list(
        "234"
    )
    assert "--enable-expert-parallel" in launch["command"] and launch["gpus"] == 24


@pytest.mark.parametrize(
    ("speculation", "extra"),
    [
        ({"method": "eagle3", "draft_model": "acme/head"}, {"model": "acme/head"}),
        ({"method": "ngram", "args": {"prompt_lookup_max": 4}}, {"prompt_lookup_max": 4}),
        ({"method": "suffix"}, {"suffix_decoding_max_cached_requests": 0}),
    ],
)
def test_each_method_gets_its_own_settings(launches, speculation, extra):
    config = json.loads(after("--speculative-config", launches(speculation=speculation)[1]["command"]))
    assert config == {"method": speculation["method"], "num_speculative_tokens": 3, **extra}


@pytest.mark.parametrize(("version", "has_flag"), [("0.28", False), ("0.29", True)])
def test_per_request_counts_are_asked_only_of_versions_that_have_them(launches, version, has_flag):
    assert ("--per-request-spec-decode-metrics" in launches(engine={"version": version})[1]["command"]) is has_flag


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": {"args": {"host": "0.0.0.0"}}}, "specdec-bench sets it"),
        ({"engine": {"args": {"speculative_config": {}}}}, "The baseline would speculate too"),
        ({"engine": {"args": {"config": "x.yaml"}}}, "drops false values"),
        ({"engine": {"args": {"disable_log_stats": True}}}, "turns off the counters"),
        ({"engine": {"args": {"max_num_seqs": 1, "max-num-seqs": 2}}}, "the same setting"),
        ({"speculation": {"args": {"num_speculative_tokens": 5}}}, "Use 'speculation.draft_length'"),
        ({"speculation": {"method": "eagle3"}}, "needs a drafter"),
        ({"speculation": {"method": "ngram", "draft_model": "acme/head"}}, "uses no drafter"),
        ({"speculation": {"method": "medusa", "draft_model": "acme/head"}}, "no longer has the method 'medusa'"),
    ],
)
def test_a_setting_that_cannot_reach_vllm_is_refused_by_name(bench, changes, message):
    [mistake] = bench.mistakes(bench.cell(**changes))
    assert message in mistake
