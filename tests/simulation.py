"""Result tables of made-up experiments, whose true speed-ups are known."""

import heapq
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from specdec_bench.analysis.study import Study
from specdec_bench.results.records import JobRecord
from specdec_bench.results.schema import JOBS, REQUESTS, STATISTICS, conform

TPOT_MS, TTFT_MS, WATTS = 20.0, 80.0, 300.0


@dataclass(frozen=True)
class Noise:
    """Standard deviations of the logarithm."""

    launch: float = 0.0
    prompt: float = 0.0
    """Of how much a prompt gains from speculation. It is the same in every repeat, and mostly at every length."""
    request: float = 0.0
    length: float = 0.0
    """Of the prompts' reply lengths, and of their pace on both sides."""
    baseline_launch: float | None = None
    spells: dict | None = None
    """For baselines (False) and speculation (True): real jobs' log deviations, request by request."""
    evidence: dict | None = None
    """For each side likewise: the columns that show what kind of machine it is."""

    def slowness(self, random, speculates):
        """Draw the luck that all the jobs of one launch share."""
        return float(np.exp(random.normal(0, self.launch if speculates else self.baseline_launch or self.launch)))

    def columns(self, speculates):
        return self.evidence[speculates] if self.evidence else {}


def _evidence(off, drafting):
    names = ("gpu_utilization", "stretch_deviation")
    return {False: dict(zip(names, off, strict=True)), True: dict(zip(names, drafting, strict=True))}


USUAL = Noise(launch=0.04, prompt=0.2, request=0.05, length=0.6)
QUIET = Noise(launch=0.002, prompt=0.002, request=0.002, length=0.3)
# The launches vary as the less steady real ones of each kind did.
BUSY = Noise(launch=0.02, baseline_launch=0.005, request=0.01, evidence=_evidence((1.0, 0.002), (0.99, 0.004)))
WAITING = Noise(launch=0.17, baseline_launch=0.035, request=0.05, evidence=_evidence((0.92, 0.01), (0.5, 0.03)))
KINDS = {"Busy GPU": BUSY, "Waits for its host": WAITING}


def factors(random, deviation, size=None):
    """With a mean of 1, so that noise leaves the true pooled time per token as it is."""
    return random.lognormal(-(deviation**2) / 2, deviation, size)


def in_spells(random, noise, speculates, size):
    """Real jobs, one after another. A launch's own luck is left to `launch`."""
    if not noise.spells:
        return 1.0
    jobs, found = noise.spells[speculates], []
    while len(found) < size:
        found += list(jobs[random.integers(len(jobs))])
    return np.exp(found[:size]) / np.exp(found[:size]).mean()


def _steady(starts, ttft, e2e, tokens, slots):
    """The columns of the job and of its requests, for the stretch in which all slots are busy."""
    begin, end = starts[slots - 1], (starts + e2e)[starts + e2e > starts.max()].min()
    steady_ms = np.clip(starts + e2e, begin, end) - np.clip(starts + ttft, begin, end)
    made, seconds = steady_ms / (e2e - ttft) * (tokens - 1), (end - begin) / 1000
    job = {"steady_s": seconds, "steady_tokens_per_s": made.sum() / seconds, "steady_energy_j": WATTS * seconds}
    return job, {"steady_tokens": made, "steady_ms": steady_ms}


def _starts_ms(e2e_ms, slots, spread_ms):
    free, starts = list(np.arange(slots) / slots * spread_ms), []
    for duration in e2e_ms:
        starts.append(heapq.heapreplace(free, free[0] + duration))
    return np.array(starts)


def experiment(speedups, noise=QUIET, *, seed=0, repeats=3, prompts=24, concurrency=1, ttft_ms=TTFT_MS, **labels):
    """The jobs and requests of a baseline and of each draft length in `speedups`, which gives its true speed-up.

    `ttft_ms` is that of the speculative jobs. `labels` are workload, method, engine, device, version and staggered.
    """
    random = np.random.default_rng(seed)
    label = {"workload": "chat", "method": "mtp", "engine": "vllm", "device": "H100", "version": "0.32.0"} | labels
    tokens = 2 + np.round(200 * factors(random, noise.length, prompts))
    pace, affinity = factors(random, noise.length / 6, prompts), factors(random, noise.prompt * 0.8, prompts)
    prefix = f"{label['workload']}-{concurrency}"
    jobs, requests = [], []
    for length, speedup in {0: 1.0, **speedups}.items():
        gain = affinity * factors(random, noise.prompt * 0.6, prompts) if length else 1.0
        for repeat in range(repeats):
            slowness = noise.slowness(random, bool(length))
            ttft = (ttft_ms if length else TTFT_MS) * slowness * pace * factors(random, noise.request, prompts)
            tpot = TPOT_MS / speedup * slowness * pace * gain * factors(random, noise.request, prompts)
            tpot *= in_spells(random, noise, bool(length), prompts)
            e2e = ttft + tpot * (tokens - 1)
            starts = _starts_ms(e2e, concurrency, e2e[0] if labels.get("staggered") else 0)
            duration_s = (starts + e2e).max() / 1000
            method = label["method"] if length else "none"
            job = _job(label, method, length, concurrency) | {
                **noise.columns(bool(length)),
                "job_id": f"{prefix}-{method}{length}-{repeat}",
                "baseline_id": f"{prefix}-none0-{repeat}" if length else None,
                "launch_id": f"{method}{length}-{repeat}",
                "repeat": repeat,
                "requests": prompts,
                "failed_requests": 0,
                "output_tokens": int(tokens.sum()),
                "duration_s": duration_s,
                "output_tokens_per_s": tokens.sum() / duration_s,
                "energy_j": WATTS * duration_s,
            }
            for name, values in (("ttft_ms", ttft), ("tpot_ms", tpot), ("e2e_ms", e2e)):
                figures = [values.mean(), *np.percentile(values, [50, 90, 99])]
                job |= {f"{name}_{statistic}": figure for statistic, figure in zip(STATISTICS, figures, strict=True)}
            rows = {
                "job_id": np.full(prompts, job["job_id"], dtype=object),
                "prompt_id": np.arange(prompts).astype(str),
                "category": np.resize(np.array(["code", "prose"], dtype=object), prompts),
                "output_tokens": tokens.astype(int),
                "start_s": starts / 1000,
                "ttft_ms": ttft,
                "tpot_ms": tpot,
                "e2e_ms": e2e,
            }
            if labels.get("staggered"):
                whole, each = _steady(starts, ttft, e2e, tokens, concurrency)
                job, rows = job | whole, rows | each
            jobs.append(job)
            requests.append(rows)
    columns = {name: np.concatenate([rows[name] for rows in requests]) for name in requests[0]}
    return pd.DataFrame(jobs), pd.DataFrame(columns).assign(attempt=0, turn=0, status="done")


