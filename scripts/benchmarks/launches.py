"""Count the one-launch intervals that hold the mean of the other launches, in the project's own runs on a GPU.

python scripts/benchmarks/launches.py [FOLDER...]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import specdec_bench
from specdec_bench.analysis.study import Study

RUNS = Path(__file__).parents[2] / "results"
SAME_CELL = ["model", "workload", "temperature", "what_if", "concurrency", "length"]


def one_launch_intervals(folder: Path) -> pd.DataFrame:
    """Each pair of a job and its baseline is judged as if nothing else had run."""
    results, found = specdec_bench.load(folder), []
    for job in (job for job in results.records if job.draft_length and job.concurrency):
        [baseline] = (each for each in results.records if each.job_id == job.baseline_id)
        givers = {job.acceptance_from, baseline.acceptance_from}
        study = Study([job, baseline, *(each for each in results.records if each.job_id in givers)], results.requests)
        [choice] = (choice for _, choice in study.choices() if job in choice.jobs)
        gain = study.compare.speedups(choice).estimates["decode"]
        cell = (job.model, job.workload, job.temperature, choice.what_if, job.concurrency, job.draft_length)
        found.append((*cell, folder.name, gain.value, gain.low, gain.high))
    return pd.DataFrame(found, columns=[*SAME_CELL, "run", "speedup", "low", "high"])


def main(folders: list[Path]) -> None:
    table = pd.concat(filter(len, map(one_launch_intervals, folders)), ignore_index=True)
    same = np.log(table["speedup"]).groupby([table[name] for name in SAME_CELL])
    table["others"] = np.exp((same.transform("sum") - np.log(table["speedup"])) / (same.transform("size") - 1))
    table = table[same.transform("size") > 1]
    table["holds"] = table["others"].between(table["low"], table["high"])
    table["width"] = table["high"] / table["speedup"] - 1
    print(table.sort_values(SAME_CELL).round(3).to_string(index=False), end="\n\n")
    for model, own in table.groupby("model"):
        widths = ", ".join(f"±{each.max():.1%} at {load}" for load, each in own.groupby("concurrency")["width"])
        print(f"{model}: {own['holds'].sum()} of {len(own)} hold. The widest are {widths}.")


if __name__ == "__main__":
    main(
        [*map(Path, sys.argv[1:])]
        or [RUNS / "example", *sorted(each.parent for each in RUNS.glob("h200/**/jobs.parquet"))]
    )
