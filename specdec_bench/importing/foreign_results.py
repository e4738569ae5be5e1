"""The results of NVIDIA's specdec_bench and of `vllm bench serve`, as rows of the jobs table.

A figure enters a column only if it has that column's definition. The others go to `origin_figures`, under their names.
"""

import argparse
import contextlib
import json
import math
from pathlib import Path
from typing import Any

from specdec_bench.digests import digest
from specdec_bench.errors import BadInput
from specdec_bench.importing import nvidia_flags
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.records import JobRecord, Row
from specdec_bench.secrets import Vault
from specdec_bench.text_files import decode, read_bytes

_MAX_FILE_MIB = 1024
_NVIDIA, _VLLM = "NVIDIA specdec_bench", "vllm bench serve"
_WARNINGS = {
    _NVIDIA: "imported from NVIDIA's specdec_bench: it timed the engine in its own process and did not count drafts. "
    "So there is no acceptance length: its Average_AL, which the details show, is tokens per chunk. "
    "For speeds that compare with this tool's, give the same flags to 'once'.",
    _VLLM: "imported from vllm bench serve: there are no single requests, so there is no interval, and the per-user "
    "speed-up is the ratio of mean TPOTs. For intervals, measure the server with a cell.",
}
_ACCEPTANCE_FILES = ("acceptance_rate.json", "specbench_results.json", "mtbench.json")
NVIDIA_FILES = ("configuration.json", "timing.json", "aa_timing.json", *_ACCEPTANCE_FILES)
_NVIDIA_SETTINGS = ("tp_size", "ep_size", "output_length", "num_requests", "max_seq_len", "ignore_eos", "completions")


def read_json(path: Path, notes: list[str] | None = None) -> list[Any]:
    """Return the file's one value, or one for each line. With `notes`, a last line that was cut is only named."""
    text = decode(read_bytes(path, _MAX_FILE_MIB), path)
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError) as error:
        refusal = BadInput.at(path, f"this is not JSON ({error}). Copy the file again.")
    values, lines = [], [line for line in text.split("\n") if line.strip()]
    with contextlib.suppress(ValueError, RecursionError):
        for line in lines:
            values.append(json.loads(line))
    if not values or len(values) < len(lines) - (notes is not None):
        raise refusal
    if notes is not None and len(values) < len(lines):
        notes.append(f"{path}: its last line is not whole JSON, so that line is not imported.")
    return values


def from_nvidia(folder: Path) -> JobRecord:
    config, timing = (_last_mapping(folder / f"{name}.json") for name in ("configuration", "timing"))
    accepted = [folder / name for name in _ACCEPTANCE_FILES]
    acceptance = next((_last_mapping(file) for file in accepted if file.exists()), {})
    try:
        given = {key: value for key, value in config.items() if value is not None}
        flags = argparse.Namespace(**vars(nvidia_flags.parser("").parse_args([])) | given)
        params = config.get("runtime_params") or {}
        kind, path = nvidia_flags.dataset_of(flags)
        written = (params.get("sampling_kwargs") or {}).get("temperature", 0)
        row = {
            "name": folder.absolute().name,
            "engine": nvidia_flags.ENGINES.get(flags.engine, str(flags.engine).lower()),
            "model": str(config["model_dir"]),
            "method": nvidia_flags.METHODS.get(flags.speculative_algorithm, str(flags.speculative_algorithm).lower()),
            "draft_model": flags.draft_model_dir if nvidia_flags.draft_length_of(flags) else None,
            "draft_length": nvidia_flags.draft_length_of(flags),
            "temperature": float(written if flags.temperature is None else flags.temperature),
            "workload": Path(path).stem if kind == "speed" and path else kind,
            "concurrency": int(flags.concurrency),
            "output_tokens_per_s": float(timing["Output TPS"]),
        }
        for ours, theirs in (("ttft_ms", "TTFT Time"), ("e2e_ms", "E2E Request Time")):
            row[f"{ours}_mean"] = 1000 * float(timing[theirs]["mean"])
            row[f"{ours}_p50"] = 1000 * float(timing[theirs]["quantiles"]["0.5"])
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BadInput.at(folder, f"this is no whole output folder of run.py ({error!r}). Copy it again.") from None
    settings = {key: getattr(flags, key) for key in _NVIDIA_SETTINGS} | {"dataset": path, "runtime_params": params}
    device = json.dumps(config["gpu"]) if config.get("gpu") else None
    provenance = {
        "engine_version": config.get("engine_version"),
        "container": config.get("container_image"),
        "finished_at": config.get("timestamp"),
        "fingerprint": {"engine_version": config.get("engine_version"), "device": device},
    }
    return _imported_record(row, _NVIDIA, settings, provenance, timing | acceptance)


