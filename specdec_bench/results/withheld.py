"""Which of a folder's files an upload leaves out, because its cells now say to store no text."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from specdec_bench.results.files import opening
from specdec_bench.results.parts import list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.results.state import read_planned_jobs


def withheld_files(folders: Sequence[Path]) -> set[Path]:
    """The first folder's cells speak for the others, which hold its verifications."""
    planned = [JobRecord.from_row(row) for each in read_planned_jobs(folders[0]) for row in each.jobs]
    stored = {part: part.record() for each in folders for parts in list_parts(each).values() for part in parts}
    private = {_dataset(job) for job in planned or stored.values() if not job.settings.workload.store_text}
    open_to_all = {_dataset(job) for job in planned} - private

    def may_go(job: JobRecord) -> bool:
        return not job.settings.workload.store_text or bool(job.settings.foreign) or _dataset(job) in open_to_all

    parts = [part for part, job in stored.items() if not may_go(job)] if private else []
    files, ids = {part.path for part in parts}, {part.job_id for part in parts}
    for folder in folders:
        # An engine's log may quote any request of its launch, and is kept from one run to the next.
        if not all(job.settings.workload.store_text for job in (*planned, *stored.values())):
            files.update(folder.glob("launches/*/*"))
        if ids and (folder / "jobs.parquet").exists():
            with opening(folder / "jobs.parquet") as table:
                if ids.intersection(name.partition(".")[0] for name in table.read(["job_id"])[0].to_pylist()):
                    files.update(folder / name for name in ("jobs.parquet", "requests.parquet"))
    return files


def _dataset(job: JobRecord) -> str:
    return PurePath(job.settings.workload.dataset).name
