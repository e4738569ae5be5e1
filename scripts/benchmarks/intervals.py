"""Measure, on seeded simulated experiments, how often intervals hold the truth and how often "off" loses unfairly.

python scripts/benchmarks/intervals.py [EXPERIMENTS]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.calibration import (
    BY_KIND,
    CLOSE,
    H200,
    LEVIATHAN,
    SCENARIOS,
    coverage,
    gate_outcomes,
    h200_noise,
    simulated_tokens_per_step,
    winners,
    winners_hold,
)
from tests.simulation import KINDS


def main(count: int) -> None:
    titles = "Per user | Throughput | TTFT | Energy | By category | The winner's | False winner | Finds 1.1×"
    print(f"| Scenario | {titles} |\n|---|{'---:|' * 8}")
    real = {"No evidence, H200s, 1 repeat": {"repeats": 1, "noise": h200_noise()}} if H200.exists() else {}
    for name, scenario in (BY_KIND | real | SCENARIOS).items():
        held = coverage(count, **scenario)
        shares = [held[metric] for metric in ("decode", "throughput", "ttft", "energy", "category")]
        shares += [winners_hold(count // 2, CLOSE, **scenario)]
        shares += [winners(count // 2, 1.0, **scenario), winners(count // 10, 1.1, **scenario)]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    print("\n| The gate: passed, likely, failed | No change | A loss of 10% | A loss of 35% |\n|---|---:|---:|---:|")
    for name, noise in KINDS.items():
        scenario = {"noise": noise, "repeats": 1}
        found = (gate_outcomes(count // (10 if loss else 2), loss, 1000, **scenario) for loss in (0, 0.1, 0.35))
        print(f"| {name} | {' | '.join('{passed}, {likely}, {failed}'.format_map(each) for each in found)} |")
    print(
        "\n| Acceptance | Draft length | Leviathan et al. | Acceptance length | Tokens per step |\n" + "|---:" * 5 + "|"
    )
    for chance, length, published in LEVIATHAN:
        figures = " | ".join(f"{figure:.2f}" for figure in simulated_tokens_per_step(chance, length))
        print(f"| {chance} | {length} | {published} | {figures} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
