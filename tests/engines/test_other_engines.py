"""Whole runs on strict stand-ins of TensorRT-LLM and SGLang. Each reply is the same request of 12 tokens:
a prefill and four verify steps that accept 0, 1, 3 and 3 drafts, which makes an acceptance length of 2.75."""

import json
from types import SimpleNamespace

import pytest
import yaml

import specdec_bench
from specdec_bench.api.pasting import setting_to_paste
from specdec_bench.engines.protocol import Start
from specdec_bench.machine import placement
from tests.bench import STANDIN

TWELVE = {"max_tokens": 12}
COUNTED = {"return_perf_metrics": True}


def counting(engine):
    return engine | ({"args": COUNTED} if engine["name"] == "trtllm" else {})


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "version", "args", "source"),
    [
        ("trtllm", "1.2.1", {}, "derived"),
        ("trtllm", "1.3.0rc26", {}, "derived"),
        ("trtllm", "1.3.0rc26", COUNTED, "server"),
        ("trtllm", "1.3.0rc26", {"backend": "_autodeploy"}, "derived"),
        ("trtllm", "1.4.0rc2", {}, "request"),
        ("sglang", "0.5.23", {}, "request"),
        ("sglang", "1.0.1", {}, "request"),
    ],
)
def test_every_dialect_gives_the_same_acceptance(bench, engine, version, args, source):
    results = bench.run(engine=bench.install(engine, version) | {"args": args}, sampling=TWELVE)
    baseline, job = results.jobs.to_dict("records")
    assert (baseline["status"], job["status"], job["parity"]) == ("done", "done", "pass"), job["error"]
    assert (job["acceptance_length"], job["tokens_per_step"], job["acceptance_source"]) == (2.75, 2.75, source)
    assert (job["output_tokens"], baseline["output_tokens"], baseline["tokens_per_step"]) == (24, 24, 1)
    assert json.loads(job["provenance"])["engine_version"] == version and not bench.survivors()
    assert ("[rule perf-metrics" in str(baseline["warnings"])) == (args == COUNTED)
    if source == "derived":
        assert results.jobs[["drafted_tokens", "acceptance_rate"]].isna().all(axis=None)
    else:
        assert (list(job["accepted_by_position"]), job["drafted_tokens"]) == ([6, 4, 4], 24)
    baseline_rows, rows = (results.requests[results.requests["job_id"] == each["job_id"]] for each in (baseline, job))
    assert [list(sizes) for sizes in rows["chunk_tokens"]] == [[1, 1, 2, 4, 4]] * 2
    assert baseline_rows["verify_steps"].isna().all()


@pytest.mark.long
def test_one_cell_runs_on_all_three_with_settings_for_each(bench):
    bench.install("trtllm", "1.4.0rc1")
    bench.install("sglang", "1.0.1")
    bench.standin(accepts=[0, 1, 3, 3])
    own = {
        "vllm": {"command": STANDIN},
        "SGLang": {"args": {"max_running_requests": 7}, "speculation": {"method": "ngram"}},
    }
    axis = {"matrix": {"e": ["vllm", "trtllm", "sglang"]}, "engine": "{{ e }}", "engines": own}
    jobs = bench.run(**axis, sampling=TWELVE, baseline=False, workload={"chat_template": False}).jobs
    assert list(jobs["acceptance_length"]) == [2.75] * 3 and list(jobs["method"]) == ["mtp", "mtp", "ngram"]
    assert bench.starts()[2]["options"]["max_running_requests"] == 7
    log = (bench.out / "launches" / jobs["launch_id"][2] / "engine.log").read_text()
    assert "Cache flushed" in log


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "version", "methods"),
    [
        ("trtllm", "1.2.1", ["eagle3", "draft_model", "ngram"]),
        ("trtllm", "1.4.0rc2", ["eagle3", "draft_model", "ngram", "suffix", "pard", "dflash"]),
        ("sglang", "1.0.1", ["eagle", "eagle3", "draft_model", "dflash", "dspark", "dfly", "uno"]),
    ],
)
def test_every_method_starts_with_the_draft_length_asked_for(bench, engine, version, methods):
    bench.write("drafter/config.json", "{}")
    drafter = "{{ none if m in ['ngram', 'suffix', 'dfly'] else './drafter' }}"
    speculation = {"method": "{{ m }}", "draft_length": 5, "draft_model": drafter}
    changes = {"matrix": {"m": methods}, "speculation": speculation, "baseline": False, "sampling": TWELVE}
    jobs = bench.run(engine=bench.install(engine, version), **changes).jobs
    assert list(jobs["acceptance_length"]) == [2.75] * len(methods), list(jobs["error"])
    if version != "1.2.1":
        assert [list(counts) for counts in jobs["accepted_by_position"]] == [[6, 4, 4, 0, 0]] * len(methods)


