"""Acceptance broken down by category of prompt and by position in the draft."""

import pandas as pd

from specdec_bench.results.schema import KEY

_COUNTS = ["verify_steps", "drafted_tokens", "accepted_tokens"]
_IDENTITY = [*KEY, "name", "workload", "concurrency", "request_rate", "repeat", "method", "draft_length"]
_BY_POSITION = {
    "accepted_by_position": "accepted_tokens",
    "acceptance_by_position": "acceptance",
    "conditional_acceptance_by_position": "conditional_acceptance",
}


def by_category(jobs: pd.DataFrame, requests: pd.DataFrame) -> pd.DataFrame:
    key = [column for column in KEY if column in jobs]
    groups = requests.dropna(subset=_COUNTS).groupby([*key, "category"], dropna=False)
    sums = groups[_COUNTS].sum().astype(int).assign(requests=groups.size()).reset_index()
    table = jobs[jobs["acceptance_source"] == "request"].filter(_IDENTITY).merge(sums, on=key)
    return table.assign(
        acceptance_length=1 + table["accepted_tokens"] / table["verify_steps"],
        acceptance_rate=table["accepted_tokens"] / table["drafted_tokens"],
    )


def by_position(jobs: pd.DataFrame) -> pd.DataFrame:
    """Positions count from 1."""
    known = jobs.dropna(subset=["acceptance_by_position"]).reset_index(drop=True)
    table = known.filter([*_IDENTITY, *_BY_POSITION]).explode(list(_BY_POSITION)).rename(columns=_BY_POSITION)
    table.insert(table.shape[1] - len(_BY_POSITION), "position", table.groupby(level=0).cumcount() + 1)
    kinds = {"accepted_tokens": int, "acceptance": float, "conditional_acceptance": float}
    return table.astype(kinds).reset_index(drop=True)
