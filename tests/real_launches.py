"""Repeated launches on real GPUs, to score the model of launch noise. Shared with scripts/benchmarks/noise.py."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import ndtr

from specdec_bench.analysis.stats import noise
from specdec_bench.analysis.stats.estimate import joined
from specdec_bench.results.records import JobRecord
from tests.bench import SHARED

LAUNCHES = SHARED / "launch-noise"


@dataclass
class Series:
    """Launches of one setting. Where the source has no evidence, the GPU counts as busy: the narrowest interval."""

    speculates: bool
    count: int
    deviation: float
    logs: np.ndarray | None = None
    """A source that gives only the deviation has none."""
    evidence: list[dict] | None = None

    @property
    def is_busy(self):
        return all(each["gpu_utilization"] > 0.95 for each in self.evidence or [])

    def held(self):
        """How many launches' intervals hold the mean of the others. Without their figures, how many should."""
        rows = self.evidence or [{"gpu_utilization": 1.0}] * self.count
        jobs = [JobRecord.from_row({"job_id": "", "draft_length": int(self.speculates)} | row) for row in rows]
        own = [noise.LaunchVariance(sum(part**2 for part in noise.deviations(job).values())) for job in jobs]
        total, others = sum(each.variance for each in own), self.count - 1
        parts = ([(each.variance + (total - each.variance) / others**2, each.freedom)] for each in own)
        reach = np.log([joined(1.0, each).high for each in parts])
        if self.logs is None:
            return float((2 * ndtr(reach / self.deviation / np.sqrt(1 + 1 / others)) - 1).sum())
        return int((np.abs(self.logs - (self.logs.sum() - self.logs) / others) <= reach).sum())


def _of(length, figures, evidence=None):
    logs = np.log(np.asarray(figures))
    return Series(bool(length), len(logs), logs.std(ddof=1), logs, evidence)


def _listed(name):
    same = pd.read_csv(LAUNCHES / name).groupby(["draft_length", "concurrency", "setting"])["tokens_per_s"]
    return [_of(key[0], figures) for key, figures in same]


def _summaries():
    table = pd.read_csv(LAUNCHES / "l4-session-summaries.csv")
    arms = (table[[f"{arm}_launches", f"{arm}_cv_pct"]].dropna().to_numpy() for arm in ("graphs", "eager"))
    return [Series(True, int(count), percent / 100) for arm in arms for count, percent in arm]


def _blocks():
    table = pd.read_csv(LAUNCHES / "h200-blocks.csv").query("condition in ('in turn', 'alone')")
    found = []
    for (_, length, _), same in table.groupby(["shape", "draft_length", "concurrency"]):
        launches = [blocks for _, blocks in same.groupby("launch")]
        evidence = [
            {
                "gpu_utilization": each["gpu_utilization"].median(),
                "stretch_deviation": np.log(each["step_ms_p50"]).std(),
            }
            for each in launches
        ]
        if len(launches) > 1:
            found.append(_of(length, [each["step_ms_mean"].mean() for each in launches], evidence))
    return found


def real_sets():
    return {
        "H200, vLLM": _blocks(),
        "L4, vLLM": _listed("l4-vllm-dflash-launches.csv"),
        "L4, vLLM, summaries": _summaries(),
        "RTX 4090, vLLM": _listed("rtx4090-baseline-launches.csv"),
        "RTX 5090, llama.cpp": _listed("rtx5090-mtp-launches.csv"),
    }


def left_out(name, sets):
    """Return a busy GPU's deviations as the other sets' upper quartile, this set's intervals that hold, and all."""
    # The summaries include the launches of the other L4 set.
    others = [each for other, own in sets.items() if other.split(",")[0] != name.split(",")[0] for each in own]
    calm = {
        side: np.quantile([each.deviation for each in others if each.speculates == side and each.is_busy], 0.75)
        for side in (True, False)
    }
    with mock.patch.dict(noise.CALM, calm):
        return calm, sum(each.held() for each in sets[name]), sum(each.count for each in sets[name])
