"""Results as a release stored them. Never change a frozen folder: add one for each new format version."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import specdec_bench
from specdec_bench.measure.launch_files import read_launch
from specdec_bench.results.kinds import WarningKind
from tests.bench import cli

V1 = Path(__file__).parent / "frozen/v1"


@pytest.mark.parametrize("left_out", [(), ("parts", "rosters")], ids=["whole", "only the tables"])
def test_version_1_opens_whole(tmp_path, left_out):
    results = specdec_bench.load(shutil.copytree(V1, tmp_path / "copy", ignore=shutil.ignore_patterns(*left_out)))
    for name in ("jobs", "requests"):
        stored = pd.read_parquet(V1 / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(results, name)[stored.columns], stored)
    [job] = results.speedups().to_dict("records")
    assert (job["parity"], job["draft_length"], len(results.requests)) == ("pass", 3, 18)
    assert (job["acceptance_length"], job["decode_speedup"]) == pytest.approx((3.16, 1.45), abs=0.005)


def test_a_tuned_folder_of_version_1_opens_and_its_commands_work(bench):
    shutil.copytree(V1.with_name("v1-tuned"), ".", dirs_exist_ok=True)
    results, stored = specdec_bench.load("out"), pd.read_parquet("out/jobs.parquet")
    pd.testing.assert_frame_equal(results.jobs[stored.columns], stored)
    assert results.records[0].warnings[0].kind == WarningKind.CUT_OFF
    assert {job.job_id for job in specdec_bench.plan("cell.yaml").jobs} == set(stored["job_id"])
    assert "Tuning took 4 launches" in cli("report", "out").stdout
    assert "3 done, 1 failed" in cli("status", "out").stdout and "CUDA out of memory" in cli("logs", "out", "d4").stdout
    assert [len(read_launch(file).jobs) for file in Path("out").glob("launches/*/launch.json")] == [1] * 4


def rows(table, *columns):
    return table[list(columns)].round(3).to_numpy().tolist()


@pytest.mark.parametrize("folder", ["out", "out/verify"])
def test_the_tables_of_a_folder_with_rounds_a_search_and_a_verification_open_whole(bench, folder):
    shutil.copytree(V1.with_name("v1-ad664bc"), ".", dirs_exist_ok=True)
    stored = {name: pd.read_parquet(f"{folder}/{name}.parquet") for name in ("jobs", "requests")}
    results = specdec_bench.load(folder)
    for name, table in stored.items():
        pd.testing.assert_frame_equal(getattr(results, name)[table.columns], table)


def test_a_folder_with_rounds_a_search_and_a_verification_gives_the_answers_of_its_release(bench):
    """The stand-in vLLM served `run rounds.yaml --budget 6`, `verify rounds.yaml` and `run search.yaml`."""
    shutil.copytree(V1.with_name("v1-ad664bc"), ".", dirs_exist_ok=True)
    results = specdec_bench.load("out")
    advice, verified = results.recommend(), results.verification()
    assert rows(advice.query("model == 'acme/tiny'"), "concurrency", "outcome", "draft_length", "speedup") == [
        [1, "use", 3, 1.997],
        [4, "off", 0, 1],
    ]
    assert rows(advice.query("model == 'acme/small'"), "objective", "outcome") == [["capacity", "undecided"]]
    assert '"num_speculative_tokens": 3' in advice["setting"].dropna().item()
    assert advice["schedule_setting"].isna().all() and set(advice["schedule_verification"].dropna()) == {"undecided"}
    assert rows(results.capacity(), "draft_length", "state", "capacity", "capacity_gain") == [
        [0, "found", 3, 1],
        [3, "found", 4, 1.333],
    ]
    schedule, fixed = verified.dropna(subset="schedule"), verified[verified["schedule"].isna()]
    assert rows(schedule, "concurrency", "outcome", "check", "speedup", "speedup_over_fixed") == [
        [1, "undecided", "holds", 1.996, 1.375],
        [2, "undecided", "unclear", 1.001, 1.092],
        [4, "undecided", "holds", 0.999, 1.867],
    ]
    assert rows(fixed, "concurrency", "draft_length", "outcome", "check", "speedup") == [
        [1, 1, "passed", "holds", 1.452],
        [2, 1, "passed", "not judged", 0.917],
        [4, 1, "passed", "not judged", 0.535],
    ]
    report = cli("report", "out")
    assert report.returncode == 0 and "5 launches in 2 rounds" in report.stdout
    assert "19 done" in cli("status", "out").stdout
    planned = specdec_bench.plan(["rounds.yaml", "search.yaml"]).jobs
    assert len(planned) == 8 and {job.job_id for job in planned} <= set(results.jobs["job_id"])
