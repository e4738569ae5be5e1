"""With `score`, replies are marked against the dataset's references."""

import json

import pandas as pd
import pytest

import specdec_bench
from specdec_bench.measure.marking import load_marker
from specdec_bench.results.parity.accuracy import change, judge_marks
from specdec_bench.results.parity.evidence import Marks
from specdec_bench.workloads.references import references_in
from tests.bench import cli
from tests.simulation import changed, experiment, stored


@pytest.mark.parametrize(
    ("score", "reference", "right", "wrong"),
    [
        ("number", "4 × 250 = <<4*250=1000>>1000\n#### 1,000", "With 4 crates of 250, he pays $1,000.", "He pays 250."),
        ("number", 0.5, r"So \boxed{\frac{1}{2}} of the 8 remain.", "I cannot say."),
        ("number", r"\frac{3}{4}", "The answer is 0.75", "The answer is 3"),
        ("number", "1\u00a0500", "It is 1500.", "It is 500."),
        ("number", "1.5E+03", "It is 1500.", "It is 1.5."),
        ("choice", "(b)", "A cat has no wings. The answer is B.", "Not B: the answer is (C)."),
        ("choice", "A", "**A.** Rome, and not B", "A good guess is D"),
        ("choice", "C", "The answer I would give is C", "I'm torn"),
        ("choice", "B", "The correct option is B. (A) and (C) are wrong.", "The answer is a bee"),
        ("choice", "B", "b) Paris", "a city"),
        ("choice", "A", "A is correct", "答案是B"),
        ("number", "6 - 5i", r"\boxed{6-5i}", r"\boxed{6}"),
        ("number", "(3, 4)", r"\boxed{(3,4)}", r"\boxed{4}"),
        ("number", -3, "The answer is **\u22123** degrees, at 9.", "It is 3."),
        ("exact", "café", "cafe\u0301", "cafe"),
        ("exact", "New  York", " new york.\n", "New York City"),
    ],
)
def test_a_reply_is_marked(score, reference, right, wrong):
    [[read]] = references_in({"answer": reference}, 1, score)
    assert load_marker(score)(right, read) and not load_marker(score)(wrong, read)


@pytest.mark.parametrize(
    ("written", "turns", "expected"),
    [
        (["a", ""], 2, (("a",), ())),
        (["a"], 2, (("a",), ())),
        ("a", 2, ((), ("a",))),
        ([["a", "b"]], 1, (("a", "b"),)),
        (18.0, 1, (("18",),)),
        (0, 1, (("0",),)),
        (float("nan"), 1, ()),
    ],
)
def test_references_belong_to_turns(written, turns, expected):
    assert references_in({"reference": written}, turns, "exact") == expected


@pytest.mark.parametrize(
    ("entry", "score", "words"),
    [
        ({}, "exact", "1 of 1 prompts, such as '1', have no text under 'answer'"),
        ({"answer": 2}, "choice", "have no letter from A to J"),
        ({"answer": "many"}, "number", "have no number"),
        ({"answer": "2,5"}, "number", "with a point for decimals"),
        ({"answer": {"text": "a"}}, "exact", "should be text, a number or a list"),
        ({"answer": "a"}, "numbr", "should be number, choice, exact, or a function"),
    ],
)
def test_what_cannot_be_marked_is_refused(bench, entry, score, words):
    bench.prompts({"question": "How many?"} | entry)
    assert words in bench.mistakes(bench.cell(workload={"score": score}))[0]


def test_references_enter_a_jobs_id_only_with_score(bench):
    def ids(answer, **workload):
        bench.prompts({"question": "How many?", "answer": answer})
        return specdec_bench.plan(bench.cell(workload=workload)).jobs[0].job_id

    assert ids("1") == ids("2") and len({ids("1"), ids("1", score="exact"), ids("2", score="exact")}) == 3


@pytest.fixture
def marked(bench, serve):
    def measure(own, plain, score="exact", **behaviour):
        bench.prompts(*({"question": f"Question {n}", "answer": "yes" if n < 15 else "no"} for n in range(20)))
        drafting, baseline = serve(draft_length=3, reply_text=own, **behaviour), serve(reply_text=plain, stop_after=3)
        workload = {"score": score, "warmup": 0}
        return bench.measure(drafting, engine={"baseline_url": baseline.url}, workload=workload, parity=False)

    return measure


