"""Serve one launch: start its engine, measure each job, and store it as soon as it ends."""

import asyncio
import math
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Literal

import msgspec

from specdec_bench.engines.control import CallFailed
from specdec_bench.engines.protocol import Caveat, EngineFailure, NeverReady, WrongExperiment
from specdec_bench.engines.registry import get_engine
from specdec_bench.engines.versions import is_placeholder
from specdec_bench.machine.containers import Container
from specdec_bench.machine.gpus import architecture_of
from specdec_bench.machine.placement import allocation_of, own_gpus
from specdec_bench.machine.telemetry import GpuWatch
from specdec_bench.measure import reference
from specdec_bench.measure.early_stop import FullJob, stored_full_jobs
from specdec_bench.measure.figures import request_records
from specdec_bench.measure.job import Measurement
from specdec_bench.measure.marking import NoMarker, load_marker
from specdec_bench.measure.parity_check import ParityCheck
from specdec_bench.measure.privacy import withhold_text
from specdec_bench.measure.probes import Probes, probe_outcome
from specdec_bench.measure.progress import OnProgress, Progress
from specdec_bench.measure.provenance import Fingerprinter, device_name, provenance
from specdec_bench.measure.remedies import remedy_for
from specdec_bench.measure.starting import attach, start, start_warnings
from specdec_bench.measure.stopwatch import Stopwatch
from specdec_bench.measure.stretches import waits_for_host
from specdec_bench.measure.turns import GpuShare
from specdec_bench.measure.warnings import compilation_warnings
from specdec_bench.planning.model import Job, Launch
from specdec_bench.results.files import engine_log
from specdec_bench.results.kinds import FailureKind, JobWarning, WarningKind
from specdec_bench.results.parts import PartWriter
from specdec_bench.results.records import COLUMNS, JobRecord
from specdec_bench.results.settings import LOAD_SHAPE, Fingerprint, Provenance
from specdec_bench.rules.applying import AppliedRules
from specdec_bench.rules.conditions import Machine
from specdec_bench.secrets import MissingSecret, known_secrets, scrub
from specdec_bench.traffic.dialogue import Dialogue
from specdec_bench.traffic.reply import Reply
from specdec_bench.traffic.server import Server
from specdec_bench.workloads.conversation import Conversation

_PROGRESS_EVERY_S = 1.0
_SECOND_TRY_S = (2, 120)
"""The stretches of a shorter job say little, and a longer one costs as much as a new launch."""
_FRUITLESS_STARTS = 3


class _EngineLost(EngineFailure):
    """An engine that was ready has died or stopped answering, which a new start may cure."""


