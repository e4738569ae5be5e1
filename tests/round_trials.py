"""Rounds on made-up machines, whose true speeds are known. Shared by the tests and scripts/benchmarks/rounds.py."""

import csv
import heapq
from dataclasses import dataclass, replace

import numpy as np

from specdec_bench.grouping import grouped
from specdec_bench.results.limits import RequestTimes
from tests.bench import SHARED
from tests.simulated_runner import Simulation, replies_at
from tests.simulation import BUSY, TPOT_MS, TTFT_MS, Noise, factors, in_spells

EXACT = replace(BUSY, launch=1e-4, baseline_launch=1e-4, request=1e-4)
CALM = replace(BUSY, launch=0.01, baseline_launch=0.003, request=0.02)
WITHOUT_GPU = Noise(launch=0.01, request=0.02, evidence={side: {"stretch_deviation": 0.005} for side in (0, 1)})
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


@dataclass(frozen=True)
class Score:
    """What a sweep spent and answered, beside the truth."""

    truth: Truth
    launches: int
    answers: list[dict]
    """The rows of `recommend()`, with the lightest load first."""

    @property
    def losses(self):
        return self.truth.losses([answer["draft_length"] for answer in self.answers])


class Machine(Simulation):
    """Its loads are the concurrencies 1, 2, 4 and so on. TTFT is 80 ms, and 8 more for each draft token."""

    def __init__(self, truth, noise=EXACT, seed=0, drift=0.0, dataset=4000):
        """The first round has 24 of the `dataset`'s prompts."""
        super().__init__(noise, np.random.default_rng([seed, 1]), drift)
        self.truth, self.seed, self.dataset = truth, seed, dataset
        self.curves = {2**load: curve for load, curve in enumerate(truth.speedups)}

    def cell(self):
        return self.curves[1], self.dataset, {"workload": {"concurrency": list(self.curves), "requests": 24}}

    def measure(self, job, record, prompt_ids, slowness):
        length, count = record.draft_length, len(prompt_ids)
        tpot_ms = TPOT_MS * slowness * factors(self.random, self.noise.request, count)
        tpot_ms *= in_spells(self.random, self.noise, bool(length), count)
        if length:
            tpot_ms *= self._handicaps(length, prompt_ids) / self.curves[record.concurrency][length]
        if length and (tokens := self.truth.tokens):
            reached = np.interp(range(length + 1), [0, *tokens], [1, *tokens.values()])
            record.tokens_per_step = float(tokens[length])
            record.acceptance_by_position = np.diff(reached).clip(0).tolist()
        ttft_ms = np.full(count, TTFT_MS * (1 + length / 10))
        e2e_ms = ttft_ms + 100 * tpot_ms
        starts_s = _starts_s(e2e_ms / 1000, record.concurrency)
        return replies_at(
            record, RequestTimes(np.zeros(count), starts_s, ttft_ms, e2e_ms, np.full(count, 101)), prompt_ids
        )

    def _handicaps(self, length, prompt_ids):
        """A prompt gains the same in every launch, and mostly at every length."""
        numbers = np.array(prompt_ids, dtype=int)
        shared, own = (np.random.default_rng([self.seed, 2, 0, *more]) for more in ([], [length + 1]))
        count, deviation = numbers.max() + 1, self.noise.prompt
        return (factors(shared, deviation * 0.9, count) * factors(own, deviation * 0.4, count))[numbers]

    def score(self, **goal):
        answers = self.results.recommend(**goal).sort_values("concurrency").to_dict("records")
        return Score(self.truth, self.launches, answers)


def _starts_s(durations_s, slots):
    """As in the product, slots open over the length of one reply."""
    free_s = list(np.arange(slots) / slots * durations_s[0])
    return np.array([heapq.heapreplace(free_s, free_s[0] + each) for each in durations_s])


def flat(longest=7):
    """Speculation gains nothing at any length."""
    tokens = dict(enumerate(ACCEPTANCE["Kimi-K2.5 EAGLE3"][:longest], 1))
    return Truth([dict.fromkeys(tokens, 1.0)], tokens)


def scored(scores, within):
    """The mean launches, the share of answers within that much of the best, and the mean and worst loss."""
    launches, losses = zip(*((score.launches, score.losses) for score in scores), strict=True)
    return np.mean(launches), np.mean(np.array(losses) <= within), np.mean(losses), np.max(losses)


def false_winners(scores):
    return np.mean([score.answers[0]["outcome"] == "use" for score in scores])


def winners_held(scores):
    """The share of the chosen lengths whose interval holds their true speed-up."""
    return np.mean(
        [
            answer["speedup_low"] <= curve[answer["draft_length"]] <= answer["speedup_high"]
            for score in scores
            for answer, curve in zip(score.answers, score.truth.speedups, strict=True)
            if answer["outcome"] == "use"
        ]
    )
