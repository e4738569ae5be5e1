"""Results as a release stored them. Never change a frozen folder: add one for each new format version."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import specdec_bench

V1 = Path(__file__).parent / "frozen/v1"


@pytest.mark.parametrize("left_out", [(), ("parts", "rosters")], ids=["whole", "only the tables"])
def test_version_1_opens_whole(tmp_path, left_out):
    results = specdec_bench.load(shutil.copytree(V1, tmp_path / "copy", ignore=shutil.ignore_patterns(*left_out)))
    for name in ("jobs", "requests"):
        stored = pd.read_parquet(V1 / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(results, name)[stored.columns], stored)
    [job] = results.speedups().to_dict("records")
    assert (job["parity"], job["draft_length"], len(results.requests)) == ("pass", 3, 18)
    assert (job["acceptance_length"], job["decode_speedup"]) == pytest.approx((3.16, 1.45), abs=0.005)
