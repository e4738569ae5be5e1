"""All that a report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from specdec_bench.analysis.answers import Answers, judged_sweeps
from specdec_bench.analysis.carried import CapacityAnswer, find_capacities
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.explanations import Explanation, find_explanations
from specdec_bench.analysis.goals import Goal
from specdec_bench.analysis.ranking import Ranking, find_rankings
from specdec_bench.analysis.recommendation import Recommendation
from specdec_bench.analysis.steps import Breakdowns
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verified import StoredTrials
from specdec_bench.reports.labels import Labels
from specdec_bench.results.tunings import Tuning


@dataclass(frozen=True)
class Report:
    folders: Sequence[str]
    study: Study
    labels: Labels
    goal: Goal
    answers: Sequence[Answers]
    timings: pd.DataFrame
    breakdowns: Breakdowns
    tunings: Sequence[Tuning] = ()
    trials: Sequence[StoredTrials] = ()

    def for_readers(self) -> "Report":
        """Tables for programs keep the whole labels."""
        return replace(self, labels=Labels(self.study, short=True))

    @cached_property
    def measured(self) -> list[Experiment]:
        return [each for each in self.study.experiments if any(job.done or job.probes for job in each.jobs)]

    @cached_property
    def loads(self) -> dict[Experiment, tuple[Answers, Recommendation]]:
        """Return each load that has a baseline and a result, or that failed where another load has one."""
        return {
            experiment: (answers, answer)
            for answers in self.answers
            for experiment, answer in answers.by_load.items()
            if any(job.done or job.status == "failed" for job in experiment.jobs)
            and any(job.done for each in answers.by_load for job in each.jobs)
        }

    @cached_property
    def capacities(self) -> list[CapacityAnswer]:
        return find_capacities(self.study, self.goal)

    @cached_property
    def rankings(self) -> list[Ranking]:
        experiments = [each for sweep in judged_sweeps(self.study, self.goal) for each in sweep.experiments]
        return find_rankings(self.study, experiments, self.goal)

    @cached_property
    def contested(self) -> list[Ranking]:
        return [each for each in self.rankings if len(each.entries) > 1]

    @cached_property
    def explanations(self) -> dict[Choice, Explanation]:
        return find_explanations(self.study, self.breakdowns)

    @cached_property
    def row_names(self) -> dict[Experiment, str]:
        """Name each load's workload and settings, in no more words than tell it from the others."""
        sweeps = [each.sweep for each in self.answers] + self.study.sweeps
        names = self.labels.briefly([each.sweep for each in self.answers])
        names = self.labels.briefly(self.study.sweeps) | names
        return {experiment: names[sweep] for sweep in sweeps for experiment in sweep.experiments}
