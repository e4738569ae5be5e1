"""Replay a log of 10,000 requests, and see how near to their times they reach a paced server on loopback."""

import json
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
from clients import MODEL, paced

import specdec_bench

REQUESTS, RATE, TOKENS, STEP_MS = 10_000, 200, 32, 20
TOOLS = [
    {"type": "function", "function": {"name": f"tool{n}", "description": "It does things. " * 20}} for n in range(8)
]

with tempfile.TemporaryDirectory() as name, paced(STEP_MS) as url:
    times_s = np.cumsum(np.random.default_rng(0).exponential(1 / RATE, REQUESTS))
    with Path(name, "log.jsonl").open("w") as log:
        for number, time_s in enumerate(times_s):
            body = {"messages": [{"role": "user", "content": f"Tell me about {number}. " * 100}], "tools": TOOLS}
            body |= {"max_tokens": TOKENS, "temperature": 0, "user": str(number)}
            print(json.dumps({"timestamp": time_s, "body": body}), file=log)
    workload = {"dataset": "log.jsonl", "replay": True, "arrivals": "recorded"}
    Path(name, "cell.yaml").write_text(
        json.dumps({"model": MODEL, "engine": {"name": "vllm", "url": url}, "workloads": [workload]})
    )
    results = specdec_bench.run(Path(name, "cell.yaml"), out=Path(name, "out"))
    came_s = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/arrivals"))
    offsets_ms = (came_s - times_s) * 1000
    late_ms = {"By the server's clock": offsets_ms - offsets_ms.min(), "By the client's": results.requests["late_ms"]}
    for clock, values in late_ms.items():
        print(
            "{}: late by {:.1f} ms (median), {:.1f} (p99), {:.1f} (most)".format(
                clock, *np.percentile(values, [50, 99, 100])
            )
        )
