"""The flags of NVIDIA's `run.py`, with its defaults."""

import argparse
from typing import NoReturn

from specdec_bench.errors import BadInput

ENGINES = {"VLLM": "vllm", "TRTLLM": "trtllm", "SGLANG": "sglang", "AUTO_DEPLOY": "trtllm"}
METHODS = {
    "EAGLE3": "eagle3",
    "EAGLE": "eagle",
    "DRAFT_TARGET": "draft_model",
    "NGRAM": "ngram",
    "MTP": "mtp",
    "DFLASH": "dflash",
    "PARD": "pard",
    "NONE": "none",
}
_TEXTS = "model_dir tokenizer draft_model_dir dataset_path mtbench specbench runtime_params save_dir"
_NUMBERS = {"draft_length": 3, "concurrency": 1, "output_length": 4096, "tp_size": 4, "ep_size": 2}
_SWITCHES = "trust_remote_code ignore_eos completions aa_timing show_progress"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput.at(self.prog, f"{message}. 'specdec-bench once --help' lists the flags.")


def parser(place: str) -> argparse.ArgumentParser:
    flags = _Parser(prog=place, description="Run one configuration, given by the flags of NVIDIA's specdec_bench.")
    for name in _TEXTS.split():
        flags.add_argument(f"--{name}")
    numbers = _NUMBERS | dict.fromkeys(("block_size", "random_isl", "num_requests", "max_seq_len"))
    for name, default in numbers.items():
        flags.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}" if default else None)
    for name in _SWITCHES.split():
        flags.add_argument(f"--{name}", action="store_true")
    flags.add_argument("--engine", type=str.upper, choices=[*ENGINES, "SPECBENCH_MEDUSA"], default="TRTLLM")
    flags.add_argument("--speculative_algorithm", type=str.upper, choices=METHODS, default="EAGLE3")
    flags.add_argument("--dataset", type=str.lower, choices=["speed", "mtbench", "specbench", "random"])
    flags.add_argument("--temperature", type=float, help="default: the runtime parameters', or 0")
    flags.add_argument("--postprocess", choices=["base", "gptoss"], default="base")
    return flags


def dataset_of(flags: argparse.Namespace) -> tuple[str | None, str | None]:
    if flags.dataset:
        return flags.dataset, flags.dataset_path
    kind = "random" if flags.random_isl else "mtbench" if flags.mtbench else "specbench" if flags.specbench else None
    return kind, flags.mtbench or flags.specbench


def draft_length_of(flags: argparse.Namespace) -> int:
    """For DFlash, run.py gives vLLM the block size as its draft length, though that is one more."""
    if flags.speculative_algorithm == "NONE":
        return 0
    if flags.speculative_algorithm == "DFLASH" and flags.block_size:
        return int(flags.block_size - (flags.engine != "VLLM"))
    return int(flags.draft_length)
