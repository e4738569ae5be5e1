"""Count the alarms of `watch` in simulated days, and its memory over a week.

python scripts/benchmarks/watch.py
"""

import sys
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from specdec_bench.analysis.stats.decide import WATCH_ODDS
from specdec_bench.analysis.watching import WatchedServer
from tests.watched_days import DAY_S, EVERY_S, SHAPES, TRAFFIC, Traffic, outcome, readings

# The test's thresholds were chosen on seeds below 100.
STEADY_SEEDS, DECAY_SEEDS = range(300_000, 300_500), range(400_000, 400_100)


def main() -> None:
    decays = [shape for shape in SHAPES if shape != "steady"]
    print(f"Of {len(STEADY_SEEDS)} steady days, and {len(DECAY_SEEDS)} of each decay:")
    print(f"| Traffic | Steady: any alarm | Steady: exit 1 | {' | '.join(decays)} |")
    for name, traffic in TRAFFIC.items():
        steady = np.sum([outcome(traffic, "steady", seed) for seed in STEADY_SEEDS], axis=0)
        found = [sum(outcome(traffic, shape, seed)[1] for seed in DECAY_SEEDS) for shape in decays]
        print(f"| {name} | {' | '.join(map(str, [*steady, *found]))} |", flush=True)
    server, week = WatchedServer("", WATCH_ODDS), readings(Traffic(1), "steady", 0, days=7)
    server.add(next(week))
    tracemalloc.start()
    for number, reading in enumerate(week, 2):
        server.add(reading)
        if number % (DAY_S // EVERY_S) == 0:
            print(f"After day {number * EVERY_S // DAY_S}: {tracemalloc.get_traced_memory()[0] / 1000:,.0f} kB")


if __name__ == "__main__":
    main()
