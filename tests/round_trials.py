"""Rounds on made-up machines, whose true speeds are known. Shared by the tests and scripts/benchmarks/rounds.py."""

import csv
import json
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd

from specdec_bench.analysis.goals import Budget, Goal, default_budget, search_budget
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import judge
from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord
from specdec_bench.sweeps.tune.load_states import load_states
from specdec_bench.sweeps.tune.next_round import SearchOptions, next_round
from tests.bench import SHARED
from tests.simulation import TPOT_MS, TTFT_MS, Noise, factors, in_spells

AUTO, TUNE = SearchOptions(every_length=True, least_launches=2), SearchOptions(every_length=False)
EXACT, CALM = Noise(launch=1e-4, request=1e-4), Noise(launch=0.01, request=0.02)
PUBLISHED = SHARED / "speed-curves"
# Acceptance length at draft lengths 1 to 8 on SPEED-Bench coding, from SemiAnalysis's InferenceX.
ACCEPTANCE = {
    "Qwen3.5-397B MTP": [1.93, 2.73, 3.39, 3.97, 4.41, 4.80, 5.04, 5.21],
    "Kimi-K2.5 EAGLE3": [1.83, 2.43, 2.88, 3.24, 3.46, 3.62, 3.71, 3.77],
    "DeepSeek-V4-Pro MTP": [1.79, 2.27, 2.49, 2.54, 2.55, 2.55, 2.55, 2.58],
}


@dataclass
class Truth:
    speedups: list[dict[int, float]]
    """One for each load."""
    tokens: dict[int, float] | None = None

    def losses(self, picks):
        return [
            1 - (curve | {0: 1.0})[pick] / max(1.0, *curve.values())
            for curve, pick in zip(self.speedups, picks, strict=True)
        ]


def made_up(seed, longest=7, loads=1):
    """A step costs a fixed 2 to 15% more, and 1.5 to 120% more for each draft token, bent by a power of 0.85 to 1.2.

    Each load is 1.5 to 3 times as costly per token as the one before. Past 8, each length adds 0.7 of the last gain.
    """
    random, lengths = np.random.default_rng(seed), np.arange(1, longest + 1)
    known = list(ACCEPTANCE.values())[seed % len(ACCEPTANCE)]
    tokens = np.array([*known, *(known[-1] + (known[-1] - known[-2]) * np.cumsum(0.7 ** np.arange(1, 9)))])[:longest]
    growth = random.uniform(1.5, 3) ** np.arange(loads)
    slopes = np.exp(random.uniform(np.log(0.015), np.log(max(1.2 / growth[-1], 0.03)))) * growth
    costs = 1 + random.uniform(0.02, 0.15) + np.outer(slopes, lengths ** random.uniform(0.85, 1.2))
    return Truth([dict(zip(lengths.tolist(), row, strict=True)) for row in tokens / costs], dict(enumerate(tokens, 1)))


def apertus():
    """One truth for each drafter, workload and concurrency. A missing acceptance lies between its neighbours."""
    with (PUBLISHED / "apertus-gh200-grid.csv").open() as file:
        curves = grouped(csv.DictReader(file), lambda row: (row["drafter"], row["workload"], row["concurrency"]))
    truths = []
    for rows in curves.values():
        speedups = {int(row["draft_length"]): float(row["throughput_speedup"]) for row in rows}
        known = {int(row["draft_length"]): float(row["acceptance_length"]) for row in rows if row["acceptance_length"]}
        tokens = known and {k: float(np.interp(k, list(known), list(known.values()))) for k in speedups}
        truths.append(Truth([speedups], tokens or None))
    return truths


def ladders():
    with (PUBLISHED / "llamacpp-rtx3090-ladder.csv").open() as file:
        methods = grouped(csv.DictReader(file), lambda row: row["method"])
    truths = {}
    for method, rows in methods.items():
        speedups = {int(row["draft_length"]): float(row["decode_speedup"]) for row in rows}
        costs = [float(row["step_cost_in_plain_steps"]) for row in rows]
        truths[method] = Truth([speedups], {k: speedups[k] * cost for k, cost in zip(speedups, costs, strict=True)})
    return truths


@cache
def _planned(load, length):
    method = "mtp" if length else "none"
    row = {"engine": "vllm", "model": "acme/tiny", "method": method, "draft_length": length, "workload": "chat"}
    row |= {
        "job_id": f"{load}-{length}-0",
        "launch_id": f"{length}-0",
        "baseline_id": f"{load}-0-0" if length else None,
    }
    return JobRecord.from_row(row | {"concurrency": 2**load, "settings": json.dumps({"prompts_hash": "first"})})


