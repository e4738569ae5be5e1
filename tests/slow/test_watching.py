"""`watch`, and prompts cut to a length, on a real vLLM and a real llama.cpp that are restarted meanwhile."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

import specdec_bench
from specdec_bench.machine.claims import reserved_port
from specdec_bench.results.served import server_logs
from specdec_bench.results.watch_files import stored_readings
from tests.bench import COMMAND, ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
QUIET = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
LENGTHS = [300, 900]


def metrics(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/metrics", timeout=5) as reply:
        return reply.read().decode()


def values(pages, name):
    return [[float(value) for value in re.findall(rf"(?m)^{name}(?:\{{.*}})? (.+)", page)] for page in pages]


@contextlib.contextmanager
def serving(command, url):
    server = subprocess.Popen(command, env=os.environ | QUIET, start_new_session=True)
    try:
        wait_for(lambda: metrics(url) or server.poll() is not None, 280)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def watched_through_a_restart(bench, command, **cell):
    """Return what the watch stored, each start's last page of metrics, and the results of the traffic."""
    # Chapters of our own manual are the documents.
    chapters = sorted(ROOT.glob("docs/*.md"))
    bench.prompts(*(f"Summarise this.\n\n{each.read_text()[:700]}\n\nBe brief." for each in chapters))
    folder, pages, results, watcher = bench.folder / "seen", [], [], None

    def next_reading(has_failed=False):
        now_s = time.time() + 0.5
        wait_for(lambda: any(r.time_s > now_s and bool(r.error) == has_failed for r in stored_readings(folder)))

    with reserved_port() as port, contextlib.ExitStack() as stack:
        url = f"http://127.0.0.1:{port}"
        cell["engine"] |= {"url": url, "command": None}
        for start, workload in enumerate([{"concurrency": 2}, {"prompt_tokens": LENGTHS}]):
            with serving([*map(str, command), "--host", "127.0.0.1", "--port", str(port)], url):
                if not watcher:
                    words = ["env", "--default-signal=INT", COMMAND, "watch", url, "--every", "0.3", "--out", folder]
                    watcher = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, text=True))
                    stack.callback(watcher.kill)
                    next_reading()
                file = bench.cell(**cell, workload=workload | {"warmup": 0, "requests": 3}, sampling={"max_tokens": 48})
                results.append(specdec_bench.run(file, out=f"start{start}"))
                assert all(job.done for job in results[-1].records), list(results[-1].jobs["error"])
                next_reading()
                pages.append(metrics(url))
            next_reading(has_failed=True)
        watcher.send_signal(signal.SIGINT)
        assert "1 restart and 2 outages" in watcher.communicate(timeout=60)[0] and watcher.returncode == 0
    [log] = server_logs(stored_readings(folder))
    for job in results[1].records:
        counts = results[1].requests.query("job_id == @job.job_id")["prompt_tokens"]
        assert counts.between(job.matrix["prompt_length"] - 4, job.matrix["prompt_length"]).all()
    assert sorted(results[1].jobs["prompt_length"]) == LENGTHS
    return log, pages, results


def test_a_watch_has_vllms_own_counts(bench, vllm, one_engine_process, tiny_checkpoint):
    command = [vllm, "serve", tiny_checkpoint, "--enforce-eager", "--max-model-len", 1024, "--no-enable-prefix-caching"]
    command += ["--kv-cache-memory-bytes", 2**29]
    command += ["--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 3})]
    log, pages, results = watched_through_a_restart(bench, command, model=str(tiny_checkpoint), engine={"name": "vllm"})
    seen = [each.activity for each in log.uptimes]
    names = {"verify_steps": "drafts", "drafted_tokens": "draft_tokens", "accepted_tokens": "accepted_tokens"}
    for field, name in names.items():
        assert [[getattr(each, field)] for each in seen] == values(pages, f"vllm:spec_decode_num_{name}_total")
    by_position = values(pages, "vllm:spec_decode_num_accepted_tokens_per_pos_total")
    assert [list(each.accepted_by_position) for each in seen] == by_position and log.total.accepted_tokens > 0
    # The timed client measures these on its own.
    [job] = results[0].records
    assert (seen[0].requests, seen[0].output_tokens) == (job.requests, job.output_tokens)
    assert seen[0].tokens_per_step == pytest.approx(job.tokens_per_step, rel=0.01)
    assert seen[0].tpot_ms == pytest.approx(job.tpot_ms_mean, rel=0.25)
    profile = specdec_bench.load("seen").acceptance_profile()
    assert (
        profile["marginal_accept_rates"]
        == specdec_bench.load("start0", "start1").acceptance_profile()["marginal_accept_rates"]
    )


@pytest.mark.light
def test_a_watch_has_llama_cpps_own_counts(bench):
    if "SPECDEC_TEST_LLAMACPP" not in os.environ:
        pytest.skip("needs the llama.cpp that `scripts/test --all` installs")
    home = Path(os.environ["SPECDEC_TEST_LLAMACPP"])
    command = [home / "bin/llama-server", "-m", home / "models/target.gguf", "-md", home / "models/drafter.gguf"]
    command += [
        "--metrics",
        "--offline",
        "-t",
        1,
        "-c",
        2048,
        "-np",
        2,
        "--spec-draft-n-max",
        3,
        "--spec-draft-p-min",
        0,
    ]
    cell = {
        "model": "target.gguf",
        "engine": {"name": "llamacpp"},
        "speculation": {"method": "draft_model", "draft_model": "d"},
    }
    log, pages, results = watched_through_a_restart(bench, command, **cell)
    seen = [each.activity for each in log.uptimes]
    assert [[each.output_tokens] for each in seen] == values(pages, "llamacpp:tokens_predicted_total")
    for each, jobs in zip(seen, (own.jobs for own in results), strict=True):
        # Each pass gives a request one token, and its accepted drafts. The replies bring their own counts of those.
        assert each.steps == pytest.approx((jobs["output_tokens"] - jobs["accepted_tokens"]).sum(), abs=1)
        assert each.tokens_per_step > 1.05
