"""A whole run on a real SGLang. On a CPU it cannot speculate, so this shows the start, the requests and the end."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from tokenizers import Tokenizer

import specdec_bench
from specdec_bench.measure.launch_files import write_launch
from specdec_bench.results.files import engine_log
from tests.bench import COMMAND

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU_ARGS = {"device": "cpu", "attention_backend": "torch_native", "max_total_tokens": 1024, "grammar_backend": "none"}
CPU_ENV = {"TORCHDYNAMO_DISABLE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
# SGLang's scheduler listens on every address, whatever it is told. So it gets a network that has only loopback.
ISOLATED = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]


@pytest.fixture(scope="module")
def python():
    if "SPECDEC_TEST_SGLANG" not in os.environ:
        pytest.skip("needs the SGLang that `scripts/test --all` installs")
    return Path(os.environ["SPECDEC_TEST_SGLANG"], "bin/python")


@pytest.fixture(scope="module")
def checkpoint(python):
    """A process of its own fetches it, since the hub's client remembers that other tests were offline."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    code = f"from huggingface_hub import hf_hub_download as get; print([get({MODEL!r}, f) for f in {files!r}][0])"
    return str(Path(subprocess.check_output([python, "-c", code], text=True).strip()).parent)


def test_chats_and_raw_text_are_measured_and_the_engine_ends_cleanly(bench, python, checkpoint):
    bench.prompts(["Name a colour.", "And another?"], "Count to ten.", name="chat.jsonl")
    bench.prompts("The capital of France is", "One, two, three,", name="raw.jsonl")
    workloads = [
        {"dataset": "chat.jsonl", "concurrency": 2, "warmup": 1},
        {"dataset": "raw.jsonl", "chat_template": False, "warmup": 0},
    ]
    sampling = {"max_tokens": 8, "ignore_eos": True}
    engine = {"name": "sglang", "command": [str(python), "-m", "sglang.launch_server"], "max_seq_len": 512}
    engine |= {"args": CPU_ARGS | {"max_running_requests": 600}, "env": CPU_ENV}
    cell = bench.cell(model=checkpoint, engine=engine, speculation="none", workloads=workloads, sampling=sampling)
    # Without a speculative job a baseline would score nothing, so its launch is told to.
    [launch] = specdec_bench.plan(cell).launches
    asked = [job.model_copy(update={"parity_prompts": 8, "least_scored": 8}) for job in launch.jobs]
    subprocess.run([*ISOLATED, COMMAND, "work", write_launch(bench.out, launch.only(asked), bench.out)], timeout=800)
    results = specdec_bench.load(bench.out)
    jobs, requests = results.jobs, results.requests
    assert list(jobs["status"]) == ["done"] * 2, list(jobs["error"])
    assert list(jobs["output_tokens"]) == [3 * 8, 2 * 8]
    tokenizer = Tokenizer.from_file(f"{checkpoint}/tokenizer.json")
    assert [tokenizer.decode(ids) for ids in requests["token_ids"]] == list(requests["text"])
    assert requests["text"].str.contains("Paris").any()
    scored = [reply for job in results.records for reply in job.parity_pass.scored]
    assert [(reply.tokens, reply.wrong) for reply in scored] == [(8, 0)] * 5
    provenance = json.loads(jobs.loc[0, "provenance"])
    assert provenance["engine_version"] == "1.0.1"
    # SGLang runs at most one request for each 2 tokens of its cache, whatever it is asked for.
    assert provenance["server_settings"]["max_running_requests"] == 1024 // 2
    assert "crashed" not in engine_log(bench.out, jobs.loc[0, "launch_id"]).read_text()
