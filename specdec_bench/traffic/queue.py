"""The conversations that a job sends, in order, and when they arrive. A job of a given duration goes round them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from specdec_bench.digests import seed_from
from specdec_bench.planning.model import Job
from specdec_bench.workloads.arrivals import busiest, poisson_times_s, recorded_times_s
from specdec_bench.workloads.conversation import Conversation


@dataclass(frozen=True)
class Queue:
    job: Job
    conversations: Sequence[Conversation]
    may_reuse: bool = True
    """Random prompts are new in every lap, so they never run out."""

    def __getitem__(self, place: int) -> Conversation:
        lap, index = divmod(place + self._stretch.start, len(self.conversations))
        found = self.conversations[index]
        return replace(found, lap=found.lap + lap * self._laps_within) if lap else found

    @property
    def different(self) -> Sequence[Conversation]:
        """Only these are sent, where a search's probe takes a part of what the search has."""
        return self.conversations[self._stretch.start : self._stretch.stop or None]

    @cached_property
    def _stretch(self) -> range:
        """A log usually begins in a quiet hour, and its peak is what an engine must carry."""
        load = self.job.load
        return busiest(self.conversations, load.speed * load.duration_s) if load.speed and load.duration_s else range(0)

    @cached_property
    def _laps_within(self) -> int:
        """A filled trace has some prompts several times already."""
        return 1 + max(each.lap for each in self.conversations)

    @cached_property
    def fresh(self) -> int:
        """This many come before the first that was sent already."""
        return next((place for place, each in enumerate(self.conversations) if each.lap), len(self.conversations))

    @cached_property
    def size(self) -> float:
        """It is infinite where only the clock ends the job."""
        return self.fresh if self.may_run_out else self._wanted

    @property
    def may_run_out(self) -> bool:
        return self._wanted > self.fresh and not (self.may_reuse or self.conversations[0].random_tokens)

    @property
    def turns(self) -> float:
        return self.size * sum(len(each.turns) for each in self.conversations) / len(self.conversations)

    @property
    def _wanted(self) -> float:
        load = self.job.load
        if not load.duration_s:
            return len(self.conversations)
        if load.speed:
            return max(1, len(self._stretch))
        return max(1, round(load.request_rate * load.duration_s)) if load.request_rate else math.inf

    def arrival_times_s(self) -> list[float]:
        """Within a duration, the Poisson process is held to its mean count, so that luck does not change the rate."""
        job, rate = self.job, self.job.load.request_rate
        assert rate
        if job.load.speed:
            return recorded_times_s(self.conversations[self._stretch.start :], job.load.speed, int(self.size))
        if not job.load.duration_s:
            return poisson_times_s(rate, len(self.conversations), seed_from(job.seed, job.repeat))
        *times_s, end_s = poisson_times_s(rate, int(self._wanted) + 1, seed_from(job.seed, job.repeat, rate))
        return [time_s / end_s * job.load.duration_s for time_s in times_s[: int(self.size)]]
