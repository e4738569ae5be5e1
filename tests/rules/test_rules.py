import json

import pytest
import yaml

from specdec_bench import plan
from specdec_bench.machine.gpus import architecture
from specdec_bench.rules.applying import AppliedRules

AD = {"backend": "_autodeploy"}
SKIP = {"sparse_attention_config": {"algorithm": "skip_softmax", "threshold_scale_factor": 10}}
FORCED = {"attention-backend": "FLASHINFER", "attention_config": {"use_trtllm_attention": True}}
DRAFTER = {"draft_model": "acme/drafter"}
WHAT_IF = {"assume_acceptance": [0.8, 0.6, 0.4]}
MIN_P = {"sampling": {"min_p": 0.1}}
CACHED = {"engine": {"prefix_cache": True}}


@pytest.fixture
def on(bench):
    """A cell and the options that plan it for a GPU."""

    def make(gpu, name, args=None, engine=None, **changes):
        cell = bench.cell(gpus=None, engine={"name": name, "command": None, "args": args, **(engine or {})}, **changes)
        return cell, {"runner": bench.write("site.yaml", f"gpu: {gpu}")}

    return make


def options_of(cell, how):
    return [yaml.safe_load(launch["files"]["options.yaml"]) for launch in plan(cell, **how).to_dict()["launches"]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", "sm90"),
        ("NVIDIA A100-SXM4-80GB", "sm80"),
        ("NVIDIA A10", "sm86"),
        ("NVIDIA GB200", "sm100"),
        ("b300", "sm103"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm120"),
        ("SM_100", "sm100"),
        ("Radeon", None),
    ],
)
def test_gpu_names_give_architectures(name, expected):
    assert architecture(name) == expected


def test_what_only_speculation_needs_spares_the_baseline(on):
    cell, how = on("H100", "trtllm", AD)
    baseline, speculative = options_of(cell, how)
    assert speculative["transforms"] == {"compile_model": {"piecewise_enabled": False}} and "transforms" not in baseline
    assert baseline["cuda_graph_config"] == speculative["cuda_graph_config"] == {"max_batch_size": 32}
    planned = plan(cell, **how)
    assert planned.launches[1].assumed.version == "1.3.0rc26"
    assert any("but not in the baseline" in finding.message for finding in planned.findings)


def test_the_report_mentions_what_the_baseline_was_spared(bench):
    jobs = bench.run(engine=bench.install("trtllm", "1.3.0rc26") | {"args": AD}).jobs
    assert ["only with speculation" in str(warnings) for warnings in jobs["warnings"]] == [False, True]


@pytest.mark.parametrize(
    ("gpu", "model", "args", "backend"),
    [
        ("B200", "Qwen/Qwen3-30B-A3B", SKIP, "TRTLLM"),
        ("GB300", "./renamed", SKIP, "TRTLLM"),
        ("B200", "./Qwen3-30B-A3B-but-dense", SKIP, None),
        ("H100", "Qwen/Qwen3-30B-A3B", SKIP, None),
        ("B200", "Qwen/Qwen3-32B", SKIP, None),
        ("B200", "Qwen/Qwen3-30B-A3B", {}, None),
        ("B200", "Qwen/Qwen3-30B-A3B", SKIP | {"moe-config": {"backend": "CUTLASS"}}, "CUTLASS"),
    ],
)
def test_skip_softmax_gets_its_moe_backend_on_both_sides(bench, on, gpu, model, args, backend):
    bench.write("renamed/config.json", json.dumps({"model_type": "qwen3_moe"}))
    bench.write("Qwen3-30B-A3B-but-dense/config.json", json.dumps({"model_type": "qwen3"}))
    found = options_of(*on(gpu, "trtllm", args, model=model))
    assert [options.get("moe_config", {}).get("backend") for options in found] == [backend] * 2


def test_kimi_k3_and_long_prompts_are_adjusted(bench, on):
    bench.prompts("word " * 9000)
    baseline, speculative = options_of(
        *on("B200", "trtllm", model="moonshotai/Kimi-K3", speculation={"method": "suffix"})
    )
    assert speculative["disable_overlap_scheduler"] and "disable_overlap_scheduler" not in baseline
    assert baseline["kv_cache_config"]["tokens_per_block"] == 64
    assert baseline["enable_chunked_prefill"] and speculative["enable_chunked_prefill"]


