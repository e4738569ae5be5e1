"""The warnings that come from a job's figures. Each says what was seen, and then the remedy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from specdec_bench.cells.schema import LOOKUP_METHODS
from specdec_bench.engines.protocol import Counters
from specdec_bench.machine.cpu_use import CpuUse
from specdec_bench.machine.telemetry import GpuReadings
from specdec_bench.measure.acceptance import Acceptance
from specdec_bench.measure.context import Overflow
from specdec_bench.results.kinds import JobWarning
from specdec_bench.results.kinds import WarningKind as Kind
from specdec_bench.results.records import JobRecord

_CUT_OFF_SHARE = 0.1
_FEW_HITS = 0.1
_LOAD_REACHED = 0.8
_THROTTLED_SHARE = 0.1
_TIMER_MS = 2.0
"""A timer may be this late in an idle process."""
_LAG_SHARE = 0.01
_LATE_MS = 50
_BUSY_SHARE = 0.75
_FOREIGN_SHARE = 0.25

_CAVEATS = {
    "faked": (Kind.FAKED, "'{}' makes it up, so it says nothing about the drafter. Remove that setting."),
    "lossy": (Kind.LOSSY, "'{}' accepts tokens that the target model would reject. Check the output's quality."),
    "remembers": (Kind.REMEMBERS, "drafts may be copied from earlier replies. Turn '{}' off."),
    "tree": (Kind.DRAFT_SHAPE, "'{}' drafts a tree, and the rate may count all its nodes. Compare acceptance lengths."),
    "shortens": (Kind.DRAFT_SHAPE, "'{}' may shorten drafts or stop them. Read the draft length as an upper limit."),
    "adapts": (
        Kind.DRAFT_SHAPE,
        "'{}' varies the draft length, so there is no acceptance rate. Compare tokens per step.",
    ),
    "capped": (
        Kind.DRAFT_SHAPE,
        "the engine counts only {} positions, so acceptance may be understated. Use shorter drafts.",
    ),
}


@dataclass(frozen=True)
class Evidence:
    job: JobRecord
    acceptance: Acceptance | None
    change: Counters
    gpu: GpuReadings
    overflow: Overflow | None
    caveats: Iterable[tuple[str, str]]
    unfingerprinted: list[str]
    text_matters: bool = True
    cpu: CpuUse | None = None


def find_warnings(evidence: Evidence) -> list[JobWarning]:
    return [warning for check in (_replies, _load, _rate, _acceptance, _machine) for warning in check(evidence)]


def _replies(evidence: Evidence) -> Iterator[JobWarning]:
    job = evidence.job
    if (share := job.looping_share) and evidence.text_matters:
        forced = job.settings.sampling.ignore_eos
        remedy = "Remove 'ignore_eos'" if forced else "Read them, and change the prompts or the sampling"
        yield Kind.LOOPING.warning(
            f"{_percent(share)} of the replies repeat a phrase until max_tokens, which inflates acceptance. {remedy}."
        )
    if (
        (share := job.cut_off_share or 0) > _CUT_OFF_SHARE
        and evidence.text_matters
        and not (job.settings.sampling.ignore_eos or job.settings.workload.replay or job.speed)
    ):
        detail = f"{_percent(share)} stop at max_tokens. Raise it to measure whole replies."
        yield Kind.CUT_OFF.warning(detail)
    if failed := job.failed_requests:
        detail = f"{failed} of {job.requests} failed, and are left out of the figures. See 'error' in requests.parquet."
        yield Kind.FAILED_REQUESTS.warning(detail)
    if job.settings.workload.warm_cache and job.cache_hit_rate is not None and job.cache_hit_rate < _FEW_HITS:
        seen = f"the prefix cache's hit rate was {job.cache_hit_rate:.0%}, so 'warm_cache' did not test cache hits"
        yield Kind.COLD_CACHE.warning(f"{seen}. Use longer prompts, and few enough that they stay in the cache.")
    if overflow := evidence.overflow:
        detail = f"long replies could take {overflow.named} past {overflow.limit} tokens. {overflow.remedy}"
        yield Kind.TIGHT_CONTEXT.warning(detail)


def _load(evidence: Evidence) -> Iterator[JobWarning]:
    job, peak = evidence.job, evidence.job.concurrency_peak or 0
    if job.left_early:
        return
    remedy = (
        "Raise 'duration_s'." if job.settings.load.duration_s else "Raise 'requests', or set 'requests_per_slot: 4'."
    )
    if job.concurrency and peak < _LOAD_REACHED * job.concurrency:
        yield Kind.TOO_FEW_REQUESTS.warning(f"at most {peak} requests ran at once, not {job.concurrency}. {remedy}")
    elif not job.has_steady_stretch:
        seen = f"full load lasted only {job.steady_s:.2g} of {job.duration_s:.2g} s, so the ramp-up is measured too"
        yield Kind.TOO_FEW_REQUESTS.warning(f"{seen}. {remedy}")
    elif job.concurrency and job.concurrency > 1 and (job.requests or 0) < 2 * job.concurrency:
        seen = f"{job.requests} requests at concurrency {job.concurrency} start together, which is not a steady load"
        yield Kind.TOO_FEW_REQUESTS.warning(f"{seen}. {remedy}")
    if preemptions := evidence.change.preemptions:
        detail = f"the engine ran out of KV cache {preemptions} time(s). Lower the load, or enlarge the cache."
        yield Kind.PREEMPTIONS.warning(detail)
    # Of requests that arrive together, some wait for a step or two. More than a first wave means a cap.
    # A search overloads the engine on purpose.
    if (waiting := job.waiting_requests_peak) and waiting > peak / 2 > 1 and not job.settings.load.searched:
        seen = f"up to {waiting} of {peak} requests queued in the engine, so its batch was smaller than the load"
        yield Kind.WAITING.warning(f"{seen}. Raise its batch limits, or lower the load.")


def _rate(evidence: Evidence) -> Iterator[JobWarning]:
    job = evidence.job
    if job.service_rate and not job.search_id:
        most, asked = (float(f"{rate:.3g}") for rate in (job.service_rate, job.request_rate))
        seen = f"the engine can finish about {most:,g} requests/s, not {asked:,g}"
        yield Kind.OVERLOADED.warning(f"{seen}, so latencies would grow with the job's length. Lower the rate.")
    if (late_ms := job.send_lag_ms_p99 or 0) > _LATE_MS:
        seen = f"the client sent them up to {late_ms:,.0f} ms late (p99), so the load differed from the cell's"
        yield Kind.LATE_REQUESTS.warning(f"{seen}. Give it dedicated cores, and raise 'client_processes'.")


def _acceptance(evidence: Evidence) -> Iterator[JobWarning]:
    acceptance, change, job = evidence.acceptance, evidence.change, evidence.job
    for kind, setting in evidence.caveats:
        yield _CAVEATS[kind][0].warning(_CAVEATS[kind][1].format(setting))
    if acceptance and not acceptance.drafts.verify_steps:
        detail = "the method found nothing to propose. Lookup needs replies that repeat earlier text."
        if job.method not in LOOKUP_METHODS:
            detail = "the engine proposed nothing at this load. Check the settings that shorten its drafts."
        if 0 not in (job.settings.speculation.schedule or {}).values():
            yield Kind.NO_DRAFTS.warning(detail)
    elif acceptance and acceptance.source == "derived":
        if not acceptance.drafts.accepted:
            detail = "speculation may be off, which this engine version does not report. See the engine's log."
            yield Kind.NONE_ACCEPTED.warning(detail)
        seen = "this engine version reports only an average, which includes steps without a draft"
        yield Kind.DERIVED.warning(f"{seen}. A newer version gives exact counts.")
    cut_off_drafts = (job.requests or 0) * job.draft_length
    if job.failed_requests:
        if acceptance and acceptance.source == "server":
            yield Kind.MIXED_COUNTS.warning("the server's counters include the failed requests. Run the job again.")
    elif change.output_tokens and change.output_tokens > 1.05 * (job.output_tokens or 0) + cut_off_drafts:
        seen = f"the server generated {change.output_tokens} tokens while this job received {job.output_tokens}"
        yield Kind.SHARED_SERVER.warning(f"{seen}, so other traffic affected the figures. Measure it when it is idle.")
    elif acceptance and change.drafts and change.drafts.accepted not in (0, acceptance.drafts.accepted):
        seen = f"requests report {acceptance.drafts.accepted} accepted tokens and the server {change.drafts.accepted}"
        detail = f"{seen}. The requests' counts are stored. Check that nothing else uses the server."
        yield Kind.COUNTS_DISAGREE.warning(detail)


def _machine(evidence: Evidence) -> Iterator[JobWarning]:
    gpu, job = evidence.gpu, evidence.job
    if (lag_ms := job.client_lag_ms_p99 or 0) > _TIMER_MS + _LAG_SHARE * (job.ttft_ms_p50 or 0):
        seen = f"the benchmark client lagged by up to {lag_ms:.0f} ms (p99), which is over 1% of the median TTFT"
        yield Kind.BUSY_CLIENT.warning(f"{seen}. Give it dedicated cores, and raise 'client_processes'.")
    if (cpu := evidence.cpu) and cpu.busy_share > _BUSY_SHARE and cpu.foreign_share > _FOREIGN_SHARE:
        seen = f"other programs took {_percent(cpu.foreign_share)} of the CPU, which slows the engine"
        yield Kind.BUSY_HOST.warning(f"{seen}. Stop them or use an exclusive node, then --rerun.")
    if (share := gpu.throttled_share or 0) > _THROTTLED_SHARE:
        reasons = ", ".join(sorted(gpu.throttle_reasons))
        seen = f"the GPU's clock was lowered for {_percent(share)} of the job ({reasons})"
        yield Kind.THROTTLING.warning(f"{seen}. Check its cooling and power limit, or lock its clock.")
    if gpu.foreign_pids:
        seen = f"other processes ({', '.join(map(str, sorted(gpu.foreign_pids)))}) used the GPU"
        yield Kind.SHARED_GPU.warning(f"{seen}. Run again with the GPU to yourself.")
    if evidence.unfingerprinted:
        seen = f"a change of {' or '.join(evidence.unfingerprinted)} cannot be detected"
        yield Kind.NO_FINGERPRINT.warning(f"{seen}. Use --rerun after such a change.")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.2%}"


def compilation_warnings(log: Iterable[bytes], sign: str | None) -> list[JobWarning]:
    """`log` has the lines that the engine wrote during the timed part."""
    count = sum(sign.encode() in line for line in log) if sign else 0
    seen = f"the engine stopped to compile {count} kernel(s), which slowed some requests"
    return [Kind.COMPILED.warning(f"{seen}. Raise 'warmup', or use --rerun now that they are cached.")] if count else []
