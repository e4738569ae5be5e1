"""Each job's speed against its own baseline."""

import numpy as np
import pandas as pd

from specdec_bench.results.fingerprints import differences, stored_fingerprint

REQUEST_COLUMNS = ["job_id", "attempt", "output_tokens", "ttft_ms", "e2e_ms"]
_IDENTITY = ["job_id", "attempt", "name", "baseline_id", "workload", "concurrency", "request_rate", "repeat",
             "method", "draft_model", "draft_length", "acceptance_length", "tokens_per_step", "parity"]  # fmt: skip
_KEY = ["job_id", "attempt"]


def decode_ms_per_token(jobs: pd.DataFrame, requests: pd.DataFrame) -> "pd.Series[float]":
    """For each job: all its decode time over all its decoded tokens, so that long replies weigh more."""
    timed = requests.dropna(subset=["e2e_ms"])
    timed = timed.assign(ms=timed["e2e_ms"] - timed["ttft_ms"], tokens=timed["output_tokens"] - 1)
    sums = timed.groupby(_KEY, dropna=False)[["ms", "tokens"]].sum().reset_index()
    joined = jobs[_KEY].merge(sums, on=_KEY, how="left").set_index(jobs.index)
    return (joined["ms"] / joined["tokens"]).replace([0, np.inf], np.nan).astype(float)


def speedups(jobs: pd.DataFrame, requests: pd.DataFrame) -> pd.DataFrame:
    """One row for each finished speculative job. Without a fit baseline its speed-ups are null, and `note` says why."""
    done = jobs[jobs["status"] == "done"]
    done = done.assign(decode_ms=decode_ms_per_token(done, requests))
    baselines = done[done["draft_length"] == 0].drop_duplicates("job_id", keep="last").set_index("job_id")
    own = done[done["draft_length"] > 0].reset_index(drop=True)
    theirs = baselines.reindex(own["baseline_id"]).reset_index(drop=True)
    pairs = zip(own["baseline_id"], own["provenance"], theirs["status"], theirs["provenance"], strict=True)
    notes = pd.Series([_why_unpaired(*pair) for pair in pairs], dtype=object)
    return own[_IDENTITY].assign(
        decode_speedup=(theirs["decode_ms"] / own["decode_ms"]).where(notes.isna()),
        throughput_speedup=(own["output_tokens_per_s"] / theirs["output_tokens_per_s"]).where(notes.isna()),
        note=notes,
    )


def _why_unpaired(baseline_id: object, provenance: object, status: object, their_provenance: object) -> str | None:
    if not isinstance(baseline_id, str):
        return "it has no baseline"
    if status != "done":
        return "its baseline has no result"
    if changed := differences(stored_fingerprint(their_provenance), stored_fingerprint(provenance)):
        return f"it differs from its baseline in {', '.join(changed)}"
    return None
