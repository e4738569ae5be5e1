import itertools

import pytest

from tests.simulation import USUAL, changed, experiment, joined, stored, with_acceptance

HOSTILE = "=cmd|<img src=x onerror=alert(1)> `a` [b](c) $x^$ @you"


def large_sweep():
    """Four workloads, five loads, three drafters at six or seven lengths, and "off": 420 jobs."""
    found = []
    for (workload, fit), load, (method, chance, longest) in itertools.product(
        {"chat": 0.9, "code": 1.1, "summaries": 1.0, "stories": 0.7}.items(),
        (1, 4, 8, 16, 32),
        [("mtp", 0.8, 7), ("eagle3", 0.7, 7), ("ngram", 0.3, 6)],
    ):
        tokens = {k: sum((chance * fit) ** n for n in range(k + 1)) for k in range(1, longest + 1)}
        truth = {k: made / (1 + k * (0.05 + load / 100)) for k, made in tokens.items()}
        tables = experiment(truth, USUAL, repeats=1, prompts=40, concurrency=load, workload=workload, method=method)
        found.append(with_acceptance(tables, chance * fit))
    return joined(*found)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Two loads, a failure and a warning, with names that would be markup in every format."""
    loads = {1: {1: 1.5, 3: 2.0, 7: 1.7}, 16: {1: 1.2, 3: 0.9, 7: 0.6}}
    tables = joined(*(experiment(truth, USUAL, concurrency=load, workload=HOSTILE) for load, truth in loads.items()))
    jobs, requests = changed(with_acceptance(tables, 0.7), 7, repeat=2, status="failed", error=HOSTILE, name=HOSTILE)
    jobs, _ = changed((jobs, requests), 1, warnings=[f"odd: {HOSTILE}"])
    return stored(tmp_path_factory.mktemp("results"), (jobs, requests.replace({"category": {"code": HOSTILE}})))
