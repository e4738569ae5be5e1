"""What a plan makes of logs and datasets, as proxies, SDKs and hubs write them."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import specdec_bench
from specdec_bench.secrets import is_secret
from specdec_bench.traffic.queue import Queue

ASK = [{"role": "user", "content": "Hi"}]
CHAT = [*ASK, {"role": "assistant", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
WITH_TOOLS = {"messages": ASK, "tools": TOOLS}


def planned(bench, workload=None, **changes):
    changes = {"engine": {"name": "openai", "url": "http://127.0.0.1:1", "command": None}} | changes
    cell = bench.cell(workload={"replay": True} | (workload or {}), **{"sampling": None} | changes)
    plan = specdec_bench.plan(cell)
    job, launch = plan.jobs[0], plan.launches[0]
    return job, launch.prompts[job.prompts_hash]


@pytest.mark.parametrize(
    ("entry", "body", "named"),
    [
        ({"model": "m", "messages": CHAT}, {"messages": ASK}, "a final reply"),
        ({"body": {"messages": CHAT}}, {"messages": CHAT}, ""),
        ({"system": "billing", "function": "handle", "request": {"messages": ASK}}, {"messages": ASK}, "'system'"),
        ({"kwargs": {"messages": ASK, "api_key": "sk-1", "extra_headers": {"A": "b"}}}, {"messages": ASK}, "api_key"),
        ({"messages": {}, "proxy_server_request": {"messages": ASK}}, {"messages": ASK}, ""),
        ({"messages": ASK, "proxy_server_request": WITH_TOOLS}, WITH_TOOLS, ""),
        ({"url": "/v1/chat/completions?v=1", "method": "POST", "body": WITH_TOOLS}, WITH_TOOLS, ""),
        ({"messages": ASK, "max_tokens": -1}, {"messages": ASK}, ""),
    ],
)  # fmt: skip
def test_only_the_request_is_sent(bench, entry, body, named):
    bench.prompts(entry)
    job, [found] = planned(bench)
    assert json.loads(found.request) == body
    unused = [text for text in job.warnings if "not sent" in text]
    assert named in unused[0] if named else not unused


def test_parquet_adds_nothing_to_a_request(bench):
    def row(name):
        tool = {
            "type": "function",
            "function": {"name": name, "parameters": {"properties": {name: {"type": "string"}}}},
        }
        return {"messages": ASK, "tools": [tool]}

    noted = {"messages": [ASK[0] | {"timestamp": datetime(2025, 1, 1)}]}
    pq.write_table(pa.Table.from_pylist([row("a") | noted, row("b") | noted]), bench.folder / "log.parquet")
    _, found = planned(bench, {"dataset": "log.parquet"})
    assert [json.loads(each.request) for each in found] == [row("a"), row("b")]


def test_a_duration_is_no_time_of_arrival(bench):
    bench.prompts(*({"time": f"2025-01-01T00:0{n}:00", "request_time": 3 - n, "messages": ASK} for n in range(3)))
    _, found = planned(bench, {"arrivals": "recorded"})
    assert [(each.prompt_id, each.time_s - found[0].time_s) for each in found] == [("1", 0), ("2", 60), ("3", 120)]


def test_a_job_of_a_given_duration_sends_the_busiest_stretch(bench):
    bench.prompts(*({"timestamp_s": time_s, "messages": ASK} for time_s in (0, 10, 20, 30.5, 31, 31.5, 50)))
    queue = Queue(*planned(bench, {"arrivals": "recorded", "speed": 2, "duration_s": 1}))
    assert [queue[place].prompt_id for place in range(queue.size)] == ["4", "5", "6"]
    assert queue.arrival_times_s() == [0, 0.25, 0.5]
    assert queue.job.load.request_rate == 3


def test_a_null_takes_a_field_out(bench):
    bench.prompts({"messages": ASK, "top_k": 5})
    _, [found] = planned(bench, sampling={"max_tokens": None, "extra_body": {"top_k": None}})
    assert json.loads(found.request) == {"messages": ASK}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"endpoint": "/v1/embeddings", "input": "Hi"}, "only chats and completions"),
        ({"messages": ASK, "min_p": 0.1}, "refuses 'min_p'"),
        ({"messages": ASK, "max_tokens": 8000}, "asks for 8,000 tokens"),
    ],
)
def test_what_would_fail_is_refused_in_the_plan(bench, entry, words):
    bench.prompts(entry)
    [mistake] = bench.mistakes(bench.cell(workload={"replay": True}, engine={"max_seq_len": 4096, "version": "0.32"}))
    assert words in mistake


def test_a_trace_that_needs_prompts_again_is_refused_where_that_would_flatter(bench):
    trace = bench.write("trace.csv", "timestamp_s,input_tokens,output_tokens\n0,3,3\n1,3,3\n2,3,3\n")
    remembering = {"method": "suffix", "args": {"suffix_decoding_max_cached_requests": 100}}
    [mistake] = bench.mistakes(bench.cell(workload={"arrivals": str(trace)}, speculation=remembering))
    assert "needs prompts again" in mistake


def test_files_of_the_first_release_keep_their_prompts(bench):
    bench.prompts({"prompt": "Hi", "request_id": "r7", "url": "https://example.com/v1/page", "method": "scrape"})
    bench.write("table.txt", "prompt,category\nHi,chat\n")
    for name in ("prompts.jsonl", "table.txt"):
        _, [found] = planned(bench, {"replay": False, "dataset": name})
        assert (found.prompt_id, found.turns) == ("1", ("Hi",))


def test_a_header_that_ends_in_key_is_secret():
    assert is_secret("Ocp-Apim-Subscription-Key", "abc") and not is_secret("cache-key", "abc")
