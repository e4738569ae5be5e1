"""Servers that are already running, and what stands before them."""

import json
import ssl
import subprocess

import pytest

from tests.answers import disqualified
from tests.bench import cli
from tests.standins.gateway import Gateway, PlainServer
from tests.standins.vllm_server import Behaviour, Server

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "required": ["city"]}}}]
ASK = [{"role": "user", "content": "Weather in Oslo?"}]


@pytest.fixture
def measure(bench):
    def measure(server, length=0, engine=(), **changes):
        server.behaviour = Behaviour(draft_length=length)
        return bench.measure(server, engine=dict(engine), **changes)

    return measure


def kinds(results):
    return {kind for job in results.records for kind, _ in job.warnings}


def test_a_tool_call_without_token_ids_is_timed_and_stored(bench, host, measure):
    bench.prompts(*[{"messages": ASK, "tools": TOOLS}] * 3)
    workload = {"replay": True, "store_text": True, "warmup": 0}
    results = measure(host(PlainServer(step_ms=40)), engine={"name": "openai"}, workload=workload)
    [job] = results.records
    assert (
        80 <= job.ttft_ms_p50 < 200 and job.tpot_ms_p50 == pytest.approx(40, rel=0.3) and job.valid_tool_call_share == 1
    )
    assert json.loads(results.requests["tool_calls"][0]) == [
        {"name": "weather", "arguments": '{"city": "Oslo", "days": 3}'}
    ]


def test_a_server_of_only_openais_fields_needs_that_engine_and_has_no_acceptance(bench, host, serve, measure):
    [job] = measure(host(PlainServer()), 3).records
    assert "'engine.name: openai'" in job.error
    job = next(job for job in measure(host(PlainServer()), 3, {"name": "openai"}).records if job.engine == "openai")
    assert job.done and job.output_tokens == 20 and job.acceptance_length is None and job.warns_of("no counts")
    [mistake] = bench.mistakes(
        bench.cell(engine={"name": "openai", "url": "http://127.0.0.1:9", "command": None}, sampling={"top_k": 5})
    )
    assert "move it under 'sampling.extra_body'" in mistake


def test_extra_fields_are_sent_and_a_null_leaves_one_out(bench, host, measure):
    server = host(PlainServer())
    measure(server, engine={"name": "openai"}, sampling={"extra_body": {"stop": ["x"], "seed": None}})
    assert all(body["stop"] == ["x"] and "seed" not in body for body in server.requests) and len(server.requests) == 4


@pytest.mark.parametrize("held", [0, 4096, 16384])
def test_buffering_is_named(host, serve, measure, held):
    results = measure(host(Gateway([serve(step_ms=3).url], held)), sampling={"max_tokens": 60}, workload={"warmup": 0})
    assert ("buffering" in kinds(results)) == bool(held)


@pytest.mark.parametrize("held", [0, 1024])
def test_a_buffer_of_a_few_events_does_not_pass_for_long_drafts(host, serve, measure, held):
    server = host(Gateway([serve(step_ms=3).url], held))
    results = measure(server, 7, {"name": "openai"}, sampling={"max_tokens": 60}, workload={"warmup": 0})
    assert ("buffering" in kinds(results)) == bool(held)


@pytest.mark.parametrize(("per_request", "length"), [(True, pytest.approx(2, abs=0.3)), (False, None)])
def test_replicas_give_the_requests_counts_or_none(bench, host, serve, measure, per_request, length):
    busy, idle = (serve(draft_length=3, per_request=per_request) for _ in range(2))
    busy.generated, busy.steps, busy.drafted = 5000, 1000, 3000
    [job] = measure(host(Gateway([busy.url, idle.url])), 3).records
    assert job.done and job.acceptance_length == length and job.warns_of("replicas")


def test_hidden_metrics_leave_acceptance_null(host, serve, measure):
    [job] = measure(host(Gateway([serve(draft_length=3).url], hides=("/metrics", "/health"))), 3).records
    assert job.done and job.tpot_ms_mean is not None and job.acceptance_length is None and job.warns_of("no counts")


@pytest.mark.parametrize("name", ["vllm", "openai"])
@pytest.mark.parametrize(
    ("wants", "given"),
    [
        ("authorization: bearer opensesame", {"api_key": "opensesame"}),
        ("x-route: opensesame", {"headers": {"x-route": "{{ env.ROUTE }}"}}),
    ],
)
def test_a_key_or_a_header_is_asked_for_by_name_and_never_stored(bench, host, serve, monkeypatch, name, wants, given):
    monkeypatch.setenv("ROUTE", "opensesame")
    engine = {"name": name, "url": host(Gateway([serve().url], wants=wants)).url, "command": None}
    refused = " ".join(cli("run", bench.cell(engine=engine, speculation=None)).stdout.split())
    assert "401" in refused and "'engine.api_key'" in refused and "'engine.headers'" in refused
    assert cli("run", bench.cell(engine=engine | given, speculation=None)).returncode == 0
    assert not any(b"opensesame" in file.read_bytes() for file in bench.out.rglob("*") if file.is_file())


