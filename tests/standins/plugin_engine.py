"""A small engine from another package. Its server is the vLLM stand-in, used through plain OpenAI fields."""

import sys
from pathlib import Path

import msgspec

from specdec_bench.engines import openai_api
from specdec_bench.engines.methods import review_method
from specdec_bench.engines.protocol import Engine, Invocation, Served
from specdec_bench.engines.vllm.wire import read_counters


class Small(Engine):
    name = distribution = "small"

    def review(self, settings, speculation, sampling):
        return review_method("Small", {"mtp": "unused"}, speculation)

    def missing(self, settings):
        return None

    def installed_version(self, settings):
        return "1.0"

    def invocation(self, setup, start):
        server = [sys.executable, str(Path(__file__).with_name("vllm_server.py")), "serve", setup.model]
        config = f'{{"num_speculative_tokens": {setup.speculation.draft_length}}}'
        return Invocation([*server, "--host=127.0.0.1", f"--port={start.port}", f"--speculative-config={config}"], {})

    def setting_to_paste(self, speculation):
        return f"drafts={speculation.draft_length}"

    async def describe(self, control, setup, served_name):
        return Served(setup.model, "1.0", None)

    async def counters(self, control):
        return read_counters((await control.fetch("/metrics")).decode())

    def encode(self, served, request):
        body = openai_api.request_fields(served, request) | openai_api.STREAMING
        return openai_api.path_for(body), msgspec.json.encode(body)

    def decode(self, data):
        return openai_api.chunk_of(msgspec.json.decode(data, type=openai_api.Event), data)