@pytest.mark.long
def test_nemotron_speculates_on_autodeploy_with_prompts_that_need_chunks_in_the_baseline(bench):
    bench.prompts("word " * 4000)
    engine = bench.install("trtllm", "1.3.0rc26") | {"args": AD}
    jobs = bench.run(model="nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8", engine=engine).jobs
    assert list(jobs["status"]) == ["done"] * 2, list(jobs["error"])
    sizes = {
        (start["options"]["enable_chunked_prefill"], start["options"]["max_num_tokens"]) for start in bench.starts()
    }
    assert sizes == {(True, 8192), (False, 10_000)}  # 20,000 bytes, at 2 a token at worst.


@pytest.mark.parametrize(
    ("gpu", "version", "length", "concurrency", "args", "words"),
    [
        ("H100", "0.32", 5, 128, {}, "--max-cudagraph-capture-size 768"),
        ("H100", "0.32", 5, 100, {}, "--max-cudagraph-capture-size 672"),
        ("H100", "0.32", 3, 128, {}, None),
        ("H100", "0.35", 5, 128, {}, '--compilation-config {"max_decode_cudagraph_capture_requests": 128}'),
        ("B200", "0.32", 5, 128, {}, None),
        ("B200", "0.32", 5, 256, {}, "--max-cudagraph-capture-size 1536"),
        ("B200", "0.35", 5, 256, {}, None),
        ("H100", "0.32", 5, 128, {"enforce_eager": True}, None),
        ("H100", "0.32", 5, 128, {"compilation_config": {"cudagraph_capture_sizes": [6]}}, None),
        ("H100", "0.32", 7, 512, {}, None),
        ("H100", "0.36", 5, 400, {}, '{"max_decode_cudagraph_capture_requests": 400}'),
        ("H100", "0.36", 5, 800, {}, '{"max_decode_cudagraph_capture_requests": 512}'),
    ],
)
def test_vllms_graphs_hold_the_drafts_of_the_largest_batch(on, gpu, version, length, concurrency, args, words):
    changes = {"speculation": {"draft_length": length}, "workload": {"concurrency": concurrency}}
    cell, how = on(gpu, "vllm", args, {"version": version}, **changes)
    planned = plan(cell, **how)
    baseline, speculative = (" ".join(launch["command"]) for launch in planned.to_dict()["launches"])
    assert "capture-size" not in baseline and "capture_requests" not in baseline
    assert words in speculative if words else not [each for each in planned.findings if each.level == "adjust"]
    assert ("decode-graphs-too-small" in str(planned.findings)) == (concurrency == 512)


@pytest.mark.parametrize(
    ("concurrency", "given", "expected"),
    [
        (48, {}, {"enable_padding": True}),
        (256, {}, {"enable_padding": True, "max_batch_size": 256}),
        (256, {"batch_sizes": [1, 8]}, {"enable_padding": True, "batch_sizes": [1, 8]}),
        (256, None, None),
    ],
)
def test_trtllm_has_a_graph_for_every_batch_on_both_sides(on, concurrency, given, expected):
    cell, how = on("H100", "trtllm", workload={"concurrency": concurrency})
    overrides = [f"engine.args={{cuda_graph_config: {json.dumps(given)}}}"] if given != {} else []
    assert [each["cuda_graph_config"] for each in options_of(cell, how | {"overrides": overrides})] == [expected] * 2


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_the_newest_versions_take_min_p_with_speculation(on, engine):
    cell, how = on("H100", engine, **MIN_P)
    assert [job.sampling.min_p for job in plan(cell, **how).jobs] == [0.1, 0.1]


@pytest.mark.parametrize(("version", "start"), [(None, "if the engine is version 0.36.0: "), ("0.35", "engine.args.")])
def test_a_rule_for_some_versions_says_when_the_version_is_a_guess(on, version, start):
    changes = {"speculation": {"draft_length": 5}, "workload": {"concurrency": 128}}
    cell, how = on("H100", "vllm", None, {"version": version}, **changes)
    [message] = [each.message for each in plan(cell, **how).findings if each.level == "adjust"]
    assert message.startswith(start)


@pytest.mark.long
@pytest.mark.parametrize(("engine", "warns"), [("vllm", False), ("trtllm", True)])
def test_a_scheduler_that_the_engine_turns_off_for_speculation_is_recorded(bench, engine, warns):
    """These run on the CPU, where vLLM's baseline has no async scheduling either."""
    bench.standin(log_line="WARNING Async scheduling not supported with ngram-based speculative decoding")
    settings = bench.install(engine, "1.4.0rc1") if engine == "trtllm" else {}
    jobs = bench.run(engine=settings, speculation={"method": "ngram"}).jobs
    assert ["only with speculation" in kinds for kinds in jobs["warning_kinds"]] == [False, warns]


