"""Send some prompts again, for an engine that cannot score its replies. Logprobs tell a near-tie from a fault."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

import msgspec

from specdec_bench.digests import digest
from specdec_bench.engines.control import CallFailed
from specdec_bench.engines.protocol import Request
from specdec_bench.planning.model import Job
from specdec_bench.results.parity.evidence import Output, ParityPass
from specdec_bench.traffic.dialogue import Dialogue
from specdec_bench.traffic.server import Server
from specdec_bench.workloads.conversation import Conversation

_TOKENS = 64
_CANDIDATES = 5
_MOST_PROMPTS = 64


class ParityPasses:
    """A launch's jobs that differ only in load share a pass."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._made: dict[str, ParityPass] = {}
        self._round_s = 0.0

    async def of(
        self, job: Job, conversations: Sequence[Conversation], reply_s: float, spare_s: float
    ) -> ParityPass | None:
        """Return None if the engine has no way to make a pass. A slow reply of the job took `reply_s`.

        A round sends `parity_prompts` prompts. More rounds follow within `spare_s`, unless the cell gives a number.
        """
        # A grammar would make a token's logprob say nothing of a tie, so the pass sends plain, greedy text.
        plain = {"max_tokens": min(job.sampling.max_tokens, _TOKENS), "temperature": 0.0, "extra_body": {}}
        sampling, size = job.sampling.model_copy(update=plain), job.parity_prompts
        most = size if job.least_scored or job.setup.url else max(size, _MOST_PROMPTS)
        chosen = [replace(each, request=None, traced_tokens=None) for each in conversations[:most]]

        def requests(some: Sequence[Conversation]) -> dict[str, Request]:
            dialogue = Dialogue(job, sampling, secrets.token_hex(16))
            return {conversation.prompt_id: dialogue.request(conversation, []) for conversation in some}

        prompts = {name: [request.prompt, request.template_args] for name, request in requests(chosen[:size]).items()}
        made = self._made.setdefault(digest([msgspec.to_builtins(prompts), sampling.model_dump()]), ParityPass())
        patience_s, until_s = job.workload.timeout_s + 2 * size * reply_s, perf_counter() + spare_s
        while not made.error and (some := [each for each in chosen if each.prompt_id not in made.together][:size]):
            began_s = perf_counter()
            if made.together and began_s + self._round_s > until_s:
                break
            try:
                # Only a baseline is asked for logprobs: under speculation, some engines refuse them.
                for name, request in ({} if job.setup.speculation.enabled else requests(some)).items():
                    made.reference |= await self._probe({name: request}, _CANDIDATES, patience_s)
                if not (outputs := await self._probe(requests(some), 0, patience_s)):
                    return None
                made.together |= outputs
            except CallFailed as failure:
                made.error = str(failure)
            except TimeoutError:
                made.error = self._server.dead = f"the engine stopped answering for {patience_s:.0f} s"
            self._round_s = perf_counter() - began_s
        names = {each.prompt_id for each in chosen}
        own = ({name: each for name, each in side.items() if name in names} for side in (made.together, made.reference))
        return ParityPass(next(own), next(own), made.error)

    async def _probe(self, requests: dict[str, Request], candidates: int, patience_s: float) -> dict[str, Output]:
        server = self._server
        await server.engine.forget(server.control)
        calls = [server.engine.probe(server.control, server.served, each, candidates) for each in requests.values()]
        outputs = {}
        # All must have ended before the next job is timed, even if one fails.
        probes = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), patience_s)
        for name, probe in zip(requests, probes, strict=True):
            if isinstance(probe, BaseException):
                raise probe
            if probe:
                outputs[name] = msgspec.convert(probe, Output, from_attributes=True)
        return outputs
