"""One run of NVIDIA's `run.py` as a cell."""

import argparse
import os
from pathlib import Path, PurePath
from typing import Any

from specdec_bench.cells.schema import Sampling
from specdec_bench.cells.yaml12 import read_yaml
from specdec_bench.errors import BadInput, Mistake
from specdec_bench.importing.nvidia_flags import ENGINES, METHODS, dataset_of, draft_length_of

Data = dict[str, Any]

_SECTIONS = ("engine_args", "sampling_kwargs", "chat_template_args", "dataset_kwargs")
_RANDOM_REQUESTS = 20
_TRTLLM_SPECULATION = """max_matching_ngram_size relaxed_topk relaxed_delta allow_advanced_sampling
    eagle3_layers_to_capture num_eagle_layers use_sa_spec sa_spec_threshold"""
# Names that run.py's wrappers take in `engine_args`, with the place of the engine's own setting.
_RENAMED = {
    "vllm": {
        "prefix_cache": "engine.args.enable_prefix_caching",
        "max_matching_ngram_size": "speculation.args.prompt_lookup_max",
    },
    "trtllm": {
        "prefix_cache": "engine.args.kv_cache_config.enable_block_reuse",
        "moe_backend": "engine.args.moe_config.backend",
        "disable_overlap_schedule": "engine.args.disable_overlap_scheduler",
        "relaxed_acceptance": "speculation.args.use_relaxed_acceptance_for_thinking",
        **{name: f"speculation.args.{name}" for name in _TRTLLM_SPECULATION.split()},
    },
    "sglang": {},
}
_CONTEXT = ("max_model_len", "max_seq_len", "context_length")


def read_runtime_params(path: Path) -> Data:
    mistakes: list[Mistake] = []
    params = read_yaml(path, mistakes).plain() or {}
    if mistakes:
        raise BadInput(*mistakes)
    if not (isinstance(params, dict) and all(isinstance(params.get(name), dict | None) for name in _SECTIONS)):
        raise BadInput.at(path, f"runtime parameters are mappings under {', '.join(_SECTIONS)}. Correct the file.")
    return {key: value for key, value in params.items() if value is not None}


def to_cell(flags: argparse.Namespace, params: Data, place: str, notes: list[str]) -> Data:
    if flags.engine not in ENGINES:
        raise BadInput.at(place, f"{flags.engine} is a research loop with no server, so it cannot be measured here.")
    if not flags.model_dir:
        raise BadInput.at(place, "no model is named. Add --model_dir.")
    cell: Data = {"model": flags.model_dir, "engine": _engine(flags, notes), "speculation": _speculation(flags, notes)}
    _add_engine_args(cell, params.get("engine_args", {}), notes)
    if flags.max_seq_len:
        cell["engine"]["max_seq_len"] = flags.max_seq_len
    cell |= {"sampling": _sampling(flags, params.get("sampling_kwargs", {}), notes)}
    cell |= {"reference_tokenizer": "o200k_base"} if flags.aa_timing else {}
    cell["workloads"] = [_workload(flags, params, place, notes)]
    notes += [f"dataset_kwargs.{key} has no counterpart." for key in params.get("dataset_kwargs", {})]
    notes += [f"the runtime parameter '{key}' is unknown." for key in params if key not in _SECTIONS]
    return cell


def _engine(flags: argparse.Namespace, notes: list[str]) -> Data:
    name = ENGINES[flags.engine]
    engine: Data = {"name": name, "tensor_parallel": flags.tp_size}
    if flags.engine == "AUTO_DEPLOY":
        _put(engine, "args.backend", "_autodeploy")
        notes += [f"--ep_size {flags.ep_size} is left out: AutoDeploy shards by itself."] if flags.ep_size > 1 else []
    elif flags.ep_size > 1:
        engine["expert_parallel"] = max(flags.tp_size, 2) if name == "vllm" else flags.ep_size
    if flags.trust_remote_code:
        _put(engine, "args.trust_remote_code", True)
    if flags.tokenizer not in (None, flags.model_dir):
        _put(engine, "args.tokenizer_path" if name == "sglang" else "args.tokenizer", flags.tokenizer)
    return engine


