"""Score the search for capacity on simulated servers whose true capacity is known, for docs/validation.md."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.queues import CASES, SATURATING, Site, alarms, speculating, trial, true_capacity
from tests.simulated_runner import on_all_cores
from tests.simulation import BUSY, WAITING

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 10
CONDITIONS = {
    "Probes of 60 s, busy GPU": {"noise": BUSY},
    "Probes of 15 s, busy GPU": {"noise": BUSY, "duration_s": 15},
    "Probes of 60 s, waits for its host": {"noise": WAITING},
}
METHODS = {
    "Grid, 1 repeat": lambda site: site.grid(1),
    "tune": lambda site: site.tune(10),
    "repeats: auto": lambda site: site.auto(20),
}


def searches(each):
    print("| Conditions | Load | Within 10% | On the worst server | Probes | Capacity held | Gain held |")
    for name, conditions in CONDITIONS.items():
        for key in ("request_rate", "concurrency"):
            found = [
                list(each(partial(trial, case, **conditions), range(TRIALS)))
                for case in CASES.values()
                if case.key == key
            ]
            errors, probes, held = (np.array([[one[part] for one in own] for own in found]) for part in range(3))
            close = (np.abs(errors) <= 0.1 + 1e-9).mean(axis=(1, 2))
            shares = f"{close.mean():.1%} | {close.min():.1%} | {probes.mean():.1f}"
            print(
                f"| {name} | {key} | {shares} | {held[:, :, :2].mean():.1%} | {held[:, :, 2].mean():.1%} |", flush=True
            )


def sweep(name, server, seed):
    """Return the launches, and the share of the best capacity that the answer loses."""
    cases = {length: speculating(CASES[server, "request_rate"], length) for length in range(8)}
    truths = {length: true_capacity(case) for length, case in cases.items()}
    site = METHODS[name](Site(cases, seed, noise=BUSY))
    return site.launches, 1 - truths[site.answer()["draft_length"]] / max(truths.values())


def rounds(each):
    print("\n| Method | Launches | Mean loss | Worst |")
    for name in METHODS:
        servers = ("bound by TPOT", "bound by its slots", "slow")
        found = [one for server in servers for one in each(partial(sweep, name, server), range(TRIALS // 4))]
        spent, losses = zip(*found, strict=True)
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


if __name__ == "__main__":
    overloads()
    with on_all_cores() as mapping:
        searches(mapping)
        rounds(mapping)