@pytest.mark.long
@pytest.mark.parametrize(("engine", "version"), [("trtllm", "1.3.0rc26"), ("trtllm", "1.4.0rc2"), ("sglang", "1.0.1")])
def test_a_server_with_another_draft_length_is_caught(bench, engine, version):
    bench.standin(draft_length=1)
    [error] = bench.run(engine=counting(bench.install(engine, version)), baseline=False).jobs["error"]
    assert "the server runs" in error and " 1, but the cell" in error


def test_counters_that_stay_at_zero_give_way_to_the_average(bench):
    bench.standin(counter_fault="empty")
    job = bench.run(engine=counting(bench.install("trtllm", "1.3.0rc26")), baseline=False, sampling=TWELVE).jobs.loc[0]
    assert (job["acceptance_source"], job["acceptance_length"]) == ("derived", 2.75)


@pytest.mark.long
def test_rules_apply_again_to_the_version_that_is_installed(bench):
    engine, sampled = bench.install("trtllm", "1.2.1"), {"baseline": False, "sampling": {"temperature": 1}}
    job = bench.run(engine=engine, **sampled).jobs.loc[0]
    assert job["status"] == "done" and "allow_advanced_sampling is set to true" in job["provenance"]
    [error] = bench.run(engine=engine, **sampled, rules={"disable": "advanced-sampling"}).jobs["error"]
    assert "decoded greedily" in error
    [error] = bench.run(engine=engine, baseline=False, speculation={"method": "suffix"}).jobs["error"]
    assert "no method 'suffix'" in error and len(bench.starts()) == 2


def test_autodeploy_is_unavailable_where_it_is_gone(bench):
    jobs = bench.run(engine=bench.install("trtllm", "1.4.0rc1") | {"args": {"backend": "_autodeploy"}}).jobs
    assert list(jobs["status"]) == ["unavailable"] * 2 and not bench.starts()


@pytest.mark.parametrize("engine", ["vllm", "trtllm", "sglang"])
def test_medusa_is_refused_by_name(bench, engine):
    [mistake] = bench.mistakes(bench.cell(engine={"name": engine}, speculation={"method": "medusa"}))
    assert "method 'medusa'" in mistake


def test_large_engines_span_nodes_in_their_own_ways(bench):
    profile = bench.write("site.yaml", "kind: slurm\ngpus_per_node: 8")

    def launch(name):
        cell = bench.cell(gpus=None, baseline=False, engine={"name": name, "command": None, "tensor_parallel": 16})
        return specdec_bench.plan(cell, runner=profile).to_dict()["launches"][0]

    trtllm, sglang = launch("trtllm"), launch("sglang")
    words = "--nodes=2 --ntasks=16 --ntasks-per-node=8 --mpi=pmix trtllm-llmapi-launch trtllm-serve acme/tiny"
    assert words in " ".join(trtllm["command"]) and not trtllm["other_nodes"]
    assert "--cpu-bind=none" in trtllm["command"] and trtllm["env"]["TLLM_NUMA_AWARE_WORKER_AFFINITY"] == "1"
    assert yaml.safe_load(trtllm["files"]["options.yaml"])["kv_cache_config"] == {"enable_block_reuse": False}
    assert "--nnodes 2 --node-rank 1 --dist-init-addr HEAD:HEAD_PORT" in " ".join(sglang["other_nodes"][0])


@pytest.mark.parametrize(("cores", "binds"), [({0, 1}, False), ({1, 12}, True)])
def test_trtllm_binds_its_ranks_only_to_cores_that_the_job_has(bench, monkeypatch, cores, binds):
    for path in ("node0/cpu0", "node0/cpu1", "node0/cpulist", "node1/cpu12", "node2/cpulist"):
        bench.write(f"numa/{path}", "")
    monkeypatch.setattr(placement, "_NUMA_NODES", bench.folder / "numa")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: cores, raising=False)
    cell = bench.cell(gpus=1, baseline=False, engine={"name": "trtllm", "command": None})
    [launch] = specdec_bench.plan(cell, runner="slurm").launches
    [rank] = placement.place(launch.setup, launch.site, Start.fresh(1, None), placement.allocation_of(1, []))
    assert ("TLLM_NUMA_AWARE_WORKER_AFFINITY" in rank.env) == binds


