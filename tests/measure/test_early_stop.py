"""`requests: auto` takes acceptance from the highest load, and stops the other jobs early."""

from array import array
from types import SimpleNamespace

import numpy as np
import pytest

import specdec_bench
from specdec_bench.analysis.stats.metrics import SUMS, PairedBlock
from specdec_bench.measure.early_stop import EarlyStop, FullJob
from specdec_bench.measure.worker import work
from specdec_bench.results.parts import list_parts
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply
from tests.bench import cli

TOKENS = 201


def replies(steps, step_ms, prompts=(100,)):
    for number, (count, each_ms) in enumerate(zip(steps, step_ms, strict=True)):
        reply = Reply(str(number), 0, "chat", 0, output_tokens=TOKENS)
        reply.prompt_tokens = prompts[number % len(prompts)]
        reply.chunk_ms = array("d", each_ms * np.arange(round(count) + 1))
        yield reply


def requests_sent(seed, here=1.0, chance=0.0, step_scatter=0.005, merged=0.0, use=1.0, prompts=(100,)):
    """Prompts differ by 25%. At the lighter load they take `here` times the steps, and differ by `chance` besides."""
    random = np.random.default_rng(seed)
    steps = 80 * random.lognormal(0, 0.25, 96)
    record = SimpleNamespace(done=True, acceptance_from=None, failed_requests=0, draft_length=3, what_if=False)
    record.gpu_utilization, record.request_rate, record.concurrency = use, None, 32
    record.tokens_per_step = (TOKENS - 1) / steps.mean()
    stop = EarlyStop(FullJob.of(record, list(replies(steps * (1 - merged), [20] * 96, prompts))), slots=1)
    lighter = replies(
        steps * here * random.lognormal(0, chance, 96), 8 * random.lognormal(0, step_scatter, 96), prompts
    )
    return next((count for count, reply in enumerate(lighter, 1) if stop.is_enough(reply)), 96)


@pytest.mark.parametrize("merged", [0, 0.2])
def test_the_same_greedy_replies_stop_after_four_requests(merged):
    assert {requests_sent(seed, merged=merged) for seed in range(10)} == {4}


def test_a_job_does_not_stop_before_it_has_met_its_share_of_long_prompts():
    assert 8 <= requests_sent(0, prompts=(100,) * 7 + (16_000,)) <= 32


def test_chance_in_acceptance_or_an_unsteady_step_takes_more_requests():
    assert 6 <= np.median([requests_sent(seed, chance=0.085) for seed in range(30)]) <= 16
    assert 16 <= np.median([requests_sent(seed, step_scatter=0.1) for seed in range(30)]) <= 40
    assert np.median([requests_sent(seed, step_scatter=0.1, use=0.3) for seed in range(30)]) <= 12


@pytest.mark.parametrize(("here", "chance", "least"), [(1.05, 0, 1), (0.95, 0, 1), (1.15, 0.085, 0.9)])
def test_acceptance_that_depends_on_the_load_is_measured_there(here, chance, least):
    assert np.mean([requests_sent(seed, here, chance) == 96 for seed in range(40)]) >= least


def test_every_load_has_the_same_prompts_and_the_highest_runs_first(bench):
    bench.prompts(*(f"prompt {number}" for number in range(200)))
    [launch, _] = specdec_bench.plan(bench.cell(workload={"requests": "auto", "concurrency": [1, 40, 8]})).launches
    assert [job.load.concurrency for job in launch.jobs] == [40, 8, 1]
    assert [len(prompts) for prompts in launch.prompts.values()] == [120]


def test_a_job_that_may_stop_early_never_stands_for_one_that_sends_all(bench):
    cells = [bench.cell(f"{count}.yaml", workload={"requests": count}) for count in ("auto", 96)]
    assert len(specdec_bench.plan(cells).jobs) == 4


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ({"requests": "auto", "duration_s": 5}, "cannot be used with a duration"),
        ({"requests": "all"}, "a number or 'auto'"),
    ],
)
def test_what_auto_cannot_do_is_refused(bench, workload, words):
    assert words in bench.mistakes(bench.cell(workload=workload))[0]


def test_latency_is_that_of_all_prompts_wherever_each_side_stopped():
    """A step takes 10 ms on both sides. The baseline reached only the prompt that accepts 4 tokens a step, and not
    the one that accepts 1. All prompts together accept 2, so 100 tokens take 500 ms, after a wait of 50."""

    def sums(*decodes_ms):
        rows = [{"turns": 1, "decoded": 100, "ttft_ms": 50, "decode_ms": ms, "e2e_ms": 50 + ms} for ms in decodes_ms]
        return [[row.get(name, 0) for name in SUMS] for row in [*rows, {}][:2]]

    drafting = JobRecord.from_row({"job_id": "", "tokens_per_step": 2.0, "own_tokens_per_step": 200 / 125})
    sides, categories = ([drafting], [JobRecord.from_row({"job_id": ""})]), np.array(["chat"] * 2)
    whole = PairedBlock(*sides, np.array([sums(500, 500), sums(1000, 1000)], dtype=float), categories)
    block = PairedBlock(*sides, np.array([sums(250, 1000), sums(1000)], dtype=float), categories, whole)
    assert 1 / block.figures("e2e")[0] == pytest.approx([550, 1050])


@pytest.fixture
def uneven(bench):
    """The first prompts accept every draft, and the rest one: 40 tokens take 10 steps, or 20."""
    bench.prompts(*(f"prompt {number} ACCEPT:{3 if number < 12 else 1}" for number in range(48)))
    bench.standin(step_ms=25)
    workload = {"requests": "auto", "concurrency": [1, 16], "draw": "first"}
    return bench.cell(workload=workload, sampling={"max_tokens": 41}, parity=False)


@pytest.mark.long
def test_a_job_that_stops_early_gives_the_speed_up_of_all_prompts(uneven):
    results = specdec_bench.run(uneven)
    lightest = results.jobs.query("concurrency == 1")
    assert lightest["requests"].max() < 40 and lightest["acceptance_from"].notna().all()
    expected = 48 * 40 / (12 * 10 + 36 * 20)
    assert list(results.recommend()["speedup"]) == pytest.approx([expected] * 2, rel=0.08)
    assert lightest["tokens_per_step"].max() == pytest.approx(expected)
    assert "on as few as" in " ".join(cli("report", results.folder, "--limit", "ttft_ms_p99=900").stdout.split())


@pytest.mark.long
def test_jobs_whose_latencies_meet_limits_send_all_their_prompts(bench, uneven):
    bench.standin(step_ms=4)
    assert set(specdec_bench.run(uneven, limits={"ttft_ms_p99": 900}).jobs["requests"]) == {48}


@pytest.mark.long
def test_a_resumed_launch_stops_early_by_the_load_that_it_had_stored(bench, uneven):
    launch = next(each for each in specdec_bench.plan(uneven).launches if each.setup.speculation.enabled)
    for job in launch.jobs:
        work([launch.only([job])], bench.out, lambda progress: None)
    highest, lightest = (list_parts(bench.out)[job.job_id][-1].record() for job in launch.jobs)
    assert lightest.acceptance_from == highest.job_id and lightest.requests < 40
