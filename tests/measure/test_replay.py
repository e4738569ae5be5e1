"""Logs, their times, traces, the prefix cache, and keeping text out of the results."""

import json

import numpy as np
import pandas as pd
import pytest

import specdec_bench
from tests.answers import notes
from tests.bench import SHARED, cli
from tests.standins.gateway import PlainServer

CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
BODY = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Here?"}, IMAGE]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}],
    "response_format": {"type": "json_object"},
    "stop": ["\n\n"],
    "max_tokens": 5,
    "temperature": 0.7,
}  # fmt: skip
OURS = {"model", "stream", "stream_options", "cache_salt", "return_token_ids"}
PARSER = {"args": {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}}


def chat(text, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 4, "temperature": 0, **more}


def test_a_request_is_sent_as_it_was_recorded(bench, serve):
    bench.prompts(BODY | {"model": "gpt", "stream": False}, {"prompt": "Once", "model": "gpt"})
    server = serve()
    results = bench.measure(server, sampling={"max_tokens": None, "top_p": 0.5}, workload={"replay": True, "warmup": 0})
    sent = [{key: body[key] for key in body.keys() - OURS} for body in server.requests]
    assert sent == [BODY | {"top_p": 0.5}, {"prompt": "Once", "top_p": 0.5}]
    assert list(results.requests["output_tokens"]) == [5, 16] and results.records[0].warns_of("unrecorded setting")


def test_without_replay_each_field_is_named(bench):
    bench.prompts(BODY | {"messages": [{"role": "user", "content": "Hi"}, *BODY["messages"][1:]], "timestamp": 5})
    [warning] = [each.message for each in specdec_bench.plan(bench.cell()).findings]
    assert all(f"'{name}'" in warning for name in ("tools", "tool messages", "response_format", "stop", "timestamp"))


def test_unusable_entries_are_named_and_can_be_skipped(bench):
    lines = [json.dumps(chat("a")), json.dumps(chat("b", n=2)), '{"messages": [{"role": "us', json.dumps(chat("c"))]
    bench.write("prompts.jsonl", "\n".join(lines))
    first, second = bench.mistakes(bench.cell(workload={"replay": True}))
    assert "prompts.jsonl:2: it asks for several replies" in first and "skip_unusable" in first and ":3:" in second
    plan = specdec_bench.plan(bench.cell(workload={"replay": True, "skip_unusable": True}))
    assert [each.turns[0] for each in next(iter(plan.launches[0].prompts.values()))] == ["a", "c"]
    assert any("2 cannot be used" in each.message and ":3." in each.message for each in plan.findings)


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("vllm", "tool_call_parser"),
        ("sglang", "tool_call_parser"),
        ("trtllm", "tool_parser"),
        ("transformers", "cannot be sent images"),
    ],
)
def test_what_an_engine_needs_for_tools_is_said_before_the_queue(bench, engine, words):
    bench.prompts(BODY)
    cell = bench.cell(engine={"name": engine, "command": None}, speculation=None, workload={"replay": True})
    assert words in " ".join(bench.mistakes(cell))


def test_recorded_times_are_kept_in_their_order_and_scaled(bench, serve):
    times = {"c": "2025-03-14T09:00:03.200Z", "a": "2025-03-14T10:00:00+01:00", "b": "2025-03-14 09:00:00.8"}
    bench.prompts(*({"timestamp": time, "request": chat(text)} for text, time in times.items()))
    server = serve()
    results = bench.measure(server, workload={"replay": True, "arrivals": "recorded", "speed": 4, "warmup": 0})
    assert [body["messages"][0]["content"] for body in server.requests] == ["a", "b", "c"]
    assert list(results.requests["start_s"]) == pytest.approx([0, 0.2, 0.8], abs=0.1)
    assert (results.jobs["speed"][0], results.jobs["request_rate"][0]) == pytest.approx((4, 2.5))


@pytest.mark.long
def test_the_search_finds_the_speed_that_a_server_can_follow(bench, serve):
    bench.prompts(*(chat("a", timestamp_s=number / 5) for number in range(12)))
    workload = {"replay": True, "arrivals": "recorded", "speed": "search", "search_start": 2, "warmup": 0}
    results = bench.measure(serve(slots=1, ttft_ms=10, step_ms=20), limits={"ttft_ms": 150}, workload=workload)
    [row] = results.capacity().to_dict("records")
    assert row["load"] == "speed" and row["highest_kept"] == pytest.approx(200 / 62, rel=0.2)
    assert "times the recorded traffic" in " ".join(cli("report", bench.out).stdout.split())


TRACES = {
    "mooncake.jsonl": "".join(
        json.dumps({"timestamp_ms": ms, "input_length": i, "output_length": o}) + "\n"
        for ms, i, o in ((0, 100, 3), (250, 1200, 7))
    ),
    "azure.csv": "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2023-11-16 18:15:46.6805900,100,3\n2023-11-16 18:15:46.9305900,1200,7\n",
    "burst.csv": 'Timestamp;Model;Request tokens;Response tokens\n5;a;1,00E+02;3\n5,1;a;0;0\n5,25;a;1.200;7\n',
}  # fmt: skip


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_is_filled_with_the_nearest_prompts(bench, serve, name):
    bench.prompts(*("abc " * words for words in (10, 110, 500, 1000)))
    server = serve()
    results = bench.measure(server, workload={"arrivals": str(bench.write(name, TRACES[name])), "warmup": 0})
    assert list(results.requests["prompt_tokens"]) == [110, 1000] and list(results.requests["output_tokens"]) == [3, 7]
    assert results.jobs["request_rate"][0] == pytest.approx(4) and "from the trace's by 13%" in str(
        results.records[0].warnings
    )
    [mistake] = bench.mistakes(bench.cell(workload={"dataset": name}))
    assert "this is a trace" in mistake and "'arrivals'" in mistake


