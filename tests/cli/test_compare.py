import pytest

from tests.bench import cli
from tests.simulation import changed, experiment, stored, with_acceptance

TRUTH = {1: 1.3, 3: 1.6}


def run(truth=TRUTH, chance=0.7, **labels):
    return with_acceptance(experiment(truth, **labels), chance)


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        (run({1: 1.3, 3: 1.56}, version="0.33.0"), 0, "engine_version: 0.32.0 → 0.33.0"),
        (run({1: 1.3, 3: 1.28}), 1, "speed per user fell by 20.0%"),
        (run(chance=0.5), 1, "acceptance length fell by"),
        (changed(run(), 3, parity="fail"), 1, "parity fails"),
        (run({1: 1.3}), 1, "the new run has no such job"),
    ],
    ids=["upgrade", "slower", "acceptance", "parity", "missing"],
)
def test_the_gate(tmp_path, new, status, words):
    result = cli("compare", stored(tmp_path / "old", run()), stored(tmp_path / "new", new))
    assert (result.returncode, words in " ".join(result.stdout.split())) == (status, True), result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 100
