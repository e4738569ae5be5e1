"""Warnings, failures and jobs that did not run. Each is said once, however many jobs it concerns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Code, Items, Line
from specdec_bench.reports.text import counted, with_and
from specdec_bench.results.files import engine_log, worker_log
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord

_NAMED = 2
_LOGS = 4
_MOST_FAILURES = 4
_MOST_WARNINGS = 3
_ROUTINE = (
    WarningKind.BUSY_CLIENT, WarningKind.BUSY_HOST, WarningKind.THROTTLING, WarningKind.CUT_OFF,
    WarningKind.NO_FINGERPRINT,
)  # fmt: skip
"""These are the first to be left to the details."""
_MEANT_IN_A_WHAT_IF = (WarningKind.WHAT_IF, WarningKind.FAKED, WarningKind.LOOPING, WarningKind.CUT_OFF)
_GRADED = (
    WarningKind.BUSY_CLIENT, WarningKind.BUSY_HOST, WarningKind.THROTTLING, WarningKind.CUT_OFF, WarningKind.LOOPING,
    WarningKind.FAILED_REQUESTS, WarningKind.PREEMPTIONS, WarningKind.WAITING, WarningKind.LATE_REQUESTS,
    WarningKind.COMPILED,
)  # fmt: skip
"""Such a warning says how bad it is (see `_badness`), so the worst stands for the others."""
_EACH_ITS_OWN = (WarningKind.RULE, WarningKind.SETTING, WarningKind.IMPORTED, WarningKind.RERUN_FAILED)


def problems(
    jobs: Sequence[JobRecord], folder: str, briefly: bool = False, cells: Mapping[str, str] | None = None
) -> Iterator[Block]:
    """`folder` stands in for jobs that do not name their own. `cells` has the cell of each job id.

    Briefly, the warnings are left out, since the first screen lists them with its notes.
    """
    by_status = defaultdict(list, grouped((job for job in jobs if job.current), lambda job: job.status))
    if not briefly and (warnings := list(warnings_in_words(jobs, briefly))):
        yield from (Line("Warnings", "doubt"), Items(warnings))
    failures = list(grouped(by_status["failed"], lambda job: str(job.error)).values())
    for group in failures[:_MOST_FAILURES] if briefly else failures:
        yield from (Line(f"Failed: {_names(group)}", "bad"), Items([str(group[0].error)]), *_logs(group, folder))
    if briefly and (others := [job for group in failures[_MOST_FAILURES:] for job in group]):
        yield Line(f"Failed for other reasons, which the details give: {_names(others)}", "bad")
    if lossy := [job for job in by_status["done"] if job.parity == "fail"]:
        yield from (Line(f"Failed parity: {_names(lossy)}", "bad"), Items(list(_faults(lossy, by_status["done"]))))
    unchecked = (job for job in by_status["done"] if job.parity_unchecked)
    for summary, group in grouped(unchecked, lambda job: job.parity_detail and job.parity_detail.summary).items():
        yield from (Line(f"Parity not checked: {_names(group)}", "bad"), Items([f"{summary}. 'run' tries again."]))
    yield from _unavailable(by_status["unavailable"], cells or {}, briefly)
    for reason, group in grouped(by_status["waived"], lambda job: str(job.error)).items():
        yield from (Line(f"Waived: {_names(group)}", "strong"), Items([reason]))
    if pending := by_status["pending"]:
        yield Line(f"Not run yet: {_names(pending)}", "strong")


def _faults(failed: Sequence[JobRecord], done: Sequence[JobRecord]) -> Iterator[str]:
    """The lightest load at which a setting fails stands for the others."""
    for (name, workload), same in grouped(failed, lambda job: (job.name, job.workload)).items():
        first = min(same, key=lambda job: job.settings.load.size)
        kin = (job for job in done if (job.name, job.workload, job.parity) == (name, workload, "pass"))
        lighter = [job.settings.load for job in kin if job.settings.load.size < first.settings.load.size]
        passes = f" It passes at {max(lighter, key=lambda load: load.size)}." if lighter else ""
        if detail := first.parity_detail:
            example = f" {detail.example}." if detail.example else ""
            yield f"{name} on {workload}, at {first.settings.load}: {detail.summary}.{passes}{example}"


def warnings_in_words(jobs: Sequence[JobRecord], briefly: bool) -> Iterator[str]:
    jobs = [job for job in jobs if job.current and job.done]
    imposed = {job.what_if or WarningKind.FAKED in dict(job.warnings) for job in jobs if job.draft_length}
    meant = _MEANT_IN_A_WHAT_IF if briefly and imposed == {True} else ()
    pairs = ((job, kind, text) for job in jobs for kind, text in job.warnings if kind not in meant)
    groups = list(grouped(pairs, lambda each: each[2] if each[1] in _EACH_ITS_OWN else each[1]).values())
    groups.sort(key=lambda found: found[0][1] in _ROUTINE)
    most = _MOST_WARNINGS if briefly and len(groups) > _MOST_WARNINGS + 1 else len(groups)
    for found in groups[:most]:
        is_graded, concerned = found[0][1] in _GRADED, list(dict.fromkeys(job for job, *_ in found))
        texts, is_everywhere = dict.fromkeys(warning for *_, warning in found), len(concerned) == len(jobs) > 1
        text, among = (max(texts, key=_badness), "The worst of") if is_graded else (found[0][2], "Similar in")
        if briefly and len(concerned) > 1:
            count = len({job.search_id or job.job_id for job in concerned})  # A search's probes are one job.
            where = "all jobs" if is_everywhere else counted(count, "job")
            yield f"{text} ({'In' if len(texts) == 1 or count == 1 else among} {where}.)"
        elif len(texts) > 1 and len(concerned) > 1:
            yield f"{text} ({among} {_jobs(concerned)}.)"
        else:
            yield from (f"{each} (In {'all jobs' if is_everywhere else _jobs(concerned)}.)" for each in texts)
    if titles := dict.fromkeys(f"'{found[0][1]}'" for found in groups[most:]):
        yield f"The details also have warnings of {with_and(titles)}."


def _badness(text: str) -> float:
    """Return the first number, or the share if it reads "4 of 8"."""
    found = re.search(r"(\d+(?:\.\d+)?)(?: of ([1-9]\d*))?", text.replace(",", ""))
    return float(found[1]) / int(found[2] or 1) if found else 0.0


def _logs(jobs: Sequence[JobRecord], folder: str) -> Iterator[Block]:
    launches = dict.fromkeys((Path(job.folder or folder), job.launch_id) for job in jobs if job.launch_id)
    logs = (log(*launch) for launch in launches for log in (engine_log, worker_log))
    written = [log for log in logs if log.exists() and log.stat().st_size]
    yield from (Code(f"Log: {log}") for log in written[:_LOGS])
    if len(written) > _LOGS:
        yield Line(f"'specdec-bench logs' shows the other {len(written) - _LOGS:,}.")


def _unavailable(jobs: Sequence[JobRecord], cells: Mapping[str, str], briefly: bool) -> Iterator[Block]:
    """Of many cells, the first screen has only each one's first obstacle, without a remedy that several share."""
    by_cell = grouped(jobs, lambda job: cells.get(job.job_id) or str(job.name))
    needs = {
        cell: list(dict.fromkeys(line for job in same for line in str(job.error).split("\n")))
        for cell, same in sorted(by_cell.items())
    }
    if briefly and len(needs) > _NAMED:
        yield Line(f"Cannot run here: {counted(len(jobs), 'job')}. The details list all that each cell needs.", "doubt")
        counts = Counter(lines[0] for lines in needs.values())
        firsts = {
            text: text if count == 1 else f"{text.partition('. ')[0].rstrip('.')}." for text, count in counts.items()
        }
        yield Items([f"{cell}: {firsts[lines[0]]}" for cell, lines in needs.items()])
        return
    for cell, lines in needs.items():
        yield from (Line(f"Cannot run here: {counted(len(by_cell[cell]), 'job')} of {cell}", "doubt"), Items(lines))


def _jobs(jobs: Sequence[JobRecord]) -> str:
    return f"the job {jobs[0].name}" if len(jobs) == 1 else _names(jobs)


def _names(jobs: Sequence[JobRecord]) -> str:
    names = list(dict.fromkeys(str(job.name) for job in jobs))
    listed = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return listed if len(jobs) == len(names) <= _NAMED else f"{counted(len(jobs), 'job')} of {listed}"
