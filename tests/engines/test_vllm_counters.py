import re

from specdec_bench.engines.protocol import Drafts
from specdec_bench.engines.vllm.wire import read_counters
from tests.bench import CAPTURES


def test_real_counters_are_read_without_their_timestamp_twins():
    text = (CAPTURES / "metrics-after.txt").read_text()

    def values(name):
        return [int(float(value)) for value in re.findall(rf"(?m)^vllm:spec_decode_num_{name}_total\{{.*}} (.+)", text)]

    [steps], [drafted], [accepted] = values("drafts"), values("draft_tokens"), values("accepted_tokens")
    assert read_counters(text).drafts == Drafts(steps, drafted, accepted, tuple(values("accepted_tokens_per_pos")))
    assert 0 < accepted < drafted


def test_data_parallel_engines_add_up():
    text = (CAPTURES / "metrics-after.txt").read_text()
    one, two = read_counters(text), read_counters(text + text.replace('engine="0"', 'engine="1"'))
    assert two.drafts.accepted_by_position == tuple(2 * count for count in one.drafts.accepted_by_position)
    assert (two.drafts.drafted, two.output_tokens) == (2 * one.drafts.drafted, 2 * one.output_tokens)


def test_a_baseline_has_no_draft_counters():
    counters = read_counters((CAPTURES / "metrics-no-speculation.txt").read_text())
    assert (counters.drafts, counters.preemptions, counters.waiting) == (None, 0, 0)
