"""A draft length for each batch size. The stand-ins read a schedule as their engines' source does."""

import pytest

import specdec_bench
from specdec_bench.cells.schema import Speculation
from specdec_bench.planning import identity
from specdec_bench.reports.labels import Labels
from tests.bench import STANDIN

TWELVE = {"max_tokens": 12}
DRAFTERS = ("eagle", "eagle3", "draft_model", "dflash")


def scheduled(schedule=None, method="mtp", **more):
    drafter = "acme/drafter" if method in DRAFTERS else None
    schedule = {8: 3, 32: 1, 128: 0} if schedule is None else schedule
    return {"method": method, "draft_length": None, "draft_model": drafter, "schedule": schedule, **more}


def test_tiers_are_the_same_from_a_cell_and_from_storage():
    written = Speculation(method="mtp", schedule={128: 0, 8: 5, 32: 3})
    stored = Speculation.model_construct(method="mtp", draft_length=5, schedule={"128": 0, "32": 3, "8": 5})
    assert written.tiers == stored.tiers == [(1, 8, 5), (9, 32, 3), (33, 128, 0)]
    assert (written.draft_length, list(written.schedule)) == (5, [8, 32, 128])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"draft_length": 2}, "be 3, the longest in 'speculation.schedule', but is 2"),
        ({"schedule": {8: 0, 32: 0}}, "should have a draft length above 0"),
        ({"schedule": {8: 3, "08": 1}}, "each batch size once"),
        *(
            ({"schedule": bad}, "should map batch sizes from 1 to draft lengths")
            for bad in ({}, [3, 1], 3, {0: 3}, {8: -1}, {8: True}, {"many": 3}, {8: 1.5})
        ),
        ({"args": {"num_speculative_tokens_per_batch_size": [[1, 8, 3]]}}, "Remove one of the two"),
    ],
)
def test_a_bad_schedule_is_one_mistake(bench, changes, words):
    [mistake] = bench.mistakes(bench.cell(speculation=scheduled() | changes))
    assert words in mistake and mistake.startswith("cell.yaml:")


@pytest.mark.parametrize(
    ("engine", "speculation", "words"),
    [
        ({"name": "llamacpp"}, {}, "llamacpp cannot follow"),
        ({"name": "transformers"}, {"method": "ngram"}, "transformers cannot follow"),
        ({"url": "http://127.0.0.1:1"}, {}, "'engine.url'"),
        ({"version": "0.17"}, {}, "rule schedule-version"),
        ({"version": "0.26"}, {"method": "suffix"}, "rule schedule-method"),
        ({"version": "0.32", "data_parallel": 2}, {}, "rule schedule-data-parallel"),
        ({"name": "trtllm", "version": "1.1.0"}, {"method": "ngram"}, "rule schedule-version"),
        ({"name": "trtllm", "version": "1.3.0rc8"}, {"method": "eagle3"}, "rule schedule-eagle3"),
        ({"name": "trtllm", "version": "1.3.0rc14"}, {}, "rule schedule-one-model"),
        ({"name": "trtllm", "version": "1.3.0rc14"}, {"method": "draft_model"}, "rule schedule-draft-model"),
        ({"name": "trtllm"}, {"method": "dspark"}, "rule schedule-fixed-drafter"),
        ({"name": "trtllm", "args": {"backend": "_autodeploy"}, "version": "1.3.0rc26"}, {}, "AutoDeploy cannot"),
        ({"name": "trtllm"}, {"schedule": {8: 1, 32: 3}}, "begin with its longest draft, 3, not with 1"),
        ({"name": "trtllm"}, {"args": {"max_concurrency": 4}}, "takes its place"),
        ({"name": "trtllm"}, {"assume_acceptance": [0.9, 0.8, 0.7]}, "one mean acceptance"),
        ({"name": "sglang"}, {"assume_acceptance": [0.9, 0.8, 0.7]}, "one mean acceptance"),
        ({"name": "sglang"}, {"method": "ngram"}, "rule schedule-method"),
        ({"name": "sglang"}, {"args": {"eagle_topk": 4}}, "rule schedule-tree"),
        ({"name": "sglang"}, {"args": {"adaptive": False}}, "sets 'adaptive'"),
        ({"name": "sglang", "args": {"attn_dp_size": 2}}, {}, "rule schedule-attention-dp"),
        ({"name": "sglang", "pipeline_parallel": 2}, {}, "rule schedule-limits"),
    ],
)
def test_what_cannot_follow_a_schedule_refuses_it_by_name(bench, engine, speculation, words):
    [mistake] = bench.mistakes(bench.cell(engine=engine | {"command": None}, speculation=scheduled(**speculation)))
    assert words in mistake and "'speculation.schedule'" in mistake


