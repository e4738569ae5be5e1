"""Real prompts at several lengths."""

import json
import math
import re
from collections import Counter

import jsonschema
import pytest
import yaml

import specdec_bench
from specdec_bench.api.schemas import cell_schema
from specdec_bench.results.kinds import WarningKind
from specdec_bench.workloads.conversation import Conversation
from specdec_bench.workloads.documents import documents_of, split, with_length
from tests.bench import cli
from tests.simulation import changed, experiment, joined, stored


def document(number, lines=40):
    return "\n".join(" ".join(f"d{number}l{line}w{word}" for word in range(8)) for line in range(lines))


@pytest.fixture
def documents(bench):
    """Each document is there twice, with its question first and with it last."""
    texts = [f"Sum up text {n}, please.\n\n{document(n)}" for n in range(6)]
    bench.prompts(*texts, *(f"{document(n)}\n\nWho wrote text {n}?" for n in range(6)))


def test_prompts_are_cut_or_joined_to_the_engines_count_with_their_question_and_no_repeat(bench, serve, documents):
    server = serve(draft_length=3)
    results = bench.measure(server, workload={"prompt_tokens": [100, 1000], "warmup": 0})
    assert sorted(results.jobs["workload"]) == ["prompts@100", "prompts@1000"]
    for job in results.jobs.itertuples():
        counts = results.requests.query("job_id == @job.job_id")["prompt_tokens"]
        assert len(counts) == 12 and counts.between(0.998 * job.prompt_length, job.prompt_length).all()
        assert WarningKind.PROMPT_LENGTH not in job.warning_kinds
    for text in (body["messages"][0]["content"] for body in server.requests):
        assert text.startswith("Sum up text") != text.endswith("?") and text.count("text") == 1
        assert max(Counter(line for line in text.splitlines() if len(line) > 30).values()) == 1


@pytest.mark.parametrize("stop", [". ", "。", " "])
@pytest.mark.parametrize("form", ["{question} {text}", "{text} {question}"])
def test_a_document_on_one_line_is_not_joined_to_itself_under_another_question(stop, form):
    questions = ["Who wrote it?", "Sum this text up in a single sentence, please.", "Why?"]
    texts = [document(number, 60).replace("\n", stop) for number in range(4)]
    asked = (form.format(question=question, text=text) for text in texts for question in questions)
    prompts = [Conversation(prompt_id=str(n), category="c", turns=(text,)) for n, text in enumerate(asked)]
    for each in prompts:
        words = re.findall(r"d\dl\d+w\d", with_length(each, 8000, documents_of(prompts, 8000), seed=0).turns[0])
        # Each of the four has 480 words, and the other three lose about 50 with their questions.
        assert len(set(words)) == len(words) > 1700


def test_an_engine_that_cannot_count_gets_an_estimate_and_a_warning(bench, serve, documents):
    results = bench.measure(serve(draft_length=3), engine={"name": "openai"}, workload={"prompt_tokens": 400})
    assert WarningKind.PROMPT_LENGTH in results.jobs["warning_kinds"].item()
    assert results.requests["prompt_tokens"].between(190, 240).all()  # Its words have 7 or 8 bytes, and not 4.


def test_lengths_share_their_launches_and_leave_other_workloads_alone(bench, documents):
    workloads = [{"dataset": "builtin:edits"}, {"dataset": "prompts.jsonl", "prompt_tokens": [200, 800, 200]}]
    workloads.append({"dataset": "random", "prompt_tokens": [8, 16], "concurrency": [1, 2]})
    cell = bench.cell(workloads=workloads, current={"method": "mtp", "draft_length": 1})
    jsonschema.validate(yaml.safe_load(cell.read_text()), cell_schema())
    plan = specdec_bench.plan(cell)
    names = ["edits", "prompts@200", "prompts@800", "random@8", "random@8", "random@16", "random@16"]
    assert [[job.workload.name for job in launch.jobs] for launch in plan.launches] == [names] * 3
    alone = specdec_bench.plan(bench.cell(workload={"prompt_tokens": 800})).jobs
    assert {job.job_id for job in alone} < {job.job_id for job in plan.jobs}