def test_a_loss_of_accuracy_bars_the_choice_and_reasoning_is_left_out(bench, marked):
    results = marked("<think>yes</think>maybe", "<think>no</think>Yes.", stop_after=3)
    row = results.quality().iloc[0]
    assert list(row[["state", "accuracy", "baseline_accuracy", "accuracy_change"]]) == ["fail", 0, 0.75, -0.75]
    assert row["accuracy_change_low"] < -0.75 < row["accuracy_change_high"] < 0
    assert sorted(results.jobs["accuracy"]) == [0, 0.75] and results.requests["correct"].sum() == 15
    assert results.recommend()["outcome"].item() == "off"
    assert "accuracy is 0.0% against 75.0% on 20 answers" in " ".join(cli("report", bench.out).stdout.split())


def test_cut_replies_are_counted_apart_and_fail_if_only_speculation_has_them(marked):
    results = marked("maybe", "yes")
    row = results.quality().iloc[0]
    assert list(row[["state", "answers", "cut_replies", "baseline_cut_replies"]]) == ["fail", 0, 20, 0]
    assert results.recommend()["outcome"].item() == "off" and judge_marks(Marks(0, 0, 0, 0, 20, 20)) == "pass"


def test_a_check_of_accuracy_alone_is_not_called_nothing(bench, marked):
    marked("yes", "yes", stop_after=3)
    assert "Replies: no token was checked" in " ".join(cli("report", bench.out).stdout.split())


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("['a b', \"it's\"]", ("a b", "it's")), ("[['a b' 'c']]", ("a b", "c")), ("[1, 2]", ("[1, 2]",))],
    ids=["pandas", "NumPy", "an interval"],
)
def test_a_table_may_list_alternatives_in_one_cell(bench, cell, expected):
    pd.DataFrame({"problem": ["Which?"], "answer": [cell]}).to_csv(file := bench.folder / "answers.csv")
    launch = specdec_bench.plan(bench.cell(workload={"dataset": str(file), "score": "exact"})).launches[0]
    assert [each.references for own in launch.prompts.values() for each in own] == [(expected,)]


def test_a_function_of_the_users_marks_and_its_error_quotes_nothing(bench, marked, monkeypatch):
    bench.write("my_marks.py", "def has(reply, right): return right in reply\ndef breaks(reply, _): int(reply)")
    assert "needs the module 'my_marks'" in str(specdec_bench.plan(cell_with(bench, "my_marks:has")).obstacles)
    monkeypatch.syspath_prepend(bench.folder)
    assert marked("oh yes", "yes", "my_marks:has", stop_after=3).quality()["accuracy"].item() == 0.75
    results = marked("secret", "yes", "my_marks:breaks", stop_after=3)
    [broken] = [job.parity_detail.summary for job in results.records if job.parity_unchecked]
    assert "raised ValueError for prompt" in broken and "secret" not in broken


def cell_with(bench, score):
    bench.prompts({"question": "How many?", "answer": "1"})
    return bench.cell(workload={"score": score})


def test_the_change_has_its_interval_and_only_discordant_answers_count():
    # Agresti and Min's interval: (2.5 − 16.5) / 102 ± 1.96 × sqrt(19 − 14 ** 2 / 102) / 102.
    assert change(Marks(100, 90, 2, 16, 0, 0)) == pytest.approx((-0.14, -0.2167, -0.0578), abs=1e-4)
    verdicts = [
        judge_marks(Marks(1000, 900, gained, lost, 0, 0)) for gained, lost in ((0, 9), (0, 8), (0, 5), (40, 50))
    ]
    assert verdicts == ["fail", "warn", "pass", "pass"]


@pytest.mark.parametrize(("temperature", "state"), [(0.0, "pass"), (0.7, "fail")])
def test_only_sampled_repeats_add_evidence(tmp_path, temperature, state):
    marks = {"pairs": 50, "baseline_right": 40, "gained": 0, "lost": 4, "cut": 0, "baseline_cut": 0}
    detail = json.dumps({"summary": "", "prompts": 50, "method": "scored", "marks": marks})
    jobs, requests = changed(experiment({3: 2.0}, repeats=3), 3, parity="pass", parity_detail=detail)
    results = specdec_bench.load(stored(tmp_path, (jobs.assign(temperature=temperature), requests)))
    assert results.quality()["state"].item() == state
    assert results.recommend()["outcome"].item() == ("off" if state == "fail" else "use")
