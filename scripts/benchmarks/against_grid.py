"""Score the lengths that `tune` chose by a full grid's own speeds, in a folder that gpu_time.py filled.

python scripts/benchmarks/against_grid.py OUT

A job of six requests knows its acceptance only to a few percent, and the best of seven such jobs is the luckiest.
The second loss therefore takes each length's tokens per step from all its loads together. If the peer ran, its own
mean TPOT gives a third.
"""

import argparse
from pathlib import Path

import pandas as pd

import specdec_bench

LOAD_AND_LENGTH = ["concurrency", "draft_length"]


def losses(grid: pd.DataFrame, peer: Path) -> pd.DataFrame:
    """Return how far each length is behind the grid's fastest at each load."""
    jobs = grid.groupby(LOAD_AND_LENGTH)
    totals = grid.assign(steps=grid["output_tokens"] / grid["tokens_per_step"]).groupby("draft_length")
    pooled = totals["output_tokens"].sum() / totals["steps"].sum()
    by_pooled = jobs["step_ms_mean"].mean().rdiv(pooled, level="draft_length")
    speeds = pd.DataFrame({"loss": 1 / jobs["tpot_ms_mean"].mean(), "with pooled acceptance": by_pooled})
    if peer.exists():
        speeds["by the peer"] = 1 / pd.read_csv(peer, index_col=LOAD_AND_LENGTH)["mean_tpot_ms"]
    return 1 - speeds / speeds.groupby("concurrency").transform("max")


def score(tuned: Path, grid: Path) -> None:
    ours, theirs = specdec_bench.load(tuned), specdec_bench.load(grid).jobs
    own, full = (each.groupby(LOAD_AND_LENGTH)["step_ms_p50"].mean() for each in (ours.jobs, theirs))
    answers, lost = ours.recommend(), losses(theirs, grid.parent / "peer.csv").map("{:.1%}".format)
    steps = (own / full).dropna().groupby("concurrency").agg(["min", "max"]).add_prefix("step ratio, ").round(3)
    chosen = answers[[*LOAD_AND_LENGTH, "outcome"]].join(lost, on=LOAD_AND_LENGTH).join(steps, on="concurrency")
    print(f"{tuned.name} against {grid.name}", chosen.to_string(index=False), sep="\n")
    if compromise := ours.report().answers.deployments[0].compromise:
        length = compromise.choice.draft_length
        print(f"\nLength {length} for all loads", lost.xs(length, level="draft_length").to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for tuned in sorted(out.glob("tune*")):
        score(tuned, min(out.glob("grid*")))
