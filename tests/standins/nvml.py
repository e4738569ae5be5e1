"""Stand-in GPUs behind the real pynvml module's names."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from specdec_bench.machine import gpus


@dataclass
class Card:
    uuid: str
    name: str = "NVIDIA H100 80GB HBM3"
    energy_mj: int | None = 1000
    used: int = 0
    throttle: int = 0
    busy: int = 100
    pids: list = field(default_factory=list)
    slices: list = field(default_factory=list)


def install(monkeypatch, cards):
    def known(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    calls = {
        "GetCount": lambda: len(cards),
        "GetHandleByIndex": lambda index: known(dict(enumerate(cards)).get(index)),
        "GetHandleByUUID": lambda uuid: known({c.uuid: c for card in cards for c in [card, *card.slices]}.get(uuid)),
        "GetMigMode": lambda card: [bool(card.slices)] * 2,
        "GetMaxMigDeviceCount": lambda card: 7,
        "GetMigDeviceHandleByIndex": lambda card, index: known(dict(enumerate(card.slices)).get(index)),
        "GetName": lambda card: card.name,
        "GetUUID": lambda card: card.uuid,
        "GetTotalEnergyConsumption": lambda card: known(card.energy_mj),
        "GetMemoryInfo": lambda card, version=None: SimpleNamespace(used=card.used),
        "GetUtilizationRates": lambda card: SimpleNamespace(gpu=card.busy),
        "GetCurrentClocksEventReasons": lambda card: card.throttle,
        "GetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in card.pids],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", call)
    monkeypatch.setattr(gpus, "driver_version", lambda: "580.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards
