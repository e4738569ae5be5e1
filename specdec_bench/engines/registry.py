"""The engines by name: those built in, and those that other packages add through an entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from specdec_bench.engines.protocol import Engine

_GROUP = "specdec_bench.engines"
_BUILT_IN = {
    "vllm": "specdec_bench.engines.vllm.engine:Vllm",
    "trtllm": "specdec_bench.engines.trtllm.engine:TrtLlm",
    "sglang": "specdec_bench.engines.sglang.engine:SgLang",
    "transformers": "specdec_bench.engines.transformers.engine:Transformers",
}


@cache
def _entries() -> dict[str, EntryPoint]:
    built_in = {name: EntryPoint(name, value, _GROUP) for name, value in _BUILT_IN.items()}
    return {entry.name: entry for entry in entry_points(group=_GROUP)} | built_in


def engine_names() -> list[str]:
    return sorted(_entries())


@cache
def get_engine(name: str) -> Engine:
    engine: Engine = _entries()[name].load()()
    return engine
