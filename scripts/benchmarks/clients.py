"""specdec-bench beside AIPerf and `vllm bench serve`, against one paced server on loopback.

    .venv/bin/python scripts/benchmarks/clients.py AIPERF VLLM

AIPERF and VLLM are those programs, each in an environment of its own. It takes about five minutes.
A third argument is another release's `specdec-bench`, to set beside this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from usage import COMMAND, Usage, measured

import specdec_bench
from specdec_bench.machine.claims import reserved_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # The peers want a tokenizer. No model is loaded.
STREAMS, SHORT, TOKENS, STEP_MS = 256, 20, 820, 40
"""Each stream carries one request. While more wait for a slot, AIPerf spins on a core, which would flatter us."""
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

Outcome = tuple[Usage, float, float]
"""With the mean TTFT and TPOT that the client reports."""


@contextmanager
def paced(step_ms: float) -> Iterator[str]:
    with reserved_port() as port:
        command = [sys.executable, str(Path(__file__).with_name("paced_server.py")), str(port), str(step_ms)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout and server.stdout.readline()
                yield f"http://127.0.0.1:{port}"
            finally:
                server.terminate()


def own_pace(url: str) -> dict[str, Any]:
    return dict(json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/pace")))


def ours(
    url: str, folder: Path, tokens: int, streams: int = STREAMS, requests: int = STREAMS, command: Any = COMMAND
) -> Outcome:
    workload = {"dataset": "prompts.json", "concurrency": streams, "requests": requests, "warmup": 0}
    cell = {"model": MODEL, "engine": {"name": "vllm", "url": url}, "sampling": {"max_tokens": tokens}}
    (folder / "cell.yaml").write_text(json.dumps(cell | {"workloads": [workload]}))
    out = tempfile.mkdtemp(dir=folder)
    usage = measured(command, "run", folder / "cell.yaml", "--out", out)
    job = specdec_bench.load(out).jobs.iloc[0]
    return usage, job["ttft_ms_mean"], job["tpot_ms_mean"]


def aiperf(program: str, url: str, folder: Path, tokens: int) -> Outcome:
    options = {"model": MODEL, "url": url, "endpoint-type": "chat", "concurrency": STREAMS, "isl": 9, "osl": tokens}
    options |= {"request-count": STREAMS, "artifact-dir": folder / "aiperf", "ui": "none"}
    switches = ["--streaming", "--no-gpu-telemetry", "--no-server-metrics", "--use-server-token-count"]
    usage = measured(program, "profile", *switches, *(f"--{name}={value}" for name, value in options.items()))
    result = json.loads((folder / "aiperf/profile_export_aiperf.json").read_text())
    return usage, result["time_to_first_token"]["avg"], result["inter_token_latency"]["avg"]


def vllm(program: str, url: str, folder: Path, tokens: int) -> Outcome:
    options = {"backend": "openai-chat", "base-url": url, "endpoint": "/v1/chat/completions", "model": MODEL}
    options |= {
        "dataset-name": "sharegpt",
        "dataset-path": f"{folder}/prompts.json",
        "result-filename": f"{folder}/v.json",
    }
    sizes = {"sharegpt-output-len": tokens, "num-prompts": STREAMS, "max-concurrency": STREAMS}
    flags = (f"--{name}={value}" for name, value in {**options, **sizes}.items())
    usage = measured(program, "bench", "serve", "--save-result", "--disable-tqdm", *flags)
    result = json.loads((folder / "v.json").read_text())
    return usage, result["mean_ttft_ms"], result["mean_tpot_ms"]


def compare(clients: dict[str, Callable[[str, Path, int], Outcome]], folder: Path) -> None:
    """Two runs differ in the length of their replies, so a client's start is not in their difference. Its idling is."""
    print("| Client | Each further event, µs | Whole command, µs an event | Mean TTFT, ms | Mean TPOT, ms |")
    with paced(STEP_MS) as url:
        for name, client in clients.items():
            short_s, short_events = client(url, folder, SHORT)[0].cpu_s, own_pace(url)["events"]
            usage, ttft_ms, tpot_ms = client(url, folder, TOKENS)
            events = own_pace(url)["events"]
            further_us, whole_us = (usage.cpu_s - short_s) / (events - short_events) * 1e6, usage.cpu_s / events * 1e6
            print(f"| {name} | {further_us:.1f} | {whole_us:.1f} | {ttft_ms:.1f} | {tpot_ms:.2f} |", flush=True)


def stress(folder: Path) -> None:
    with paced(100) as url:
        *_, tpot_ms = ours(url, folder, streams=2048, requests=2048, tokens=200)
        held_ms = own_pace(url)["tpot_ms"]
    print(f"2,048 streams: {tpot_ms:.2f} ms where the server held {held_ms:.2f}: off by {tpot_ms / held_ms - 1:.2%}.")
    with paced(1) as url:
        usage, *_ = ours(url, folder, streams=128, requests=1536, tokens=4096)
    print(f"1,536 replies of 4,096 tokens: {usage.peak_mb:.0f} MB at most, in all processes together.")


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    os.environ.update(QUIET)
    with tempfile.TemporaryDirectory() as name:
        turns = (
            [{"from": "human", "value": f"Tell me about {n}."}, {"from": "gpt", "value": "No."}] for n in range(2048)
        )
        Path(name, "prompts.json").write_text(json.dumps([{"conversations": each} for each in turns]))
        peers = {"AIPerf": partial(aiperf, sys.argv[1]), "`vllm bench serve`": partial(vllm, sys.argv[2])}
        peers |= {f"Other: {command}": partial(ours, command=command) for command in sys.argv[3:]}
        compare({"specdec-bench": ours, **peers}, Path(name))
        stress(Path(name))


if __name__ == "__main__":
    main()
