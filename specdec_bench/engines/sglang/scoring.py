"""Have SGLang score a reply, through the input logprobs of its own route."""

import msgspec

from specdec_bench.engines import openai_api
from specdec_bench.engines.control import Control
from specdec_bench.engines.protocol import Scoring, Served, TokenScore, Unscorable

_Entry = tuple[float | None, int, str | None]
"""An entry is a logprob, a token's id and its text."""


class _InputLogprobs(msgspec.Struct):
    input_token_logprobs: list[_Entry]
    input_top_logprobs: list[list[tuple[float, int, str | None]] | None]


class _Generated(msgspec.Struct):
    meta_info: _InputLogprobs


async def score(control: Control, served: Served, scoring: Scoring) -> list[TokenScore]:
    """The first place that is asked for gets no logprob. A new salt keeps the prompt from the prefix cache."""
    prompt = await openai_api.prompt_ids(control, served, scoring.request)
    reply = scoring.token_ids[: scoring.with_prompt(prompt).most_rows]
    reply = reply[: served.max_seq_len - len(prompt) - 1] if served.max_seq_len else reply
    body = {
        "input_ids": prompt + reply,
        "sampling_params": {"max_new_tokens": 1, "temperature": 0},
        "cache_salt": scoring.request.cache_salt,
        "return_logprob": True,
        "logprob_start_len": len(prompt) - 1,
        "top_logprobs_num": scoring.candidates,
        "return_text_in_logprobs": True,
    }
    found = (await control.json("/generate", _Generated, body, slow=True)).meta_info
    rows = list(zip(found.input_token_logprobs[1:], found.input_top_logprobs[1:], strict=False))
    scores = [
        TokenScore(logprob, text or "", [(each[1], each[0]) for each in top], top[0][2] or "")
        for (logprob, _, text), top in rows
        if logprob is not None and top
    ]
    if [entry[1] for entry, _ in rows] != reply or len(scores) != len(reply):
        raise Unscorable("the engine's scores do not match the reply's tokens")
    return scores
