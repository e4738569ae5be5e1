"""Engines that fit one GPU together start together, and are measured in turn."""

import asyncio
import itertools
import json
import signal
import time
from unittest import mock

import pytest

import specdec_bench
from specdec_bench.analysis.gpu_time import gpu_hours
from specdec_bench.machine.gpus import Gpu, shareable_bytes, visible_gpus
from specdec_bench.machine.model_shape import read_shape
from specdec_bench.measure.progress import Progress
from specdec_bench.measure.turns import Turns
from specdec_bench.measure.worker import work
from specdec_bench.planning.footprints import footprint, side_by_side
from specdec_bench.results.kinds import WarningKind
from specdec_bench.results.parts import list_parts
from tests.bench import cli, merged
from tests.standins.nvml import install_everywhere

GIB = 2**30
LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}


@pytest.fixture
def card(bench, monkeypatch):
    bench.write("llama/config.json", json.dumps(LLAMA_8B))
    return install_everywhere(monkeypatch, bench.folder)


def on_llama(bench, lengths=(1, 3), **changes):
    cell = {"name": "k{{ k }}", "model": str(bench.folder / "llama"), "gpus": 1, "matrix": {"k": list(lengths)}}
    cell |= {"engine": {"max_seq_len": 4096}, "speculation": {"draft_length": "{{ k }}"}, "parity": False}
    return merged(cell, changes)


def launches(bench, *lengths, **changes):
    return specdec_bench.plan(bench.cell(**on_llama(bench, *lengths, **changes))).launches


def records(folder):
    return [part.record() for parts in list_parts(folder).values() for part in parts]


def shared_starts(bench):
    return ["--kv-cache-memory-bytes" in start["argv"] for start in bench.starts()]


def test_a_shape_has_the_published_sizes_or_those_of_its_files(bench, card):
    shape = read_shape(str(bench.folder / "llama"), {})
    assert shape.weights_bytes == pytest.approx(2 * 8.03e9, rel=0.001) and shape.kv_bytes_per_token == 128 * 1024
    bench.write("llama/model.safetensors", b"x" * 1000)
    assert read_shape(str(bench.folder / "llama"), {}).weights_bytes == 1000


@pytest.mark.parametrize(
    "config", [{"layer_types": ["mamba"]}, {"hybrid_override_pattern": "M*"}, {"hidden_size": None}]
)
def test_a_model_of_unknown_needs_has_no_shape(bench, config):
    bench.write("other/config.json", json.dumps(LLAMA_8B | config))
    assert read_shape(str(bench.folder / "other"), {}) is None


def test_a_share_has_room_for_the_highest_load(bench, card):
    workload = {"dataset": "random", "prompt_tokens": 1000, "concurrency": [1, 64], "requests": 128}
    found = footprint(launches(bench, workload=workload, sampling={"max_tokens": 500})[0])
    assert 1 <= found.kv_bytes / (64 * 1500 * 128 * 1024) < 1.2


@pytest.mark.parametrize(("gib", "count"), [(141, 6), (80, 3), (48, 2), (24, 1), (8, 1)])
def test_as_many_start_together_as_the_memory_holds(bench, card, gib, count):
    assert len(side_by_side(launches(bench, range(1, 8)), gib * GIB)) == count


@pytest.mark.parametrize(
    "changes",
    [
        {"engine": {"prefix_cache": True}},
        {"engine": {"args": {"kv_cache_memory_bytes": 10**9}}},
        {"engine": {"args": {"gpu_memory_utilization": 0.22}}},
        {"engine": {"tensor_parallel": 2}, "gpus": 2},
        {"workload": {"request_rate": "search"}, "limits": {"tpot_ms": 10}},
        {"workload": {"concurrency": "search"}, "limits": {"e2e_ms": 1000}},
        {"workload": {"request_rate": 5, "duration_s": 10}},
        {"model": "acme/not-downloaded"},
    ],
)
def test_a_launch_that_may_depend_on_its_kv_cache_has_the_gpu_alone(bench, card, changes):
    with mock.patch("specdec_bench.runners.local.LocalRunner.obstacles", return_value=[]):
        planned = launches(bench, **changes)
    assert len(planned) == 3 and len(side_by_side(planned, 80 * GIB)) == 1


@pytest.mark.parametrize(("slots", "shares"), [(8, True), (4, False)])
def test_recurrent_states_are_counted_and_never_shared_if_requests_must_queue(bench, card, slots, shares):
    layers = {"layer_types": ["linear_attention"] * 24 + ["full_attention"] * 8, "linear_num_value_heads": 32}
    layers |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    bench.write("llama/config.json", json.dumps(LLAMA_8B | layers))
    workload = {"dataset": "random", "prompt_tokens": 100, "concurrency": 8}
    found = footprint(launches(bench, workload=workload, engine={"args": {"max_num_seqs": slots}})[0])
    assert bool(found) == shares and (not found or found.kv_bytes > 8 * 24 * 32 * 128 * 128 * 4)


def test_repeats_never_start_together(bench, card):
    assert [each.repeat for each in side_by_side(launches(bench, [1], repeats=2), 141 * GIB)] == [0, 0]


def test_a_gpu_that_admits_one_process_is_not_shared(card):
    assert shareable_bytes(visible_gpus({})[0]) == 80 * GIB
    card.exclusive = True
    assert shareable_bytes(visible_gpus({})[0]) == 0


