"""What a job's stretches show of its machine, and the second try that a slow spell gets."""

import tracemalloc
from array import array

import numpy as np
import pytest

from specdec_bench.measure.stretches import has_slow_spell, step_times
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply


def stretches(gaps_ms, tokens=None):
    reply = Reply("p", 0, "chat", 0)
    for gap_ms, count in zip([50, *gaps_ms], [1, *(tokens or [1] * len(gaps_ms))], strict=True):
        reply.chunk_ms.append(gap_ms + sum(reply.chunk_ms[-1:]))
        reply.chunk_tokens.append(count)
        reply.token_ids.extend([7] * count)
    reply.output_tokens = len(reply.token_ids)
    return step_times(JobRecord.from_row({"job_id": ""}), [reply])


@pytest.mark.parametrize(
    ("gaps_ms", "tokens", "deviation", "is_spell"),
    [
        ([10] * 60, None, 0, False),
        ([10] * 50 + [12] * 10, None, 0.074, True),
        ([8] * 20 + [10] * 20 + [12] * 20, None, 0.18, False),
        ([10] * 60, [1] * 30 + [4] * 30, 0, False),
        ([10] * 50 + [20] * 10, [1] * 50 + [2] * 10, 0, False),
    ],
    ids=["steady", "slow spell", "unsteady throughout", "acceptance changes", "steps merge into one chunk"],
)
def test_only_the_machines_pace_counts(gaps_ms, tokens, deviation, is_spell):
    found = stretches(gaps_ms, tokens)
    assert found.std(ddof=1) == pytest.approx(deviation, abs=0.005) and has_slow_spell(found) == is_spell


def test_a_tiny_job_has_no_stretches():
    assert not len(stretches([10] * 12))


@pytest.mark.long
def test_a_job_with_a_slow_spell_is_measured_again_in_its_launch(bench):
    bench.prompts(*(f"prompt {number}" for number in range(6)))
    bench.standin(step_ms=40, slow_requests=[3])
    results = bench.run(speculation=None, parity=False, workload={"warmup": 0})
    [job] = results.records
    assert job.measured_again and job.stretch_deviation < 0.1 and job.tpot_ms_p99 < 60
    assert len(results.requests) == job.requests == 6 and len(bench.starts()) == 1


def test_a_long_job_is_sampled_and_still_shows_its_slow_spell():
    """Of 300 replies in a row, with 3 million chunks, the last 50 are a fifth slower."""
    replies, sizes = [], array("i", [1] * 10_000)
    for number in range(300):
        times_ms = array("d", np.arange(1, 10_001) * (1.2 if number >= 250 else 1.0))
        reply = Reply("p", 0, "", 0, sent_s=20.0 * number, chunk_ms=times_ms, chunk_tokens=sizes, output_tokens=10_000)
        replies.append(reply)
    tracemalloc.start()
    stretches = step_times(JobRecord.from_row({"job_id": ""}), replies)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert has_slow_spell(stretches) and peak_bytes < 60e6
