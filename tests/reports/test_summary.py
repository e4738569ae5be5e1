"""The first screen."""

import json
import re

import pytest

import specdec_bench
from tests.bench import ROOT, cli
from tests.reports.conftest import HOSTILE, large_sweep
from tests.simulation import experiment, joined, stored


def test_a_real_sweep_fits_one_screen_and_is_labelled_as_a_what_if():
    lines = cli("report", ROOT / "results/example").stdout.splitlines()
    assert len(lines) <= 60 and "on vllm 0.26" in lines[0] and "H200" in lines[1] and lines[2].startswith("What-if")


def test_420_jobs_fit_one_screen_and_the_details_have_every_load(tmp_path):
    stored(tmp_path, large_sweep())
    short, whole = (cli("report", tmp_path, *flags).stdout for flags in ([], ["--details"]))
    assert "420 jobs" in short and len(short.splitlines()) <= 60 and max(map(len, short.splitlines())) <= 100
    assert len(re.findall(r"(?m)^concurrency \d+: ", whole)) == 20


def test_a_notebook_shows_the_answer_as_text(folder):
    page = specdec_bench.load(folder)._repr_html_()
    assert "mtp 3" in page and HOSTILE not in page and "&lt;img" in page


def with_engine(flag, **axes):
    jobs, requests = experiment({3: 2.0})
    settings = [json.loads(text) for text in jobs["settings"]]
    texts = [json.dumps(each | {"engine": {"name": "vllm", "args": {"attention_backend": flag}}}) for each in settings]
    jobs = jobs.assign(settings=texts, matrix=json.dumps(axes), baseline_id=flag + jobs["baseline_id"])
    return tuple(table.assign(job_id=flag + table["job_id"]) for table in (jobs, requests))


def test_a_long_setting_gets_a_letter_and_a_key(tmp_path):
    report = cli("report", stored(tmp_path, joined(with_engine("FLASH_ATTN"), with_engine("TRITON_ATTN")))).stdout
    assert "chat, A" in report and re.search(r"A +engine.args.attention_backend=FLASH_ATTN", report)
    assert report.count("FLASH_ATTN") == 1 + report.count("--attention-backend FLASH_ATTN")


def test_a_mapping_axis_shows_its_label(tmp_path):
    tables = (with_engine(flag, kernel={"label": flag[:5].lower(), "flag": flag}) for flag in ("FLASH", "TRITON"))
    report = cli("report", stored(tmp_path, joined(*tables))).stdout
    assert "chat, flash" in report and "chat, trito" in report and '"flag"' not in report


@pytest.mark.parametrize("details", [[], ["--details"]])
def test_a_large_plan_leads_with_its_cells_and_what_cannot_run(bench, details):
    lengths = {"matrix": {"k": [1, 2, 3, 4]}, "speculation": {"draft_length": "{{ k }}"}}
    cells = bench.cell(**lengths), bench.cell("big.yaml", gpus=64)
    plan = cli("plan", *cells, *details).stdout
    assert "cell.yaml: acme/tiny on vllm; mtp 1, 2, 3, 4; 5 jobs in 5 launches" in plan.splitlines()[1]
    assert "2 cannot run here" in " ".join(plan.split()) and plan.count("\n$ ") == 7 * len(details)
