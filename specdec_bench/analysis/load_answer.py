"""The verdict at one load, with all that its reader should know."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.explain.causes import HITS_DIFFER, cache_hits, lost_hits
from specdec_bench.analysis.notes import Note, NoteKind, cannot_win
from specdec_bench.analysis.quality import quality_of
from specdec_bench.analysis.required_runs import RequiredRuns, most_lost, required_runs
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.stats.noise import NoiseCause, deviations
from specdec_bench.analysis.study import Study
from specdec_bench.analysis.verdict import Verdict
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import has_lengths_to_tune, series_key
from specdec_bench.results.kinds import WarningKind as Kind
from specdec_bench.results.records import JobRecord

_FLATTERING = (Kind.LOOPING, Kind.LOSSY, Kind.REMEMBERS, Kind.RANDOM_PROMPTS, Kind.FAILED_REQUESTS)
_NOT_AS_ASKED = (Kind.LATE_REQUESTS, Kind.OUT_OF_PROMPTS)
_NOISE_NOTES: dict[NoiseCause, NoteKind] = {"host": "waits for host", "stretches": "unsteady", "neighbours": "crowded"}
_FAR_APART = timedelta(hours=2)
_LENGTHS_DIFFER = 0.1


@dataclass(frozen=True, eq=False)
class LoadAnswer:
    study: Study
    deployment: Deployment
    verdict: Verdict
    ruled_out: Container[str] = ()
    """`tune` left these jobs out, as unlikely to be the best."""

    @property
    def experiment(self) -> Experiment:
        return self.verdict.experiment

    @property
    def shown(self) -> Choice | None:
        """Return the winner, even if it was withdrawn, or else the rival that came nearest."""
        chosen = self.deployment.chosen[self.experiment]
        return chosen.chosen or chosen.best

    @property
    def setting(self) -> str | None:
        return self.deployment.settings.get(self.experiment)

    @cached_property
    def most_lost(self) -> float | None:
        return most_lost(self.study, self.verdict)

    @cached_property
    def required_runs(self) -> RequiredRuns | None:
        return required_runs(self.study, self.verdict)

    @property
    def verified_gain(self) -> Estimate | None:
        verification = self.deployment.verification_of(self.verdict.winner)
        check = verification.at(self.experiment) if verification and not verification.schedule else None
        return check.gain if check and check.state == "holds" else None

    @cached_property
    def doubts(self) -> list[Note]:
        """A doubt could change the decision, so it is part of the verdict."""
        return [*self.verification_doubts(), *self._doubts_of_winner(), *self._doubts_of_load()]

    @cached_property
    def cautions(self) -> list[Note]:
        verdict = self.verdict
        # The verdict itself names the choices that keep it from an answer, and those that are yet to run.
        named = verdict.lacking if verdict.reason == "lacking" else self.pending if verdict.speculates else []
        named = [verdict.today] if verdict.today and verdict.reason == "today lacking" else named
        if verdict.reason == "overloaded":
            named = [choice for choice, why in verdict.disqualified.items() if why.kind == "overloaded"]
        return [
            *self._about_winner(),
            *self._about_doubt(),
            *cannot_win({choice: why for choice, why in verdict.disqualified.items() if choice not in named}),
            *self._about_fairness(),
        ]

    @property
    def grave_notes(self) -> list[Note]:
        return [*self.doubts, *(note for note in self.cautions if note.kind == "parity warns")]

    @property
    def pending(self) -> list[Choice]:
        return [c for c in self.verdict.lacking if not (c.done or c.failed) and c.first.status == "pending"]

    def verification_doubts(self) -> Iterator[Note]:
        if not (verification := self.deployment.verification_of(self.verdict.winner)):
            return
        if verification.schedule:
            yield from [] if verification.outcome == "passed" else [Note("schedule unproven")]
            return
        if (check := verification.at(self.experiment)) and check.state != "holds":
            yield Note("verification undecided", values={"check": check}, variant=check.state)
        if elsewhere := [str(each.run.load) for each in verification.checks if each.rejects]:
            yield Note("rejected elsewhere", values={"loads": elsewhere})

    def _doubts_of_winner(self) -> Iterator[Note]:
        if not (self.verdict.speculates and (winner := self.verdict.best)):
            yield from [Note("lacking", self.verdict.lacking)] if self.verdict.chosen and self.verdict.lacking else []
            return
        if (whole := self.study.compare.speedups(winner).estimates.get("e2e")) and whole.value < 1:
            yield Note("slower end to end", [winner], {"gain": whole})
        if flattering := tuple(kind for kind in _FLATTERING if kind in winner.warning_kinds and not winner.what_if):
            yield Note("flattered", [winner], {"warnings": flattering}, flattering)
        if (soak := self.study.soak(winner)) and soak.has_decayed:
            yield Note("decays", [winner], {"decay": soak.acceptance, "gain": soak.last_gain})
        if hits := lost_hits(winner):
            yield Note("lost cache hits", [winner], {"own": hits[0], "off": hits[1]})
        if others := [c for c in self.verdict.rivals if c is not winner and c.is_at_ceiling]:
            yield Note("other ceilings", others)
        if lacking := [choice for choice in self.verdict.lacking if choice not in self.pending]:
            yield Note("lacking", lacking)
        if self.pending:
            yield Note("pending", self.pending)

    def _doubts_of_load(self) -> Iterator[Note]:
        verdict, rivals = self.verdict, self.verdict.rivals
        kinds = {kind for choice in (*rivals, self.experiment.off) if choice for kind in choice.warning_kinds}
        if unlike := tuple(kind for kind in _NOT_AS_ASKED if kind in kinds):
            yield Note("load not as asked", values={"warnings": unlike}, variant=unlike)
        jobs = (job for choice in self.experiment.choices for job in choice.done)
        if verdict.goal.limits and (few := [job.requests for job in jobs if job.acceptance_from and job.requests]):
            yield Note("stopped early", values={"requests": min(few)})
        if rivals and all(choice.is_overloaded for choice in rivals):
            yield Note("nothing keeps up")
        gaps = [abs(a.finished_at - b.finished_at) for a, b in self._pairs if a.finished_at and b.finished_at]
        if (gap := max(gaps, default=timedelta())) > _FAR_APART:
            yield Note("far from baseline", values={"hours": gap / timedelta(hours=1)})
        left_out = grouped(self.study.left_out_of(self.experiment), lambda job: job.done)
        if True in left_out:
            yield Note("left out", values={"jobs": left_out[True]})
        if verdict.unexplored:
            yield Note("unexplored", values={"jobs": verdict.unexplored})
        elif verdict.winner and not verdict.speculates:
            untried = [job for job in left_out.get(False, []) if job.job_id not in self.ruled_out]
            yield from [Note("never ran", values={"jobs": untried})] if untried else []

    @property
    def _pairs(self) -> list[tuple[JobRecord, JobRecord]]:
        return [pair for choice in self.verdict.rivals for pair in choice.baselines.items()]

    def _about_winner(self) -> Iterator[Note]:
        verdict, gains = self.verdict, self.verdict.rivals
        if not (verdict.speculates and (winner := verdict.best)):
            return
        if winner.what_if:
            yield Note("imposed")
        if winner.parity == "warn":
            yield Note("parity warns", [winner], {"summary": f"{quality_of(winner).summary}."})
        if verdict.ties and verdict.outcome == "use":
            yield Note("ties", verdict.ties, {"lost": self.most_lost})
        ahead = (choice for choice in verdict.ties if choice in gains and gains[choice].value > gains[winner].value)
        if luckier := [choice for choice in ahead if len(choice.baselines) < len(winner.baselines)]:
            yield Note("fewer launches", luckier)
        if verdict.edge and not self._is_known_beyond(winner):
            yield Note(verdict.edge, [winner])
        pairs = ((job.provenance, baseline.provenance) for job, baseline in winner.baselines.items())
        changes = (text for own, off in pairs if own and off for text in own.adjustments if text not in off.adjustments)
        yield from (Note("adjusted", [winner], {"change": text}, text) for text in dict.fromkeys(changes))

    def _is_known_beyond(self, winner: Choice) -> bool:
        """A length past the edge is stored, or `tune` has ruled it out or is yet to reach it."""
        own = series_key(winner.settings)
        kin = (job for job in self.study.left_out_of(self.experiment) if series_key(job.settings) == own)
        known = (job for job in kin if job.done or job.unexplored or job.job_id in self.ruled_out)
        sides = {"longest" if job.draft_length > winner.draft_length else "shortest" for job in known}
        return bool(sides) if self.verdict.edge == "only" else self.verdict.edge in sides

    @property
    def _can_tune(self) -> bool:
        planned = (job for job in self.study.left_out_of(self.experiment) if not job.done)
        jobs = [job for job in (*self.experiment.jobs, *planned) if job.draft_length and (job.current or not job.done)]
        cells = grouped(jobs, lambda job: self.study.cells.get(job.job_id))  # `tune` takes one cell.
        return any(has_lengths_to_tune(job.settings for job in same) for same in cells.values())

    def _about_doubt(self) -> Iterator[Note]:
        verdict = self.verdict
        if verdict.ties and verdict.chosen and verdict.outcome != "use":
            yield Note("ties" if verdict.is_change else "ties with today", verdict.ties, {"lost": self.most_lost})
        if verdict.reason == "too wide":
            yield Note("ties with off", verdict.ties, {"lost": self.most_lost})
        # More launches do not narrow a search that was cut short. The capacity's own note has the remedy.
        has_probes = not any(c and c.ran_out_of_probes for c in (*verdict.ties, verdict.best, self.experiment.off))
        if has_probes and verdict.reason in ("too wide", "change unproven") and verdict.ties:
            need, can_tune = self.required_runs, self._can_tune
            amount = need and (need.is_many, bool(need.prompts) and not need.is_many, need.assumed)
            yield Note("required runs", values={"need": need, "can_tune": can_tune}, variant=(amount, can_tune))
            if not verdict.chosen and any(decide.is_above(verdict.rivals[choice]) for choice in verdict.ties):
                yield Note("chance", values={"count": len(verdict.rivals)})
        if has_probes and verdict.best and (verdict.reason == "too wide" or verdict.ties):
            yield from self._why_wide(verdict.best)
        if verdict.unexplored:
            yield Note("search goes on")

    def _why_wide(self, best: Choice) -> Iterator[Note]:
        """Name the largest cause of launch noise, unless repeats have shown that it does no harm."""
        jobs = [job for side in (best.paired, best.control) for job in side.at_capacity or side.done]
        size, cause, job = max(((d, c, j) for j in jobs for c, d in deviations(j).items()), key=lambda each: each[0])
        launches = self.study.compare.noise.of(best.paired, self.verdict.goal.metric)
        if cause in _NOISE_NOTES and size * math.sqrt(min(launches.variance / launches.expected, 1)) >= decide.NOISY:
            seen = {"deviation": job.stretch_deviation if cause == "stretches" else size, "busy": job.gpu_utilization}
            yield Note(_NOISE_NOTES[cause], values=seen)

    def _about_fairness(self) -> Iterator[Note]:
        found = {choice: self.study.compare.speedups(choice) for choice in self.verdict.rivals}
        if any(each.keeps_up for each in found.values()) and self.verdict.reason != "offered load":
            yield Note("offered load")
        for choice, each in found.items():
            if each.length_ratio and abs(math.log(each.length_ratio)) > _LENGTHS_DIFFER:
                yield Note("reply lengths", [choice], {"ratio": each.length_ratio})
            if (hits := cache_hits(choice)) and abs(hits[0] - hits[1]) > HITS_DIFFER:
                yield Note("cache hits", [choice], {"own": hits[0], "off": hits[1], "gain": each.estimates.get("ttft")})
        if drift := self.study.drift(self.experiment):
            yield Note("drift", values={"ratio": drift})
        if hosts := next(((a.host, b.host) for a, b in self._pairs if a.host and b.host and a.host != b.host), None):
            yield Note("hosts", values={"own": hosts[0], "off": hosts[1]})
        is_lock_step = self.experiment.anchor.fingerprint.get("load_shape") == "lock-step"
        if is_lock_step and (self.experiment.load.concurrency or 0) > 1:
            yield Note("lock-step")
