"""The answers of a report, with the names that it gives to things."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Experiment
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.watching import WatchedServer
from specdec_bench.reports.labels import Labels, has_run_at_all


@dataclass(frozen=True)
class Report:
    folders: Sequence[str]
    answers: Answers
    labels: Labels
    watched: Sequence[WatchedServer] = ()

    @property
    def study(self) -> Study:
        return self.answers.study

    def for_readers(self) -> "Report":
        """Tables for programs keep the whole labels."""
        return replace(self, labels=Labels(self.study, short=True))

    @cached_property
    def row_names(self) -> dict[Experiment, str]:
        """Name each load's workload and settings, in no more words than tell it from the others."""
        judged = self.labels.briefly([each.sweep for each in self.answers.deployments if has_run_at_all(each.sweep)])
        whole = {sweep: self.labels[sweep] for sweep in (*self.study.sweeps, *self.study.brackets.values())}
        names = whole | self.labels.briefly([*filter(has_run_at_all, self.study.sweeps)]) | judged
        return {experiment: name for sweep, name in names.items() for experiment in sweep.experiments}
