"""What only vLLM's log says of how it runs."""

import re
from collections.abc import Iterable

from specdec_bench.engines.protocol import Facts
from specdec_bench.results.records import Graphs

_TELLING = re.compile(
    rb"KV cache size: (?P<cache>[\d,]+) tokens"
    rb"|(?:'cudagraph_mode': <CUDAGraphMode\.|cudagraph_mode from \w+ to |setting cudagraph_mode=)(?P<mode>\w+)"
    rb"|'max_cudagraph_capture_size': (?P<size>\d+)"
    rb"|Asynchronous scheduling is (?P<overlap>enabled|disabled)|(?P<no_overlap>Async scheduling (?:is )?not )"
)
_GRAPHS: dict[bytes, Graphs] = {b"NONE": "off", b"PIECEWISE": "piecewise"}


def read_facts(log: Iterable[bytes], replicas: int) -> Facts:
    """The last word on each counts. Each replica logs a cache of its own."""
    found = {
        key: text
        for line in log
        for match in _TELLING.finditer(line)
        for key, text in match.groupdict().items()
        if text
    }
    overlap = None if "overlap" not in found else found["overlap"] == b"enabled"
    return Facts(
        kv_cache_tokens=int(found["cache"].replace(b",", b"")) * replicas if "cache" in found else None,
        cuda_graphs=_GRAPHS.get(found["mode"], "full") if "mode" in found else None,
        graph_tokens=int(found["size"]) if "size" in found else None,
        overlap=False if "no_overlap" in found else overlap,
    )
