"""The first screen."""

import json
import re
from typing import get_args

import pytest

import specdec_bench
from specdec_bench.analysis.notes import NoteKind
from specdec_bench.reports.notes import _WORDS
from specdec_bench.reports.sections.problems import _badness
from tests.bench import H200_WHAT_IF, ROOT, cli
from tests.reports.conftest import HOSTILE, large_sweep
from tests.simulation import changed, experiment, joined, stored, with_acceptance


def test_a_real_sweep_fits_one_screen_and_is_labelled_as_a_what_if():
    lines = cli("report", H200_WHAT_IF).stdout.splitlines()
    assert len(lines) <= 36 and "on vllm 0.26" in lines[0] and "H200" in lines[1] and lines[2].startswith("What-if")


@pytest.mark.long
def test_420_jobs_fit_one_screen_and_the_details_have_every_load(tmp_path):
    stored(tmp_path, large_sweep())
    short, whole = (cli("report", tmp_path, *flags).stdout for flags in ([], ["--details"]))
    assert "420 jobs" in short and len(short.splitlines()) <= 46 and max(map(len, short.splitlines()[:-1])) <= 100
    assert "stories: Use mtp with draft length 1 for all loads. But 4 of them are still undecided." in short
    assert len(re.findall(r"(?m)^concurrency \d+: ", whole)) == 20


def screen(tmp_path, *tables):
    return " ".join(cli("report", stored(tmp_path, joined(*tables))).stdout.split())


def load(truth, concurrency=1, chance=0.8, **labels):
    return with_acceptance(experiment(truth, concurrency=concurrency, **labels), chance)


def test_a_load_that_crashed_is_no_part_of_every_load(tmp_path):
    crashed = changed(changed(load({3: 1.5}, 16), 3, status="failed", error="OOM"), 0, status="failed", error="OOM")
    text = screen(tmp_path, load({3: 2}), load({3: 1.8}, 8), crashed)
    assert "concurrency 16 no answer" in text and "At concurrency 1 and 8, use" in text


def test_the_one_setting_for_all_loads_says_where_it_loses(tmp_path):
    assert "slower than the baseline" in screen(tmp_path, load({3: 2}), load({3: 0.6}, 8))
    where, gain = specdec_bench.load(tmp_path).report().answers.deployments[0].compromise.slowest
    assert (where.load.concurrency, gain.value) == pytest.approx((8, 0.6), abs=0.005)


def test_a_drafter_that_loses_is_explained_beside_one_that_wins(tmp_path):
    text = screen(tmp_path, load({3: 2}), load({3: 0.7}, chance=0.01, method="eagle3"))
    assert "eagle3 3 is slower than the baseline, at 0.70×" in text and "almost never right" in text


def test_a_shorter_draft_is_not_advised_where_it_was_slower(tmp_path):
    text = screen(tmp_path, load({1: 1.5, 3: 2.4}), load({1: 1.1, 3: 1.5}, 8))
    assert "no longer cheap" in text and "shorter draft" not in text


def test_a_notebook_shows_the_answer_as_text(folder):
    page = specdec_bench.load(folder)._repr_html_()
    assert "mtp 3" in page and HOSTILE not in page and "&lt;img" in page


def with_engine(flag, truth=None, **axes):
    jobs, requests = experiment(truth or {3: 2.0})
    settings = [json.loads(text) for text in jobs["settings"]]
    texts = [json.dumps(each | {"engine": {"name": "vllm", "args": {"attention_backend": flag}}}) for each in settings]
    jobs = jobs.assign(settings=texts, matrix=json.dumps(axes), baseline_id=flag + jobs["baseline_id"])
    return tuple(table.assign(job_id=flag + table["job_id"]) for table in (jobs, requests))


def test_a_long_setting_gets_a_letter_and_a_key(tmp_path):
    report = cli("report", stored(tmp_path, joined(with_engine("FLASH_ATTN"), with_engine("TRITON_ATTN")))).stdout
    assert "chat, A" in report and re.search(r"A +engine.args.attention_backend=FLASH_ATTN", report)
    assert report.count("FLASH_ATTN") == 1 + report.count("--attention-backend FLASH_ATTN")


def test_only_the_leading_engine_setting_is_to_paste(tmp_path):
    text = screen(tmp_path, with_engine("SLOW", {2: 1.5}), with_engine("FAST", {4: 2.5}))
    assert re.findall(r'num_speculative_tokens": (\d)', text) == ["4"]


def test_a_mapping_axis_shows_its_label(tmp_path):
    tables = (with_engine(flag, kernel={"label": flag[:5].lower(), "flag": flag}) for flag in ("FLASH", "TRITON"))
    report = cli("report", stored(tmp_path, joined(*tables))).stdout
    assert "chat, flash" in report and "chat, trito" in report and '"flag"' not in report


@pytest.mark.parametrize("details", [[], ["--details"]])
def test_a_large_plan_leads_with_its_cells_and_what_cannot_run(bench, details):
    lengths = {"matrix": {"k": [1, 2, 3, 4]}, "speculation": {"draft_length": "{{ k }}"}}
    cells = bench.cell(**lengths), bench.cell("big.yaml", gpus=64)
    plan = cli("plan", *cells, *details).stdout
    assert "cell.yaml: acme/tiny on vllm; mtp 1, 2, 3, 4; 5 jobs, including 1 baseline, in 5" in plan.splitlines()[1]
    assert "2 cannot run here" in " ".join(plan.split()) and plan.count("\n$ ") == 7 * len(details)