@pytest.mark.parametrize(
    ("workload", "named"),
    [
        ({"prompt_tokens": [100, 50_000]}, "none is repeated. For 50,000, use a dataset with more text"),
        ({"prompt_tokens": [5]}, "is never cut"),
        ({"prompt_tokens": [100, "8k"]}, "should be a whole number, but is '8k'"),
        ({"prompt_tokens": []}, "should be a whole number"),
        ({"prompt_tokens": 100, "replay": True}, "has lengths of its own"),
    ],
)
def test_lengths_that_cannot_be_had_are_refused(bench, documents, workload, named):
    assert any(named in text and "cell.yaml:" in text for text in bench.mistakes(bench.cell(workload=workload)))


def test_text_that_only_the_engine_finds_too_short_fails_the_job(bench, serve, documents):
    job = bench.measure(serve(draft_length=3), workload={"prompt_tokens": 3000}).records[0]
    assert job.error_kind == "prompts" and "of 3,000 tokens" in job.error and job.warns_of(WarningKind.PROMPT_LENGTH)


@pytest.mark.parametrize(
    "text", ["word " * 400, "字" * 2000, "Why?\n\n" + "a b " * 300 + "\n\nSay.\nNow.", "Why?", " " * 900]
)
def test_a_split_loses_nothing(text):
    start, middle, end = split(text)
    assert start + middle + end == text and max(len(start), len(end)) <= 500


def swept(folder, *lengths, method="mtp"):
    """Each length has its tokens per step, and the cost of a step."""
    tables = []
    for length, tokens, cost in lengths:
        measured = experiment({3: tokens / cost}, workload=f"d@{length}", method=method)
        jobs, requests = changed(measured, 3, tokens_per_step=tokens)
        settings = [json.loads(text) | {"prompts_hash": str(length)} for text in jobs["settings"]]
        jobs["settings"] = [json.dumps(s | {"workload": s["workload"] | {"prompt_tokens": length}}) for s in settings]
        tables.append((jobs, requests))
    return specdec_bench.load(stored(folder, joined(*tables)))


@pytest.mark.parametrize(
    ("last", "cause"), [((1.2, 1.5), "acceptance"), ((3, 3.75), "step cost"), ((1.9, 2.375), "both")]
)
def test_the_report_says_where_the_gain_ends_and_what_ends_it(tmp_path, last, cause):
    found = swept(tmp_path, (1000, 3, 1.5), (8000, 2.5, 2), (32000, *last)).over_context()
    assert list(found["prompt_length"]) == [1000, 8000, 32000] and set(found["ended_by"]) == {cause}
    # From 1.25 to 0.8, the logarithm crosses 0 half way.
    assert found["gain_ends_at"][0] == pytest.approx(math.sqrt(8000 * 32000), rel=0.03) and found["end_is_proven"].all()
    assert "mtp 3 on d, concurrency 1: its gain ends at about 16,000 tokens." in cli("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("method", "last", "advice"),
    [("mtp", (1.2, 1.5), ["trained on"]), ("ngram", (1.2, 1.5), ["longer match"]), ("mtp", (3, 3.75), [])],
)
def test_a_gain_that_acceptance_ends_has_a_remedy_that_fits_the_method(tmp_path, method, last, advice):
    swept(tmp_path, (1000, 3, 1.5), (32000, *last), method=method)
    said = " ".join(cli("report", tmp_path).stdout.split())
    assert [words for words in ("trained on", "longer match") if words in said] == advice


@pytest.mark.long
def test_a_gain_that_lasts_has_no_end(tmp_path):
    assert swept(tmp_path, (1000, 3, 1.5), (8000, 2.5, 2)).over_context()["gain_ends_at"].isna().all()
    html = cli("report", tmp_path, "--format", "html").stdout
    assert "still ahead at 8,000 tokens" in html and "speed-up by length of prompt" in html
