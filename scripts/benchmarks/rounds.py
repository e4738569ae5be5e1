"""Measure what `tune` and `repeats: auto` choose and spend, on published curves and on seeded made-up ones.

python scripts/benchmarks/rounds.py [TRIALS]
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.calibration import h200_noise
from tests.round_trials import (
    CALM,
    EXACT,
    Machine,
    apertus,
    false_winners,
    flat,
    ladders,
    made_up,
    scored,
    winners_held,
)
from tests.simulated_runner import on_all_cores
from tests.simulation import Noise

METHODS = {
    "`tune`": Machine.tune,
    "Grid, 1 repeat": lambda machine: machine.grid(1),
    "Grid, 2 repeats": lambda machine: machine.grid(2),
    "`repeats: auto`": Machine.auto,
    "Grid, 5 repeats": lambda machine: machine.grid(5),
}


def sweep(name: str, noise: Noise, drift: float, truth, seed: int):
    return METHODS[name](Machine(truth, noise, seed, drift)).score()


def sweeps(each, name: str, truths: list, noise: Noise, drift: float = 0):
    return each(partial(sweep, name, noise, drift), truths, range(len(truths)))


def compare(each, title: str, truths: list, noise: Noise, within: float, methods: list[str]) -> None:
    for name in methods:
        launches, close, mean, worst = scored(sweeps(each, name, truths, noise), within)
        print(f"| {title} | {name} | {launches:.1f} | {close:.1%} | {mean:.2%} | {worst:.1%} |", flush=True)


def picked(name: str, launches: float, truths: list, lengths: list[int]) -> None:
    losses = np.array([truth.losses([length]) for truth, length in zip(truths, lengths, strict=True)])
    print(f"| | {name} | {launches:.1f} | {np.mean(losses <= 0.02):.1%} | {losses.mean():.2%} | {losses.max():.1%} |")


def capped(truth, seed: int) -> tuple[int, int, int]:
    """Return the launches, the answer, and the answer with the leader in place of "undecided"."""
    machine = Machine(truth, seed=seed).tune(7)
    [answer] = machine.score().answers
    leader = machine.results.speedups(pooled=True).set_index("draft_length")["decode_speedup"].idxmax()
    return (
        machine.launches,
        answer["draft_length"],
        leader if answer["outcome"] == "undecided" else answer["draft_length"],
    )


def main(each, count: int) -> None:
    published, real, (short, long) = apertus(), h200_noise(), (list(METHODS)[:3], list(METHODS)[3:])
    print("| Curves | Method | Launches | Within 2% | Mean loss | Worst |\n|---|---|" + "---:|" * 4)
    compare(each, "Apertus, as published", published, EXACT, 0.02, short[:1])
    launches, answers, leaders = zip(*each(capped, published, range(len(published))), strict=True)
    picked("`tune --budget 7`", np.mean(launches), published, answers)
    picked("The same, taking the leader if undecided", np.mean(launches), published, leaders)
    picked("Always 3", 0, published, [3] * len(published))
    compare(each, "Apertus, launches vary by 1%", published * 4, CALM, 0.02, short)
    for name, truth in ladders().items():
        compare(each, f"llama.cpp {name}, {len(truth.speedups[0])} lengths", [truth], EXACT, 0.02, short[:1])
    compare(each, "Made up, 16 lengths, 1%", [made_up(seed, 16) for seed in range(count)], CALM, 0.02, short)

    print("\n| Curves | Method | Launches | Within 3% | Mean loss | Worst |\n|---|---|" + "---:|" * 4)
    compare(each, "Apertus", published * 4, real, 0.03, long)
    compare(each, "Made up, 1 load", [made_up(seed) for seed in range(count)], real, 0.03, long)
    compare(each, "Made up, 3 loads", [made_up(seed, loads=3) for seed in range(count // 2)], real, 0.03, long)

    print("\n| Machine | Method | False winners | Winners' intervals that hold |\n|---|---|---:|---:|")
    kinds = {
        "H200s": (real, 0),
        "Launches 1%, drift 1.5%": (CALM, 0.015),
        "Prompts 20%": (replace(CALM, prompt=0.2), 0),
    }
    for title, (noise, drift) in kinds.items():
        for name in (short[0], long[0], short[2]):
            false = false_winners(sweeps(each, name, [flat()] * count, noise, drift))
            held = winners_held(sweeps(each, name, list(map(made_up, range(count))), noise, drift))
            print(f"| {title} | {name} | {false:.1%} | {held:.1%} |", flush=True)


if __name__ == "__main__":
    with on_all_cores() as mapping:
        main(mapping, int(sys.argv[1]) if len(sys.argv) > 1 else 200)
