from array import array
from types import SimpleNamespace

import pytest

from specdec_bench.measure.stalls import prefill_stall_share


def reply(sent_s, *chunk_ms):
    return SimpleNamespace(sent_s=sent_s, chunk_ms=array("d", chunk_ms))


def test_the_excess_of_a_step_that_holds_anothers_prefill_is_a_stall():
    interrupted, newcomer = reply(0, 10, 20, 30, 90, 100), reply(0.03, 60.2, 70.2)
    assert prefill_stall_share([interrupted, newcomer], 10) == pytest.approx(50 / 100)


def test_a_slow_step_without_a_prefill_is_none():
    assert prefill_stall_share([reply(0, 10, 20, 80, 90), reply(1, 10, 20)], 10) == 0
