import json

import pytest

import specdec_bench
from specdec_bench.results.settings import LOAD_SHAPE
from tests.bench import ROOT, cli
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


@pytest.mark.parametrize(
    ("lengths", "status", "words"), [((1, 2, 3, 5), 1, "Taken together"), ((3,), 4, "would probably settle it")]
)
def test_a_loss_of_35_percent_never_passes_on_one_repeat_without_evidence(tmp_path, lengths, status, words):
    old, new = (experiment(dict.fromkeys(lengths, speedup), repeats=1) for speedup in (2.0, 1.3))
    result = cli("compare", stored(tmp_path / "old", old), stored(tmp_path / "new", new))
    assert (result.returncode, words in " ".join(result.stdout.split())) == (status, True), result.stdout


def test_speeds_of_different_load_shapes_are_not_compared(tmp_path):
    jobs, requests = experiment({3: 1.6}, concurrency=8)
    provenance = jobs["provenance"].str.replace('"device"', f'"load_shape": {json.dumps(LOAD_SHAPE)}, "device"')
    old, new = experiment({3: 2.0}, concurrency=8), (jobs.assign(provenance=provenance), requests)
    result = cli("compare", stored(tmp_path / "old", old), stored(tmp_path / "new", new))
    assert result.returncode == 0 and "their speeds are not compared" in " ".join(result.stdout.split())


def test_acceptance_that_was_taken_from_a_higher_load_is_as_certain_as_there():
    jobs = specdec_bench.compare(*(ROOT / f"results/h200/llama-tune-{cache}" for cache in ("cold", "warm"))).jobs
    highs = jobs.query("draft_length == 3").set_index("concurrency")["acceptance_ratio_high"]
    assert highs[1] == pytest.approx(highs[32], abs=0.005)


@pytest.mark.parametrize("command", ["compare", "history"])
def test_a_pass_that_could_hide_a_large_loss_says_so_in_its_headline(tmp_path, command):
    result = cli(command, *(stored(tmp_path / name, experiment(TRUTH, repeats=1)) for name in ("old", "new")))
    assert result.returncode == 0 and result.stdout.startswith("Passed, but the noisiest job could have hidden a loss")


def test_a_renamed_cell_is_told_why_its_jobs_are_missing():
    result = cli("compare", *(ROOT / f"results/h200/smollm2-{name}" for name in ("first", "checks")))
    assert result.returncode == 1 and "a renamed job is both missing and new" in result.stdout


def test_a_key_that_the_old_release_did_not_store_is_no_change():
    said = cli("compare", *(ROOT / f"results/h200/timed-cold/{name}-cold" for name in ("grid", "tune"))).stdout
    assert "workload.requests: 6 → auto" in said and "keep_fields" not in said
    assert "Failed: 12 jobs of 24 went missing." in said