def is_vllm_result(value: Any) -> bool:
    return isinstance(value, dict) and {"model_id", "output_throughput"} <= value.keys()


def from_vllm(result: dict[str, Any], path: Path) -> JobRecord:
    try:
        rate = float(result.get("request_rate") or math.inf)
        row = {
            "name": result.get("label") or path.stem,
            "engine": "vllm",
            "model": str(result["model_id"]),
            "method": "none",
            "draft_length": 0,
            "workload": f"{result['num_prompts']} prompts",
            "concurrency": result.get("max_concurrency") or (None if rate < math.inf else int(result["num_prompts"])),
            "request_rate": rate if rate < math.inf else None,
            "requests": int(result["completed"]) + int(result.get("failed") or 0),
            "failed_requests": result.get("failed"),
            "output_tokens": int(result["total_output_tokens"]),
            "duration_s": float(result["duration"]),
            "output_tokens_per_s": float(result["output_throughput"]),
        }
        for ours, theirs in {"ttft": "ttft", "tpot": "tpot", "step": "itl", "e2e": "e2el"}.items():
            for statistic, its in {"mean": "mean", "p50": "median", "p90": "p90", "p99": "p99"}.items():
                value = result.get(f"{its}_{theirs}_ms")
                row[f"{ours}_ms_{statistic}"] = None if value is None else float(value)
        row |= _vllm_acceptance(result) if result.get("spec_decode_num_drafts") else {}
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise BadInput.at(path, f"this is no whole result of vllm bench serve ({error!r}). Copy it again.") from None
    if row["failed_requests"]:
        row |= {"status": "failed", "error": f"{row['failed_requests']} of {row['requests']} requests failed"}
    settings = {key: result.get(key) for key in ("backend", "burstiness", "total_input_tokens")}
    figures = {key: value for key, value in result.items() if isinstance(value, int | float) and math.isfinite(value)}
    return _imported_record(row, _VLLM, settings, {"finished_at": result.get("date")}, figures)


def _vllm_acceptance(result: dict[str, Any]) -> Row:
    """The file names no method or draft length, and gives its rate in percent."""
    names = ("num_drafts", "draft_tokens", "accepted_tokens")
    steps, drafted, accepted = (int(result[f"spec_decode_{name}"]) for name in names)
    shares = [float(share) for share in result.get("spec_decode_per_position_acceptance_rates") or []]
    return {
        "method": "unknown",
        "draft_length": len(shares) or math.ceil(drafted / steps),
        "verify_steps": steps,
        "drafted_tokens": drafted,
        "accepted_tokens": accepted,
        "accepted_by_position": [round(share * steps) for share in shares] or None,
        "acceptance_by_position": shares or None,
        "acceptance_length": 1 + accepted / steps,
        "acceptance_rate": accepted / drafted,
        "acceptance_source": "server",
    }


def _imported_record(row: Row, origin: str, settings: Row, provenance: Row, figures: Row) -> JobRecord:
    """The origin is among the job's settings, so that it is never paired with a baseline from another tool."""
    settings = Vault().hide({"origin": origin, **settings})
    texts = {"settings": settings, "provenance": provenance, "origin_figures": figures}
    row = {"status": "done", "repeat": 0, "origin": origin, "warnings": [_WARNINGS[origin]]} | row
    row |= {column: json.dumps(value) for column, value in texts.items()}
    return JobRecord.from_row(row | {"job_id": digest(row | {"name": None}), "warning_kinds": [WarningKind.IMPORTED]})


def _last_mapping(path: Path) -> dict[str, Any]:
    """run.py appends to a list in some of its files."""
    value = read_json(path)[-1]
    value = value[-1] if isinstance(value, list) and value else value
    if not isinstance(value, dict):
        raise BadInput.at(path, "this is not a file that run.py wrote. Copy it again.")
    return value
