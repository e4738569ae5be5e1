"""How often `history` fails one job's nightly figures, when they have a known trend and seeded noise.

.venv/bin/python scripts/benchmarks/history.py
"""

from types import SimpleNamespace

import numpy as np

from specdec_bench.analysis.regress.matches import Match
from specdec_bench.analysis.regress.trends import Trend, find_losses
from specdec_bench.analysis.stats.decide import ALLOWED_LOSS
from specdec_bench.analysis.stats.estimate import Estimate

TRIALS = 400
JOB = SimpleNamespace(draft_length=3)


def fails(figures: list[float]) -> bool:
    """No single night proves anything, as with one repeat."""
    matches = {n: Match(None, None, {"decode": Estimate(each / figures[0])}) for n, each in enumerate(figures) if n}
    return any(not (loss.recovered or loss.likely) for loss in find_losses([Trend(JOB, 0, matches)], ALLOWED_LOSS))


def main() -> None:
    random = np.random.default_rng(0)
    print("| Nights | They vary by | No change | A slide of 15% | A drop of 15%, halfway |")
    for nights, noise in ((5, 0.02), (14, 0.02), (5, 0.05), (14, 0.05), (30, 0.05), (5, 0.15), (30, 0.15)):
        slide = np.linspace(0, 1, nights)
        rates = (
            np.mean([fails(list(0.85**shape * random.lognormal(0, noise, nights))) for _ in range(TRIALS)])
            for shape in (0 * slide, slide, slide > 0.5)
        )
        print(f"| {nights} | {noise:.0%} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
