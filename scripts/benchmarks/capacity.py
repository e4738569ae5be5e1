"""Score the search for capacity on simulated servers whose true capacity is known, for docs/capacity.md."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.queues import CASES, SATURATING, Site, alarms, speculating, trial, true_capacity
from tests.round_trials import AUTO, TUNE

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 40
CONDITIONS = {
    "Probes of 60 s, launches alike": {},
    "The same, 3 repeats": {"repeats": 3},
    "Probes of 15 s": {"duration_s": 15},
    "60 s, launches vary as on H200s": {"deviations": (0.035, 0.17)},
    "The same, with 3 repeats": {"deviations": (0.035, 0.17), "repeats": 3},
}


def searches():
    print("| Conditions | Load | Within 10% | On the worst server | Probes | Capacity held | Gain held |")
    for name, conditions in CONDITIONS.items():
        for key in ("request_rate", "concurrency"):
            found = [
                [trial(case, seed, **conditions) for seed in range(TRIALS)]
                for case in CASES.values()
                if case.key == key
            ]
            errors, probes, held = (np.array([[each[part] for each in own] for own in found]) for part in range(3))
            close = (np.abs(errors) <= 0.1 + 1e-9).mean(axis=(1, 2))
            shares = f"{close.mean():.1%} | {close.min():.1%} | {probes.mean():.1f}"
            print(
                f"| {name} | {key} | {shares} | {held[:, :, :2].mean():.1%} | {held[:, :, 2].mean():.1%} |", flush=True
            )


def rounds():
    print("\n| Method | Launches | Mean loss | Worst |")
    for name, effort, launches in (("Grid, 1 repeat", None, 8), ("tune", TUNE, 10), ("repeats: auto", AUTO, 20)):
        spent, losses = [], []
        for case in (CASES[server, "request_rate"] for server in ("bound by TPOT", "bound by its slots", "slow")):
            cases = {length: speculating(case, length) for length in range(8)}
            truths = {length: true_capacity(each) for length, each in cases.items()}
            for seed in range(TRIALS // 4):
                site = Site(cases, seed, deviations=(0.01, 0.01))
                site = site.until_decided(effort, launches) if effort else site.run(range(1, 8))
                spent.append(len(site.probes))
                losses.append(1 - truths[site.answer().winner.draft_length] / max(truths.values()))
        print(f"| {name} | {np.mean(spent):.1f} | {np.mean(losses):.1%} | {np.max(losses):.1%} |", flush=True)


def overloads():
    shares = (0.6, 0.83, 1.08, 1.2, 1.5)
    print(f"\n| Marked as unable to keep up, at these shares of the most | Requests | {shares} |")
    for name, (server, most) in SATURATING.items():
        for count in (40, 150, 600):
            print(
                f"| {name} | {count} | "
                + " | ".join(f"{alarms(server, s * most, count, 100):.0%}" for s in shares)
                + " |"
            )


overloads()
searches()
rounds()
