import pytest

from tests.simulation import USUAL, changed, experiment, joined, stored, with_acceptance

HOSTILE = "=cmd|<img src=x onerror=alert(1)> `a` [b](c) $x^$ @you"


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Two loads, a failure and a warning, with names that would be markup in every format."""
    loads = {1: {1: 1.5, 3: 2.0, 7: 1.7}, 16: {1: 1.2, 3: 0.9, 7: 0.6}}
    tables = joined(*(experiment(truth, USUAL, concurrency=load, workload=HOSTILE) for load, truth in loads.items()))
    jobs, requests = changed(with_acceptance(tables, 0.7), 7, repeat=2, status="failed", error=HOSTILE, name=HOSTILE)
    jobs, _ = changed((jobs, requests), 1, warnings=[f"odd: {HOSTILE}"])
    return stored(tmp_path_factory.mktemp("results"), (jobs, requests.replace({"category": {"code": HOSTILE}})))
