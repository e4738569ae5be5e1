"""The gate over many runs."""

import json
from itertools import pairwise

import pytest

import specdec_bench
from specdec_bench.analysis.regress.history import TrendGate
from tests.bench import cli
from tests.simulation import Noise, changed, experiment, stored, study_of

NIGHTS = Noise(launch=0.01, request=0.002)


def night(speed, seed, noise=NIGHTS, repeats=1):
    return experiment({3: 2 * speed}, noise, seed=seed, repeats=repeats, prompts=8)


def nights(folder, speeds, **options):
    return [stored(folder / f"{n:02}", night(speed, n, **options)) for n, speed in enumerate(speeds)]


def test_a_slide_that_each_pair_of_nights_passes_fails(tmp_path):
    runs = nights(tmp_path, [1, 1, 1, *(0.98**n for n in range(1, 8))])
    assert all(specdec_bench.compare(old, new).passed for old, new in pairwise(runs))
    result = cli("history", *runs, "-o", tmp_path / "trend.html")
    assert result.returncode == 1 and "slid by" in " ".join(result.stdout.split())
    assert specdec_bench.history(runs).first_regression in (
        str(runs[5]),
        str(runs[6]),
    )  # 0.98³ is the first below 0.95.
    assert "<svg" in (tmp_path / "trend.html").read_text()


def test_the_run_of_a_sudden_loss_is_named(tmp_path):
    runs = nights(tmp_path, [1] * 4 + [0.85] * 3)
    history = specdec_bench.history(runs)
    assert (history.passed, history.first_regression) == (False, str(runs[4]))
    ratios = history.trend.query("draft_length == 3")["decode_ratio"]
    assert list(ratios) == pytest.approx([1] * 4 + [0.85] * 3, rel=0.05)
    assert specdec_bench.history(runs, threshold=0.2).passed


@pytest.mark.parametrize(
    ("speeds", "first"),
    [
        ([1, 1, 0.7, 1, 1, 1, 1, 1, 0.85, 0.85], 8),
        ([1, 0.5, 1, 1, 1, 1, 0.5, 0.5], 6),
        ([1, 1, 1, 1.6, 1.6, 1.6, 1], 6),
        ([0.6, 1, 1, 1, 1, 0.65, 0.65], 5),
        ([1] * 7 + [0.85, 0.7, 0.55], 7),
        ([1, 1, 1, 0.5, 0.5, 0.8, 0.8, 0.8], 3),
        ([1, 1, 1, 1.6, 1, 1], None),
    ],
    ids=["after an odd night", "after a dip", "after a gain", "after a bad start", "stairs", "half mended", "luck"],
)
def test_earlier_runs_neither_hide_a_loss_nor_take_the_blame(tmp_path, speeds, first):
    runs = nights(tmp_path, speeds)
    assert specdec_bench.history(runs).first_regression == (first and str(runs[first]))


@pytest.mark.parametrize("speeds", [[1, 1, 0.5, 1, 1], [1] * 3 + [0.85] * 9 + [1]])
def test_a_loss_that_was_mended_passes_and_is_named(tmp_path, speeds):
    result = cli("history", *nights(tmp_path, speeds), "--markdown")
    assert result.returncode == 0 and "has recovered" in result.stdout


def test_a_job_that_has_never_worked_fails(tmp_path):
    runs = [stored(tmp_path / f"0{n}", changed(night(1, n), 3, status="failed", error="OOM")) for n in range(2)]
    result = cli("history", *runs)
    assert result.returncode == 1 and "OOM" in result.stdout


def test_runs_are_sorted_by_their_times_and_one_without_a_time_is_not_guessed(tmp_path):
    def dated(day, speed):
        jobs, requests = night(speed, day, repeats=3)
        ended = {"finished_at": f"2027-01-0{day}T03:00:00+00:00"}
        jobs = jobs.assign(provenance=[json.dumps(json.loads(text) | ended) for text in jobs["provenance"]])
        return stored(tmp_path / str(day), (jobs, requests))

    old, new, undated = dated(1, 1), dated(3, 0.5), stored(tmp_path / "2", night(1, 2))
    assert specdec_bench.history(new, old).first_regression == str(new)
    assert specdec_bench.history(old, undated, new).first_regression == str(new)
    assert "oldest first" in cli("history", new, undated, old).stderr


def test_a_job_that_fails_is_named_from_its_first_night(tmp_path):
    runs = nights(tmp_path, [1, 1])
    runs += [stored(tmp_path / f"0{n}", changed(night(1, n), 3, status="failed", error="OOM")) for n in (2, 3)]
    assert specdec_bench.history(runs).first_regression == str(runs[2])


@pytest.mark.parametrize("arguments", [[0], [0, 0], [0, 1, "--threshold", "5"], [0, "nowhere"], [0, 1, "-o", "t.md"]])
def test_bad_input(tmp_path, arguments):
    runs = nights(tmp_path, [1, 1])
    result = cli("history", *(runs[each] if isinstance(each, int) else each for each in arguments))
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("launch", "end", "alarms"), [(0.04, 1, range(2)), (0.01, 0.97, range(2)), (0.02, 0.85, range(17, 21))]
)
def test_noise_and_small_losses_seldom_fail_and_a_real_slide_mostly_does(launch, end, alarms):
    def fails(seed):
        noise = Noise(launch=launch, request=0.002)
        studies = [study_of(night(end ** (n / 13), 100 * seed + n, noise)) for n in range(14)]
        return bool(TrendGate(studies, 0.05).faults)

    assert sum(map(fails, range(20))) in alarms
