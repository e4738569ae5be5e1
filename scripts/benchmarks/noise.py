"""Score one-launch intervals on each set of real launches, with a busy GPU's deviations fitted on the other sets.

python scripts/benchmarks/noise.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.real_launches import left_out, real_sets


def main() -> None:
    print("| Left out | Fitted, with speculation | Without | Intervals that hold | With the shipped constants |")
    for name, own in (sets := real_sets()).items():
        calm, held, count = left_out(name, sets)
        shipped = sum(each.held() for each in own)
        print(f"| {name} | {calm[True]:.2%} | {calm[False]:.2%} | {held:.0f} of {count} | {shipped:.0f} |")


if __name__ == "__main__":
    main()