@pytest.mark.parametrize("gpus", [0, 1])
def test_only_on_a_gpu_is_the_loss_of_async_scheduling_a_handicap(bench, gpus):
    launch = plan(bench.cell(gpus=gpus)).launches[-1]
    applied, log = AppliedRules(launch.setup, launch.assumed, launch.demands), [b"Async scheduling not supported with"]
    assert sum(rule.handicap for rule in applied.objections(launch.setup, launch.jobs[0].sampling, log)) == gpus


def test_sglang_gets_room_for_the_highest_load_on_both_sides(on):
    cell, how = on("H100", "sglang", workload={"concurrency": [1, 128]})
    assert all(
        "--max-running-requests 128" in " ".join(each["command"]) for each in plan(cell, **how).to_dict()["launches"]
    )


def speculating(method="mtp", more=None, **args):
    return {"speculation": {"method": method, "args": args, **(more or {})}}


@pytest.mark.parametrize(
    ("rule", "engine", "args", "changes"),
    [
        (
            "autodeploy-piecewise-asked",
            "trtllm",
            AD | {"transforms": {"compile_model": {"piecewise_enabled": True}}},
            {},
        ),
        ("autodeploy-chunked-prefill-asked", "trtllm", AD | {"enable_chunked_prefill": True}, {}),
        ("subfolder-version", "vllm", {}, speculating("eagle3", subfolder="head") | {"engine": {"version": "0.32"}}),
        ("subfolder-and-drafter", "vllm", {}, speculating("eagle3", DRAFTER, subfolder="head")),
        ("dfly-version", "sglang", {}, speculating("dfly") | {"engine": {"version": "0.5.23"}}),
        ("dfly-limits", "sglang", {}, speculating("dfly", {"draft_length": 17})),
        ("uno-limits", "sglang", {"attention_backend": "triton"}, speculating("uno", DRAFTER)),
        ("autodeploy-methods", "trtllm", AD, speculating("ngram")),
        ("autodeploy-settings", "trtllm", AD | SKIP, {}),
        ("autodeploy-temperature", "trtllm", AD, {"sampling": {"temperature": 1}}),
        ("parallel-drafter-version", "trtllm", {}, speculating("pard", DRAFTER) | {"engine": {"version": "1.3.0rc6"}}),
        ("penalties", "trtllm", {}, {"sampling": {"presence_penalty": 1}}),
        ("rejection-sampling", "trtllm", {}, speculating("suffix", use_rejection_sampling=True)),
        ("dynamic-tree", "trtllm", {}, speculating(use_dynamic_tree=True, max_concurrency=4)),
        ("dspark-block", "trtllm", {}, speculating("dspark", block_size=4)),
        ("suffix-pool", "trtllm", {"max_batch_size": 64}, speculating("suffix", global_pool_size=63)),
        ("dflash-attention", "trtllm", {}, speculating("dflash", DRAFTER, attention_backend="TRTLLM")),
        ("eagle-checkpoint", "trtllm", {}, speculating("eagle3", {"draft_model": "yuhuili/EAGLE-LLaMA3-Instruct-8B"})),
        ("drafter-from-hub", "trtllm", {}, speculating("eagle3", DRAFTER) | {"engine": {"version": "1.2.1"}}),
        ("what-if-version", "trtllm", {}, speculating("mtp", WHAT_IF) | {"engine": {"version": "1.3.0rc12"}}),
        ("what-if-method", "trtllm", {}, speculating("ngram", WHAT_IF)),
        ("tree-what-if", "sglang", {}, speculating("mtp", WHAT_IF, eagle_topk=4)),
        ("min-p", "trtllm", {}, MIN_P | {"engine": {"version": "1.3.0rc26"}}),
        ("min-p-sampling-mode", "trtllm", {}, MIN_P | speculating(advanced_sampling_mode="no_topk")),
        ("min-p", "vllm", {}, MIN_P | {"engine": {"version": "0.34"}}),
        ("gpt-oss-version", "trtllm", {}, {"model": "openai/gpt-oss-20b", "engine": {"version": "1.2.1"}}),
        ("prefix-cache-raw-prompts", "trtllm", {}, CACHED | {"workload": {"chat_template": False}}),
        ("prefix-cache-raw-prompts", "trtllm", {}, CACHED | {"workload": {"dataset": "random", "prompt_tokens": 8}}),
        ("no-request-counts", "sglang", {}, {"engine": {"version": "0.5.18"}}),
        ("removed-flags", "sglang", {"disable-cuda-graph": True}, {"engine": {"version": "1.0.1"}}),
        ("attention-dp-method", "sglang", {"attn_dp_size": 2}, speculating("ngram")),
        ("block-drafter-dp-head", "sglang", {"attn_dp_size": 2}, speculating("dspark")),
        ("block-drafter-pipeline", "sglang", {}, speculating("dspark") | {"engine": {"pipeline_parallel": 2}}),
        ("tree-trtllm-mha", "sglang", {"attention_backend": "trtllm_mha"}, speculating(eagle_topk=4)),
        ("tree-rejection-sampling", "sglang", {}, speculating(eagle_topk=4, use_rejection_sampling=True)),
        ("tree-page-size", "sglang", {"attention_backend": "fa4", "page_size": 64}, speculating(eagle_topk=4)),
        ("gemma4-assistant", "sglang", {}, speculating("eagle3", {"draft_model": "google/gemma-4-31B-it-assistant"})),
        ("trtllm-attention-needs-gpu", "vllm", FORCED, {}),
        ("trtllm-attention-needs-gpu", "vllm", {"attention-config.use_trtllm_attention": "true"}, {}),
    ],
)
def test_broken_settings_are_refused_with_their_rule_and_line(bench, on, rule, engine, args, changes):
    cell, how = on("A100", engine, args, **changes)
    [mistake] = bench.mistakes(cell, **how)
    assert mistake.startswith("cell.yaml:") and f"[rule {rule}" in mistake
    assert plan(on("A100", engine, args, **changes, rules={"disable": rule})[0], **how).jobs


