"""What a `llama-server` line says. The defaults are those of build 9222."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from specdec_bench.cells.fields import listed
from specdec_bench.engines.dialect import Deployed, Dialect, Settings, Unreadable, take, typed, whole
from specdec_bench.engines.llamacpp.command import LOOKUP_TYPES, SLOTS

_OTHER_NAMES = {
    "model": "m", "model-url": "mu", "docker-repo": "dr", "hf-repo": "hf hfr", "hf-file": "hff", "hf-token": "hft",
    "ctx-size": "c", "parallel": "np n-parallel", "n-predict": "n predict", "batch-size": "b", "ubatch-size": "ub",
    "threads": "t", "threads-batch": "tb", "cpu-mask": "C", "cpu-range": "Cr", "cpu-mask-batch": "Cb",
    "cpu-range-batch": "Crb", "flash-attn": "fa", "n-gpu-layers": "ngl gpu-layers", "split-mode": "sm",
    "tensor-split": "ts", "main-gpu": "mg", "device": "dev", "override-tensor": "ot", "cpu-moe": "cmoe",
    "n-cpu-moe": "ncmoe", "cache-type-k": "ctk", "cache-type-v": "ctv", "defrag-thold": "dt", "cache-ram": "cram",
    "kv-offload": "kvo", "no-kv-offload": "nkvo", "kv-unified": "kvu", "no-kv-unified": "no-kvu", "no-repack": "nr",
    "direct-io": "dio", "no-direct-io": "ndio", "cont-batching": "cb", "no-cont-batching": "nocb", "escape": "e",
    "fit-target": "fitt", "fit-ctx": "fitc", "ctx-checkpoints": "ctxcp", "checkpoint-every-n-tokens": "cpent",
    "mmproj": "mm", "mmproj-url": "mmu", "alias": "a", "timeout": "to", "reasoning": "rea", "special": "sp",
    "slot-prompt-similarity": "sps", "verbose": "v", "verbosity": "lv", "seed": "s", "temp": "temperature",
    "logit-bias": "l", "json-schema": "j", "json-schema-file": "jf", "backend-sampling": "bs", "reverse-prompt": "r",
    "lookup-cache-static": "lcs", "lookup-cache-dynamic": "lcd", "metrics": "endpoint-metrics",
    "spec-draft-model": "md model-draft", "spec-draft-hf": "hfd hfrd hf-repo-draft",
    "spec-draft-n-max": "draft draft-n draft-max", "spec-draft-n-min": "draft-min draft-n-min",
    "spec-draft-p-min": "draft-p-min", "spec-draft-p-split": "draft-p-split",
    "spec-draft-ngl": "ngld gpu-layers-draft n-gpu-layers-draft", "spec-draft-device": "devd device-draft",
    "spec-draft-threads": "td threads-draft", "spec-draft-threads-batch": "tbd threads-batch-draft",
    "spec-draft-type-k": "ctkd cache-type-k-draft", "spec-draft-type-v": "ctvd cache-type-v-draft",
    "spec-draft-override-tensor": "otd override-tensor-draft", "spec-draft-cpu-moe": "cmoed cpu-moe-draft",
    "spec-draft-n-cpu-moe": "ncmoed n-cpu-moe-draft",
}  # fmt: skip
_READ_FROM_VARIABLES = r"model|hf-(repo|file)|ctx-size|parallel|cache-(prompt|ram)|fit|n-gpu-layers|metrics"
_SAMPLING = {"temp": "temperature", "repeat-penalty": "repetition_penalty"}
_SAMPLING |= {
    name: name.replace("-", "_") for name in ("top-p", "top-k", "min-p", "presence-penalty", "frequency-penalty")
}
_METHODS = {"draft_simple": "draft_model", "draft_mtp": "mtp"}
_QUANTISATION = re.compile(r"(?i)(UD-)?(I?Q\d\w*|B?F16|F32|MXFP4\w*)(?=(-\d{5}-of-\d{5})?\.gguf$)")


class LlamaCppDialect(Dialect):
    programs = (("llama-server",),)
    image = r"llama\.?-?cpp"
    config_keys = r"ctx-size|n-gpu-layers|hf-repo"
    speculative = r"spec-.*|.*-draft"
    left_out = r"alias|api-prefix|metrics|reuse-port|log-file"
    long_names = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}  # noqa: RUF012
    config_flags = ()
    repeatable = ("override-tensor", "override-kv", "lora", "spec-draft-override-tensor", "spec-type")
    takes_every_gpu = True

    def is_short(self, written: str) -> bool:
        return (
            (name := written.lstrip("-")) in self.long_names
            and "-" not in name
            and name not in ("predict", "temperature")
        )

    def from_variables(self, env: Mapping[str, str]) -> Iterator[tuple[str, str, Any]]:
        """The harness's own flags would override these, or the baseline would speculate."""
        for variable in (each for each in env if each.startswith("LLAMA_ARG_")):
            name, value = self.flag(variable.removeprefix("LLAMA_ARG_").lower(), typed(env[variable]))
            if re.fullmatch(_READ_FROM_VARIABLES, name) or self.is_speculative(name) or self.is_left_out(name):
                yield variable, name, bool(value) if name == "cache-prompt" else value

    def read(self, flags: Settings, env: Mapping[str, str], config_of: Callable[[str], Settings]) -> Deployed:
        found = Deployed(_model(flags), sampling={key: flags[name] for name, key in _SAMPLING.items() if name in flags})
        if flags.get("parallel", -1) == -1:
            flags |= {"parallel": SLOTS, "kv-unified": True}
        found.most_requests = slots = max(whole("parallel", flags["parallel"]), 1)
        if context := whole("ctx-size", flags.pop("ctx-size", 0)):
            most = config_of(str(found.model)).get("context_length") or context
            found.engine["max_seq_len"] = each = min(context // slots, most)
            if each != context:
                why = f"the model's own, not {context:,}" if each == most else f"{context:,} over {slots} slots"
                found.notes.append(f"'max_seq_len' is the context of one slot: {why}.")
        found.engine["prefix_cache"] = flags.pop("cache-prompt", True)
        changes = {"fit": "--fit off, so that every launch has the same layers on the GPU"}
        changes["cache-ram"] = "--cache-ram 0, so that no job finds another's prompts"
        changes |= {} if str(found.model).endswith(".gguf") else {"mmproj": "--no-mmproj"}
        found.notes += [f"Launches have {change}." for name, change in changes.items() if name not in flags]
        found.on_cpu = flags.get("n-gpu-layers") == 0 or flags.get("device") == "none"
        if shares := flags.get("tensor-split"):
            found.gpus = len(re.split("[,/]", str(shares)))
        names = {name: name.removeprefix("spec-").replace("-", "_") for name in flags if self.is_speculative(name)}
        _read_speculation(take(flags, names), found)
        return found

    def plain_speculation(self, method: str, has_drafter: bool) -> tuple[str, Settings]:
        kind = method.replace("_", "-")
        return ("ngram", {"type": kind}) if kind in LOOKUP_TYPES else (_METHODS.get(method, method), {})


def _model(flags: Settings) -> str | None:
    file, repository = flags.pop("model", None), flags.pop("hf-repo", None)
    if name := flags.pop("hf-file", None):
        if not (quantisation := _QUANTISATION.search(str(name))):
            raise Unreadable("'--hf-file' does not show its quantisation. Write '-hf REPOSITORY:QUANTISATION'.")
        return f"{str(repository).partition(':')[0]}:{quantisation[0]}"
    model = repository or file
    return str(model) if model else None


def _read_speculation(args: Settings, found: Deployed) -> None:
    drafter, written = args.pop("draft_model", None) or args.pop("draft_hf", None), args.pop("type", None) or []
    kinds = set(",".join(map(str, listed(written))).split(",")) - {"", "none"}
    kinds |= {"ngram-mod"} if args.pop("default", None) else set()
    kinds |= {"draft-simple"} if drafter and not any(kind.startswith("draft") for kind in kinds) else set()
    if len(kinds) > 1:
        raise Unreadable(f"a cell has one method, but this server combines {' and '.join(sorted(kinds))}. Keep one.")
    kind = next(iter(kinds), "none").replace("-", "_")
    if kinds and kind not in _METHODS and not kinds & set(LOOKUP_TYPES):
        raise Unreadable(f"the type {kinds.pop()} cannot be measured. Only draft-simple, draft-mtp and lookups can.")
    family = "ngram_map_k" if kind == "ngram_map_k4v" else kind
    if kind == "ngram_mod":
        defaults: Settings = {"ngram_mod_n_max": 64, "ngram_mod_n_min": 48, "ngram_mod_n_match": 24}
    elif kind.startswith("ngram"):
        defaults = {} if kind == "ngram_cache" else {f"{kind}_size_m": 48, f"{kind}_size_n": 12, f"{family}_size_n": 12}
    else:
        defaults = {"draft_n_max": 16, "draft_p_min": 0.75} if kinds else {}
    if idle := [
        name for name in args if not kinds or name.startswith("ngram" if kind.startswith("draft") else "draft")
    ]:
        found.notes.append(f"Left out, as they do nothing for this speculation: {', '.join(idle)}.")
    if assumed := [f"{name} {value}" for name, value in defaults.items() if name not in args]:
        found.notes.append(f"The cell assumes build 9222's defaults: {', '.join(assumed)}. Your build's may differ.")
    args = {name: value for name, value in (defaults | args).items() if name not in idle}
    if kinds:
        length = args.pop(next(iter(defaults))) if defaults else 8
        found.speculation = {"method": kind, "draft_model": drafter, "draft_length": length, "args": args}
        least = (args.get(name, 1) for name in ("draft_n_min", "ngram_mod_n_min", "ngram_simple_size_n"))
        found.shortest = max(whole("the shortest draft", each) for each in least)