def test_nothing_starts_stops_or_is_measured_during_a_job_and_the_gpu_time_is_counted_once(bench, card):
    bench.standin(start_s_per_draft_token=0.3, step_ms=20)
    events: list[tuple[Progress, int]] = []
    planned, began_s = launches(bench), time.monotonic()
    work(planned, bench.out, lambda progress: events.append((progress, len(bench.survivors()))))
    wall_s, jobs = time.monotonic() - began_s, records(bench.out)
    busy = [(each, alive) for each, alive in events if each.stage in ("warming up", "measuring", "done")]
    assert [key for key, _ in itertools.groupby(each.launch_id for each, _ in busy)] == [e.launch_id for e in planned]
    assert {alive for _, alive in busy} == {3 * 2} and not bench.survivors()
    assert busy[0][0].at_s - events[0][0].at_s > max(job.provenance.startup_s for job in jobs)
    assert len({start["key"] for start in bench.starts()}) == 3
    assert [(job.status, job.engines_on_gpu, job.kv_cache_tokens) for job in jobs] == [("done", 3, None)] * 3
    assert gpu_hours(jobs) * 3600 == pytest.approx(busy[-1][0].at_s - events[0][0].at_s, rel=0.3)
    assert gpu_hours(jobs) * 3600 < wall_s


@pytest.mark.long
@pytest.mark.parametrize("fault", [{"needs_whole_gpu": [3]}, {"preempts_on_a_share": [3]}])
def test_a_launch_that_lacks_room_beside_others_is_measured_alone(bench, card, fault):
    bench.standin(**fault)
    said = []
    work(launches(bench), bench.out, lambda progress: said.append(progress.detail))
    found = {job.draft_length: (job.status, job.engines_on_gpu, job.preemptions) for job in records(bench.out)}
    assert found == {0: ("done", 3, 0), 1: ("done", 3, 0), 3: ("done", None, 0)} and len(records(bench.out)) == 3
    assert shared_starts(bench) == [True, True, True, False] and any("for the GPU alone" in text for text in said)


@pytest.mark.long
def test_a_kv_cache_that_is_smaller_than_expected_is_not_measured(bench, card):
    bench.standin(kv_bytes_per_token=10**7)
    work(launches(bench, [1]), bench.out, lambda progress: None)
    assert shared_starts(bench) == [True, True, False, False] and not any(j.engines_on_gpu for j in records(bench.out))


@pytest.mark.long
def test_a_run_shares_by_default_and_says_so_and_verify_has_the_gpu_alone(bench, card):
    bench.standin(step_ms=10, accepts=[3])
    bench.prompts(*(f"prompt {number}" for number in range(20)))
    cell = bench.cell(**on_llama(bench, [1, 2, 3, 4], workload={"requests": 4}))
    ran = cli("run", cell)
    assert "5 of 5 launches had small KV caches" in " ".join(ran.stdout.split()), ran.stderr
    assert sorted(job.engines_on_gpu for job in records(bench.out)) == [2, 2, 3, 3, 3]
    cli("verify", cell, "--draft-length", "3")
    assert len(bench.starts()) > 5 and not any(shared_starts(bench)[5:])


@pytest.mark.long
def test_a_launch_without_neighbours_has_the_same_small_cache_unless_its_model_fills_the_gpu(bench, card):
    for card.memory in (80 * GIB, 24 * GIB):
        work(launches(bench)[:1], bench.out, lambda progress: None)
    assert shared_starts(bench) == [True, False]


@pytest.mark.long
def test_a_profile_can_give_each_launch_the_gpu_alone(bench, card):
    specdec_bench.run(bench.cell(**on_llama(bench, [1])), runner=bench.write("site.yaml", "side_by_side: false"))
    assert shared_starts(bench) == [False, False]


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_engine_and_is_resumed(gated, card, number):
    sweep = gated()
    sweep.write_cell(**on_llama(sweep.bench))
    run = sweep.start()
    sweep.engine_at_gate()
    assert "1 running, 1 waiting" in sweep.cli("status").stdout
    run.send_signal(number)
    run.communicate(timeout=60)
    sweep.assert_nothing_broken_or_left()
    sweep.open_gate()
    assert "5 to run, 1 already done" in sweep.run()
    sweep.assert_each_job_done_once()


def test_another_context_uses_the_gpu_once_after_the_last_start_and_before_any_turn(monkeypatch):
    events, gpu = [], Gpu("0")
    monkeypatch.setattr("specdec_bench.measure.turns.run_second_context", events.append)
    turns = Turns(["slow", "quick"], gpu)

    async def launch(name, start_s):
        await asyncio.sleep(start_s)
        events.append(f"{name} started")
        await turns.all_started(name)
        async with turns.turn(name):
            events.append(f"{name} measured")
        await turns.all_started(name)

    async def both():
        await asyncio.gather(launch("slow", 0.01), launch("quick", 0))

    asyncio.run(both())
    assert events == ["quick started", "slow started", gpu, "slow measured", "quick measured"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "count"), [({"model": "acme/not-downloaded"}, 2), ({"engine": {"prefix_cache": True}}, 0)]
)
def test_a_length_that_only_happens_to_start_alone_meets_another_context_too(bench, card, monkeypatch, changes, count):
    used = []
    monkeypatch.setattr("specdec_bench.measure.serving.run_second_context", used.append)
    work(launches(bench, [1], **changes), bench.out, lambda progress: None)
    assert shared_starts(bench) == [False, False] and len(used) == count


@pytest.mark.long
def test_a_start_that_hangs_is_not_tried_again_and_a_missing_second_context_is_told(bench, card, monkeypatch):
    monkeypatch.setattr("specdec_bench.measure.turns.run_second_context", lambda gpu: False)
    bench.standin(start_s_per_draft_token=60)
    work(launches(bench, [1], engine={"startup_timeout_s": 15}), bench.out, lambda progress: None)
    found = {job.draft_length: job for job in records(bench.out)}
    assert len(bench.starts()) == 2 and "timed out" in found[1].error
    assert found[0].done and found[0].warns_of(WarningKind.UNEQUAL_STARTS)
