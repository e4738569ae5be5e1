"""`specdec-bench collect`"""

import sys
from functools import partial

from specdec_bench.cli import options


def collect(folder: options.Folder) -> None:
    """Rebuild jobs.parquet and requests.parquet from what has finished so far."""
    from specdec_bench.api import following
    from specdec_bench.reports.text import console_for, say

    notify = partial(say, console_for(sys.stderr))
    following.collect(folder, notify)
    notify(f"Wrote {folder / 'jobs.parquet'} and {folder / 'requests.parquet'}.")
