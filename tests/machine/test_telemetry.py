import pytest

from specdec_bench.machine.gpus import visible_gpus
from specdec_bench.machine.telemetry import GpuReadings, GpuWatch
from tests.standins.nvml import Card, install


@pytest.fixture
def cards(monkeypatch):
    return install(monkeypatch, [Card(f"GPU-{letter}") for letter in "abc"])


@pytest.mark.parametrize(
    ("variable", "selectors"),
    [(None, "0 1 2"), ("", ""), ("2, 0", "2 0"), ("GPU-b", "GPU-b"), ("1,9,2", "1"), ("-1", ""), ("1,1", "1")],
)
def test_gpus_are_those_that_cuda_would_see(cards, variable, selectors):
    env = {} if variable is None else {"CUDA_VISIBLE_DEVICES": variable}
    assert [gpu.selector for gpu in visible_gpus(env)] == selectors.split()


def test_only_the_launchs_own_gpus_are_read(cards):
    cards[0].pids = [10**7 + 1]
    watch = GpuWatch(visible_gpus({})[:2])
    cards[1].pids = [10**7 + 2]  # The engine.
    watch.engine_is_ready()
    with watch.watching() as readings:
        for card, joules, gib in zip(cards, (2, 3, 100), (10, 20, 70), strict=True):
            card.energy_mj, card.used = card.energy_mj + joules * 1000, gib * 2**30
        cards[1].throttle, cards[2].throttle, cards[2].pids = 0x4 | 0x1, 0x20, [10**7 + 3]
    assert (readings.energy_j, readings.peak_memory_gib) == (5, 20)
    assert (readings.throttle_reasons, readings.foreign_pids) == ({"power cap"}, {10**7 + 1})


def test_energy_is_null_unless_every_gpu_reports_it(cards):
    cards[1].energy_mj = None
    with GpuWatch(visible_gpus({})).watching() as readings:
        cards[0].energy_mj += 5000
    assert (readings.energy_j, readings.throttled_share) == (None, 0)


def test_the_power_cap_of_the_job_before_does_not_count():
    assert GpuReadings(throttled=[True] * 6 + [False] * 10).throttled_share == 0
    assert GpuReadings(throttled=[False] * 20 + [True] * 10).throttled_share == 0.5


def test_without_a_gpu_everything_is_null(bench, serve):
    columns = ["energy_j", "peak_gpu_memory_gib", "throttled_share", "foreign_gpu_processes"]
    assert bench.measure(serve()).jobs[columns].isna().all(axis=None)
