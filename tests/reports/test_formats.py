import csv
import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.bench import cli
from tests.reports.conftest import HOSTILE


def test_the_terminal_report_leads_with_the_answer_and_fits(folder):
    lines = cli("report", folder).stdout.splitlines()
    assert any(re.search("concurrency 1 +use.* mtp 3", line) for line in lines[:12])
    assert max(len(line) for line in lines if not line.startswith(("  --", "For the details"))) <= 100


def test_markdown_keeps_names_as_text(folder):
    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(cli("report", folder, "--details", "--format", "markdown").stdout)
    )
    assert "<img" not in html and "<a " not in html and "@you" not in html
    assert "<td>=cmd|&lt;img src=x onerror=alert(1)&gt; `a` [b](c)" in html and "<strong>concurrency 1: use" in html


def test_csv_has_every_job_and_no_formula(folder, tmp_path):
    assert cli("report", folder, "-o", tmp_path / "r.csv").returncode == 0
    rows = list(csv.DictReader((tmp_path / "r.csv").open(encoding="utf-8-sig")))
    assert len(rows) == 24 and rows[0]["workload"] == f"'{HOSTILE}" and rows[0]["draft_length"] == "0"
    assert float(rows[3]["decode_speedup"]) == pytest.approx(1.5, rel=0.15)


def test_json_has_the_tables_of_the_api(folder):
    found = json.loads(cli("report", folder, "--format", "JSON", "--limit", "tpot_ms_p50=1").stdout)
    assert [len(found[name]) for name in ("jobs", "speedups", "recommendations")] == [24, 16, 2]
    assert found["recommendations"][0]["draft_length"] is None and found["jobs"][0]["workload"] == HOSTILE


@pytest.mark.parametrize("options", [["--limit", "ttft=5"], ["--objective", "best"], ["-o", "nowhere/r.html"]])
def test_bad_options_give_status_2(folder, options):
    result = cli("report", folder, *options)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.parametrize("form", ["html", "markdown", "csv", "json"])
def test_a_folder_without_a_result_has_a_report_too(bench, form):
    bench.run(gpus=2)
    result = cli("report", bench.out, "--format", form)
    assert result.returncode == 0 and "needs 2 GPU" in result.stdout, result.stderr
