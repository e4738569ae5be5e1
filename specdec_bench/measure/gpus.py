"""The GPUs that this process may use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    selector: str
    """As CUDA_VISIBLE_DEVICES names it."""
    name: str | None = None
    handle: Any = None


@cache
def driver_version() -> str | None:
    """None without NVML. Calling this also starts NVML."""
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return None


def visible_gpus(engine_env: Mapping[str, str]) -> list[Gpu]:
    listed = engine_env.get("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    if listed is None:
        selectors = [str(index) for index in range(pynvml.nvmlDeviceGetCount() if driver_version() else 0)]
    else:
        selectors = list(dict.fromkeys(entry.strip() for entry in listed.split(",")))
    gpus = []
    for selector in selectors:
        # CUDA ignores everything from the first entry that it cannot use.
        if not (gpu := _find(selector)):
            break
        gpus.append(gpu)
    return gpus


def _find(selector: str) -> Gpu | None:
    if not (selector.isdecimal() or selector.startswith(("GPU-", "MIG-"))):
        return None
    if not driver_version():
        return Gpu(selector)  # With no NVML to ask, the variable is trusted.
    try:
        if selector.isdecimal():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(selector))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(selector)
        return Gpu(selector, str(pynvml.nvmlDeviceGetName(handle)), handle)
    except pynvml.NVMLError:
        return None


def confine_to(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Variables for an engine. In bus order, CUDA's numbers are NVML's."""
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpus else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.selector for gpu in gpus), **order}
