import json

import pytest

import specdec_bench
from specdec_bench.reports.nvidia import chunk_shares
from tests.bench import SHARED, STANDIN, cli

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the outside data")


@needs_shared
def test_real_results_import_with_their_known_values_and_share_a_report(bench):
    for _ in range(2):
        assert cli("import", SHARED / "vllm-bench", SHARED / "nvidia-output", "--out", "old").returncode == 0
    results = specdec_bench.load("old")
    jobs = results.jobs.set_index("name")
    vllm, nvidia = jobs.loc["sharegpt-bf16-spec"], jobs.loc["nvidia-output"]
    assert (len(jobs), vllm["draft_length"], vllm["origin"]) == (3, 15, "vllm bench serve")
    assert (vllm["acceptance_length"], vllm["acceptance_rate"]) == pytest.approx((3.3649, 0.15766), abs=5e-5)
    speedups = results.speedups().set_index("name").loc["sharegpt-bf16-spec"]
    assert (speedups["decode_speedup"], speedups["throughput_speedup"]) == pytest.approx((3.266, 1.112), abs=5e-4)
    assert nvidia[["acceptance_length", "tokens_per_step", "step_ms_mean"]].isna().all()
    assert (nvidia["ttft_ms_mean"], nvidia["draft_length"]) == (357.5, 7)
    bench.run()
    report = " ".join(cli("report", "old", bench.out, "--details").stdout.split())
    assert (
        "Average_AL, in tokens per chunk, is 1.42" in report
        and "3.27× [no interval]" in report
        and "acme/tiny" in report
    )
    assert cli("report", "old", "-o", "old.html").returncode == 0


@needs_shared
def test_chunk_shares_are_nvidias_own():
    [theirs] = json.loads((SHARED / "nvidia-output/acceptance_rate.json").read_text())
    ours = chunk_shares({int(size): count for size, count in theirs["Acceptance_Length_Histogram"].items()})
    for name, shares in json.loads(json.dumps(ours)).items():
        assert shares == pytest.approx(theirs[name])


def test_once_takes_run_pys_flags_and_writes_its_files_which_import_again(bench):
    bench.prompts(*({"question_id": n, "category": "ab"[n // 2], "turns": ["Hello"]} for n in range(4)))
    bench.standin(stop_after=9, step_ms=2)
    flags = "--engine VLLM --model_dir acme/tiny --speculative_algorithm MTP --tp_size 1 --ep_size 1 --output_length 20"
    flags += " --specbench prompts.jsonl --num_requests 2 --save_dir saved --set gpus=0"
    result = cli("once", *flags.split(), f"--set=engine.command={STANDIN}")
    assert result.returncode == 0, result.stderr
    acceptance = json.loads((bench.folder / "saved/specbench_results.json").read_text())
    # Chunks of 1, 1, 2, 4 and 1 tokens; the last is the stop token, which run.py leaves out.
    assert (acceptance["Request_AL"], acceptance["Category_AL"]) == ({"0": 2, "1": 2}, {"a": 2})
    assert acceptance["Acceptance_Length_Histogram"] == {"1": 4, "2": 2, "4": 2}
    assert (
        json.loads((bench.folder / "saved/timing.json").read_text())[0]["Number of Output Tokens"]["mean"] == "8.0000"
    )
    assert list(specdec_bench.load("saved").jobs["draft_length"]) == [3]
    assert cli("import", "saved", "--out", "again").returncode == 0
    assert list(specdec_bench.load("again").jobs["method"]) == ["mtp"]


def test_once_has_run_pys_defaults(bench):
    result = cli("once", "--model_dir", "acme/tiny", "--draft_model_dir", "acme/drafter", "--random_isl", "8")
    [job] = specdec_bench.plan("results/once/once.yaml").jobs
    engine, speculation = job.setup.engine, job.setup.speculation
    assert (result.returncode, engine.name, engine.tensor_parallel, engine.expert_parallel) == (3, "trtllm", 4, 2)
    assert (speculation.method, speculation.draft_length, job.sampling.max_tokens) == ("eagle3", 3, 4096)
    assert cli("once", "--typo").returncode == 2 and "--aa_timing" in cli("once", "--help").stdout


def test_cut_and_foreign_files_in_a_folder_are_named_and_its_results_imported(bench):
    result = {"model_id": "m", "num_prompts": 2, "completed": 2, "total_output_tokens": 8, "duration": 2}
    whole, other = (json.dumps(result | {"output_throughput": speed}) for speed in (4, 5))
    others = {"cut.json": whole[:50], "empty.json": "", "list.json": "[1]", "binary.json": b"\xff\0\0\x01\x80"}
    others |= {"model/configuration.json": '{"task": "chat"}', "chart.yaml": "a: [", "log.json": f"{other}\n{{"}
    for name, content in (others | {"model/good.json": whole}).items():
        bench.write(f"old/{name}", content)
    imported = cli("import", "old", "--out", "new")
    assert imported.returncode == 0 and sorted(specdec_bench.load("new").jobs["output_tokens_per_s"]) == [4, 5]
    assert all(f"old/{name.partition('/')[0]}" in imported.stdout + imported.stderr for name in others)
    (bench.folder / "old/model/good.json").chmod(0o600)
    named = cli("import", "old/cut.json", "old/list.json", "old/model/good.json", "--out", "named")
    assert named.returncode == 0 and len(specdec_bench.load("named").jobs) == 1
    assert (bench.folder / "named/jobs.parquet").stat().st_mode & 0o777 == 0o600
    assert (named.stdout + named.stderr).count("old/list.json") == 1 and "old/cut.json" in named.stdout + named.stderr
    assert cli("import", "old/cut.json", "--out", "none").returncode == 2
    assert cli("import", "old/absent.json", "old/model/good.json", "--out", "none").returncode == 2
    bench.write("old/launcher.yaml", "pipeline: [")
    assert cli("import", "old", "--out", "none").returncode == 2
