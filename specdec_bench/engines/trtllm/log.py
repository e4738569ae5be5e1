"""What only TensorRT-LLM's log says of how it runs."""

import re
from collections.abc import Iterable

from specdec_bench.engines.protocol import Facts, Setup
from specdec_bench.engines.trtllm.command import user_options

_CACHE = re.compile(rb"for max tokens in paged KV cache \((\d+)\)")
_GRAPH = re.compile(rb"generation.only CUDA graph [\w ()-]*for batch size=(\d+)")


def read_facts(log: Iterable[bytes], setup: Setup, is_known_version: bool) -> Facts:
    """It makes a cache and graphs twice, the first time to measure its memory. So the last of each counts."""
    cache = batch = 0
    options = user_options(setup.engine.args)
    no_overlap = bool(options.get("disable_overlap_scheduler"))
    for line in log:
        if found := _CACHE.search(line):
            cache = int(found[1])
        elif found := _GRAPH.search(line):
            batch = max(batch, int(found[1]))
        elif b"Creating CUDA graph instances" in line:
            batch = 0
        no_overlap |= b"Disable overlap scheduler" in line
    # With attention DP, each rank has a cache and a batch of its own.
    ranks = setup.engine.tensor_parallel if options.get("enable_attention_dp") else 1
    return Facts(
        kv_cache_tokens=cache * ranks or None,
        cuda_graphs="full" if batch else "off" if options.get("cuda_graph_config", {}) is None else None,
        graph_tokens=batch * ranks * (1 + (setup.speculation.draft_length or 0)) or None,
        # Only turning it off is logged. Silence means "on" only in a log that we can read.
        overlap=False if no_overlap else True if is_known_version and (cache or batch) else None,
    )
