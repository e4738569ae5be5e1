"""Keep the text of a workload with `store_text: false` out of all that is stored of its jobs."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from specdec_bench.digests import seed_from
from specdec_bench.results.parity.evidence import Output
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply
from specdec_bench.workloads.conversation import Conversation

_QUOTING = re.compile(
    r"(answered with [^:]*|sent an error|cannot be read|answers \d+|engine died|valid HTTP|this engine's)[ :(].*",
    re.DOTALL,
)
_WITHHELD = r"\1 (the rest may quote a request; 'store_text: true' keeps it)"


def withhold_text(job: JobRecord, replies: Sequence[Reply], conversations: Sequence[Conversation]) -> None:
    """A server's message may quote the request, so it goes too."""
    for reply in replies:
        del reply.text[:], reply.reasoning[:], reply.token_ids[:]
        reply.tool_calls = None
    if made := job.parity_pass:
        sent_again = made.together.keys() | made.reference.keys()
        keys = {each.prompt_id: str(each) for each in conversations if each.prompt_id in sent_again}
        made.together, made.reference = _hashed(made.together, keys), _hashed(made.reference, keys)
        for scored in made.scored:
            scored.example = None
    for each in filter(None, (job, job.parity_pass, *replies)):
        each.error = each.error and _QUOTING.sub(_WITHHELD, each.error)


def _hashed(outputs: Mapping[str, Output], keys: Mapping[str, str]) -> dict[str, Output]:
    """Parity only asks whether tokens are equal. The key is the prompt, which is stored nowhere."""

    def hashed(name: str, output: Output) -> Output:
        def token(place: int, token_id: int) -> int:
            return seed_from(keys[name], place, token_id)

        candidates = output.candidates and [
            [(None if each is None else token(place, each), logprob) for each, logprob in likeliest]
            for place, likeliest in enumerate(output.candidates)
        ]
        token_ids = [token(place, each) for place, each in enumerate(output.token_ids)]
        return msgspec.structs.replace(output, token_ids=token_ids, candidates=candidates)

    return {name: hashed(name, output) for name, output in outputs.items()}
