"""Whole runs on a real llama.cpp, with tiny models."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import specdec_bench
from specdec_bench.machine.claims import reserved_port
from specdec_bench.runners.slurm.fetching import fetch_model
from tests.bench import ROOT, cli_process, merged, wait_for
from tests.standins import hub

pytestmark = [pytest.mark.slow, pytest.mark.light]
PROMPTS = ["hello there", "what is the time?", "tell me a story", "name three rivers", "why?", "count to ten"]
# The drafter's own totals, which the server logs after each request.
TOTALS = re.compile(r"#gen drafts = +(\d+), #acc drafts = +(\d+), #gen tokens = +(\d+), #acc tokens = +(\d+)")


@pytest.fixture
def folder():
    if "SPECDEC_TEST_LLAMACPP" not in os.environ:
        pytest.skip("needs the llama.cpp that `scripts/test --all` installs")
    return Path(os.environ["SPECDEC_TEST_LLAMACPP"])


@pytest.fixture
def cell(bench, folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}/bin")
    (bench.folder / "models").symlink_to(folder / "models")
    bench.prompts(*PROMPTS)
    usual = {
        "model": "./models/target.gguf",
        "engine": {"name": "llamacpp", "command": None, "max_seq_len": 1024, "args": {"threads": 1}},
        "sampling": {"max_tokens": 96},
        "workload": {"warmup": 0},
    }
    return lambda engine=(), **changes: bench.cell(
        **merged(usual, changes) | {"engine": usual["engine"] | dict(engine)}
    )


@pytest.fixture
def run(cell):
    return lambda **changes: specdec_bench.run(cell(**changes))


def drafter(**more):
    return {"method": "draft_model", "draft_model": "./models/drafter.gguf", **more}


def done(results):
    assert set(results.jobs["status"]) == {"done"}, list(results.jobs["error"])
    return [job for _, job in results.jobs.sort_values("draft_length").iterrows()]


def texts(results, job):
    return results.requests[results.requests["job_id"] == job["job_id"]].set_index("prompt_id")["text"].to_dict()


LOOKUPS = [{"method": "ngram", "args": {"type": f"ngram-{kind}"}} for kind in ("simple", "mod", "map-k", "map-k4v")]
CACHE = {"method": "ngram", "args": {"type": "ngram-cache"}, "draft_length": 8}


@pytest.mark.parametrize(
    ("model", "speculations"),
    [("target", [drafter(), drafter(draft_length=1), *LOOKUPS, CACHE]), ("mtp", [{"method": "mtp"}])],
    ids=["drafter and lookups", "mtp"],
)
def test_output_is_the_baselines_and_counts_are_the_servers(bench, cell, model, speculations):
    changes = [{"model": f"./models/{model}.gguf", "speculation": speculation} for speculation in speculations]
    results = specdec_bench.run([cell(file=f"cell{number}.yaml", **each) for number, each in enumerate(changes)])
    baseline, *jobs = done(results)
    assert len(jobs) == len(speculations) and "€" in str(texts(results, baseline))
    for job in jobs:
        assert texts(results, job) == texts(results, baseline)
        # The parity pass sends all prompts at once. Which of them share a batch varies, and can turn a near-tie.
        detail = json.loads(job["parity_detail"])
        assert job["parity"] == "pass" and detail["identical"] + detail["near_ties"] == len(PROMPTS)
        assert "because llamacpp cannot score a given text" in detail["summary"]
        log = (bench.out / "launches" / job["launch_id"] / "engine.log").read_text()
        steps, fruitful, drafted, accepted = map(int, TOTALS.findall(log)[len(PROMPTS) - 1])
        assert (job["verify_steps"], job["drafted_tokens"], job["accepted_tokens"]) == (steps, drafted, accepted)
        assert (job["accepted_by_position"][0], sum(job["accepted_by_position"])) == (fruitful, accepted)
        assert accepted or job["draft_length"] == CACHE["draft_length"]  # That type needs more text to learn from.
    assert all(sum(request.chunk_tokens) == request.output_tokens for request in results.requests.itertuples())


def test_slots_follow_the_load_and_each_has_the_whole_context(run):
    workload = {"concurrency": 6, "warmup": 6, "chat_template": False}
    results = run(speculation=drafter(), baseline=False, workload=workload)
    [job] = done(results)
    provenance = json.loads(job["provenance"])
    assert (provenance["server_settings"]["slots"], provenance["max_seq_len"]) == (6, 1024)
    assert provenance["engine_version"] == provenance["fingerprint"]["engine_version"] == "commit-3c585b3"
    assert sorted(results.requests["prompt_tokens"]) == sorted(map(len, PROMPTS))
    assert job["acceptance_source"] == "request" and job["acceptance_length"] > 1.5


def test_a_prompt_that_leaves_no_room_is_named(bench, run):
    bench.prompts("x" * 950)
    [error] = run(speculation=drafter(), baseline=False).jobs["error"]
    template = len("<user\n>\n<assistant\n")  # Each byte and each special token is one token.
    assert f"({template + 950 + 96})" in error


def test_inflated_counts_of_a_recurrent_model_are_warned_of(run):
    [job] = done(run(model="./models/mtp.gguf", speculation=drafter(), baseline=False))
    assert "llamacpp-checkpoints" in str(job["warnings"])


def test_a_start_that_fails_gives_its_cause(run):
    """On a busy host, llama.cpp now and then exits before its logging thread has written the last lines."""
    assert any("This GGUF has no MTP layer" in run(baseline=False).jobs["error"].item() for _ in range(3))


def test_a_running_server_must_be_the_one_in_the_cell(bench, run, folder):
    def is_ready():
        try:
            return urllib.request.urlopen(f"{url}/health").status == 200
        except OSError:
            return False

    with reserved_port() as port:
        url = f"http://127.0.0.1:{port}"
        command = ["llama-server", "-m", "models/target.gguf", "-t", "1", "--port", str(port), "-c", "1024"]
        command += ["-md", "models/drafter.gguf", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0"]
        cell = {"model": "target.gguf", "engine": {"url": url, "args": {}}, "baseline": False}
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(is_ready)
                done(run(**cell, speculation={"method": "draft_model", "draft_model": "drafter.gguf"}))
                shorter = {"method": "draft_model", "draft_model": "drafter.gguf", "draft_length": 2}
                assert "runs draft length 3" in str(list(run(**cell, speculation=shorter).jobs["error"]))
                off = {"method": "none", "draft_length": 0}
                assert "this is a baseline" in str(list(run(**cell, speculation=off).jobs["error"]))
            finally:
                server.terminate()


@pytest.mark.parametrize("nodes_online", [True, False])
def test_the_shipped_cell_runs_on_hub_names(bench, run, folder, monkeypatch, nodes_online):
    files = {"tiny-F32.gguf": "target", "tiny-Q8_0.gguf": "drafter", "tiny-Q4_K_M.gguf": "mtp"}
    contents = {name: (folder / f"models/{model}.gguf").read_bytes() for name, model in files.items()}
    names = {"model": "acme/tiny-GGUF:F32", "speculation.draft_model": "acme/tiny-GGUF:q8_0"}
    small = {"gpus": 0, "repeats": 1, "matrix.draft_length": [2], "sampling.max_tokens": 16, "engine.args.threads": 1}
    monkeypatch.setenv("HF_HUB_CACHE", str(bench.folder / "hub"))
    with hub.serving("acme/tiny-GGUF", contents) as address:
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        if not nodes_online:
            fetch = (
                f"from {fetch_model.__module__} import fetch_model as f; assert not any(f(n, None, {{}}) for n in %r)"
            )
            subprocess.run([sys.executable, "-c", fetch % list(names.values())], check=True)
            monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        changes = (f"--set={key}={value}" for key, value in (names | small).items())
        result = cli_process("run", ROOT / "cells/qwen3-8b-drafter-llamacpp.yaml", "--out", bench.out, *changes)
    assert result.returncode == 0, result.stdout + result.stderr
    _, job = done(specdec_bench.load(bench.out))
    assert job["parity"] == "pass" and json.loads(job["provenance"])["model_revision"] == hub.COMMIT
    assert {file.name for file in bench.folder.glob("hub/*/snapshots/*/*")} == {"tiny-F32.gguf", "tiny-Q8_0.gguf"}


def test_a_search_finds_how_many_requests_the_engine_carries(run):
    """With two slots, a third request waits for a whole reply, which is far longer than a prefill."""
    shared = {"engine": {"args": {"threads": 1, "parallel": 2}}, "sampling": {"max_tokens": 400, "ignore_eos": True}}
    [alone] = done(run(**shared, speculation={"draft_length": 0}, workload={"concurrency": 2}))
    search = {"concurrency": "search", "search_max": 8, "search_start": 3, "duration_s": 6 * alone["e2e_ms_p50"] / 1000}
    limits = {"ttft_ms": 2 * alone["ttft_ms_p50"] + alone["e2e_ms_p50"] / 4, "attainment": 0.7}
    results = run(**shared, speculation=drafter(), workload=search, limits=limits)
    capacities = results.capacity()
    assert list(capacities["draft_length"]) == [0, 3] and set(capacities["state"]) == {"found"}
    assert capacities["capacity"].between(2, 3).all() and results.jobs["left_early"].any()


def test_with_the_prefix_cache_each_job_starts_cold(run, bench):
    shared = "these words come first in every request, " * 5
    bench.prompts(*({"messages": [{"role": "user", "content": shared + end}], "max_tokens": 8} for end in "abc"))
    results = run(
        engine={"prefix_cache": True},
        speculation={"draft_length": 0},
        workload={"replay": True, "request_rate": [2, 3]},
    )
    for _, requests in results.requests.groupby("job_id"):
        first, *later = requests.sort_values("start_s")["cached_tokens"]
        assert first <= 2 and max(later) > 20


def test_a_soak_keeps_its_cache_warm_and_shows_no_decay(run):
    workload = {"duration_s": 3, "warm_cache": True, "requests": 3, "concurrency": 3}
    results = run(engine={"prefix_cache": True}, speculation=drafter(), workload=workload, sampling={"max_tokens": 24})
    for job in done(results):
        own = results.requests[results.requests["job_id"] == job["job_id"]]
        later = own[own["lap"] > 0]
        assert (later["cached_tokens"] >= later["prompt_tokens"] - 1).any()
    assert "decay" not in results.explain()["cause_kinds"].item()
    stretches = results.over_time().query("draft_length > 0")
    assert stretches["tokens_per_step"].mean() == pytest.approx(job["tokens_per_step"], rel=0.1)
