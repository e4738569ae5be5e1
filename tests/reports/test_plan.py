"""What `plan` prints, and the lines around a run."""

import json
import shlex

import pytest

import specdec_bench
from tests.bench import cli
from tests.simulation import experiment, stored

DRAFTERS = {
    "matrix": {"k": [2, 3], "drafter": [{"label": "released", "path": "acme/a"}, {"label": "ours", "path": "acme/b"}]},
    "speculation": {"method": "eagle3", "draft_length": "{{ k }}", "draft_model": "{{ drafter.path }}"},
}


def shown(cell):
    return " ".join(cli("plan", cell).stdout.split())


def test_one_cell_is_counted_once_and_shows_its_other_axes(bench):
    text = shown(bench.cell(**DRAFTERS, baseline=False, gpus=1))
    assert text.startswith("4 jobs in 4 launches. None of them can run here.") and text.count("4 jobs") == 1
    assert "eagle3 2, 3; drafter released, ours; 1 GPU per launch." in text and text.count("cannot run") == 1


def test_a_launch_names_its_drafter(bench):
    labels = {launch.label for launch in specdec_bench.plan(bench.cell(**DRAFTERS, repeats=2)).launches}
    assert {"vllm, baseline", "vllm, eagle3, draft length 3, drafter=ours, round 2"} < labels and len(labels) == 10


def test_a_running_server_is_no_launch_and_needs_no_rerun(bench, serve):
    cell = bench.cell(engine={"command": None, "url": serve(draft_length=3).url}, gpus=1)
    assert shown(cell).startswith("1 job on 1 running server") and "GPU" not in shown(cell)
    result = cli("run", cell)
    assert result.returncode == 0 and "--rerun" not in result.stdout and "Launch" not in result.stderr


@pytest.mark.parametrize(("duration_s", "is_cut"), [(10, True), (200, False)])
def test_each_count_of_a_log_is_labelled_and_each_remark_comes_once(bench, duration_s, is_cut):
    chats = ([{"role": "user", "content": f"question {n}"}] for n in range(100))
    bench.prompts(*({"messages": each, "timestamp": 1.7e9 + n, "tenant": "a"} for n, each in enumerate(chats)))
    workload = {"replay": True, "arrivals": "recorded", "speed": [1, 2], "duration_s": duration_s}
    text = shown(bench.cell(workload=workload))
    assert f"At speed 2, a job sends {2 * duration_s} requests" in text and "whole log has 100 requests" in text
    assert text.count("no temperature") == text.count("'tenant' is not sent") == text.count("is stored") == 1
    assert text.count("busiest") == is_cut


def test_a_sweep_of_prompt_lengths_shows_one_sample_request(bench):
    bench.prompts(*({"turns": [f"{n} " + "some words. " * 400]} for n in range(4)))
    text = shown(bench.cell(workload={"prompt_tokens": [200, 400]}))
    assert text.count("is read as follows") == 2 and text.count("is sent as") == 1


@pytest.mark.parametrize("method", ["mtp", "eagle3"])
def test_a_what_if_warns_of_another_methods_rates(bench, method):
    bench.write("rates.json", json.dumps({"method": method, "marginal_accept_rates": [0.8, 0.6, 0.4]}))
    text = shown(bench.cell(speculation={"assume_acceptance": "rates.json"}))
    assert (f"measured with {method}" in text) == (method != "mtp")


def test_a_report_ends_in_a_command_to_paste_and_says_what_it_wrote(tmp_path):
    folder = stored(tmp_path / ("a long name " * 8), experiment({3: 2.0}))
    command = cli("report", folder).stdout.splitlines()[-1].partition("run: ")[2]
    assert shlex.split(command) == ["specdec-bench", "report", str(folder), "--details"]
    result = cli("report", folder, "-o", tmp_path / "r.md")
    assert (result.stdout, result.stderr) == ("", f"Wrote {tmp_path / 'r.md'}\n")
