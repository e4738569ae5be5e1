"""Whole runs on a real vLLM, built for CPU."""

import gzip
import json
import re
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import specdec_bench
from tests.bench import ROOT, cli_process, is_alive

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
CPU_ARGS = {"enforce_eager": True, "kv_cache_memory_bytes": 2**30}
COUNTS = {"verify_steps": "drafts", "drafted_tokens": "draft_tokens", "accepted_tokens": "accepted_tokens"}


@pytest.fixture
def run_on_cpu(vllm, one_engine_process, tmp_path):
    def run(cell, *overrides):
        command = [
            sys.executable,
            str(Path(__file__).with_name("scraping_vllm.py")),
            str(tmp_path / "scrapes"),
            str(vllm),
        ]
        own = ["gpus=0", "engine.max_seq_len=2048", f"engine.command={command}", f"engine.args={json.dumps(CPU_ARGS)}"]
        result = cli_process("run", cell, "--out", tmp_path / "out", *(f"--set={text}" for text in [*own, *overrides]))
        named = [p.pid for p in psutil.process_iter(["name"]) if p.info["name"].startswith("VLLM::")]
        assert not any(map(is_alive, named))
        return result, specdec_bench.load(tmp_path / "out")

    return run


def assert_counts_are_vllms(jobs, journal):
    def read(scrape, name):
        return pd.Series(re.findall(rf"(?m)^vllm:spec_decode_num_{name}_total\{{.*}} (.+)", scrape["metrics"])).astype(
            float
        )

    scrapes = [json.loads(line) for line in journal.read_text().splitlines()]
    for _, launch in jobs[jobs["draft_length"] > 0].groupby("launch_id"):
        assert launch["accepted_tokens"].sum() > 0
        command = json.loads(launch["provenance"].iloc[0])["command"]
        own = [scrape for scrape in scrapes if str(scrape["port"]) == command[command.index("--port") + 1]]
        # The passes are warm-up, job, warm-up, job, and so on. The last job is followed by parity or a last reading.
        marks = [scrape for scrape in own if scrape["before"] == "pass"] + own[-1:]
        passes = zip(marks[1::2], marks[2::2], strict=False)
        for job in launch.to_dict("records"):
            tries = [next(passes) for _ in range(2 if job["measured_again"] is True else 1)]
            counted = [
                [list(read(after, name) - read(before, name)) for name in (*COUNTS.values(), "accepted_tokens_per_pos")]
                for before, after in tries
            ]
            assert [*([job[column]] for column in COUNTS), list(job["accepted_by_position"])] in counted
            assert job["acceptance_source"] == "request" and len(job["accepted_by_position"]) == job["draft_length"]


def test_the_qwen_cell_runs_mtp_with_one_launch_for_each_length(run_on_cpu, tiny_checkpoint, tmp_path):
    for config in ("qualitative", "throughput_32k"):
        rows = [{"question_id": n, "category": "c", "turns": [f"Tell me {config} thing {n}."]} for n in range(3)]
        (tmp_path / config).mkdir()
        pd.DataFrame(rows).to_parquet(tmp_path / config / "test.parquet")
    changes = [f"model={tiny_checkpoint}", "engine.tensor_parallel=1", "engine.container=null"]
    changes += [f"vars.speed_bench={tmp_path}", "sampling.max_tokens=24"]
    changes += ["matrix.draft_length=[0, 3]", "parity=false", *(f"workloads.{index}.warmup=2" for index in (0, 1))]
    result, results = run_on_cpu(ROOT / "cells/qwen3.5-4b-mtp-vllm.yaml", *changes)
    assert result.returncode == 0, result.stdout + result.stderr
    jobs = results.jobs
    assert dict(jobs["draft_length"].value_counts()) == {0: 4, 3: 4} and jobs["launch_id"].nunique() == 2
    assert results.speedups()["decode_speedup"].gt(0).all()
    assert_counts_are_vllms(jobs, tmp_path / "scrapes")