def test_without_a_baseline_no_gain_is_called_unproven_and_no_heading_is_empty(tmp_path):
    jobs, requests = joined(experiment({3: 2.0}), experiment({3: 1.5}, method="ngram"))
    text = screen(
        tmp_path, changed((jobs.query("draft_length > 0").assign(baseline_id=None), requests), 3, warnings=["odd: x"])
    )
    assert "Ranking by" in text and "Needs attention - odd: x" in text and "unproven" not in text


@pytest.mark.parametrize("concurrencies", [[1], [1, 8]])
@pytest.mark.parametrize("gain", [0.5, 2.0])
def test_a_pending_job_is_said_once(tmp_path, concurrencies, gain):
    text = screen(
        tmp_path, *(changed(experiment({3: gain, 7: 2}, concurrency=n), 7, status="pending") for n in concurrencies)
    )
    assert len(re.findall(r"mtp 7|mtp_d7", text)) == 1


def test_notes_of_one_kind_are_said_once_whatever_their_figures_and_names(tmp_path):
    tables = (changed(experiment({1: 1.5, k: 2}, concurrency=k), k, failed_requests=10 + k) for k in (2, 3, 4))
    assert screen(tmp_path, *tables).count("is ruled out") == 1


def test_a_gain_is_said_once_with_a_table_or_without(tmp_path):
    for number, loads in enumerate([[load({3: 2})], [load({3: 2}), load({3: 1.5}, 8)]]):
        (folder := tmp_path / str(number)).mkdir()
        assert screen(folder, *loads).count("2.00×") == 1


def test_a_mark_is_explained_if_and_only_if_it_is_used(tmp_path):
    marked = changed(load({3: 2}, 8), 3, warnings=["looping replies: some."])
    text = screen(tmp_path, load({3: 2}), marked)
    assert "concurrency 8 use *" in text and "* marks a result with a caveat" in text and "? marks" not in text


def test_the_details_have_the_notes_and_warnings_that_the_first_screen_only_counts(tmp_path):
    short, whole = (" ".join(cli("report", H200_WHAT_IF, *flags).stdout.split()) for flags in ([], ["--details"]))
    assert "more notes" in short and "Try longer ones" not in short and "Try longer ones" in whole
    warnings = [f"{kind}: seen." for kind in ("throttling", "preemptions", "buffering", "replicas", "warm cache")]
    text = screen(tmp_path, changed(load({3: 2}), 3, warnings=warnings))
    assert text.count(": seen.") == 3 and "warnings of 'warm cache' and 'throttling'" in text
    assert cli("report", tmp_path, "--details").stdout.count(": seen.") == 5


def test_every_kind_of_note_has_its_words():
    assert set(_WORDS) == set(get_args(NoteKind))


def test_real_weights_beside_a_what_if_get_one_answer_and_are_not_called_assumed():
    lines = cli("report", ROOT / "results/h200/smollm2-checks").stdout.splitlines()
    text = " ".join(" ".join(lines).split())
    assert lines[2].startswith("In the rows marked") and text.lower().count("turn speculation off") == 1
    assert "Turn speculation off at every load that was measured." in lines


def test_the_worst_job_stands_for_the_others_with_its_warning():
    worst = specdec_bench.load(ROOT / "results/example").jobs["throttled_share"].max()
    for flags in ([], ["--details"]):
        text = " ".join(cli("report", ROOT / "results/example", *flags).stdout.split())
        assert worst > 0.8 and f"lowered for {worst:.0%} of the job" in text and "(The worst of 5 jobs" in text


def test_advice_names_its_workloads_when_another_has_failed(tmp_path):
    chat, code, long = (with_acceptance(experiment({3: 2}, workload=name), 0.8) for name in ("chat", "code", "long"))
    for length in (0, 3):
        long = changed(long, length, status="failed", error="out of memory")
    assert "\nchat; code, concurrency 1: use " in cli("report", stored(tmp_path, joined(chat, code, long))).stdout


@pytest.mark.parametrize(("lengths", "command"), [([3], "--set repeats=auto"), ([2, 3], "Run 'tune'")])
def test_an_undecided_load_names_a_command_that_takes_its_cell(tmp_path, lengths, command):
    text = screen(tmp_path, load(dict.fromkeys(lengths, 1.06), repeats=1))
    assert "undecided" in text and re.findall("--set repeats=auto|Run 'tune'", text) == [command]


def test_loads_that_need_different_commands_are_each_told_their_own(tmp_path):
    one, two = load({3: 1.06}, repeats=1), load({2: 1.06, 3: 1.06}, repeats=1, workload="code")
    assert set(re.findall("--set repeats=auto|Run 'tune'", screen(tmp_path, one, two))) == {
        "--set repeats=auto",
        "Run 'tune'",
    }


def test_lengths_of_different_cells_are_not_told_to_tune(tmp_path, monkeypatch):
    jobs, _ = tables = load({2: 1.06, 3: 1.06}, repeats=1)
    cells = {job.job_id: f"k{job.draft_length}.yaml" for job in jobs.itertuples()}
    monkeypatch.setattr("specdec_bench.api.results.cells_of_jobs", lambda folder: cells)
    assert "--set repeats=auto" in specdec_bench.load(stored(tmp_path, tables))._repr_html_()


def test_failed_requests_are_ranked_by_their_share():
    assert max(["5 of 1,000 failed", "4 of 8 failed", "9 of 100 failed"], key=_badness) == "4 of 8 failed"
