"""Open stored results."""

import json
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from specdec_bench.analysis import acceptance, speedups
from specdec_bench.results.schema import REQUESTS
from specdec_bench.results.tables import read_folder


class Results:
    """The jobs and requests of a results folder, as they were when it was opened."""

    folder: Path
    jobs: pd.DataFrame
    """One row for each job. A matrix axis is a column too, unless a column has its name already."""

    def __init__(self, folder: str | Path, *, all: bool = False) -> None:
        self.folder = Path(folder)
        self._snapshot = read_folder(self.folder, everything=all)
        jobs: pd.DataFrame = self._snapshot.jobs.to_pandas()
        if all:
            jobs["current"] = pd.Series(self._snapshot.current, dtype=bool)
        axes = pd.DataFrame([json.loads(text) if isinstance(text, str) else {} for text in jobs["matrix"]])
        self.jobs = jobs.join(axes.drop(columns=jobs.columns, errors="ignore"))

    @cached_property
    def requests(self) -> pd.DataFrame:
        """One row for each turn that was sent. Read on first use."""
        return self._requests(REQUESTS.names)

    def speedups(self) -> pd.DataFrame:
        """Decode and throughput speed-up of each finished speculative job against its baseline."""
        return speedups.speedups(self.jobs, self._requests(speedups.REQUEST_COLUMNS))

    def acceptance_by_category(self) -> pd.DataFrame:
        return acceptance.by_category(self.jobs, self._requests(acceptance.REQUEST_COLUMNS))

    def acceptance_by_position(self) -> pd.DataFrame:
        return acceptance.by_position(self.jobs)

    def _requests(self, columns: list[str]) -> pd.DataFrame:
        frame: pd.DataFrame = pa.concat_tables(self._snapshot.requests(columns)).to_pandas()
        return frame


def load(folder: str | Path, *, all: bool = False) -> Results:
    """With `all`, replaced jobs and those that no cell plans any more are there too, with `current` false."""
    return Results(folder, all=all)