@pytest.mark.long
@pytest.mark.parametrize(("engine", "declared"), [("sglang", None), ("sglang", "1.0"), ("trtllm", None)])
def test_a_build_without_a_release_tag_is_not_taken_for_an_old_one(bench, engine, declared):
    settings = bench.install(engine, "0.0.0.dev1+g1234abc") | {"version": declared}
    job = bench.run(engine=settings, baseline=False, sampling=TWELVE).jobs.loc[0]
    assert (job["status"], job["accepted_tokens"]) == ("done", 14), job["error"]
    assert json.loads(job["provenance"])["engine_version"] == "0.0.0.dev1+g1234abc"


def test_sglang_counts_gpus_and_spans_nodes_as_it_does_itself(bench):
    profile = bench.write("site.yaml", "kind: slurm\ngpus_per_node: 8")

    def cell(replicas, **args):
        engine = {"name": "sglang", "command": None, "tensor_parallel": 8, "data_parallel": replicas, "args": args}
        return bench.cell(gpus=None, baseline=False, engine=engine)

    [launch] = specdec_bench.plan(cell(8, enable_dp_attention=True), runner=profile).launches
    assert (launch.setup.gpus, launch.site.nodes, launch.assumed.version) == (8, 1, "0.5.23")
    assert "a divisor of 'tensor_parallel'" in bench.mistakes(cell(3, enable_dp_attention=True))[0]
    assert "[rule replicas-with-attention-dp" in bench.mistakes(cell(2, attn_dp_size=2))[0]
    assert specdec_bench.plan(cell(2), runner=profile).launches[0].setup.gpus == 16


def test_sglang_stores_the_batch_limit_that_it_really_has(bench):
    job = bench.run(engine=bench.install("sglang", "1.0.1"), baseline=False).jobs.loc[0]
    assert bench.starts()[0]["options"]["max_running_requests"] == 32
    assert json.loads(job["provenance"])["server_settings"]["max_running_requests"] == 20


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "version", "length", "args", "drafts", "by_position"),
    [
        ("trtllm", "1.3.0rc26", 3, {"use_dynamic_tree": True, "max_total_draft_tokens": 12}, 3, [6, 4, 4]),
        ("trtllm", "1.3.0rc26", 20, {}, 20, [6, 4, 4] + [0] * 13),
        ("trtllm", "1.3.0rc26", 5, {"acceptance_rate_threshold": 0.5}, 3, [6, 4, 4, 0, 0]),
        ("sglang", "1.0.1", 3, {"eagle_topk": 4, "num_draft_tokens": 8}, 3, [6, 4, 4]),
        ("sglang", "1.0.1", 1, {"adaptive": True}, 3, [6, 4, 4]),
    ],
)
def test_drafts_of_another_shape_are_measured_and_labelled(bench, engine, version, length, args, drafts, by_position):
    bench.standin(draft_length=drafts)
    speculation = {"draft_length": length, "args": args}
    settings = counting(bench.install(engine, version))
    results = bench.run(engine=settings, speculation=speculation, baseline=False, sampling=TWELVE)
    job = results.jobs.loc[0]
    assert job["status"] == "done", job["error"]
    assert (job["acceptance_length"], list(job["accepted_by_position"])) == (2.75, by_position)
    assert "draft shape" in job["warning_kinds"]
    assert results.jobs["acceptance_rate"].isna().all() == ("adaptive" in args)
    assert ("acceptance-gate" in str(job["warnings"])) == ("acceptance_rate_threshold" in args)


def test_a_tree_that_is_deeper_than_asked_for_is_still_caught(bench):
    bench.standin(draft_length=3)
    speculation = {"draft_length": 2, "args": {"use_dynamic_tree": True, "max_total_draft_tokens": 12}}
    engine = counting(bench.install("trtllm", "1.3.0rc26"))
    [error] = bench.run(engine=engine, speculation=speculation, baseline=False).jobs["error"]
    assert "runs draft length 3, but the cell asks for 2" in error


