import pytest

import specdec_bench
from specdec_bench.measure.validation import validate
from tests.bench import cli
from tests.standins import container_runtime

PYXIS = "{kind: slurm, container_runtime: pyxis, images: {'acme/trtllm:1': /trtllm.sqsh}, check_paths: false}"


def test_doctor_lists_the_machine_and_saves_a_raw_stream(bench):
    cell = bench.cell(
        engine=bench.install("sglang", "1.0.1"), matrix={"k": [0, 3, 5]}, speculation={"draft_length": "{{ k }}"}
    )
    result = cli("doctor", cell)
    assert result.returncode == 0, result.stderr
    assert "sglang         1.0.1" in result.stdout and "trtllm         not found\n" in result.stdout
    assert "bug report" not in result.stdout and "'trtllm-serve' is not found" in cli("doctor").stdout
    assert "sglang, mtp: works" in result.stdout and len(bench.starts()) == 1
    [stream] = bench.folder.glob("results/doctor/launches/*/stream.sse")
    assert "spec_verify_ct" in stream.read_text() and stream.read_text().endswith("data: [DONE]\n\n")
    bench.standin(draft_length=1)
    result = cli("doctor", cell)
    assert result.returncode == 1 and "the server runs with" in result.stdout and "engine.log" in result.stdout


def said(result):
    return " ".join(result.stdout.split())


@pytest.mark.long
def test_a_rejected_setting_of_any_launch_starts_nothing(bench):
    args = {"kv_cache_config": "{{ {key: 0.5} }}"}
    matrix = {"key": ["free_gpu_memory_fraction", "free_memory"]}
    result = cli(
        "doctor",
        bench.cell(name="{{ key }}", matrix=matrix, engine=bench.install("trtllm", "1.3.0rc26") | {"args": args}),
    )
    assert result.returncode == 2 and "2 launches: accepted" in said(result) and not bench.starts()
    (bench.folder / "cell.yaml").chmod(0o600)
    assert cli("doctor", "cell.yaml").returncode == 2
    assert (bench.folder / "results/doctor/settings").stat().st_mode & 0o077 == 0
    assert "cell.yaml, in free_memory" in said(result) and "Extra inputs are not permitted" in said(result)
    assert said(result).count("Nothing was started") == 1 and "logs are in results/doctor/settings" in said(result)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["import", "crash", "config"])
def test_a_check_that_fails_by_itself_blocks_nothing(bench, fault):
    engine = bench.install("trtllm", "1.3.0rc26")
    if fault == "config":
        bench.monkeypatch.setenv("STANDIN_CHECK_FAULT", "Something that it says of any settings")
    else:
        code = "import libcuda" if fault == "import" else "import os; os._exit(139)"
        bench.write("engines/tensorrt_llm/commands/serve.py", code)
    result = cli("doctor", bench.cell(engine=engine))
    assert result.returncode == 0 and "trtllm, mtp: works" in result.stdout, result.stdout
    assert f"2 launches: {'partly checked' if fault == 'config' else 'unchecked'}" in said(result)


@pytest.mark.long
@pytest.mark.parametrize(("program", "profile"), [("podman", "{container_runtime: podman}"), ("enroot", PYXIS)])
def test_an_image_is_asked_on_this_machine_without_a_gpu(bench, monkeypatch, program, profile):
    engine = bench.install("trtllm", "1.3.0rc26") | {"container": "acme/trtllm:1", "args": {"no_such_key": 1}}
    monkeypatch.setenv("PATH", container_runtime.install(bench.folder, program))
    monkeypatch.setenv("HF_HUB_CACHE", str(bench.folder / "hub"))
    monkeypatch.setenv("SPECDEC_COMPILE_CACHE", str(bench.folder / "compiled"))
    cell, site = bench.cell(gpus=1, engine=engine), bench.write("site.yaml", profile)
    judged = validate(specdec_bench.plan(cell, runner=site).launches, bench.folder / "judged")
    assert [(each.outcome, each.detail) for each in judged] == [
        ("rejected", "this version has no option no_such_key")
    ] * 2
    [call] = [" ".join(call) for call in container_runtime.calls(bench.folder) if call[-1].endswith("validating.py")]
    assert "nvidia.com/gpu" not in call and f"{bench.folder}/judged/trtllm-1:{bench.folder}/judged/trtllm-1:" in call


@pytest.mark.long
def test_an_engine_is_tried_though_the_cells_prompts_are_missing(bench):
    result = cli("doctor", bench.cell(workload={"dataset": "./later.jsonl"}))
    assert result.returncode == 0 and "vllm, mtp: works" in result.stdout
    assert "later.jsonl does not exist" in result.stderr and "That would stop 'run'" in result.stderr
    assert cli("doctor", bench.cell(speculation={"method": "mpt"})).returncode == 2
