"""What only vLLM's log says of how it runs."""

import re
from collections.abc import Iterable

from specdec_bench.engines.flags import normal_flags
from specdec_bench.engines.protocol import Facts, Setup
from specdec_bench.results.records import Graphs

_TELLING = re.compile(
    rb"KV cache size: (?P<cache>[\d,]+) tokens"
    rb"|(?:'cudagraph_mode': <CUDAGraphMode\.|cudagraph_mode from \w+ to |setting cudagraph_mode=)(?P<mode>\w+)"
    rb"|'max_cudagraph_capture_size': (?P<size>\d+)"
    rb"|'max_decode_cudagraph_capture_requests': (?P<requests>\d+)"
    rb"|(?P<no_overlap>Async(?:hronous)? scheduling (?:(?:is )?not |(?:is|will be) disabled)|device_config=cpu)"
    rb"|(?P<v2>Using V2 Model Runner)"
)
_GRAPHS: dict[bytes, Graphs] = {b"NONE": "off", b"PIECEWISE": "piecewise"}
_GRAPHS |= dict.fromkeys((b"FULL", b"FULL_DECODE_ONLY", b"FULL_AND_PIECEWISE"), "full")
_V2_LOGIT_ROWS = 512
"""The V2 model runner scores 1,024 tokens at a time, and makes no copies of their logits in single precision."""


def read_facts(log: Iterable[bytes], setup: Setup, is_known_version: bool) -> Facts:
    """The last word on each counts. Each replica logs a cache of its own."""
    found = {
        key: text
        for line in log
        for match in _TELLING.finditer(line)
        for key, text in match.groupdict().items()
        if text
    }
    size = int(found["size"]) if "size" in found else None
    if size and "requests" in found:  # From 0.34, the size also covers the graphs of prefills and of the drafter.
        size = min(size, int(found["requests"]) * (1 + (setup.speculation.draft_length or 0)))
    # Only turning it off is logged. Silence means "on" only in a log that we can read.
    by_default = True if is_known_version and "mode" in found else None
    overlap = normal_flags(setup.engine.args).get("async-scheduling", by_default)
    return Facts(
        kv_cache_tokens=int(found["cache"].replace(b",", b"")) * setup.engine.data_parallel
        if "cache" in found
        else None,
        cuda_graphs=_GRAPHS.get(found.get("mode", b"")),
        graph_tokens=size,
        overlap=False if "no_overlap" in found else overlap,
        logit_rows=_V2_LOGIT_ROWS if "v2" in found else None,
    )
