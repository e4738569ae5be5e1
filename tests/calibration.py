"""How the statistics fare on many simulated experiments. Shared by the tests and scripts/benchmarks/intervals.py."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import specdec_bench
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.regress.matches import find_regressions
from specdec_bench.analysis.stats.decide import ALLOWED_LOSS
from specdec_bench.analysis.verdict import judge
from specdec_bench.engines.protocol import Drafts
from specdec_bench.measure.acceptance import Acceptance, add_acceptance
from specdec_bench.reports import frames
from specdec_bench.reports.labels import Labels
from specdec_bench.results.records import JobRecord
from tests.bench import SHARED
from tests.simulation import KINDS, USUAL, Noise, experiment, joined, study_of

STEADY = {"noise": USUAL, "staggered": True}
BY_KIND = {
    f"{name}, {repeats} repeat(s)": {"noise": replace(noise, prompt=0.05, length=0.3), "repeats": repeats}
    for name, noise in KINDS.items()
    for repeats in (1, 3)
}
SCENARIOS = {
    "Launches 4%, prompts 20%, 24 prompts": {"noise": USUAL},
    "Launches 10%": {"noise": replace(USUAL, launch=0.1)},
    "80 prompts at concurrency 8": STEADY | {"prompts": 80, "concurrency": 8},
    "96 prompts at concurrency 32": STEADY | {"prompts": 96, "concurrency": 32},
    "1 repeat, launches 4%": {"noise": USUAL, "repeats": 1},
}
CLOSE = dict(enumerate([1.6, 1.9, 2.0, 2.0, 2.0, 1.97, 1.9], 1))
"""Of lengths that are this close, the winner is mostly the luckiest."""
H200 = SHARED / "h200"
# Leviathan, Kalman and Matias (2023), Table 1: acceptance, draft length, tokens per step.
LEVIATHAN = [(0.6, 2, 1.96), (0.7, 3, 2.53), (0.8, 2, 2.44), (0.8, 5, 3.69), (0.9, 2, 2.71), (0.9, 10, 6.86)]
_TRUE = 1.5


def h200_noise():
    """How baselines and length 3 varied on two machines, from launch to launch and within one."""
    results = specdec_bench.load(H200 / "first", H200 / "second")
    jobs = results.jobs.query("status == 'done' and draft_length in (0, 3) and concurrency <= 32")
    jobs = jobs[~jobs["settings"].str.contains("per_batch_size")]
    requests = results.timings.merge(jobs[["folder", "job_id", "draft_length", "concurrency"]]).sort_values("start_s")
    requests["log_tpot"] = np.log((requests["e2e_ms"] - requests["ttft_ms"]) / (requests["output_tokens"] - 1))
    deviations, spells = {}, {}
    for length, side in requests.groupby("draft_length"):
        by_job = side.groupby(["concurrency", "folder", "job_id"])["log_tpot"]
        deviations[length] = np.sqrt(by_job.mean().groupby("concurrency").var().mean())
        spells[bool(length)] = [(job - job.mean()).to_numpy() for _, job in by_job]
    return Noise(launch=deviations[3], baseline_launch=deviations[0], spells=spells)


def _many(count, truth, first_seed=0, **scenario):
    return joined(*(experiment(truth, seed=first_seed + n, workload=f"w{n}", **scenario) for n in range(count)))


def coverage(count, **scenario):
    """By metric: the share of intervals that hold the true speed-up."""
    study = study_of(_many(count, {3: _TRUE}, **scenario))
    # Throughput includes the prefill and the ramp, so its true value comes from other experiments, by arithmetic.
    jobs, _ = _many(2 * count, {3: _TRUE}, first_seed=10**6, **scenario)
    logs = (
        np.log(jobs["steady_tokens_per_s" if scenario.get("staggered") else "output_tokens_per_s"])
        .groupby(jobs["draft_length"])
        .mean()
    )
    throughput = np.exp(logs[3] - logs[0])

    def held(table, metric, truth):
        return ((table[f"{metric}_speedup_low"] <= truth) & (truth <= table[f"{metric}_speedup_high"])).mean()

    table = frames.by_choice(study, labels := Labels(study))
    truths = {"decode": _TRUE, "throughput": throughput, "ttft": 1.0, "energy": throughput}
    shares = {metric: held(table, metric, truth) for metric, truth in truths.items()}
    return shares | {"category": held(frames.by_category(study, labels), "decode", _TRUE)}


def decode_coverage(count, **scenario):
    study = study_of(_many(count, {3: _TRUE}, **scenario))
    found = (study.compare.speedups(choice).estimates["decode"] for _, choice in study.choices() if choice.draft_length)
    return np.mean([estimate.low <= _TRUE <= estimate.high for estimate in found])


def winners(count, speedup, **scenario):
    """The share of experiments, each with eight draft lengths of this true speed-up, in which one is recommended."""
    study = study_of(_many(count, dict.fromkeys(range(1, 9), speedup), **scenario))
    return np.mean([judge(study, each, Goal()).speculates for each in study.experiments])


def winners_hold(count, truth, **scenario):
    """The share of the recommended lengths whose interval holds their true speed-up."""
    study = study_of(_many(count, truth, **scenario))
    verdicts = [verdict for each in study.experiments if (verdict := judge(study, each, Goal())).speculates]
    return np.mean([each.gain.low <= truth[each.best.draft_length] <= each.gain.high for each in verdicts])


def gate_outcomes(count, loss, first=0, **scenario):
    """How `compare` ends when each speculative job of four lengths at three loads loses this share of its speed.

    The jobs of a launch share its luck, and both runs have the same prompts.
    """
    truth, noise = {1: 1.5, 2: 1.8, 3: 2.0, 5: 1.9}, scenario.pop("noise")

    def run(seed, speed):
        random, still = np.random.default_rng(seed), replace(noise, launch=0, baseline_launch=None, prompt=0, length=0)
        loads = (experiment(truth, still, seed=seed * 99 + load, concurrency=load, **scenario) for load in (1, 4, 8))
        jobs, requests = joined(*loads)
        drafts = jobs.groupby("launch_id")["draft_length"].first() > 0
        luck = np.exp(random.normal(0, np.where(drafts, noise.launch, noise.baseline_launch))) / speed**drafts
        jobs["output_tokens_per_s"] /= (slowness := jobs["launch_id"].map(luck))
        own = requests["job_id"].map(dict(zip(jobs["job_id"], slowness, strict=True)))
        return study_of((jobs, requests.assign(ttft_ms=requests["ttft_ms"] * own, e2e_ms=requests["e2e_ms"] * own)))

    seeds = range(2 * first, 2 * (first + count), 2)
    found = (find_regressions(run(seed, 1.0), run(seed + 1, 1 - loss), ALLOWED_LOSS) for seed in seeds)
    return Counter(each.outcome for each in found)


def simulated_accepts(chance, length, steps):
    """For each verify step: how many drafts pass, one by one, before the first is rejected."""
    passes = np.random.default_rng(0).random((steps, length)) < chance
    return passes.cumprod(axis=1).sum(axis=1)


def simulated_tokens_per_step(chance, length, steps=2_000_000):
    """The acceptance length and tokens per step that a job would store."""
    accepts = simulated_accepts(chance, length, steps)
    drafts = Drafts(steps, steps * length, int(accepts.sum()))
    reply = SimpleNamespace(tokens=1 + int((accepts + 1).sum()), chunk_ms=range(steps + 1), drafts=drafts)
    job = JobRecord.from_row({"job_id": "", "draft_length": length})
    add_acceptance(job, Acceptance(drafts, "request"), [reply], [])
    return job.acceptance_length, job.tokens_per_step
