"""Measure the replay of a log.

`times` replays 10,000 requests, and shows how near to their times they reach a paced server on loopback.
`plan` shows the time and memory that it takes to plan two minutes of a day's log, at 100,000 and 1,000,000 entries.
"""

import argparse
import json
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
from clients import MODEL, paced
from usage import measured

import specdec_bench

REQUESTS, RATE, TOKENS, STEP_MS = 10_000, 200, 32, 20
TOOLS = [
    {"type": "function", "function": {"name": f"tool{n}", "description": "It does things. " * 20}} for n in range(8)
]


def times() -> None:
    with tempfile.TemporaryDirectory() as name, paced(STEP_MS) as url:
        times_s = np.cumsum(np.random.default_rng(0).exponential(1 / RATE, REQUESTS))
        with Path(name, "log.jsonl").open("w") as log:
            for number, time_s in enumerate(times_s):
                body = {"messages": [{"role": "user", "content": f"Tell me about {number}. " * 100}], "tools": TOOLS}
                body |= {"max_tokens": TOKENS, "temperature": 0, "user": str(number)}
                print(json.dumps({"timestamp_s": time_s, "body": body}), file=log)
        workload = {"dataset": "log.jsonl", "replay": True, "arrivals": "recorded"}
        Path(name, "cell.yaml").write_text(
            json.dumps({"model": MODEL, "engine": {"name": "vllm", "url": url}, "workloads": [workload]})
        )
        results = specdec_bench.run(Path(name, "cell.yaml"), out=Path(name, "out"))
        came_s = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/arrivals"))
        offsets_ms = (came_s - times_s) * 1000
        late_ms = {
            "By the server's clock": offsets_ms - offsets_ms.min(),
            "By the client's": results.requests["late_ms"],
        }
        for clock, values in late_ms.items():
            print(
                "{}: late by {:.1f} ms (median), {:.1f} (p99), {:.1f} (most)".format(
                    clock, *np.percentile(values, [50, 99, 100])
                )
            )


def plan() -> None:
    for count in (100_000, 1_000_000):
        generator = np.random.default_rng(0)
        starts_s = 1_750_000_000 + generator.triangular(0, 50_000, 86_400, count)
        with tempfile.TemporaryDirectory() as name:
            log, cell = Path(name, "log.jsonl"), Path(name, "cell.yaml")
            with log.open("w") as file:
                # A gateway writes a request when it has ended.
                for number, start_s in enumerate(starts_s[np.argsort(starts_s + generator.exponential(10, count))]):
                    text = f"Tell me about {number}. " * (10 + number % 70)
                    body = {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": TOKENS}
                    print(json.dumps({"request_id": str(number), "startTime": start_s, "request": body}), file=file)
            workload = {"dataset": log.name, "replay": True, "arrivals": "recorded", "duration_s": 120}
            engine = {"name": "vllm", "url": "http://127.0.0.1:1"}
            cell.write_text(json.dumps({"model": MODEL, "engine": engine, "workloads": [workload]}))
            used, size_mb = measured(sys.executable, "-m", "specdec_bench", "plan", cell), log.stat().st_size / 1e6
        print(f"{count:,} entries, {size_mb:,.0f} MB: {used.cpu_s:.1f} s of CPU, {used.peak_mb:.0f} MB of memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["times", "plan"], nargs="?", default="times")
    {"times": times, "plan": plan}[parser.parse_args().what]()
