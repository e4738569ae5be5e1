"""Two commands lead from a deployment's line to a verdict against it, and the engines' parsers agree on the launch."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

import specdec_bench
from specdec_bench.api.starting_out import cells_from
from tests.bench import cli_process
from tests.slow.test_conformance import environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
LINES = {
    "vllm": [
        "a/b -tp 2 -dp 2 -ep -q fp8 -O2 -cc.cudagraph_mode PIECEWISE --max-model-len 16K --enable-prefix-caching",
        "--model a/b --no-enable-prefix-caching --cudagraph-capture-sizes 1 2 4 --limit-mm-per-prompt.image 0 "
        """-sc '{"method": "eagle3", "model": "a/d", "num_speculative_tokens": 3, "draft_tensor_parallel_size": 1}'""",
    ],
    "sglang": [
        "--model a/b --tp 4 --ep 4 --mem-fraction-static 0.80 --max-running-requests 9 --context-length 9000",
        "--model-path a/b --disable-radix-cache --max-running-requests 9 --speculative-algorithm EAGLE3 "
        "--speculative-draft-model-path a/d --speculative-num-steps 4 --speculative-eagle-topk 2 "
        "--speculative-num-draft-tokens 7",
    ],
}
FOR_MEASURING = {"host", "port", "served_model_name", "generation_config", "enable_prompt_tokens_details"}
FOR_MEASURING |= {"per_request_spec_decode_metrics", "enable_metrics", "enable_cache_report"}


@pytest.mark.parametrize("engine", LINES)
def test_the_engines_parser_finds_the_lines_settings_in_todays_launch(bench, engine):
    program, start = {"vllm": ("vllm serve", ["serve"]), "sglang": ("python -m sglang.launch_server", [])}[engine]
    lists = []
    for number, line in enumerate(LINES[engine]):
        [cell] = cells_from(f"{program} {line}", Path(str(number)))
        [launch] = [each for each in specdec_bench.plan(cell.path).launches if each.jobs[0].deployed]
        own = [word.replace("PORT", "1") for word in launch.preview()[0].command[len(program.split()) :]]
        lists += [[*start, *shlex.split(line)], [*start, *own]]
    command = [environment(engine) / "python", Path(__file__).with_name("parsed_flags.py"), engine]
    output = subprocess.run(command, input=json.dumps(lists), stdout=subprocess.PIPE, text=True, check=True).stdout
    parsed = [{key: each[key] for key in each.keys() - FOR_MEASURING} for each in json.loads(output.splitlines()[-1])]
    assert parsed[::2] == parsed[1::2]


@pytest.mark.light
def test_two_commands_lead_from_a_llama_server_line_to_a_verdict(bench):
    if "SPECDEC_TEST_LLAMACPP" not in os.environ:
        pytest.skip("needs the llama.cpp that `scripts/test --all` installs")
    line = """
        R=$SPECDEC_TEST_LLAMACPP
        $R/bin/llama-server -m $R/models/target.gguf -md $R/models/drafter.gguf --spec-draft-n-max 2 \\
          --draft-p-min 0 -c 8192 -np 1 -t 1 -ngl 0 --port 8080
    """
    assert cli_process("init", "--from", "-", input=line).returncode == 0
    assert cli_process("tune", "cell.yaml", "--budget", "4").returncode == 0
    results = specdec_bench.load(bench.out)
    [row] = results.recommend().to_dict("records")
    assert row["current"] == "draft_model 2" and row["outcome"] != "no answer" and row["best_other_gain"] > 0
    assert (
        cli_process("init", "mtp", "--from", "llama-server -m $SPECDEC_TEST_LLAMACPP/models/mtp.gguf").returncode == 0
    )
    assert specdec_bench.plan("mtp/cell.yaml").jobs[-1].setup.speculation.method == "mtp"
    today = results.jobs.query("deployed").iloc[0]
    assert len(today["accepted_by_position"]) == 2 and json.loads(today["provenance"])["max_seq_len"] == 4096


def test_two_commands_lead_from_a_vllm_line_to_a_verdict(bench, vllm, tiny_checkpoint):
    speculation = shlex.quote(json.dumps({"method": "qwen3_5_mtp", "num_speculative_tokens": 5}))
    flags = "--max-model-len 2048 --no-enable-prefix-caching --enforce-eager --kv-cache-memory-bytes 1073741824"
    line = bench.write(
        "serve.sh", f"VLLM_CPU_OMP_THREADS_BIND=nobind {vllm} serve {tiny_checkpoint} {flags} -sc {speculation}"
    )
    assert cli_process("init", "--from", line).returncode == 0
    small = ["--set=parity=false", "--set=workloads.0.requests=4", "--set=sampling.max_tokens=24", "--budget=2"]
    assert cli_process("tune", "cell.yaml", *small).returncode == 0
    [row] = specdec_bench.load(bench.out).recommend().to_dict("records")
    assert row["current"] == "mtp 5" and row["outcome"] != "no answer" and row["best_other_gain"] > 0
