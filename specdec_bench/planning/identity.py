"""The one definition of "the same experiment", which ids, staleness, pooling and pairing all use.

Two jobs measure the same if their settings hash alike and their fingerprints do not differ. The hashes take what a cell
asks to be measured; the fingerprint has what its names stood for, and what the site and the rules added. Values at
their defaults are left out of a hash, so that a key added by a later release changes no stored id.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from specdec_bench.cells.schema import NO_SPECULATION
from specdec_bench.digests import digest
from specdec_bench.grouping import grouped
from specdec_bench.results.settings import Fingerprint, JobSettings, Load

# The rest of a workload is its name, its patience, and how it chose the prompts that are hashed.
_SHAPES_PROMPTS = {"system_prompt", "chat_template", "chat_template_args", "store_text", "score", "warm_cache"}
_CHOOSES_FROM_A_LOG = {"arrivals", "replay", "requests", "skip", "where", "request_key", "time_key", "time_unit"}
_ONLY_ACCESS = {"startup_timeout_s", "api_key", "ca_file"}
_HUB_LOGINS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_STEERS_A_SEARCH = {"search_min", "search_max", "search_probes"}
_RATES_ARG = "synthetic_acceptance_rates"
_ONLY_WITH_SPECULATION = ("draft_model", "speculation_adjustments", "speculation_files")


def setup_hash(job: JobSettings) -> str:
    # A baseline at a server of its own is the same, whichever server it is set beside.
    access = _ONLY_ACCESS | ({"url"} if job.engine.baseline_url and not job.speculation.enabled else set())
    engine = job.engine.model_dump(exclude_defaults=True, exclude=access, warnings=False)
    if env := {name: value for name, value in engine.pop("env", {}).items() if name not in _HUB_LOGINS}:
        engine["env"] = env
    setup = {"model": job.model, "engine": engine, "gpus": job.gpus}
    setup["speculation"] = job.speculation.model_dump(exclude_defaults=True)
    return digest(setup | {key: value for key, value in (("rules", job.rules), ("foreign", job.foreign)) if value})


def traffic_hash(job: JobSettings) -> str:
    sampling = job.sampling.model_dump(exclude_defaults=True)
    general = {"sampling": sampling, "seed": job.seed, "reference_tokenizer": job.reference_tokenizer}
    workload = job.workload.model_dump(exclude_defaults=True, include=_SHAPES_PROMPTS)
    load = job.load.model_dump(exclude_defaults=True)
    if job.load.searched:  # Limits only judge other jobs, but they steer a search. Its probes all hash as it does.
        steering = job.workload.model_dump(exclude_defaults=True, include=_STEERS_A_SEARCH)
        load = steering | job.load.model_dump(include={"searched", "duration_s", "search_warmup"})
        load["limits"] = job.limits and job.limits.model_dump(exclude_defaults=True)
    return digest([{key: value for key, value in general.items() if value}, workload, load, job.prompts_hash])


def launch_id(setup: str, repeat: int) -> str:
    return digest([setup, repeat], 10)


def job_id(setup: str, traffic: str, repeat: int) -> str:
    return digest([setup, traffic, repeat])


def experiment_key(job: JobSettings) -> tuple[str, str]:
    """The key is equal for the jobs that one baseline's settings serve, whatever their speculation and round."""
    plain = replace(job, speculation=NO_SPECULATION, prompts_hash=job.first_prompts_hash or job.prompts_hash)
    return setup_hash(plain), traffic_hash(plain)


def sweep_key(job: JobSettings) -> tuple[str, str]:
    """Experiments share this key if they differ only in load, which may decide how many prompts are drawn."""
    drawn = digest([job.workload.dataset, job.workload.categories, job.workload.draw, job.workload.requests_per_slot])
    if is_cut := bool(job.workload.arrivals and job.load.duration_s and not job.load.searched):
        drawn = digest([drawn, job.workload.model_dump(include=_CHOOSES_FROM_A_LOG, warnings=False)])
    prompts = drawn if job.workload.requests_per_slot or is_cut else job.first_prompts_hash or job.prompts_hash
    load = job.load if job.load.searched else Load(warmup=0, duration_s=job.load.duration_s)
    return experiment_key(replace(job, load=load, prompts_hash=prompts, first_prompts_hash=None))


def context_key(job: JobSettings) -> tuple[str, str]:
    """Experiments share this key if they differ only in `prompt_tokens`."""
    drawn = digest([job.workload.dataset, job.workload.categories, job.workload.draw, job.workload.where])
    return experiment_key(replace(job, prompts_hash=drawn, first_prompts_hash=None))


def imposed_rates(job: JobSettings) -> tuple[float, ...]:
    """A cell may also give a what-if's rates in vLLM's own words."""
    rates: Any = job.speculation.assume_acceptance or job.speculation.args.get(_RATES_ARG)
    return tuple(rates) if isinstance(rates, list | tuple) else ()


def series_key(job: JobSettings) -> str:
    """The key is equal for setups that differ only in draft length."""
    rates = job.speculation.assume_acceptance
    args = {
        key: [*imposed_rates(job)[:1]] if key == _RATES_ARG else value for key, value in job.speculation.args.items()
    }
    shortest = job.speculation.model_copy(
        update={"draft_length": 1, "assume_acceptance": rates and rates[:1], "args": args}
    )
    engine = job.engine.model_copy(update={"url": None}) if job.engine.baseline_url else job.engine
    return setup_hash(replace(job, speculation=shortest, engine=engine))


def has_lengths_to_tune(jobs: Iterable[JobSettings]) -> bool:
    """Some of these speculative jobs differ only in draft length."""
    return any(len({job.speculation.draft_length for job in same}) > 1 for same in grouped(jobs, series_key).values())


def shared_with_baseline(fingerprint: Fingerprint) -> Fingerprint:
    return {key: value for key, value in fingerprint.items() if key not in _ONLY_WITH_SPECULATION}
