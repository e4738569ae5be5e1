"""vLLM as an `Engine`."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from specdec_bench.cells.schema import EngineSettings, Speculation
from specdec_bench.engines.control import CallFailed, Control
from specdec_bench.engines.programs import find_program
from specdec_bench.engines.protocol import Counters, EngineFailure, Invocation, Request, Served, Setup, Start
from specdec_bench.engines.versions import version_of_program
from specdec_bench.engines.vllm import command, review, wire


class _Model(msgspec.Struct):
    id: str
    root: str | None = None
    max_model_len: int | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


class _Version(msgspec.Struct):
    version: str


class _Tokens(msgspec.Struct):
    count: int


class Vllm:
    name = distribution = "vllm"
    key_variable: str | None = "VLLM_API_KEY"
    max_concurrency: int | None = None
    newest_version: str | None = command.NEWEST
    review = staticmethod(review.review)
    encode = staticmethod(wire.encode)
    decode = staticmethod(wire.decode)

    def default_gpus(self, settings: EngineSettings) -> int:
        return settings.tensor_parallel * settings.pipeline_parallel * settings.data_parallel

    def missing(self, settings: EngineSettings) -> str | None:
        program = command.program(settings)[0]
        if find_program(program, settings.env):
            return None
        return f"needs vLLM, but '{program}' is not found. Install it, or point 'engine.command' at it."

    def installed_version(self, settings: EngineSettings) -> str | None:
        return version_of_program(command.program(settings), self.distribution, command.variables(settings))

    def invocation(self, setup: Setup, start: Start) -> Invocation:
        return command.invocation(setup, start)

    def api_key(self, settings: EngineSettings) -> str | None:
        return command.variables(settings).get("VLLM_API_KEY", os.environ.get("VLLM_API_KEY"))

    def caveats(self, setup: Setup) -> Iterator[tuple[Literal["faked", "lossy", "remembers"], str]]:
        args = setup.speculation.args
        method = args.get("rejection_sample_method")
        if method in ("synthetic", "fly"):
            yield "faked" if method == "synthetic" else "lossy", f"rejection_sample_method: {method}"
        if setup.speculation.method == "suffix" and (setup.engine.url or args.get(command.SUFFIX_MEMORY)):
            yield "remembers", command.SUFFIX_MEMORY

    def setting_to_paste(self, speculation: Speculation) -> str:
        return shlex.join(["--speculative-config", json.dumps(command.speculative_config(speculation))])

    def schedule_to_paste(self, speculation: Speculation, lengths: Sequence[tuple[int, int, int]]) -> str | None:
        args = speculation.args | {"num_speculative_tokens_per_batch_size": [list(entry) for entry in lengths]}
        longest = max(length for *_, length in lengths)
        return self.setting_to_paste(speculation.model_copy(update={"args": args, "draft_length": longest}))

    async def describe(self, control: Control, setup: Setup, served_name: str | None) -> Served:
        models: list[_Model] = (await control.json("/v1/models", _Models)).data
        offered = ", ".join(f"'{model.root or model.id}'" for model in models) or "no model"
        if served_name:
            models = [model for model in models if model.id == served_name]
            if not models:
                raise EngineFailure(f"another server answers on this launch's port, with {offered}. Run again.")
        right = [model for model in models if _is_model(model, setup.model, ours=bool(served_name))]
        if not right:
            raise EngineFailure(f"the server has {offered}, not '{setup.model}'. Correct 'model' or the server.")
        try:
            version = (await control.json("/version", _Version)).version
        except CallFailed:
            version = None
        return Served(right[0].id, version, right[0].max_model_len)

    async def counters(self, control: Control) -> Counters:
        try:
            return wire.read_counters((await control.fetch("/metrics")).decode(errors="replace"))
        except (ValueError, OverflowError) as error:
            raise CallFailed(f"/metrics is not Prometheus text ({error})", 200) from None

    async def count_tokens(self, control: Control, served: Served, request: Request) -> int | None:
        try:
            return int((await control.json("/tokenize", _Tokens, wire.prompt_fields(served, request))).count)
        except CallFailed:
            return None


def _is_model(served: _Model, model: str, ours: bool) -> bool:
    if served.id == model or (ours and (served.root is None or "://" in model)):
        return True  # A model from object storage is served from a temporary folder.
    # Offline, vLLM reports a hub model by its folder in the cache.
    root = (served.root or "").rstrip("/")
    return root == model.rstrip("/") or f"models--{model.replace('/', '--')}/" in root
