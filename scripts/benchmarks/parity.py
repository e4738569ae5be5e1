"""How often the parity check finds planted faults, and how often it fails a healthy engine. All is simulated.

python scripts/benchmarks/parity.py [SEEDS [FIRST_SEED]]
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.faulty_replies import FAULTS, HEALTHY, Trial

CHECKS = {
    "scored, greedy": (Trial(replies=32), Trial.scored),
    "scored, temperature 0.7": (Trial(0.7, replies=32), Trial.scored),
    "compared, greedy, 8 prompts sent again": (Trial(replies=64), Trial.compared),
    "compared, greedy, 64 prompts sent again": (Trial(replies=64, sent_again=64), Trial.compared),
}


def main(count: int = 100, first: int = 20_000) -> None:
    seeds = range(first, first + count)
    for title, (trial, check) in CHECKS.items():
        print(f"{title}: {trial.replies} replies of {trial.tokens} tokens, {len(seeds)} seeds")
        cases = {name: (trial, fault) for name, fault in FAULTS.items() if trial.temperature or not fault.bias}
        cases["healthy"] = trial, HEALTHY
        cases["healthy, 5 times the rounding"] = replace(trial, rounding=0.15), HEALTHY
        for name, (own, fault) in cases.items():
            found = Counter(check(own, seed, fault).parity for seed in seeds)
            print(f"  {name:32}{found['fail']:5} fail{found['warn']:5} warn", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
