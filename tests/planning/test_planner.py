import pytest
import yaml

from specdec_bench import plan
from tests.bench import ROOT, cli_process

SWEEP = {"name": "m_d{{ k }}", "matrix": {"k": [3, 7]}, "speculation": {"draft_length": "{{ k }}"}}


def ids(planned):
    return [job.job_id for job in planned.jobs]


def test_the_qwen_cell_is_8_jobs_and_4_baselines_in_3_launches(bench):
    for config in ("qualitative", "throughput_32k"):
        bench.prompts(f"A {config} prompt", name=f"speed/{config}/test.jsonl")
    planned = plan(ROOT / "cells/qwen3.5-4b-mtp-vllm.yaml", overrides=f"vars.speed_bench={bench.folder}/speed")
    names = [f"qwen35_4b_mtp_vllm_t{t}_{end}" for t in (0, 1) for end in ("baseline", "d3", "d7")]
    assert sorted(job.name for job in planned.jobs) == sorted(names * 2)
    assert [(len(launch.jobs), launch.setup.gpus) for launch in planned.launches] == [(4, 2)] * 3
    by_id = {job.job_id: job for job in planned.jobs}
    for job in (job for job in planned.jobs if job.setup.speculation.enabled):
        baseline = by_id[job.baseline_id]
        assert (baseline.sampling, baseline.workload, baseline.setup.engine) == (
            job.sampling,
            job.workload,
            job.setup.engine,
        )
        assert (baseline.columns()["method"], baseline.columns()["draft_length"]) == ("none", 0)
        assert baseline.matrix == {"temperature": job.matrix["temperature"]}


def test_an_id_ignores_names_paths_key_order_defaults_and_the_runner(bench):
    before = ids(plan(bench.cell()))
    copy = bench.prompts("first prompt", "second prompt", name="elsewhere/copy.jsonl")
    workload = {"name": "other", "dataset": copy.name, "timeout_s": 5, "requests": 2}
    cell = bench.cell(
        "elsewhere/c.yaml", workload, name="x", sampling={"temperature": 0.0}, engine={"startup_timeout_s": 9}
    )
    cell.write_text(yaml.safe_dump(yaml.safe_load(cell.read_text()), sort_keys=True))
    profile = bench.write("site.yaml", "env: {A: b}\nmodels: {acme/tiny: /models/tiny}")
    assert ids(plan(cell, runner=profile)) == before


@pytest.mark.parametrize(
    "override",
    [
        "model=acme/other",
        "seed=1",
        "gpus=1",
        "engine.args.dtype=half",
        "engine.env.A=b",
        "engine.container=image",
        "sampling.top_p=0.9",
        "sampling.ignore_eos=true",
        "workloads.0.concurrency=2",
        "workloads.0.requests=1",
        "workloads.0.warmup=0",
        "workloads.0.system_prompt=Hi",
        "workloads.0.chat_template=false",
        "workloads.0.chat_template_args.enable_thinking=false",
    ],
)
def test_an_id_follows_whatever_is_measured(bench, override):
    assert not set(ids(plan(bench.cell(), overrides=override))) & set(ids(plan(bench.cell())))


def test_an_id_follows_the_prompts_content(bench):
    before = ids(plan(bench.cell()))
    bench.prompts("first prompt", "second prompt, edited")
    assert not set(ids(plan(bench.cell()))) & set(before)


def test_ids_are_the_same_in_every_release_and_process(bench):
    """Users' stored results depend on these two. If they change, every sweep runs again."""
    output = cli_process("plan", bench.cell(engine={"command": None})).stdout
    assert "35d81a91a7d0ab8b" in output and "a336afad4f5de133" in output


def test_cells_share_baselines_and_launches(bench):
    first = bench.cell("a.yaml")
    second = bench.cell("b.yaml", speculation={"method": "ngram"})
    third = bench.cell("c.yaml", sampling={"temperature": 1})
    planned = plan([first, second, third])
    assert [[job.name for job in launch.jobs] for launch in planned.launches] == [
        ["a_baseline", "c_baseline"],
        ["a", "c"],
        ["b"],
    ]


def test_draft_length_0_is_the_baseline_under_the_users_name(bench):
    planned = plan(bench.cell(**SWEEP | {"matrix": {"k": [3, 0]}}))
    assert [job.name for job in planned.jobs] == ["m_d0", "m_d3"]
    assert planned.jobs[1].baseline_id == planned.jobs[0].job_id and not planned.findings


@pytest.mark.parametrize("changes", [{"baseline": False}, {"engine": {"command": None, "url": "http://127.0.0.1:1"}}])
def test_no_baseline_is_added_when_unwanted_or_impossible(bench, changes):
    assert [job.baseline_id for job in plan(bench.cell(**changes)).jobs] == [None]


def test_each_repeat_starts_afresh_with_its_own_baseline(bench):
    planned = plan(bench.cell(repeats=2))
    assert [(launch.repeat, launch.setup.speculation.draft_length) for launch in planned.launches] == [
        (0, 0),
        (0, 3),
        (1, 3),
        (1, 0),
    ]
    assert len({job.baseline_id for job in planned.jobs} - {None}) == 2


@pytest.mark.parametrize(("key", "loads"), [("concurrency", [1, 4]), ("request_rate", [0.5, 4])])
def test_a_list_of_loads_sweeps_within_one_launch(bench, key, loads):
    workload = {"dataset": "builtin:mixed", key: loads, "requests_per_slot": 4, "requests": 5}
    [launch] = plan(bench.cell(workload=workload, baseline=False)).launches
    assert [(getattr(job.load, key), len(launch.prompts[job.prompts_hash])) for job in launch.jobs] == [
        (loads[0], 5),
        (4, 16),
    ]


def test_only_keeps_matching_jobs_and_their_baselines(bench):
    assert [job.name for job in plan(bench.cell(**SWEEP), only="*_d7").jobs] == ["m_baseline", "m_d7"]
    assert "Did you mean 'm_d7'?" in bench.mistakes(bench.cell(**SWEEP), only="md7")[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"matrix": {"unused": [1, 2]}}, "no setting uses 'unused'"),
        ({"matrix": {"k": [3, 3]}, "speculation": {"draft_length": "{{ k }}"}}, "runs once"),
        ({"workload": {"requests": 5}}, "only 2 exist"),
        ({"workload": {"dataset": "random", "prompt_tokens": 8}}, "acceptance means nothing"),
        ({"model": "./absent"}, "does not exist"),
        ({"gpus": 2}, "needs 2 GPUs, but this machine has none"),
        ({"engine": {"command": ["no-such-vllm"]}}, "'no-such-vllm' is not found"),
        ({"engine": {"container": "acme/vllm:1"}}, "container runtime"),
        (
            {"engine": {"name": "transformers"}, "speculation": {"method": "ngram"}, "workload": {"concurrency": 4}},
            "transformers serves one request at a time",
        ),
    ],
)
def test_the_plan_says_what_will_not_go_as_written(bench, changes, message):
    assert any(message in finding.message for finding in plan(bench.cell(**changes)).findings)


def test_planning_executes_nothing(bench):
    plan(bench.cell(engine={"command": ["touch", "ran", "--"]})).to_dict()
    assert not (bench.folder / "ran").exists() and not bench.out.exists()
