"""`specdec-bench cancel`"""

import sys
from functools import partial

from specdec_bench.cli import options


def cancel(folder: options.Folder) -> None:
    """Stop a sweep. Finished jobs are kept, and the others stay pending."""
    from specdec_bench.api import following
    from specdec_bench.reports.text import console_for, say

    notify = partial(say, console_for(sys.stderr))
    stopped = following.cancel(folder, notify)
    notify("Cancelled. Finished jobs are kept; run again for the rest." if stopped else "Nothing is running.")
