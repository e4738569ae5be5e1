"""The outcome of `doctor CELL`."""

import json
from pathlib import Path

import pandas as pd
from rich.console import Console

from specdec_bench.reports.text import paragraph, say
from specdec_bench.results.launches import engine_log


def show_self_check(console: Console, jobs: pd.DataFrame, folder: Path) -> None:
    for job in jobs.to_dict("records"):
        works = job["status"] == "done"
        say(console, f"\n{job['engine']}, {job['method']}: {'works' if works else job['status']}", "bold")
        if works:
            version = json.loads(job["provenance"])["engine_version"]
            paragraph(console, f"Version {version} gave {job['output_tokens']} tokens in {job['requests']} requests.")
        else:
            paragraph(console, job["error"])
        if works and pd.notna(job["acceptance_length"]):
            paragraph(
                console, f"Acceptance length {job['acceptance_length']:.2f}, source '{job['acceptance_source']}'."
            )
        if (log := engine_log(folder, job["launch_id"])).exists():
            files = ", ".join(sorted(file.name for file in log.parent.iterdir() if file.stat().st_size))
            say(console, f"  For a bug report, attach {log.parent}: {files}")