@dataclass
class Machine:
    """The loads of one launch share its luck. With `drift`, each launch is that much slower than the one before."""

    truth: Truth
    noise: Noise = EXACT
    seed: int = 0
    prompts: int = 24
    drift: float = 0.0
    launches: int = 0
    rounds: int = 0
    jobs: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def __post_init__(self):
        self.random = np.random.default_rng([self.seed, 1])
        self.planned = [_planned(n, length) for n, curve in enumerate(self.truth.speedups) for length in curve]
        self.sets = [[(0, self.prompts)] for _ in self.truth.speedups]

    def run(self, jobs, growth=()):
        """One round. As in the product, the baseline runs in the middle, and every other round goes backwards."""
        loads = grouped(jobs, lambda job: int(job.job_id.partition("-")[0]))
        for load in (load for load in loads if f"{load}-0-0" in growth):
            used = sum(self.sets[load][-1])
            self.sets[load].append((used, int(np.ceil(used * growth[f"{load}-0-0"]))))
        tried = {job.draft_length for job in self.jobs}
        lengths = sorted({job.draft_length for job in jobs})
        lengths.insert(len(lengths) // 2, 0)
        for length in lengths[:: -1 if self.rounds % 2 else 1]:
            deviation = self.noise.launch if length else self.noise.baseline_launch or self.noise.launch
            slowness = np.exp(self.random.normal(0, deviation)) * (1 + self.drift) ** self.launches
            self.launches += 1
            for load, own in loads.items():
                if length in (0, *(job.draft_length for job in own)):
                    is_new = any(job.draft_length not in tried for job in own)
                    self._measure(load, length, slowness, *self.sets[load][0 if is_new else -1])
        self.rounds += 1

    def _measure(self, load, length, slowness, skip, count):
        noise, first = self.noise, _planned(load, length)
        of_prompts, of_length = (np.random.default_rng([self.seed, 2, skip, *more]) for more in ([], [length + 1]))
        gain = factors(of_prompts, noise.prompt * 0.9, count) * factors(of_length, noise.prompt * 0.4, count)
        tpot = (
            TPOT_MS
            * slowness
            * factors(self.random, noise.request, count)
            * in_spells(self.random, noise, bool(length), count)
        )
        tpot *= gain / self.truth.speedups[load][length] if length else 1
        job = replace(
            first, job_id=f"{load}-{length}-{self.rounds}", launch_id=f"{length}-{self.rounds}", repeat=self.rounds
        )
        job.status, job.attempt, job.baseline_id = "done", 0, f"{load}-0-{self.rounds}" if length else None
        if skip:
            job.settings = replace(job.settings, prompts_hash=f"from {skip}", first_prompts_hash="first")
        if length and (tokens := self.truth.tokens):
            reached = np.interp(range(length + 1), [0, *tokens], [1, *tokens.values()])
            job.tokens_per_step, job.acceptance_by_position = tokens[length], np.diff(reached).clip(0).tolist()
        self.jobs.append(job)
        ttft = np.full(count, TTFT_MS * (1 + length / 10))
        self.requests.append(
            (np.full(count, job.job_id, dtype=object), skip + np.arange(count), ttft, ttft + 100 * tpot)
        )

    def study(self):
        ids, prompts, ttft, e2e = map(np.concatenate, zip(*self.requests, strict=True)) if self.requests else [[]] * 4
        table = pd.DataFrame({"job_id": ids, "prompt_id": prompts, "start_s": prompts, "e2e_ms": e2e})
        return Study(
            self.jobs, table.assign(attempt=0, status="done", category="chat", output_tokens=101, ttft_ms=ttft)
        )

    def grid(self, repeats):
        for _ in range(repeats):
            self.run(self.planned)
        return self

    def until_decided(self, effort, budget=None, goal=None, more_prompts=True):
        one_pass = 1 + len(self.truth.speedups[0])
        budget = Budget(budget) if budget else (search_budget if effort is TUNE else default_budget)(one_pass)
        effort = replace(effort, reserve=budget.reserve)
        exhausted = () if more_prompts else {job.baseline_id for job in self.planned}
        while True:
            first_of = {job.job_id: job.job_id.rpartition("-")[0] + "-0" for job in self.jobs}
            states = load_states(self.study(), goal or Goal(), self.planned, first_of)
            self.last = found = next_round([states], effort, budget.launches - self.launches, exhausted)
            if not found.jobs:
                return self
            self.run(found.jobs, found.growth if more_prompts else ())

    def answers(self, goal=None):
        study = self.study()
        return [judge(study, experiment, goal or Goal()) for experiment in study.sweeps[0].experiments]

    def losses(self):
        return self.truth.losses([answer.winner.draft_length for answer in self.answers()])


def flat(longest=7):
    """Speculation gains nothing at any length."""
    tokens = dict(enumerate(ACCEPTANCE["Kimi-K2.5 EAGLE3"][:longest], 1))
    return Truth([dict.fromkeys(tokens, 1.0)], tokens)


def scored(machines, within):
    """The mean launches, the share of answers within that much of the best, and the mean and worst loss."""
    launches, losses = zip(*((machine.launches, machine.losses()) for machine in machines), strict=True)
    return np.mean(launches), np.mean(np.array(losses) <= within), np.mean(losses), np.max(losses)


def false_winners(machines):
    return np.mean([machine.answers()[0].speculates for machine in machines])


def winners_held(machines):
    """The share of the chosen lengths whose interval holds their true speed-up."""
    found = (
        (answer.rivals[answer.winner], curve[answer.winner.draft_length])
        for machine in machines
        for answer, curve in zip(machine.answers(), machine.truth.speedups, strict=True)
        if answer.speculates
    )
    return np.mean([estimate.low <= truth <= estimate.high for estimate, truth in found])
