"""How a started engine runs. The lines have the forms that each engine's source gives them."""

import pytest

import specdec_bench
from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.protocol import Facts, Served, Setup
from specdec_bench.engines.registry import get_engine
from tests.bench import cli

VLLM = [
    b"config: {'cudagraph_mode': <CUDAGraphMode.FULL_AND_PIECEWISE: (2, 1)>, 'max_cudagraph_capture_size': 512}",
    b"GPU KV cache size: 2,950,000 tokens, Maximum concurrency for 40,960 tokens per request: 72.02x",
]
TRTLLM = [
    b"[TensorRT-LLM][INFO] [MemUsageChange] Allocated 0.20 GiB for max tokens in paged KV cache (8192).",
    b"[TRT-LLM] [I] Creating CUDA graph instances for 19 batch sizes.",
    b"[TRT-LLM] [I] Run generation-only CUDA graph warmup for batch size=128, draft_len=5",
    b"[TensorRT-LLM][INFO] [MemUsageChange] Allocated 21.41 GiB for max tokens in paged KV cache (175360).",
    b"[TRT-LLM] [I] Creating CUDA graph instances for 11 batch sizes.",
    b"[TRT-LLM] [RANK 0] [I] Run generation only CUDA graph warmup for batch size=64, draft_len=5",
    b"[TRT-LLM] [RANK 0] [I] Run generation only CUDA graph warmup for batch size=1, draft_len=5",
]


def facts(name, log, version=None, **settings):
    engine, speculation = get_engine(name), Speculation(method="mtp", draft_length=5)
    setup = Setup(model="m", engine=EngineSettings(name=name, **settings), speculation=speculation, gpus=1)
    return engine.facts(setup, Served("m", version or engine.versions[0], None), log)


def test_each_replica_has_a_cache():
    assert facts("vllm", VLLM, "0.32.0+cu130", data_parallel=2) == Facts(5_900_000, "full", 512, True)


@pytest.mark.parametrize(
    ("line", "graphs", "overlap"),
    [
        (b"Overriding cudagraph_mode from FULL_AND_PIECEWISE to PIECEWISE for reliability.", "piecewise", True),
        (b"; setting cudagraph_mode=NONE because attention is not compiled piecewise", "off", True),
        (b"; setting cudagraph_mode=SOME_NEW_MODE", None, True),
        (b"Async scheduling not supported with ngram-based speculative decoding and will be disabled.", "full", False),
        (b"Async scheduling will be disabled because it is not supported with the `ray` backend.", "full", False),
    ],
)
def test_a_later_line_overrides_the_configuration(line, graphs, overlap):
    found = facts("vllm", [*VLLM, line])
    assert (found.cuda_graphs, found.overlap) == (graphs, overlap)


def test_vllm_does_not_log_that_the_cell_turned_async_scheduling_off():
    assert facts("vllm", VLLM, args={"no_async_scheduling": True}).overlap is False


def test_vllms_verify_graphs_end_before_its_largest_graph():
    line = b"'max_cudagraph_capture_size': 1024, 'max_decode_cudagraph_capture_requests': 83}"
    assert facts("vllm", [*VLLM, line]).graph_tokens == 83 * 6


def test_only_vllms_v2_runner_scores_in_chunks():
    assert facts("vllm", [b"INFO [gpu_worker.py:518] Using V2 Model Runner"]).logit_rows
    assert not facts(
        "vllm", [b"WARNING Model Runner V2 requires Triton; using the V1 model runner instead."]
    ).logit_rows


def test_trtllm_tells_of_its_last_cache_and_graphs():
    assert facts("trtllm", TRTLLM) == Facts(175_360, "full", 64 * 6, True)
    ranks = facts("trtllm", TRTLLM, tensor_parallel=4, args={"enable_attention_dp": True})
    assert (ranks.kv_cache_tokens, ranks.graph_tokens) == (4 * 175_360, 4 * 64 * 6)
    assert facts("trtllm", [b"[W] Disable overlap scheduler for speculation mode NGRAM", *TRTLLM]).overlap is False
    assert facts("trtllm", TRTLLM[3:4], args={"cuda_graph_config": None}) == Facts(175_360, "off", None, True)


@pytest.mark.parametrize(("name", "log"), [("vllm", VLLM), ("trtllm", TRTLLM)])
def test_silence_is_no_fact_in_a_log_that_we_do_not_know(name, log):
    assert facts(name, [b"All in other words."]) == Facts()
    assert facts(name, log, "99.0").overlap is None


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "version", "args", "expected"),
    [
        ("sglang", "1.0.1", {"disable_decode_cuda_graph": True}, [100_000, "off", True]),
        ("trtllm", "1.3.0rc26", {}, [97_000, "full", False]),
    ],
)
def test_a_run_stores_the_facts(bench, monkeypatch, name, version, args, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    engine = bench.install(name, version) | {"args": args}
    job = bench.run(gpus=1, engine=engine, speculation={"method": "ngram"}, baseline=False).jobs.loc[0]
    assert list(job[["kv_cache_tokens", "cuda_graphs", "overlap"]]) == expected, job["error"]
    assert not {"unread facts", "newer engine"} & set(job["warning_kinds"])


@pytest.mark.long
def test_a_newer_version_is_said_once_and_what_it_no_longer_tells_is_named(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    bench.standin(version="0.99.0", log_line=VLLM[1].decode())
    ran = cli("run", bench.cell(gpus=1))
    said = " ".join((ran.stdout + ran.stderr).split())
    assert said.count("vllm 0.99.0 is newer than") == 1 and "did not tell cuda_graphs, graph_tokens, overlap" in said
    jobs = specdec_bench.load(bench.out).jobs
    assert jobs[["cuda_graphs", "overlap"]].isna().all(axis=None) and jobs["kv_cache_tokens"].notna().all()