def test_trtllm_inside_a_slurm_job_of_the_users_own_is_told_what_to_do(bench, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    [error] = bench.run(engine=bench.install("trtllm", "1.4.0rc1"), baseline=False).jobs["error"]
    assert "MPI_ERR_SPAWN" in error and "Use a profile of the kind 'slurm'" in error


@pytest.mark.parametrize(
    ("engine", "speculation", "words"),
    [
        ("vllm", {"method": "plugin:my_drafter"}, '{"method": "my_drafter", "num_speculative_tokens": 3}'),
        ("vllm", {"method": "eagle3", "args": {"subfolder": "head"}}, '3, "subfolder": "head"}'),
        ("vllm", {"method": "dfly"}, '{"method": "dfly", "num_speculative_tokens": 3}'),
        ("sglang", {"method": "plugin:my_drafter"}, "--speculative-algorithm MY_DRAFTER --speculative-num-steps 3"),
    ],
)
def test_plugins_and_drafters_within_the_target_reach_the_engine(bench, engine, speculation, words):
    cell = bench.cell(engine={"name": engine}, speculation=speculation, baseline=False)
    assert words in " ".join(specdec_bench.plan(cell).launches[0].preview()[0].command)


@pytest.mark.parametrize(
    ("engine", "version", "words"),
    [
        ("trtllm", "1.2.1", "decoding_type: Eagle, max_draft_len: 3, speculative_model_dir: "),
        ("sglang", "1.0.1", "--speculative-num-draft-tokens 4 --max-running-requests 20"),
    ],
)
def test_the_setting_to_paste_suits_the_server_that_was_measured(bench, engine, version, words):
    bench.write("drafter/config.json", "{}")
    speculation = {"method": "eagle3", "draft_model": "./drafter"}
    results = bench.run(engine=bench.install(engine, version), speculation=speculation, baseline=False)
    assert words in setting_to_paste(SimpleNamespace(first=results.study.jobs[0]))


def test_sglang_killing_itself_is_not_blamed_on_memory(bench):
    speculation = {"method": "eagle3", "draft_model": "acme/broken"}
    [error] = bench.run(engine=bench.install("sglang", "1.0.1"), speculation=speculation, baseline=False).jobs["error"]
    assert error == "the engine was killed by SIGKILL while starting: OSError: acme/broken has no weights"


def test_trtllms_flags_stay_out_of_its_options_file(bench):
    args = {"free_gpu_memory_fraction": 0.5, "kv-cache-dtype": "fp8", "custom_module_dirs": ["/a", "/b"]}
    engine = bench.install("trtllm", "1.3.0rc26") | {"args": args}
    [launch] = specdec_bench.plan(bench.cell(engine=engine, baseline=False)).to_dict()["launches"]
    options = yaml.safe_load(launch["files"]["options.yaml"])
    assert options.keys() == {"kv_cache_config", "cuda_graph_config", "speculative_config"}
    assert options["kv_cache_config"] == {"free_gpu_memory_fraction": 0.5, "dtype": "fp8", "enable_block_reuse": False}
    assert "--custom_module_dirs /a --custom_module_dirs /b" in " ".join(launch["command"])
    twice = engine | {"args": args | {"kv_cache_config": {"dtype": "auto"}}}
    assert "'kv_cache_config.dtype' are the same setting" in bench.mistakes(bench.cell(engine=twice))[0]


@pytest.mark.long
def test_gpt_oss_is_counted_by_the_server_and_its_baseline_is_not_slowed(bench):
    engine = bench.install("trtllm", "1.4.0rc2") | {"prefix_cache": True}
    job = bench.run(model="openai/gpt-oss-20b", engine=engine, sampling=TWELVE).jobs.loc[1]
    assert (job["acceptance_source"], job["acceptance_length"]) == ("server", 2.75), job["error"]
    assert ["return_perf_metrics" in start["options"] for start in bench.starts()] == [False, True]


@pytest.mark.long
def test_sglang_empties_its_cache_though_the_user_exports_an_admin_key(bench, monkeypatch):
    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", "the-users-own-key")
    job = bench.run(engine=bench.install("sglang", "1.0.1"), speculation={"method": "ngram"}, baseline=False).jobs.loc[
        0
    ]
    assert job["status"] == "done", job["error"]
    assert "Cache flushed" in (bench.out / "launches" / job["launch_id"] / "engine.log").read_text()


def test_sglang_imposes_acceptance_on_real_draft_tokens(bench):
    cell = bench.cell(engine={"name": "sglang"}, speculation={"assume_acceptance": [0.8, 0.6, 0.4]}, baseline=False)
    assert specdec_bench.plan(cell).launches[0].preview()[0].env["SGLANG_SIMULATE_ACC_TOKEN_MODE"] == "real-draft-token"
