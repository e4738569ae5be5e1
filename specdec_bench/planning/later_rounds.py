"""Add the jobs of later rounds to a plan. Each is a planned job as another repeat, perhaps on further prompts."""

import dataclasses
from collections.abc import Collection, Iterable

from specdec_bench.digests import digest
from specdec_bench.grouping import grouped
from specdec_bench.planning import identity
from specdec_bench.planning.demands import largest_prompt
from specdec_bench.planning.loads import prompts_asked
from specdec_bench.planning.model import Job, Launch, Plan
from specdec_bench.planning.prompts import prompts_hash
from specdec_bench.results.state import RoundJob
from specdec_bench.workloads.conversation import Conversation

Conversations = tuple[Conversation, ...]


class RoundPlanner:
    def __init__(self, plan: Plan) -> None:
        self.written = plan
        """This is the plan as the cells have it."""
        self._jobs = {job.job_id: job for jobs in plan.cells.values() for job in jobs}
        self._launches = {job.job_id: launch for launch in plan.launches for job in launch.jobs}
        self._drawn: dict[tuple[str, int, int], tuple[str, Conversations]] = {}
        self._pairs: dict[RoundJob, tuple[Job, Job] | None] = {}

    def pair(self, entry: RoundJob) -> tuple[Job, Job] | None:
        """Return the job and its baseline, or None if the cells no longer plan it or its prompts are gone."""
        if entry not in self._pairs:
            first = self._jobs.get(entry.first_id)
            baseline = self._jobs.get(first.baseline_id or "") if first else None
            self._pairs[entry] = None
            if first and baseline and (not entry.skip or self.further(baseline.job_id, entry.skip, entry.requests)[1]):
                again = self._again(baseline, baseline, entry)
                own = self._again(first, baseline, entry).model_copy(update={"baseline_id": again.job_id})
                self._pairs[entry] = self._jobs.get(own.job_id, own), self._jobs.get(again.job_id, again)
        return self._pairs[entry]

    def prompts_used(self, baseline_id: str) -> tuple[int, int] | None:
        """Return how many prompts the first round skips and draws, or None if it takes all."""
        job = self._jobs[baseline_id]
        count = prompts_asked(job.workload, job.load)
        return (job.workload.skip, count) if count and not (job.load.searched or job.load.speed) else None

    def further(self, baseline_id: str, skip: int, requests: int) -> tuple[str, Conversations]:
        """Return the hash and the prompts. None is larger than the first round's, for which the engine was sized."""
        if (key := (baseline_id, skip, requests)) not in self._drawn:
            job, origin = self._jobs[baseline_id], self.written.origins[baseline_id]
            workload = job.workload.model_copy(update={"skip": skip, "requests": requests})
            most = largest_prompt(origin.library.further(origin.point, origin.index, job.workload, job.load))
            drawn = origin.library.further(origin.point, origin.index, workload, job.load)
            fitting = tuple(each for each in drawn if max(map(int.__sub__, largest_prompt([each]), most)) <= 0)
            self._drawn[key] = prompts_hash(fitting), fitting
        return self._drawn[key]

    def plan(self, entries: Iterable[RoundJob], stored: Collection[str] | None = None) -> Plan:
        """Given the ids that are `stored`, each later repeat stands in for a planned one that never ran."""
        pairs = {entry: pair for entry in entries if (pair := self.pair(entry))}
        if not pairs:
            return self.written
        firsts = {entry: (entry.first_id, str(self._jobs[entry.first_id].baseline_id)) for entry in pairs}
        later = [each for entry, pair in pairs.items() for each in zip(pair, firsts[entry], strict=True)]
        added = {job.job_id: (job, first) for job, first in later if job.job_id not in self._jobs}
        dropped = self._replaced(pairs, added.keys(), stored) if stored is not None else set()

        def extended(jobs: Iterable[Job]) -> list[Job]:
            ids = {job.job_id for job in jobs}
            return [job for job in jobs if job.job_id not in dropped] + [
                j for j, first in added.values() if first in ids
            ]

        plan, waivers = self.written, self.written.waivers
        return dataclasses.replace(
            plan,
            jobs=extended(plan.jobs),
            launches=self._with_launches([each for each in added.values() if each[1] in self._launches], dropped),
            cells={path: extended(jobs) for path, jobs in plan.cells.items()},
            obstacles=plan.obstacles | {key: plan.obstacles[f] for key, (_, f) in added.items() if f in plan.obstacles},
            waivers=waivers | {key: waivers[first] for key, (_, first) in added.items() if first in waivers},
        )

    def _replaced(
        self, pairs: dict[RoundJob, tuple[Job, Job]], added: Collection[str], stored: Collection[str]
    ) -> set[str]:
        asked, dropped = {job.job_id for job, _ in pairs.values()}, set()
        for first_id, entries in grouped(
            (e for e, (job, _) in pairs.items() if job.job_id in added), lambda e: e.first_id
        ).items():
            repeats = (
                self.pair(RoundJob(first_id, r))
                for r in range(self.written.origins[first_id].point.cell.planned_repeats)
            )
            missing = [
                pair[0].job_id for pair in repeats if pair and not (pair[0].job_id in stored or pair[0].job_id in asked)
            ]
            dropped.update(missing[: len(entries)])
        return dropped

    def _again(self, first: Job, baseline: Job, entry: RoundJob) -> Job:
        job = first
        if entry.skip:
            own = {"workload": first.workload.model_copy(update={"skip": entry.skip, "requests": entry.requests})}
            hashes = {"prompts_hash": self.further(baseline.job_id, entry.skip, entry.requests)[0]}
            origin = {"first_prompts_hash": first.prompts_hash, "continues_auto": first.is_auto}
            job = first.model_copy(update=own | hashes | origin)
        setup, traffic = identity.setup_hash(job.settings), identity.traffic_hash(job.settings)
        # An engine of another size has a launch of its own in every round.
        engine = setup if first.launch_id == identity.launch_id(setup, 0) else digest([first.launch_id])
        ids = {
            "job_id": identity.job_id(setup, traffic, entry.repeat),
            "launch_id": identity.launch_id(engine, entry.repeat),
        }
        return job.model_copy(update={**ids, "repeat": entry.repeat})

    def _with_launches(self, added: list[tuple[Job, str]], dropped: set[str]) -> list[Launch]:
        launches = {launch.launch_id: launch for launch in self.written.launches}
        further = dict(self._drawn.values())
        for launch_id, same in grouped(added, lambda each: each[0].launch_id).items():
            jobs, model = [job for job, _ in same], self._launches[same[0][1]]
            planned = launches.get(launch_id, model.only([]))
            own = {
                "launch_id": launch_id,
                "repeat": jobs[0].repeat,
                "prompts": model.prompts | planned.prompts | further,
            }
            launches[launch_id] = planned.model_copy(update=own).only([*planned.jobs, *jobs])
        kept = (launch.only([job for job in launch.jobs if job.job_id not in dropped]) for launch in launches.values())
        return [launch for launch in kept if launch.jobs]