class LaunchWork:
    def __init__(self, launch: Launch, folder: Path, on_progress: OnProgress) -> None:
        self._launch, self._folder = launch, folder
        self._log = engine_log(folder, launch.launch_id)
        self._log_start = self._log_size()
        self._parts = PartWriter(folder)
        self._on_progress = on_progress
        self._waiting = {job.job_id: job for job in launch.jobs}
        self._reported_s = 0.0
        self._stopwatch = Stopwatch()
        self._fingerprint: Fingerprint = {}
        self._fruitless_starts = 0
        self._searches: dict[str, Probes] = {}
        self._share: GpuShare | None = None
        self._after_start: Callable[[], object] | None = None
        self._full_jobs = stored_full_jobs(launch, folder)

    @property
    def is_finished(self) -> bool:
        return not self._waiting

    async def serve_beside_others(self, share: GpuShare) -> None:
        """Most failures may be due to the others, so the jobs that are left then wait for `serve`."""
        self._share, launch_id = share, self._launch.launch_id
        self._stopwatch.enter("preparing", 1 / share.turns.size)
        self._load_tokenizers_and_markers()
        beside = f"one of {share.turns.size} side by side" if share.turns.size > 1 else ""
        self._on_progress(Progress(launch_id, "starting", detail=beside))
        try:
            await self._start_and_measure()
        except (WrongExperiment, NeverReady, MissingSecret) as failure:
            self.fail_rest(failure.kind if isinstance(failure, EngineFailure) else "harness", str(failure))
        except EngineFailure as failure:
            if self._waiting:
                cause = scrub(str(failure), known_secrets(os.environ)).partition("\n")[0]
                self._on_progress(
                    Progress(launch_id, "waiting", detail=f"for the GPU alone. With a part of it, {cause}")
                )
        await share.turns.all_started(launch_id)
        await share.turns.leave(launch_id)
        self._stopwatch.enter("preparing", 0)
        self._share = None

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        if not self._share:
            if self._after_start:
                await asyncio.to_thread(self._after_start)
            yield
            return
        turns, launch_id = self._share.turns, self._launch.launch_id
        await turns.all_started(launch_id)
        self._stopwatch.enter("preparing", 0)
        if not turns.is_next(launch_id):
            self._on_progress(Progress(launch_id, "waiting", detail="for its turn on the GPU"))
        async with turns.turn(launch_id):
            self._stopwatch.enter("preparing")
            try:
                yield
            finally:
                self._stopwatch.enter("preparing", 0)

    async def serve(self, after_start: Callable[[], object] | None) -> None:
        """Every job ends up stored as done or failed, unless this is cancelled."""
        self._after_start = after_start
        self._stopwatch.enter("preparing")
        try:
            self._load_tokenizers_and_markers()
            while self._waiting:
                self._on_progress(Progress(self._launch.launch_id, "starting"))
                self._log_start = self._log_size()
                self._fruitless_starts += 1
                try:
                    await self._start_and_measure()
                    return
                except _EngineLost:
                    if self._launch.setup.engine.url or self._fruitless_starts >= _FRUITLESS_STARTS:
                        raise
        except (EngineFailure, MissingSecret) as failure:
            self.fail_rest(failure.kind if isinstance(failure, EngineFailure) else "harness", str(failure))

    def fail_rest(self, kind: FailureKind, error: str) -> None:
        for job in list(self._waiting.values()):
            self._fail(job, kind, error)

    def _load_tokenizers_and_markers(self) -> None:
        for job in list(self._waiting.values()):
            try:
                if job.reference_tokenizer:
                    reference.load_counter(job.reference_tokenizer)
                if job.workload.score:
                    load_marker(job.workload.score)
            except (reference.NoTokenizer, NoMarker) as failure:
                self._fail(job, "harness", str(failure))

    async def _start_and_measure(self) -> None:
        setup = self._launch.setup
        site, gpus = self._launch.site, own_gpus(setup, self._launch.site.nodes)
        allocation = allocation_of(site.nodes, gpus)
        if setup.engine.container:
            Container(setup, site).prepare()
        # Only once: asking inside an image can block for longer than the watchdog allows a restart.
        self._fingerprint = self._fingerprint or await Fingerprinter().take(self._launch, allocation)
        fingerprint = {"device": device_name(gpus)} | self._fingerprint
        fingerprint["load_shape"] = LOAD_SHAPE
        assumed, version = self._launch.assumed, fingerprint["engine_version"]
        version = assumed.version if is_placeholder(version) else version
        machine = Machine(gpu=architecture_of(gpus) or assumed.gpu, version=version or assumed.version)
        rules = AppliedRules(setup, machine, self._launch.demands)
        for each in list(self._waiting.values()):
            if stop := next((rule for rule in rules.objections(each.setup, each.sampling) if rule.stops), None):
                self._fail(each, "rule", stop.message, unavailable=stop.action == "unavailable")
        if not self._waiting:
            return
        # Readings from one node of several would pass for the whole.
        watch = self._share.turns.watch if self._share else GpuWatch(gpus if site.nodes == 1 else [])
        if setup.engine.url:
            serving = attach(setup, setup.engine.startup_timeout_s)
        else:
            sized = self._share.sized(rules.setup) if self._share else rules.setup
            serving = start(sized, site, version, allocation, self._log)
        self._stopwatch.enter("starting", 1 / self._share.turns.size if self._share else 1)
        async with serving as server, self._turn():
            if setup.engine.url:
                fingerprint["engine_version"] = server.served.version
            watch.engine_is_ready()
            # Every run measures a running server again, so no change of it can leave a stale result.
            unknown = [key.replace("_", " ") for key, value in fingerprint.items() if value is None and not setup.url]
            caveats = list(server.engine.caveats(rules.setup))
            with self._log.open("a+b") as log:
                log.seek(self._log_start)
                facts = server.engine.facts(rules.setup, server.served, log)
            if self._share:
                self._share.check_room(facts)
            parity, is_fresh = ParityCheck(server, facts, watch.free_bytes), True
            while job := next(iter(self._waiting.values()), None):
                if job.load.searched and job.job_id not in self._searches:
                    self._searches[job.job_id] = Probes(job, self._launch, self._folder, fingerprint)
                probes = self._searches.get(job.job_id)
                job, record = probes.next() if probes else (job, job.record())
                for column in vars(facts).keys() & COLUMNS:
                    setattr(record, column, getattr(facts, column))
                prompts = self._launch.prompts[job.prompts_hash]
                measurement = Measurement(job, record, prompts, server, self._full_job_for(job))
                spare = replace(measurement, record=replace(record, warnings=[*record.warnings]), replies=[])
                fatal = await self._measure(measurement, watch, caveats, unknown)
                if _is_worth_a_second_try(measurement):
                    fatal = await self._measure(spare, watch, caveats, unknown)
                    measurement = min(measurement, spare, key=_unsteadiness)
                    (record := measurement.record).measured_again = True
                if server.dead and not (is_fresh or measurement.replies or setup.engine.url):
                    raise _EngineLost(server.dead)  # Lost before this job's own requests, so the job keeps its turn.
                record.warnings += start_warnings(server, setup, facts)
                is_last = probes.add(record) if probes else True
                await self._check(measurement, rules, parity, is_last)
                if self._share:
                    self._share.check_job(record, server.dead)
                record.provenance = provenance(job, server, gpus * site.nodes, fingerprint, rules)
                self._store(record, measurement.replies)
                self._full_jobs[:0] = filter(None, [FullJob.of(record, measurement.replies) if job.is_auto else None])
                is_fresh = False
                if record.done:
                    self._fruitless_starts = 0
                if server.dead:
                    raise _EngineLost(server.dead)
                if fatal:
                    raise fatal

    def _full_job_for(self, job: Job) -> FullJob | None:
        """Limits are about the slowest requests, so a job that is held to them sends all its prompts."""
        if job.limits or self._launch.whole_jobs:
            return None
        return next((each for each in self._full_jobs if each.serves(job)), None)

    async def _measure(
        self, measurement: Measurement, watch: GpuWatch, caveats: Sequence[Caveat], unknown: list[str]
    ) -> EngineFailure | None:
        """Return the failure, if the job's preparation met one that no other job would escape."""
        job, record, server = measurement.job, measurement.record, measurement.server

        def on_reply(count: int) -> None:
            if perf_counter() - self._reported_s > _PROGRESS_EVERY_S:
                self._reported_s = perf_counter()
                self._on_progress(Progress(job.launch_id, "measuring", job.job_id, count))

        if self._launch.record:
            await record_stream(server, job, measurement.conversations[0], self._log.parent)
        self._enter("warming up", job)
        try:
            await measurement.prepare()
        except EngineFailure as failure:
            record.fail(failure.kind, str(failure))
            return failure
        if not record.error:
            self._enter("measuring", job)
            logged = self._log_size()
            await measurement.run(watch, caveats, unknown, on_reply)
            with self._log.open("a+b") as log:
                log.seek(logged)
                record.warnings += compilation_warnings(log, server.engine.logs_compilation)
        return None

    async def _check(self, measurement: Measurement, rules: AppliedRules, parity: ParityCheck, is_last: bool) -> None:
        """After the timed part, apply the rules that read the log, and check the replies. A search does that last."""
        job, record = measurement.job, measurement.record
        with self._log.open("a+b") as log:
            log.seek(self._log_start)
            objections = rules.objections(job.setup, job.sampling, log)
        record.warnings += [WarningKind.HANDICAP.warning(str(each)) for each in rules.adjustments if each.handicap]
        for rule in objections:
            if rule.stops:
                record.fail("rule", rule.message)
            elif rule.handicap:
                record.warnings.append(WarningKind.HANDICAP.warning(rule.message))
            else:
                record.warnings.append(JobWarning(WarningKind.RULE, f"{rule.name}: {rule.message}"))
        parity.earn(record.duration_s or 0)
        checks_tokens = bool(job.parity_prompts) and all(rule.parity for rule in objections)
        if is_last and not record.error and (checks_tokens or job.workload.score):
            self._enter("checking parity", job)
            record.parity_pass = await parity.of(measurement, checks_tokens)

    def _enter(self, phase: Literal["warming up", "measuring", "checking parity"], job: Job) -> None:
        self._stopwatch.enter(phase)
        self._on_progress(Progress(job.launch_id, phase, job.job_id))

    def _log_size(self) -> int:
        return self._log.stat().st_size if self._log.exists() else 0

    def _fail(self, job: Job, kind: FailureKind, error: str, unavailable: bool = False) -> None:
        record = job.record()
        record.fail(kind, error)
        record.status = "unavailable" if unavailable else "failed"
        self._store(record)

    def _store(self, job: JobRecord, replies: Sequence[Reply] = ()) -> None:
        secrets, setup = known_secrets(os.environ), self._launch.setup
        remedy = job.error and setup.url and remedy_for(job.error, get_engine(setup.engine.name).is_generic)
        if not (has_text := job.settings.workload.store_text):
            withhold_text(job, replies, self._launch.prompts[str(job.settings.prompts_hash)])
        if job.error and remedy:
            job.error = f"{job.error.rstrip('.')}. {remedy}"
        for each in filter(None, (job, job.parity_pass, *replies)):
            each.error = each.error and scrub(each.error, secrets)  # A server's message may quote the key it refused.
        job.status, job.host = job.status or "done", socket.gethostname()
        job.provenance = msgspec.structs.replace(job.provenance or Provenance(), phases_s=self._stopwatch.take())
        self._parts.write(job, request_records(replies, has_text))
        detail = job.error or f"{job.output_tokens_per_s:,.1f} output tokens/s in total"
        if job.search_id:
            detail = f"probe {job.probe}, {job.settings.load}: {job.error or probe_outcome(job)}"
            self._on_progress(Progress(self._launch.launch_id, "probed", job.planned_id, detail=detail))
            if job.is_earlier_probe:
                return
            detail = job.error or "its search has ended"
        del self._waiting[job.job_id]
        self._on_progress(Progress(self._launch.launch_id, "done" if job.done else "failed", job.job_id, detail=detail))