def _job(label, method, length, concurrency):
    speculation = {"method": method, "draft_length": length, "draft_model": None, "args": {}}
    settings = {
        "engine": {"name": label["engine"], "args": {}},
        "speculation": speculation,
        "workload": {"name": label["workload"], "concurrency": concurrency},
    }
    fingerprint = {"engine_version": label["version"], "device": label["device"]}
    return {
        "name": f"{method}_d{length}",
        "attempt": 0,
        "status": "done",
        "error": None,
        "warnings": [],
        "parity": None,
        "parity_detail": None,
        "engine": label["engine"],
        "model": "acme/tiny",
        "method": method,
        "draft_length": length,
        "temperature": 0.0,
        "workload": label["workload"],
        "concurrency": concurrency,
        "settings": json.dumps(settings),
        "provenance": json.dumps({"engine_version": label["version"], "fingerprint": fingerprint}),
    }


def with_acceptance(tables, chance, seed=0, source="request"):
    """Each draft token is accepted with `chance`, if those before it were. Every request takes 60 verify steps."""
    random, (jobs, requests) = np.random.default_rng(seed), tables
    lengths = requests["job_id"].map(jobs.set_index("job_id")["draft_length"]).to_numpy()
    accepted = np.minimum(random.geometric(1 - chance, (len(requests), 60)) - 1, lengths[:, None])
    counts = {"verify_steps": 60, "drafted_tokens": 60 * lengths, "accepted_tokens": accepted.sum(axis=1)}
    counted = requests.assign(**counts)[lengths > 0]
    sums = counted.groupby("job_id")[list(counts)].sum()
    sums["acceptance_length"] = sums["tokens_per_step"] = 1 + sums["accepted_tokens"] / sums["verify_steps"]
    sums["acceptance_rate"] = sums["accepted_tokens"] / sums["drafted_tokens"]
    sums["accepted_by_position"] = [
        [int((accepted[rows.index] > position).sum()) for position in range(lengths[rows.index[0]])]
        for _, rows in counted.groupby("job_id")
    ]
    sums["acceptance_by_position"] = [
        [count / steps for count in found]
        for found, steps in zip(sums["accepted_by_position"], sums["verify_steps"], strict=True)
    ]
    jobs = jobs.join(sums.assign(acceptance_source=source), on="job_id")
    return jobs, requests.join(counted[list(counts)]) if source == "request" else requests


def joined(*tables):
    jobs, requests = (pd.concat(side, ignore_index=True) for side in zip(*tables, strict=True))
    return jobs.drop_duplicates("job_id"), requests.drop_duplicates(["job_id", "prompt_id"], ignore_index=True)


def changed(tables, length, repeat=None, **columns):
    """With these columns set in the jobs of one draft length."""
    jobs = tables[0].astype(object)
    chosen = (jobs["draft_length"] == length) & (True if repeat is None else jobs["repeat"] == repeat)
    for column, value in columns.items():
        jobs[column] = [
            value if hit else old for hit, old in zip(chosen, jobs.get(column, [None] * len(jobs)), strict=True)
        ]
    return jobs.infer_objects(), tables[1]


def records(jobs):
    table = jobs.astype(object).where(jobs.notna(), None)
    return [JobRecord.from_row(row) for row in table.to_dict("records")]


def study_of(tables):
    return Study(records(tables[0]), tables[1])


def stored(folder, tables):
    """As a folder that holds only the two combined tables."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table, schema in zip(("jobs", "requests"), tables, (JOBS, REQUESTS), strict=True):
        columns = {
            column: pa.array(table[column].astype(object), schema.field(column).type, from_pandas=True)
            for column in table
        }
        pq.write_table(conform(pa.table(columns), schema), folder / f"{name}.parquet")
    return folder