@pytest.mark.parametrize(
    ("row", "words"), [("1.233;100;3", "Write 1233 or 1.2330"), ("7;;3", "no value under any of input_length")]
)
def test_a_doubtful_row_of_a_trace_is_named(bench, row, words):
    trace = bench.write("burst.csv", f"Timestamp;Request tokens;Response tokens\n5;100;3\n{row}\n")
    [mistake] = bench.mistakes(bench.cell(workload={"arrivals": str(trace)}))
    assert "burst.csv:3" in mistake and words in mistake


def test_numbers_as_a_european_spreadsheet_writes_them(bench, serve):
    bench.write("log.csv", "prompt;max_tokens;temperature\nOnce;1.000;0,25\n")
    server = serve()
    bench.measure(server, workload={"dataset": "log.csv", "replay": True, "warmup": 0})
    assert server.requests[0]["max_tokens"] == 1000 and server.requests[0]["temperature"] == 0.25


@pytest.mark.parametrize("name", ["azure-2023-conv-2000.csv", "mooncake-conversation-500.jsonl"])
def test_published_traces(bench, name):
    if not (path := SHARED / "traces" / name).exists():
        pytest.skip("needs the published traces")
    table = (
        pd.read_csv(path, parse_dates=[0])
        if name.endswith("csv")
        else pd.read_json(path, lines=True, convert_dates=False)
    )
    times_s = (table.iloc[:, 0] - table.iloc[0, 0]) / (pd.Timedelta(seconds=1) if name.endswith("csv") else 1000)
    [filled] = (
        specdec_bench.plan(bench.cell(workload={"dataset": "builtin:mixed", "arrivals": str(path), "time_unit": "ms"}))
        .launches[0]
        .prompts.values()
    )
    assert [each.traced_tokens for each in filled] == list(zip(table.iloc[:, 1], table.iloc[:, 2], strict=True))
    assert np.array([each.time_s for each in filled]) - filled[0].time_s == pytest.approx(times_s, abs=1e-5)


def test_with_the_prefix_cache_each_job_starts_cold_and_lost_hits_are_reported(bench):
    bench.prompts(*("shared " * 8 + f"own{number} end" for number in range(4)))
    bench.standin(hits_lost_to_drafts=6, step_ms=10, accepts=[3])
    results = bench.run(engine={"prefix_cache": True}, workload={"request_rate": [20, 21]}, parity=False)
    assert list(results.jobs.sort_values("draft_length")["cache_hit_rate"]) == [24 / 40, 24 / 40, 6 / 40, 6 / 40]
    assert notes(results)["lost cache hits"].values == pytest.approx({"off": 0.6, "own": 0.15}, abs=0.005)


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("vllm", "--enable-prefix-caching"),
        ("sglang", "--enable-cache-report"),
        ("trtllm", "enable_block_reuse: true"),
        ("llamacpp", "--cache-prompt"),
    ],
)
def test_the_prefix_cache_reaches_each_engine(bench, engine, words):
    cell = bench.cell(engine={"name": engine, "command": None, "prefix_cache": True}, speculation=None)
    assert words in (plan := cli("plan", cell).stdout) and "--disable-radix-cache" not in plan


@pytest.mark.parametrize(("lossy", "parity"), [(None, "pass"), ("runner-up", "pass"), ("other", "fail")])
def test_no_text_is_stored_if_it_is_private_and_parity_still_works(bench, lossy, parity):
    bench.prompts(*(BODY | chat(f"confidential {number}") for number in range(3)))
    bench.standin(reply_text="confidential", lossy=lossy, gap=0.1)
    results = bench.run(engine=PARSER, workload={"replay": True})
    assert not any(b"confidential" in file.read_bytes() for file in bench.out.rglob("*") if file.is_file())
    assert results.requests[["text", "token_ids", "tool_calls", "reasoning"]].isna().all(axis=None)
    assert results.jobs["parity"].dropna().item() == parity and results.jobs["valid_json_share"].eq(0).all()
    assert 101 not in next(iter(results.records[0].parity_pass.together.values())).token_ids
    assert "its prompts are gone" in cli("work", next(bench.out.glob("launches/*/launch.json"))).stderr


def test_a_servers_message_cannot_bring_private_text_back(bench, host):
    bench.prompts(chat("confidential", top_k=3))
    engine = {"name": "openai", "url": host(PlainServer()).url, "command": None}
    results = bench.run(engine=engine, workload={"replay": True, "store_text": False})
    assert "HTTP 400" in results.records[0].error and "confidential" not in str(
        [results.records[0].error, *results.requests["error"]]
    )
    assert "'sampling.extra_body'" in results.records[0].error