def test_the_version_on_the_node_decides(bench):
    bench.standin(version="0.17.0")
    [error] = bench.run(speculation=scheduled(), baseline=False).jobs["error"]
    assert "rule schedule-version" in error and not bench.starts()


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "version", "method", "schedule", "batch", "length"),
    [
        ("vllm", "0.26.0", "mtp", {8: 3, 32: 1}, 500, 1),
        ("vllm", "0.26.0", "mtp", {8: 3, 32: 0}, 9, 0),
        ("vllm", "0.32.0", "mtp", {8: 3, 32: 0}, 8, 3),
        ("vllm", "0.32.0", "mtp", {8: 3, 32: 0}, 9, 0),
        ("trtllm", "1.2.1", "ngram", {8: 3, 32: 1}, 9, 1),
        ("trtllm", "1.3.0rc26", "ngram", {8: 3, 32: 1}, 9, 1),
        ("trtllm", "1.3.0rc14", "eagle3", {8: 3, 32: 1}, 8, 3),
        ("trtllm", "1.3.0rc26", "mtp", {8: 3, 32: 1}, 500, 1),
        ("trtllm", "1.4.0rc2", "mtp", {8: 3, 32: 1}, 9, 1),
        ("trtllm", "1.4.0rc2", "mtp", {8: 3, 32: 0}, 9, 0),
        ("sglang", "0.5.23", "eagle3", {8: 3, 32: 1}, 8, 3),
        ("sglang", "1.0.1", "mtp", {8: 3, 32: 1}, 9, 1),
        ("sglang", "1.0.1", "mtp", {8: 3, 32: 0}, 500, 0),
    ],
)
def test_every_engine_drafts_the_length_of_the_batchs_tier(bench, engine, version, method, schedule, batch, length):
    """Steps accept 0, 1, 3 and 3 drafts where they may, so 11 tokens after the prefill take 4, 7 or 11 steps."""
    settings = {"command": STANDIN} if engine == "vllm" else bench.install(engine, version)
    bench.standin(batch_size=batch, version=version, accepts=[0, 1, 3, 3])
    results = bench.run(engine=settings, speculation=scheduled(schedule, method), baseline=False, sampling=TWELVE)
    job = results.jobs.loc[0]
    assert job["status"] == "done", job["error"]
    assert job["tokens_per_step"] == pytest.approx(11 / {3: 4, 1: 7, 0: 11}[length])
    assert "draft shape" in job["warning_kinds"] and "no drafts" not in job["warning_kinds"]


@pytest.mark.parametrize(
    ("version", "method", "expected"),
    [
        ("1.2.1", "ngram", "{1: 3, 9: 1, 33: 0}"),
        ("1.4.0rc1", "mtp", "{8: 3, 32: 1, 128: 0}"),
        ("1.4.0rc1", "ngram", "{1: 3, 8: 3, 9: 1, 32: 1, 33: 0, 128: 0}"),
    ],
)
def test_trtllm_gets_the_keys_that_its_drafter_reads(bench, version, method, expected):
    cell = bench.cell(engine={"name": "trtllm", "version": version}, speculation=scheduled(method=method))
    options = specdec_bench.plan(cell).launches[1].preview()[0].files["options.yaml"]
    assert "".join(f"    {entry}\n" for entry in expected[1:-1].split(", ")) in options


@pytest.mark.long
def test_a_schedule_that_the_engine_drops_fails_the_job(bench):
    bench.standin(version="0.35.0")
    changes = {"speculation": scheduled(), "baseline": False}
    [error] = bench.run(model="acme/moe", engine={"data_parallel": 2}, **changes).jobs["error"]
    assert "rule schedule-dropped" in error
    [error] = bench.run(model="acme/multi-layer", engine=bench.install("sglang", "1.0.1"), **changes).jobs["error"]
    assert "dropped 'speculation.schedule'" in error


def test_losing_full_cuda_graphs_is_named(bench):
    bench.standin(log_line="WARNING Dynamic speculative decoding changes the target verification length at runtime.")
    job = bench.run(speculation=scheduled(), baseline=False).jobs.loc[0]
    assert job["status"] == "done" and "VLLM_USE_V2_MODEL_RUNNER=1" in str(job["warnings"])


def test_graphs_are_sized_for_the_tier_with_the_most_tokens(bench):
    """128 × (5 + 1) is more than 256 × (1 + 1), and less than the longest length at the largest batch."""
    changes = {"speculation": scheduled({128: 5, 200: 1}), "workload": {"concurrency": 256}, "baseline": False}
    cell = bench.cell(gpus=None, engine={"version": "0.26"}, **changes)
    [launch] = specdec_bench.plan(cell, runner=bench.write("site.yaml", "gpu: H200")).launches
    assert "--max-cudagraph-capture-size 768" in " ".join(launch.preview()[0].command)


@pytest.mark.long
def test_imposed_acceptance_is_checked_at_the_first_position(bench):
    speculation = scheduled(assume_acceptance=[0.9, 0.8, 0.7, 0.6])
    changes = {"speculation": speculation, "baseline": False, "sampling": {"max_tokens": 200}}
    bench.standin(version="0.26.0", batch_size=9)
    job = bench.run(**changes).jobs.loc[0]
    assert job["status"] == "done" and job["acceptance_length"] == pytest.approx(1.9, abs=0.05)
    bench.standin(version="0.26.0", accepts=[0])
    [error] = bench.run(**changes, seed=1).jobs["error"]
    assert "is 1.00, but 'assume_acceptance' gives 1.90" in error


@pytest.mark.long
def test_a_schedule_is_stored_as_itself_beside_its_longest_length(bench):
    speculation = {"draft_length": 3, "schedule": "{{ {8: 3, 32: 1, 128: 0} if tiered else none }}"}
    cell = bench.cell(matrix={"tiered": [False, True]}, speculation=speculation)
    plan, results = specdec_bench.plan(cell), specdec_bench.run(cell)
    names = [launch.label.partition(", tiered")[0] for launch in plan.launches]
    assert names[1:] == ["vllm, mtp, draft length 3", "vllm, mtp, schedule 3/1/0"]
    planned = {job.job_id: identity.setup_hash(job.settings) for job in plan.jobs}
    assert planned == {job.job_id: identity.setup_hash(job.settings) for job in results.study.jobs}
    [experiment] = results.study.sweeps[0].experiments
    labels = Labels(results.study)
    assert {labels[choice] for choice in experiment.choices} == {"off", "mtp 3", "mtp schedule 3/1/0"}
    assert len({choice.family for choice in experiment.choices}) == 3
    specdec_bench.run(cell)
    assert len(bench.starts()) == 3