def test_a_private_certificate_is_named_and_can_be_trusted(bench, host, measure):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "own.pem"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("own.pem", "key.pem")
    server = host(Server(Behaviour()), tls)
    assert "'engine.ca_file'" in measure(server).records[0].error
    assert "cannot be read as a PEM" in measure(server, engine={"ca_file": "prompts.jsonl"}).records[0].error
    assert measure(server, engine={"ca_file": "own.pem"}).records[0].done


@pytest.mark.long
def test_two_servers_are_paired_and_take_turns(bench, serve):
    fast, plain = serve(draft_length=3, step_ms=20, accepts=[1]), serve(step_ms=20)
    engine = {"url": fast.url, "baseline_url": plain.url, "command": None}
    results = bench.run(engine=engine, workload={"concurrency": [1, 2], "warmup": 0}, parity=False)
    answers = results.recommend()
    assert list(answers["outcome"]) == ["use", "use"] and list(answers["speedup"]) == pytest.approx([2, 2], rel=0.2)
    turns = sorted((time_s, server is fast) for server in (fast, plain) for time_s in server.arrivals_s)
    assert [is_fast for _, is_fast in turns] == [False, False, True, True] * 2


def test_of_two_servers_that_speculate_todays_is_the_baseline(bench, serve):
    new, old = serve(draft_length=3, step_ms=20, accepts=[3]), serve(draft_length=1, step_ms=20, accepts=[1])
    cell = {"engine": {"url": new.url, "baseline_url": old.url, "command": None}, "workload": {"warmup": 0}}
    results = bench.run(**cell, current={"method": "mtp", "draft_length": 1})
    [row] = results.recommend().to_dict("records")
    assert (row["outcome"], row["current"], row["choice"]) == ("use", "mtp 1", "mtp 3")
    assert row["gain_over_current"] == pytest.approx(2, rel=0.2) and results.explain().empty
    assert list(results.jobs.sort_values("draft_length")["acceptance_length"]) == [2, 4]
    assert "off" not in cli("report", results.folder, "--details").stdout.replace("cut off", "").split()


@pytest.mark.parametrize(
    "asked", [{"tools": TOOLS}, {"response_format": {"type": "json_object"}}], ids=["calls", "JSON"]
)
@pytest.mark.long
def test_a_loss_of_valid_output_bars_a_choice(bench, host, asked):
    bench.prompts(*[{"messages": ASK, **asked}] * 24)
    engine = {"name": "openai", "command": None, "url": host(PlainServer(1, broken_every=2)).url}
    engine["baseline_url"] = host(PlainServer(4)).url
    results = bench.run(engine=engine, workload={"replay": True, "warmup": 0, "concurrency": 4})
    [why] = disqualified(results).values()
    assert (results.recommend()["outcome"][0], why.kind, why.values[1:]) == ("off", "invalid output", (12, 24, 24, 24))


@pytest.mark.long
def test_the_same_invalid_reply_in_each_greedy_repeat_counts_once(bench, host):
    bench.prompts(*[{"messages": ASK, "response_format": {"type": "json_object"}, "temperature": 0}] * 8)
    engine = {"name": "openai", "command": None, "url": host(PlainServer(3, broken_every=4)).url}
    engine["baseline_url"] = host(PlainServer(9)).url
    results = bench.run(engine=engine, repeats=5, parity=False, workload={"replay": True, "warmup": 0})
    assert sorted(set(results.jobs["valid_json_share"])) == [0.75, 1]
    assert results.recommend()["outcome"].item() == "use"


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ({"baseline_url": "http://a"}, "Add 'engine.url'"),
        ({"url": "http://a", "baseline_url": "http://a/v1", "command": None}, "both addresses are the same"),
        ({"url": "http://a", "headers": {"x": "a\r\nb: c"}, "command": None}, "one line"),
        ({"url": "http://a", "ca_file": "none.pem", "command": None}, "does not exist"),
        ({"name": "openai", "command": None}, "Set 'engine.url'"),
    ],
)
def test_mistakes(bench, engine, words):
    [mistake] = bench.mistakes(bench.cell(engine=engine))
    assert words in mistake


@pytest.mark.long
def test_a_redeployed_server_is_measured_again(bench, serve):
    drafting, plain = serve(draft_length=3, step_ms=10, accepts=[3]), serve(step_ms=10)
    cell = {"engine": {"url": drafting.url, "baseline_url": plain.url, "command": None}, "parity": False}
    assert bench.run(**cell).speedups()["decode_speedup"].item() > 2
    drafting.behaviour.accepts = [0]
    assert bench.run(**cell).speedups()["decode_speedup"].item() < 1.5


def test_no_prompt_goes_twice_to_a_server_whose_cache_cannot_be_emptied(host, measure):
    measure(server := host(PlainServer()), engine={"name": "openai"}, workload={"concurrency": [1, 2]})
    sent = [body["messages"][0]["content"] for body in server.requests]
    assert len(set(sent)) == len(sent) and sum(text.endswith("] first prompt") for text in sent) == 2


@pytest.mark.parametrize(("unsent", "status"), [(2, "done"), (60, "failed")])
def test_tokens_that_are_counted_but_never_streamed_fail_the_job(host, measure, unsent, status):
    [job] = measure(host(PlainServer(tokens=20, unsent=unsent)), engine={"name": "openai"}).records
    assert job.status == status and (job.done or "streamed only" in job.error)
