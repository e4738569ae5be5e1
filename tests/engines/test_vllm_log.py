"""The lines have the forms of vLLM's `config/vllm.py`, `config/compilation.py` and `kv_cache_utils.py`."""

import pytest

from specdec_bench.engines.protocol import Facts
from specdec_bench.engines.vllm.log import read_facts

START = [
    b"config: {'cudagraph_mode': <CUDAGraphMode.FULL_AND_PIECEWISE: (2, 1)>, 'max_cudagraph_capture_size': 512}",
    b"GPU KV cache size: 2,950,000 tokens, Maximum concurrency for 40,960 tokens per request: 72.02x",
]


def test_each_replica_has_a_cache():
    assert read_facts(START, replicas=2) == Facts(5_900_000, "full", 512, None)


@pytest.mark.parametrize(
    ("line", "graphs", "overlap"),
    [
        (b"Overriding cudagraph_mode from FULL_AND_PIECEWISE to PIECEWISE for reliability.", "piecewise", None),
        (b"; setting cudagraph_mode=NONE because attention is not compiled piecewise", "off", None),
        (b"Async scheduling not supported with ngram-based speculative decoding and will be disabled.", "full", False),
    ],
)
def test_a_later_line_overrides_the_configuration(line, graphs, overlap):
    facts = read_facts([*START, line], replicas=1)
    assert (facts.cuda_graphs, facts.overlap) == (graphs, overlap)