def test_ngram_runs_on_smollm2_with_acceptance_by_category(run_on_cpu, tmp_path):
    changes = ["engine.name=vllm", "matrix.draft_length=[3]", "workloads.0.concurrency=2", "sampling.max_tokens=32"]
    changes += ["engine.args.dtype=float32", "workloads.0.dataset=builtin:mixed", "workloads.0.requests=4"]
    changes += ["workloads.0.categories=[code_edit, extraction]"]
    result, results = run_on_cpu(ROOT / "cells/quickstart.yaml", *changes, "speculation.args={prompt_lookup_max: 3}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert_counts_are_vllms(results.jobs, tmp_path / "scrapes")
    quality = results.quality().iloc[0]
    assert list(quality[["state", "check", "wrong_share", "baseline_wrong_share"]]) == ["pass", "scored", 0, 0]
    categories = results.acceptance_by_category()
    assert len(categories) == 2 and categories["accepted_tokens"].sum() == results.jobs["accepted_tokens"].sum()
    drafted = results.requests.dropna(subset="accepted_by_step")
    assert len(drafted) and list(drafted["accepted_by_step"].map(sum)) == list(drafted["accepted_tokens"])
    assert list(drafted["drafted_by_step"].map(len)) == list(drafted["verify_steps"])
    plain, drafting = results.records
    # A token takes 30 layers × 3 heads × 64 values × 4 bytes, for its key and for its value.
    assert plain.kv_cache_tokens == pytest.approx(2**30 / (30 * 3 * 64 * 4 * 2), rel=0.02)
    assert drafting.cuda_graphs == "off" and drafting.overlap is False
    assert "overlap off" not in results.explain()["cause_kinds"].item()  # There is no GPU to wait.


def test_a_start_that_fails_gives_vllms_own_cause(run_on_cpu):
    changes = ["engine.name=vllm", "matrix.draft_length=[0]", "engine.args.kv_cache_memory_bytes=1000000"]
    result, results = run_on_cpu(ROOT / "cells/quickstart.yaml", *changes)
    assert result.returncode == 1 and "while starting: ValueError: No available memory" in results.jobs.loc[0, "error"]


def test_a_log_replays_with_the_engines_own_cache_hits(run_on_cpu, tmp_path):
    system = {"role": "system", "content": "You answer questions about the weather, in few words. " * 30}
    city = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
    city["additionalProperties"] = False
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    history = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain"},
    ]
    tools = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": city}}]}
    asked = [
        ([], tools | {"tool_choice": {"type": "function", "function": {"name": "weather"}}}),
        ([], {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": city}}}),
        (history, tools | {"stop": ["."]}),
    ]
    with gzip.open(tmp_path / "log.jsonl.gz", "wt") as log:
        for more, fields in asked:
            messages = [system, {"role": "user", "content": "Is it raining in Oslo?"}, *more]
            print(json.dumps({"body": {"messages": messages, "max_tokens": 24, "temperature": 0, **fields}}), file=log)
    changes = ["engine.name=vllm", "matrix.draft_length=[3]", "baseline=false", "engine.prefix_cache=true"]
    changes += [
        "engine.args.enable_auto_tool_choice=true",
        "engine.args.tool_call_parser=hermes",
        "engine.args.dtype=float32",
    ]
    changes += [f"workloads=[{{dataset: {tmp_path}/log.jsonl.gz, replay: true, store_text: true, warmup: 1}}]"]
    result, results = run_on_cpu(ROOT / "cells/quickstart.yaml", *changes)
    assert result.returncode == 0, result.stdout + result.stderr
    scrapes = [json.loads(line) for line in (tmp_path / "scrapes").read_text().splitlines()]
    before = [scrape for scrape in scrapes if scrape["before"] == "pass"][-1]
    hits = [
        float(re.search(r"(?m)^vllm:prefix_cache_hits_total\{.*} (.+)", each["metrics"])[1])
        for each in (before, scrapes[-1])
    ]
    requests = results.requests
    assert requests["cached_tokens"].fillna(0).gt(0).tolist() == [False, True, True]
    assert results.jobs["cached_tokens"].item() == requests["cached_tokens"].sum() == hits[1] - hits[0]
    assert requests["valid_json"][1] and json.loads(requests["text"][1])["city"] in ("Oslo", "Rome")
    [made] = json.loads(requests["tool_calls"][0])
    assert made["name"] == "weather" and requests["valid_tool_call"][0] == bool(
        re.search(r'(Oslo|Rome)"\s*}', made["arguments"])
    )
