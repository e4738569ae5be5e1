"""Read the rates of a what-if from an acceptance profile, a results folder or a watch."""

import json
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from specdec_bench.errors import BadInput, Place
from specdec_bench.planning.model import Finding
from specdec_bench.results.profiles import MeasuredAcceptance, measured_acceptances, only_one
from specdec_bench.results.records import JobRecord
from specdec_bench.results.served import server_logs
from specdec_bench.results.tables import read_folder
from specdec_bench.results.watch_files import stored_readings
from specdec_bench.text_files import decode, read_bytes

_IN_A_CHECKPOINT = "speculation_profile.json"
_FEWEST_WITH_DRAFT, _FEWEST_STEPS = 0.8, 1000
_UNLIKE = 1.15
_REMEDY = "Write one with 'report DIR --format acceptance'."


class _StoredWorkload(msgspec.Struct):
    mean_accept_length: float | None = None


class _StoredProfile(msgspec.Struct):
    """These keys say what to impose. A profile's others only describe it."""

    marginal_accept_rates: list[float] | None = None
    conditional_accept_rates: list[float | None] | None = None
    schema_version: str | float = "1"
    measured: bool = True
    method: str | None = None
    verification_method: str | None = None
    accept_length_model: str | None = None
    steps_with_draft: float | None = None
    mean_draft_length: float | None = None
    verify_steps: float | None = None
    per_workload: dict[str, _StoredWorkload] | None = None


@dataclass(frozen=True)
class _Assumption:
    rates: list[float]
    what: str
    method: str | None
    steps_with_draft: float | None
    mean_draft_length: float | None
    verify_steps: float | None
    is_per_length: bool
    by_workload: Mapping[str, float | None]
    """The rates are pooled over workloads with these acceptance lengths."""


class AssumedAcceptance:
    """Each source is read once, so that all points of a plan have the same rates while a watch goes on."""

    def __init__(self, findings: list[Finding]) -> None:
        self._findings, self._of_file, self._of_folder = findings, cache(_of_file), cache(_of_folder)

    def __call__(self, path: Path, speculation: Mapping[str, Any], place: Place) -> list[float]:
        if not os.path.exists(path):
            remedy = "Name a profile, a results folder or a watch, or list rates, such as [0.8, 0.6]."
            raise BadInput.at(place.source, f"{path} does not exist. {remedy}", place.line)
        path = path / _IN_A_CHECKPOINT if os.path.isfile(path / _IN_A_CHECKPOINT) else path
        found = _chosen(path, *self._of_folder(path), speculation) if path.is_dir() else self._of_file(path)
        if (share := found.steps_with_draft) is not None and share < _FEWEST_WITH_DRAFT:
            cause = f"only {share:.0%} of the steps in {path} had a draft, and a what-if would give every step one"
            raise BadInput.at(place.source, f"{cause}. Measure this method on real prompts instead.", place.line)
        if (mean := found.mean_draft_length) and mean < _FEWEST_WITH_DRAFT * len(found.rates):
            cause = f"the drafts in {path} had {mean:.1f} of {len(found.rates)} tokens on average, as under a schedule"
            remedy = "Its later rates are too low for a what-if: measure a fixed draft length."
            raise BadInput.at(place.source, f"{cause}. {remedy}", place.line)
        remarks = {f"the what-if imposes the rates {found.rates}, which {path} has for {found.what}.": False}
        if found.method and (own := str(speculation.get("method")).lower()) not in (found.method.lower(), "none"):
            remarks[f"these rates were measured with {found.method}, so {own} may not reach them."] = True
        if found.verify_steps and found.verify_steps < _FEWEST_STEPS:
            remarks[f"these rates rest on only {found.verify_steps:,.0f} steps. Measure or watch for longer."] = True
        ranked = sorted((length, name) for name, length in found.by_workload.items() if length)
        if ranked and ranked[-1][0] > _UNLIKE * ranked[0][0]:
            ends = " to ".join(f"{length:.2f} on {name}" for length, name in (ranked[0], ranked[-1]))
            remedy = "For one workload, list its own rates, which a profile has under 'per_workload'."
            remarks[f"these rates are a mix of acceptance lengths from {ends}. {remedy}"] = True
        if found.is_per_length and str(speculation.get("draft_length")) != str(len(found.rates)):
            cause = f"these rates are of draft length {len(found.rates)}, and may differ at other lengths"
            remarks[f"{cause}. Measure the length that wins."] = True
        self._findings += [Finding("warn" if warns else "adjust", str(place), text) for text, warns in remarks.items()]
        return found.rates


def _of_file(path: Path) -> _Assumption:
    try:
        profile = msgspec.convert(json.loads(decode(read_bytes(path, 16), path)), _StoredProfile, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        line = getattr(error, "lineno", None)
        raise BadInput.at(path, f"this is not an acceptance profile ({error}). {_REMEDY}", line) from None
    conditional = (rate or 0.0 for rate in profile.conditional_accept_rates or ())
    rates = profile.marginal_accept_rates or [round(rate, 6) for rate in accumulate(conditional, operator.mul)]
    faults = {
        "has no 'marginal_accept_rates'": not rates,
        f"has schema version {profile.schema_version}, and not 1": str(profile.schema_version).split(".")[0] != "1",
        "is a placeholder, with 'measured: false'": not profile.measured,
        "is not of verification by the longest prefix": profile.verification_method not in (None, "longest_prefix"),
        "has rates that rise, or lie outside 0 to 1": not all(map(operator.ge, [1, *rates], [*rates, 0])),
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise BadInput.at(path, f"this profile {fault}. {_REMEDY}")
    is_per_length = bool(profile.method) and profile.accept_length_model == "measured_per_k"
    what = profile.method or "the drafter"
    lengths = {name: each.mean_accept_length for name, each in (profile.per_workload or {}).items()}
    drafts = (profile.steps_with_draft, profile.mean_draft_length, profile.verify_steps)
    return _Assumption(rates, what, profile.method, *drafts, is_per_length, lengths)


def _of_folder(path: Path) -> tuple[list[MeasuredAcceptance], list[JobRecord]]:
    jobs = read_folder(path).jobs
    return measured_acceptances(jobs, server_logs(stored_readings(path))), jobs


def _chosen(
    path: Path, found: list[MeasuredAcceptance], jobs: list[JobRecord], speculation: Mapping[str, Any]
) -> _Assumption:
    """Of several drafters, the cell's own method and drafter choose."""
    for key in ("method", "draft_model"):
        found = [each for each in found if getattr(each, key) == speculation.get(key)] or found
    one = only_one(found, jobs, str(path), "Write one's profile with 'report --format acceptance --drafter NAME'.")
    lengths = {name: 1 + sum(counts.acceptance_by_position) for name, counts in one.by_workload.items()}
    what = one.name + (f" on {', '.join(lengths)}" if lengths else "")
    is_per_length = bool(one.method) and not one.holds_when_cut
    drafts = (one.steps_with_draft, one.mean_draft_length, one.counts.verify_steps)
    return _Assumption(one.rates, what, one.method, *drafts, is_per_length, lengths)
