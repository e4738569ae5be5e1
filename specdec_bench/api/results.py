"""Open stored results."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.explain import acceptance
from specdec_bench.analysis.explain.causes import find_explanations
from specdec_bench.analysis.explain.contexts import find_context_sweeps
from specdec_bench.analysis.explain.steps import STEP_COLUMNS, Breakdowns
from specdec_bench.analysis.stats.metrics import REQUEST_COLUMNS
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verify import stored_trials
from specdec_bench.analysis.watching import WatchedServer, watched_servers
from specdec_bench.api.arguments import checked_goal
from specdec_bench.api.pasting import setting_to_paste
from specdec_bench.errors import BadInput, suggest
from specdec_bench.grouping import grouped
from specdec_bench.reports import frames, lasting_frames
from specdec_bench.reports.acceptance_profile import profile_of
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.render.html.blocks import for_a_notebook
from specdec_bench.reports.report import Report
from specdec_bench.reports.sections.quality import quality_table
from specdec_bench.reports.sections.summary import summary
from specdec_bench.results import storage
from specdec_bench.results.profiles import measured_acceptances, only_one
from specdec_bench.results.records import JobRecord
from specdec_bench.results.schema import REQUESTS
from specdec_bench.results.state import VERIFICATION, cells_of_jobs, read_trials, read_tunings
from specdec_bench.results.tables import jobs_table, read_folder
from specdec_bench.results.watch_files import stored_readings

Folders = str | Path | Iterable[str | Path]
_REQUESTS_FOR_A_CAUSE = 300


class Results:
    """Results hold the jobs and requests of one or more folders, as they were when they were opened."""

    names: list[str]
    """The names are the folders or URLs as they were given."""
    folders: list[Path]
    """A URL's results are copied to a temporary folder."""
    folder: Path
    records: list[JobRecord]
    jobs: pd.DataFrame
    """The table has a row for each job. A matrix axis is a column too, unless a column has its name already.

    With several folders, `folder` says where each is from.
    """

    def __init__(self, folder: Folders, *more: str | Path, all: bool = False) -> None:
        named = [folder, *more] if isinstance(folder, str | os.PathLike) else [*folder, *more]
        if not named:
            raise BadInput.at("load", "no folder was named. Name one that 'run' wrote to, such as results/local.")
        distinct = {name if storage.is_url(name) else os.path.realpath(name): name for name in named}.values()
        self.names = [storage.shown(str(name)) for name in distinct]
        self.folders = [self._fetched(str(name)) if storage.is_url(name) else Path(name) for name in distinct]
        self.folder = self.folders[0]
        self._studies: dict[object, Study] = {}
        self._snapshots = [read_folder(each, everything=all) for each in self.folders]
        self._trials = [
            (f"{name.rstrip('/')}/{VERIFICATION}", trials, read_folder(each / VERIFICATION, retiring=False))
            for name, each in zip(self.names, self.folders, strict=True)
            if (trials := read_trials(each / VERIFICATION))
        ]
        for name, snapshot in zip(self.names, self._snapshots, strict=True):
            for job in snapshot.jobs if len(self.names) > 1 else []:
                job.folder = name
        found = [job for snapshot in self._snapshots for job in snapshot.jobs]
        # A job that was copied into another folder is still one measurement, and must not pass for a repeat.
        copies = grouped(
            found,
            lambda job: (job.job_id.partition(".")[0], job.attempt, job.status, job.duration_s, repr(job.provenance)),
        )
        self.records, self._has_copies = [same[0] for same in copies.values()], len(copies) < len(found)
        self._jobs: pd.DataFrame = jobs_table(self.records).to_pandas()
        for column in [name for name, wanted in (("folder", len(self.names) > 1), ("current", all)) if wanted]:
            self._jobs[column] = [getattr(job, column) for job in self.records]
        axes = pd.DataFrame([job.matrix or {} for job in self.records])
        self.jobs = self._jobs.join(axes.drop(columns=self._jobs.columns, errors="ignore"))

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The table has a row for each turn that was sent, and is read on first use."""
        return self._requests(REQUESTS.names)

    def speedups(self, *, pooled: bool = False) -> pd.DataFrame:
        """Return speed-ups against the baseline, with 95% intervals, for each finished speculative job.

        The repeats of a job share their pooled figures. With `pooled`, they are one row.
        """
        return (frames.by_choice if pooled else frames.by_job)(self.study, self._labels)

    def speedups_by_category(self) -> pd.DataFrame:
        return frames.by_category(self.study, self._labels)

    def recommend(self, objective: str | None = None, limits: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Say what to deploy, in one row for each baseline. `outcome` is use, keep, off, undecided or no answer.

        `objective` is per_user, throughput, energy or capacity. `limits` caps latencies, as in {"ttft_ms_p99": 500}.
        Each defaults to what each cell was last run with, or else to the speed per user and no limits.
        """
        report = self.report(objective, limits)
        return frames.recommendations(report.answers, report.labels)

    def capacity(self, limits: Mapping[str, float] | None = None, gpu_price: float | None = None) -> pd.DataFrame:
        """Return the highest load that keeps the limits, in one row for each choice, "off" included.

        It comes from a search, or as a bracket from a list of loads. `limits` count beside those of the cell.
        `gpu_price` is that of a GPU-hour.
        """
        report = self.report("capacity", limits, gpu_price)
        return frames.capacity_table(report.answers.capacities, report.labels)

    def ranking(
        self, objective: str | None = None, limits: Mapping[str, float] | None = None, gpu_price: float | None = None
    ) -> pd.DataFrame:
        """Rank each engine setting and drafter at its best choice, for each workload and load. The best comes first."""
        report = self.report(objective, limits, gpu_price)
        return frames.ranking_table(report.answers.rankings, report.labels)

    def verification(self, objective: str | None = None, limits: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Return a row for each verified setting and load. `outcome` is passed, rejected or undecided."""
        report = self.report(objective, limits)
        return frames.verifications(report.answers, report.labels)

    def quality(self) -> pd.DataFrame:
        """Say what was checked of each speculative choice's replies at each load, and how its accuracy changed."""
        return quality_table(self.study, self._labels)

    def acceptance_by_category(self) -> pd.DataFrame:
        return acceptance.by_category(self._jobs, self.timings)

    def acceptance_by_position(self) -> pd.DataFrame:
        return acceptance.by_position(self._jobs)

    def explain(self) -> pd.DataFrame:
        """Split each speed-up per user into `tokens_per_step` and `step_cost`, and name the causes that show."""
        return frames.explanation_table(find_explanations(self.study, self._sampled_steps).values(), self._labels)

    def acceptance_by_context(self) -> pd.DataFrame:
        """Return tokens per step for each choice, in bins of the tokens that came before the step."""
        return frames.bins_table(self.study, self._labels, self._steps, "context")

    def acceptance_by_reply_position(self) -> pd.DataFrame:
        return frames.bins_table(self.study, self._labels, self._steps, "reply position")

    def acceptance_by_part(self) -> pd.DataFrame:
        """Return tokens per step in reasoning, and in the answer."""
        return frames.bins_table(self.study, self._labels, self._steps, "part")

    def acceptance_ranking(self) -> pd.DataFrame:
        """Rank the drafters of each workload, load and draft length by tokens per step. It needs no baseline."""
        return lasting_frames.acceptance_ranking(self.study, self._labels)

    def acceptance_profile(self, drafter: str | None = None) -> dict[str, Any]:
        """Return one drafter's acceptance, for `assume_acceptance`. `drafter` is its label, or a part of its name."""
        every = measured_acceptances(self.records, [server.log for server in self._watched])
        found = [each for each in every if each.name == drafter] or [each for each in every if drafter in each.labels]
        found = found or [each for each in every if f" {drafter} " in f" {each.name} "]
        found = found or [each for each in every if (drafter or "") in each.name]
        if every and not found:
            remedy = suggest(str(drafter), (each.name for each in every))
            raise BadInput.at(f"--drafter {drafter}", f"no drafter has this label, or this in its name. {remedy}")
        one = only_one(found, self.records, ", ".join(self.names), "Give --drafter its label or part of its name.")
        return profile_of(one, self.study, self._steps)

    def over_time(self) -> pd.DataFrame:
        """Return a row for each stretch of each job that ran for a duration, and of each watched server."""
        return lasting_frames.over_time(self.study, self._labels, self._watched)

    def over_context(self) -> pd.DataFrame:
        """Return each choice's speed-up at each of its `prompt_tokens`, with where its gain ends, and why."""
        sweeps = find_context_sweeps(find_explanations(self.study, self._sampled_steps).values())
        return lasting_frames.over_context(sweeps, self._labels)

    @cached_property
    def _watched(self) -> list[WatchedServer]:
        return [each for folder in self.folders for each in watched_servers(partial(stored_readings, folder)).values()]

    def _repr_html_(self) -> str:
        return for_a_notebook(summary(self.report().for_readers()))

    @cached_property
    def _steps(self) -> Breakdowns:
        return Breakdowns(self._requests_of)

    @cached_property
    def _sampled_steps(self) -> Breakdowns:
        return Breakdowns(self._requests_of, _REQUESTS_FOR_A_CAUSE)

    def _requests_of(self, job: JobRecord) -> Iterator[pa.Table]:
        return self._snapshots[self.names.index(job.folder) if job.folder else 0].requests_of(job, STEP_COLUMNS)

    def report(
        self, objective: str | None = None, limits: Mapping[str, float] | None = None, gpu_price: float | None = None
    ) -> Report:
        given = checked_goal(objective, limits, gpu_price)
        study, finished = self._study(given.limits), {job.job_id for job in self.records if job.done}
        tunings = [tuning for folder in self.folders for tuning in read_tunings(folder, finished)]
        trials = [
            stored_trials(name, found, each.jobs, each.request_table(REQUEST_COLUMNS).to_pandas(), given.limits, study)
            for name, found, each in self._trials
        ]
        answers = Answers(study, given, gpu_price, self._sampled_steps, setting_to_paste, tunings, trials)
        return Report(self.names, answers, Labels(study), self._watched)

    @property
    def study(self) -> Study:
        return self._study({})

    def _study(self, limits: Mapping[str, float] | None) -> Study:
        """Further limits change the capacities, and so need a study of their own."""
        has_stored = any(job.goal.limits for job in self.records)
        if (key := None if limits is None and has_stored else tuple((limits or {}).items())) not in self._studies:
            shown = {job.job_id for job in self.records}
            left_out = [job for snapshot in self._snapshots for job in snapshot.left_out if job.job_id not in shown]
            cells = {job_id: cell for folder in self.folders for job_id, cell in cells_of_jobs(folder).items()}
            self._studies[key] = Study(self.records, self.timings, left_out, limits, cells=cells)
        return self._studies[key]

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.study)

    @cached_property
    def timings(self) -> pd.DataFrame:
        """The timings are `requests` without their texts, tokens and chunks."""
        return self._requests(REQUEST_COLUMNS)

    def _requests(self, columns: list[str]) -> pd.DataFrame:
        found = [snapshot.request_table(columns) for snapshot in self._snapshots]
        if len(found) > 1:
            named = zip(self.names, found, strict=True)
            found = [each.append_column("folder", pa.repeat(name, len(each))) for name, each in named]
        frame: pd.DataFrame = pa.concat_tables(found).to_pandas()
        if self._has_copies and len(self.folders) > 1:
            return frame.merge(self._jobs[["folder", "job_id", "attempt"]].drop_duplicates())
        return frame

    def _fetched(self, url: str) -> Path:
        copy = tempfile.mkdtemp(prefix="specdec-bench-")
        weakref.finalize(self, shutil.rmtree, copy, ignore_errors=True)
        storage.download(url, Path(copy), storage.is_needed_to_read)
        return Path(copy)


def load(folder: Folders, *more: str | Path, all: bool = False) -> Results:
    """Open folders or URLs. `all` adds replaced jobs and those that no cell plans any more, with `current` false."""
    return Results(folder, *more, all=all)