def _is_worth_a_second_try(measurement: Measurement) -> bool:
    """A running server is not sent more than the plan says, and a probe has the search's other probes behind it."""
    job, record = measurement.job, measurement.record
    is_brief = _SECOND_TRY_S[0] <= (record.duration_s or 0) <= _SECOND_TRY_S[1]
    may_help = measurement.had_slow_spell and not waits_for_host(record)
    return may_help and is_brief and not (record.error or job.setup.url or job.load.searched)


def _unsteadiness(measurement: Measurement) -> float:
    """The steadier try is kept, and not the faster one, which would flatter the job."""
    deviation = measurement.record.stretch_deviation
    return math.inf if measurement.record.error or deviation is None else deviation


async def record_stream(server: Server, job: Job, conversation: Conversation, folder: Path) -> None:
    path, body = server.engine.encode(server.served, Dialogue(job, job.sampling, "recorded").request(conversation, []))
    (folder / "request.txt").write_bytes(b"POST %b\n\n%b\n" % (path.encode(), body))
    try:
        stream = await server.control.fetch(path, msgspec.Raw(body), slow=True)
    except CallFailed as failure:
        stream = str(failure).encode()
    text = scrub(stream.decode(errors="surrogateescape"), known_secrets(os.environ))
    (folder / "stream.sse").write_bytes(text.encode(errors="surrogateescape"))
