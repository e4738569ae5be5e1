"""Read one job's requests from the combined table, without going through the others'."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from specdec_bench.results.files import opening
from specdec_bench.results.schema import conform

_GROUPS_KEPT = 4


class RequestIndex:
    def __init__(self, path: Path) -> None:
        self._path, self._group = path, lru_cache(_GROUPS_KEPT)(self._read_group)
        self._rows: dict[object, list[tuple[int, NDArray[np.int64]]]] = defaultdict(list)
        with opening(path) as file:
            for group in range(file.num_row_groups):
                keys = file.read_row_group(group, ["job_id", "attempt"]).to_pandas().fillna({"attempt": 0})
                for key, rows in keys.groupby(["job_id", "attempt"]).indices.items():
                    self._rows[key].append((group, rows))

    def of(self, job_id: str, attempt: int, schema: pa.Schema) -> Iterator[pa.Table]:
        for group, rows in self._rows.get((job_id, attempt), []):
            yield conform(self._group(group, tuple(schema.names)).take(rows), schema)

    def _read_group(self, group: int, columns: tuple[str, ...]) -> pa.Table:
        with opening(self._path) as file:
            return file.read_row_group(group, [name for name in columns if name in file.schema_arrow.names])
