"""How well `tune` chooses on seeded simulated sweeps of draft lengths 1 to 16, beside one pass over the full grid.

python scripts/benchmarks/tuning.py [TRIALS]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.tuning_trials import losses, search, trial

SCENARIOS = [(0.01, 1, 0.0, 5), (0.01, 4, 0.0, 7), (0.05, 1, 0.0, None), (0.05, 4, 0.0, None), (0.01, 1, 0.25, None)]


def main(count: int) -> None:
    titles = "Noise | Loads | Method | Launches: mean, most | Choices within 2% | Trials with every load within 2%"
    print(f"| {titles} | Mean loss |\n|---|---|---|---:|---:|---:|---:|")
    offs = []
    for noise, loads, jump, budget in SCENARIOS:
        trials = [trial(seed, loads, noise, jump) for seed in range(count)]
        offs += [best == 0 for each in trials for best in each.truth.argmax(axis=1)]
        free = [search(each) for each in trials]
        methods = {"tune": free} | ({f"`--budget {budget}`": [each[: budget - 1] for each in free]} if budget else {})
        for name, searches in (methods | {"full grid": [range(1, 17)] * count}).items():
            lost, launches = losses(trials, searches), [1 + len(each) for each in searches]
            scenario = f"{noise:.0%}{f', cost jumps {jump:.0%}' if jump else ''} | {loads} | {name}"
            shares = f"{(lost <= 0.02).mean():.1%} | {(lost <= 0.02).all(axis=1).mean():.1%} | {lost.mean():.2%}"
            print(f"| {scenario} | {np.mean(launches):.1f}, {max(launches)} | {shares} |", flush=True)
    print(f'\n"Off" is best at {np.mean(offs):.0%} of these loads.')


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
