"""Look after a sweep, or its verification, from outside the command that started it."""

from collections import Counter
from pathlib import Path

from specdec_bench.errors import BadInput, suggest
from specdec_bench.grouping import grouped
from specdec_bench.results import tables
from specdec_bench.results.files import engine_log, worker_log
from specdec_bench.results.lock import wait_for_holder
from specdec_bench.results.state import end_rounds, with_verification
from specdec_bench.runners.board import Board
from specdec_bench.runners.protocol import Notify
from specdec_bench.runners.registry import every_runner


def status(folder: Path) -> tuple[Counter[str], Board]:
    """Count the jobs of each status, and find the launches that have not ended. This writes nothing."""
    folders = with_verification(folder)
    jobs = Counter(
        str(job.status) for each in folders for job in tables.read_folder(each).jobs if not job.is_earlier_probe
    )
    boards = [runner.status(each) for each in folders for runner in every_runner()]
    board = Board(state for each in boards for state in each.states)
    board.outage = next(filter(None, (each.outage for each in boards)), None)
    return jobs, board


def collect(folder: Path, notify: Notify) -> None:
    if tables.read_folder(folder).parts is None:
        raise BadInput.at(folder, "this folder has only the combined tables, so there is nothing to collect.")
    for each in (each for each in with_verification(folder) if each == folder or (each / "rosters").is_dir()):
        for runner in every_runner():
            if outage := runner.status(each).outage:
                notify(f"{outage}, so a job that it has lost still counts as pending.")
            else:
                runner.settle(each, holding_folder=False)
        tables.collect(each)


def cancel(folder: Path, notify: Notify) -> bool:
    """Wait until the work has stopped, and return whether there was any. Unfinished jobs stay pending."""
    tables.read_folder(folder)
    if had_rounds := end_rounds(folder):
        wait_for_holder(folder)  # It may be submitting a round at this moment.
    stopped = [runner.cancel(each) for each in with_verification(folder) for runner in every_runner(notify)]
    return had_rounds or any(stopped)


def logs(folder: Path, name: str) -> list[Path]:
    """`name` is a job's name or NAME/WORKLOAD, or the beginning of a job's or launch's id."""
    jobs = {job: each for each in with_verification(folder) for job in tables.read_folder(each, everything=True).jobs}
    found = [job for job in jobs if name in (job.name, f"{job.name}/{job.workload}")]
    if name and not found:
        found = [job for job in jobs if job.job_id.startswith(name) or str(job.launch_id).startswith(name)]
    if not found:
        remedy = suggest(name, dict.fromkeys(str(job.name) for job in jobs))
        raise BadInput.at(folder, f"no job here has the name or id '{name}'. {remedy}")
    files = []
    for home, same in grouped(found, jobs.__getitem__).items():
        own = {launch_id: log for runner in every_runner() for launch_id, log in runner.logs(home).items()}
        for launch_id in dict.fromkeys(str(job.launch_id) for job in same):
            files += [own.get(launch_id), worker_log(home, launch_id), engine_log(home, launch_id)]
    return [file for file in files if file and file.exists() and file.stat().st_size]