def _speculation(flags: argparse.Namespace, notes: list[str]) -> Data:
    method = METHODS[flags.speculative_algorithm]
    speculation: Data = {"method": method, "draft_length": draft_length_of(flags)}
    if flags.draft_model_dir and method in ("none", "ngram"):
        notes.append(f"--draft_model_dir is left out: {flags.speculative_algorithm} uses no drafter.")
    elif flags.draft_model_dir:
        speculation["draft_model"] = flags.draft_model_dir
    if method == "ngram" and (path := _RENAMED[ENGINES[flags.engine]].get("max_matching_ngram_size")):
        _put(speculation, path.removeprefix("speculation."), 3)
    if flags.block_size and method != "dflash":
        notes.append("--block_size is left out: only DFLASH uses it.")
    elif flags.block_size and flags.engine == "VLLM":
        notes.append(f"the draft length is {flags.block_size}: run.py gives vLLM the block size, not one less.")
    return speculation


def _add_engine_args(cell: Data, args: Data, notes: list[str]) -> None:
    name = cell["engine"]["name"]
    for key, value in args.items():
        path = "engine.max_seq_len" if key in _CONTEXT else _RENAMED[name].get(key, f"engine.args.{key}")
        if name == "sglang" and key == "prefix_cache":
            path, value = "engine.args.disable_radix_cache", not value
        elif name == "sglang" and key.startswith("speculative_"):
            path = f"speculation.args.{key}"
        elif name == "trtllm" and key.startswith("mamba_ssm_"):
            path = f"engine.args.kv_cache_config.{key}"
        if path.startswith("speculation.") and cell["speculation"]["method"] == "none":
            notes.append(f"engine_args.{key} is left out: this run does not speculate.")
        else:
            _put(cell, path, value)


def _sampling(flags: argparse.Namespace, kwargs: Data, notes: list[str]) -> Data:
    known = {key: value for key, value in kwargs.items() if key in Sampling.model_fields and value is not None}
    notes += [f"sampling_kwargs.{key} has no counterpart." for key in kwargs if key not in Sampling.model_fields]
    temperature = known.get("temperature", 0) if flags.temperature is None else flags.temperature
    whole = isinstance(temperature, float) and temperature.is_integer()
    sampling = known | {"temperature": int(temperature) if whole else temperature, "max_tokens": flags.output_length}
    return sampling | ({"ignore_eos": True} if flags.ignore_eos else {})


def _workload(flags: argparse.Namespace, params: Data, place: str, notes: list[str]) -> Data:
    kind, path = dataset_of(flags)
    if kind == "random" and (length := flags.random_isl or path):
        size = {"prompt_tokens": length, "requests": flags.num_requests or _RANDOM_REQUESTS}
        return {"name": f"random_{length}", "dataset": "random", "concurrency": flags.concurrency, **size}
    if not path:
        raise BadInput.at(place, "no prompts are named. Add --dataset with --dataset_path, --mtbench or --random_isl.")
    name = PurePath(path.removesuffix("/test.parquet")).stem if kind == "speed" else kind
    workload = {"name": name, "dataset": path, "concurrency": flags.concurrency}
    if os.path.exists(path):
        workload["dataset"] = os.path.abspath(path)
    else:
        notes.append(f"the prompts {path} are not on this machine; a relative path starts at the cell's folder.")
    if flags.num_requests:
        workload |= {"requests": flags.num_requests} | ({} if kind == "speed" else {"draw": "first"})
    if flags.completions:
        workload["chat_template"] = False
    elif template_args := params.get("chat_template_args"):
        workload["chat_template_args"] = template_args
    return workload


def _put(tree: Data, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for parent in parents:
        tree = tree.setdefault(parent, {})
    tree[last] = tree[last] | value if isinstance(tree.get(last), dict) and isinstance(value, dict) else value
