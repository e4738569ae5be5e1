"""One drafter's acceptance as a profile, in the keys of NVIDIA's `speculation_profile.json`, and as a model card."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.explain.steps import Breakdowns
from specdec_bench.analysis.stats.estimate import Estimate
from specdec_bench.analysis.stats.paces import tokens_per_step
from specdec_bench.analysis.study import Study
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.text import counted, figure
from specdec_bench.results.profiles import MeasuredAcceptance, counts_of, public_name, speculative, why_no_profile
from specdec_bench.results.records import JobRecord
from specdec_bench.results.served import Activity

_LEAST_FREEDOM, _LEAST_ERROR = 1.5, 0.002


def profile_of(found: MeasuredAcceptance, study: Study, breakdowns: Breakdowns) -> dict[str, Any]:
    counts, rates, jobs = found.counts, found.rates, found.jobs
    reached = zip(counts.accepted_by_position, (counts.verify_steps, *counts.accepted_by_position), strict=False)
    by_length = grouped(found.shorter, lambda job: job.draft_length)
    lengths = {length: counts_of(by_length[length]) for length in sorted(by_length)} | {len(rates): counts}
    rows = study.paces.of_all(jobs) if jobs else None
    most = 1 + max((job.draft_length for job in jobs), default=len(rates))
    left_out = grouped(filter(why_no_profile, speculative(study.jobs)), why_no_profile)
    return {
        "schema_version": "1.0",
        "measured": True,
        "method": found.method,
        "draft_checkpoint": found.draft_model and {"id": public_name(found.draft_model)},
        "target_model": found.model and {"id": public_name(found.model)},
        "num_speculative_tokens": len(rates),
        "max_supported_k": len(rates),
        "verification_method": "longest_prefix",
        "marginal_accept_rates": rates,
        "conditional_accept_rates": [round(count / base, 4) if base else 0.0 for count, base in reached],
        "mean_accept_length": _accept_length(counts),
        "accept_length_model": "chain_analytic" if found.holds_when_cut else "measured_per_k",
        "accept_length_by_k": {str(length): _accept_length(each) for length, each in lengths.items()},
        "verify_steps": int(counts.verify_steps),
        "steps_with_draft": _rounded(found.steps_with_draft),
        "mean_draft_length": _rounded(found.mean_draft_length),
        **_pace(counts.tokens_per_step, None if rows is None else tokens_per_step(rows), most),
        "per_category": {} if rows is None else dict(_by_category(rows, most)),
        "per_context": [
            {"start": each.start, "end": each.end, "tokens_per_step": _rounded(each.tokens_per_step)}
            | {"steps": int(each.steps), "requests": each.requests}
            for each in breakdowns.of(Choice(list(jobs)), "context")
        ],
        "per_workload": {
            name: {
                "mean_accept_length": _accept_length(own),
                "marginal_accept_rates": [*map(_rounded, own.acceptance_by_position)],
            }
            for name, own in found.by_workload.items()
        },
        "measurement_conditions": _conditions(jobs) | {"requests": int(counts.requests)},
        "jobs_left_out": {reason: len(same) for reason, same in left_out.items()},
    }


def _by_category(rows: pd.DataFrame, most: int) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, part in rows.groupby("category"):
        if own := tokens_per_step(part):
            accepted, steps = part["accepted_tokens"].sum(), part["verify_steps"].sum()
            length = _rounded(1 + accepted / steps) if steps else None
            yield str(name), {"mean_accept_length": length, **_pace(own.value, own, most), "requests": len(part)}


def _rounded(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else round(float(value), 4)


def _accept_length(counts: Activity) -> float | None:
    return _rounded(1 + counts.accepted_tokens / counts.verify_steps)


def _pace(value: float | None, by_prompt: Estimate | None, most: int) -> dict[str, float | None]:
    """A step gives from 1 to `most` tokens. Two prompts, or some that happen to agree, give no interval."""
    low = high = None
    if value and by_prompt and by_prompt.freedom >= _LEAST_FREEDOM and by_prompt.error >= _LEAST_ERROR:
        found = by_prompt * (value / by_prompt.value)
        low, high = min(max(found.low, 1), value), max(min(found.high, most), value)
    ends = {"tokens_per_step_low": low, "tokens_per_step_high": high}
    return {name: _rounded(each) for name, each in ({"tokens_per_step": value} | ends).items()}


def _conditions(jobs: Sequence[JobRecord]) -> dict[str, Any]:
    if not jobs:
        return {"source": "watch"}
    versions = dict.fromkeys(job.provenance.engine_version for job in jobs if job.provenance)
    return {
        "source": "run",
        "engine": jobs[0].engine,
        "engine_versions": list(filter(None, versions)),
        "temperature": jobs[0].temperature,
        "max_tokens": sorted({job.settings.sampling.max_tokens for job in jobs}),
        "loads": list(dict.fromkeys(str(job.settings.load) for job in jobs)),
        "warnings": sorted({str(kind) for job in jobs for kind, _ in job.warnings}),
    }


def model_card(profile: Mapping[str, Any]) -> Iterator[Block]:
    conditions, length = profile["measurement_conditions"], profile["num_speculative_tokens"]
    drafter, target = ((profile[key] or {}).get("id") for key in ("draft_checkpoint", "target_model"))
    yield Heading("Acceptance", 2)
    what = f"{drafter or profile['method'] or 'The drafter'}{f' for {target}' if target else ''}"
    yield Line(f"{what}, at draft length {length}, gives {_in_words(profile)} tokens per step.")
    rates = zip(profile["marginal_accept_rates"], profile["conditional_accept_rates"], strict=True)
    rows = [[str(place), f"{own:.1%}", f"{given:.1%}"] for place, (own, given) in enumerate(rates, 1)]
    yield Table(["draft token"], ["verify steps that accept it", "if those before it were accepted"], rows)
    tables = {
        ("draft length", "acceptance length"): {k: f"{v:.2f}" for k, v in profile["accept_length_by_k"].items()},
        ("workload", "acceptance length"): {
            name: f"{each['mean_accept_length']:.2f}" for name, each in profile["per_workload"].items()
        },
        ("category", "tokens per step"): {name: _in_words(each) for name, each in profile["per_category"].items()},
        ("tokens of context", "tokens per step"): {
            f"{each['start']:,} to {each['end'] - 1:,}": f"{each['tokens_per_step']:.2f} ({each['steps']:,} steps)"
            for each in profile["per_context"]
        },
    }
    for (label, title), cells in tables.items():
        yield from [Table([label], [title], [list(each) for each in cells.items()])] if len(cells) > 1 else []
    notes = [f"Measured with specdec-bench over {counted(profile['verify_steps'], 'verify step')}."]
    if conditions["source"] == "watch":
        notes.append("The counts are a live server's, on its own traffic.")
    else:
        engine = " ".join([conditions["engine"], *conditions["engine_versions"]])
        sampling = figure("temperature {:g}", conditions["temperature"]).replace("–", "the recorded sampling")
        notes.append(f"{engine} ran {', '.join(profile['per_workload'])}, at {sampling}.")
        notes += ["Brackets are 95% intervals over prompts."] if profile["tokens_per_step_low"] else []
        notes += (
            [f"The jobs had these warnings: {', '.join(conditions['warnings'])}."] if conditions["warnings"] else []
        )
    notes.append("Tokens per step are no speed-up: a step's cost depends on the GPU and the load.")
    yield Items(notes)


def _in_words(part: Mapping[str, Any]) -> str:
    low, high = part["tokens_per_step_low"], part["tokens_per_step_high"]
    return figure("{:.2f}", part["tokens_per_step"]) + (f" [{low:.2f}, {high:.2f}]" if low and high else "")
