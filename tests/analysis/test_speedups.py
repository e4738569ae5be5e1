import json

import pandas as pd
import pytest

from specdec_bench.reports.frames import by_job
from specdec_bench.reports.labels import Labels
from specdec_bench.results.schema import JOBS
from tests.simulation import study_of


def speedups(*tables):
    study = study_of(tables)
    return by_job(study, Labels(study))


def tables(baseline=(), job=()):
    """The baseline decodes 100 tokens in 1,200 ms; the job decodes 200 in 800 ms."""
    shared = {"attempt": 0, "status": "done", "provenance": json.dumps({"fingerprint": {"device": "H100"}})}
    jobs = [
        shared | {"job_id": "off", "draft_length": 0, "output_tokens_per_s": 50, **dict(baseline)},
        shared | {"job_id": "on", "draft_length": 3, "output_tokens_per_s": 75, "baseline_id": "off", **dict(job)},
    ]
    rows = [("off", 11, 50, 350), ("off", 91, 50, 950), ("on", 201, 900, 1700), ("on", 1, 5, 5), ("on", 40, None, None)]
    requests = pd.DataFrame(rows, columns=["job_id", "output_tokens", "ttft_ms", "e2e_ms"]).assign(attempt=0)
    return pd.DataFrame(jobs, columns=JOBS.names), requests


def test_decode_time_is_pooled_over_tokens_and_leaves_out_the_first():
    [row] = speedups(*tables()).to_dict("records")
    assert (row["decode_speedup"], row["throughput_speedup"]) == pytest.approx((12 / 4, 75 / 50))


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"baseline": {"status": "failed"}}, "its baseline has no result"),
        ({"job": {"baseline_id": None}}, "it has no baseline"),
        ({"job": {"provenance": json.dumps({"fingerprint": {"device": "B200"}})}}, "device (H100 → B200)"),
    ],
)
def test_without_a_fit_baseline_there_is_no_figure(changes, note):
    [row] = speedups(*tables(**changes)).to_dict("records")
    assert note in row["note"] and pd.isna(row["decode_speedup"]) and pd.isna(row["throughput_speedup"])
