"""Which settings vLLM cannot take from a cell."""

from collections.abc import Iterator

from specdec_bench.cells.schema import EngineSettings, Sampling, Speculation
from specdec_bench.engines.flags import BASELINE_WOULD_SPECULATE, SET_BY_HARNESS, review_args
from specdec_bench.engines.methods import Drafter, review_method
from specdec_bench.engines.protocol import Remark
from specdec_bench.engines.versions import release
from specdec_bench.engines.vllm.command import NEWEST, SUFFIX_MEMORY

_METHODS: dict[str, Drafter] = {
    "mtp": "optional",
    "eagle": "needed",
    "eagle3": "needed",
    "draft_model": "needed",
    "ngram": "unused",
    "ngram_gpu": "unused",
    "suffix": "unused",
    "dflash": "needed",
    "dspark": "optional",
    "dfly": "needed",
}
_REMOVED: dict[str, Drafter] = {"medusa": "needed", "mlp_speculator": "needed", "custom_class": "needed"}

_RESERVED = {
    "model": "Use 'model'.",
    "config": "vLLM drops false values from that file; write its settings under 'engine.args'.",
    "disable-log-stats": "It turns off the counters that acceptance comes from; remove it.",
    **dict.fromkeys(("host", "port", "uds", "served-model-name", "headless", "grpc"), SET_BY_HARNESS),
    **dict.fromkeys(
        ("speculative-config", "sc", "spec-method", "spec-model", "spec-tokens"),
        BASELINE_WOULD_SPECULATE,
    ),
    **dict.fromkeys(("nnodes", "node-rank", "master-addr", "master-port"), "Use the profile's 'gpus_per_node'."),
    **dict.fromkeys(("tensor-parallel-size", "tp"), "Use 'engine.tensor_parallel'."),
    **dict.fromkeys(("pipeline-parallel-size", "pp"), "Use 'engine.pipeline_parallel'."),
    **dict.fromkeys(("data-parallel-size", "dp"), "Use 'engine.data_parallel'."),
}
_OWN_KEYS = {"method": "method", "num_speculative_tokens": "draft_length", "model": "draft_model"}


def review(settings: EngineSettings, speculation: Speculation, sampling: Sampling) -> Iterator[Remark]:
    old = settings.version is not None and release(settings.version) < release(NEWEST)[:2]
    if speculation.method in _REMOVED and not old:
        cause = f"vLLM {NEWEST} no longer has the method '{speculation.method}'"
        yield Remark("refuse", ("speculation", "method"), f"{cause}. Set 'engine.version' to one that has.")
    else:
        yield from review_method("vLLM", _METHODS | (_REMOVED if old else {}), speculation)
    twice = {"max-model-len": "It and 'engine.max_seq_len' are the same setting; keep one."}
    yield from review_args("engine", settings.args, _RESERVED | (twice if settings.max_seq_len else {}))
    for key in sorted(speculation.args.keys() & _OWN_KEYS):
        message = f"'{key}' cannot be passed through. Use 'speculation.{_OWN_KEYS[key]}'."
        yield Remark("refuse", ("speculation", "args", key), message)
    if speculation.enabled and sampling.min_p:
        yield Remark("refuse", ("sampling", "min_p"), "vLLM refuses 'min_p' with speculation. Remove it.")
    if speculation.enabled and speculation.method == "suffix" and SUFFIX_MEMORY not in speculation.args:
        message = f"'{SUFFIX_MEMORY}' is set to 0, so that no job drafts from an earlier one's replies."
        yield Remark("adjust", ("speculation", "method"), message)
    spread = settings.tensor_parallel * settings.data_parallel
    if settings.expert_parallel not in (1, spread):
        cause = f"vLLM's expert parallelism has no size of its own: it is on, over {spread} GPU(s)"
        remedy = "Set it to tensor_parallel × data_parallel."
        yield Remark("warn", ("engine", "expert_parallel"), f"{cause}, not {settings.expert_parallel}. {remedy}")