@pytest.mark.parametrize(("gpu", "warned"), [("H100", True), ("B200", False)])
def test_trtllm_attention_is_whole_only_on_sm100(on, gpu, warned):
    cell, how = on(gpu, "vllm", FORCED | {"kv_cache_dtype": "fp8"})
    assert any("only decode" in finding.message for finding in plan(cell, **how).findings) == warned


def test_a_silent_fall_back_in_the_log_fails_the_job(bench):
    bench.standin(log_line="WARNING TRTLLM attention is not supported on this platform for decode, but it is set to 1")
    [error] = bench.run(baseline=False, engine={"args": FORCED}).jobs["error"]
    assert "fell back from TRTLLM attention" in error


def test_a_cells_own_rules_apply_and_only_adjustments_change_ids(bench):
    def planned(*rules):
        return plan(bench.cell(rules={"add": list(rules)}))

    warn = {"name": "ours", "action": "warn", "reason": "Mind it.", "when": {"settings": {"speculation.method": "MTP"}}}
    adjust = warn | {"action": "adjust", "set": {"engine.args.max_num_seqs": 8}, "when": {"speculating": True}}
    plain, warned, adjusted = (
        [job.job_id for job in each.jobs] for each in (planned(), planned(warn), planned(adjust))
    )
    assert plain == warned and (plain[0], plain[1] != adjusted[1]) == (adjusted[0], True)
    assert [finding.message for finding in planned(warn).findings] == ["Mind it. [rule ours]"]
    assert ["--max-num-seqs" in each["command"] for each in planned(adjust).to_dict()["launches"]] == [False, True]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rules": {"disable": "ngram-pol"}}, "Did you mean 'ngram-pool'?"),
        ({"rules": {"add": [{"name": "a", "action": "adjust", "reason": "b"}]}}, "should have 'set'"),
        ({"rules": {"add": [{"name": "a", "action": "warn"}]}}, "reason"),
        (
            {"rules": {"add": [{"name": "a", "action": "warn", "reason": "b", "when": {"settings": {"x": 1}}}]}},
            "dotted",
        ),
        ({"engines": {"vlm": {}}}, "Did you mean 'vllm'?"),
        ({"engines": {"vllm": {"arg": {}}}}, "Did you mean 'args'?"),
    ],
)
def test_mistakes_in_rules_and_engines_are_named(bench, changes, words):
    [mistake] = bench.mistakes(bench.cell(**changes))
    assert words in mistake
