"""Have vLLM score a reply, through the prompt logprobs of its completions route."""

import msgspec

from specdec_bench.cells.schema import Sampling
from specdec_bench.engines import openai_api
from specdec_bench.engines.control import Control
from specdec_bench.engines.protocol import SCORED_CANDIDATES, Request, Scoring, Served, TokenScore, Unscorable
from specdec_bench.engines.vllm import wire
from specdec_bench.results.parity.evidence import largest_gap

_USUAL_GRAPH_TOKENS = 512
_AGREES_WITHIN = 1.0


class _Logprob(msgspec.Struct, gc=False):
    logprob: float
    rank: int | None = 1
    decoded_token: str | None = None


class _PromptLogprobs(msgspec.Struct):
    prompt_logprobs: list[dict[int, _Logprob] | None]


class _Scores(msgspec.Struct):
    choices: tuple[_PromptLogprobs]


async def score(control: Control, served: Served, scoring: Scoring) -> list[TokenScore]:
    """vLLM holds logits for the prompt too, and reserves no memory for them. It never reads its prefix cache here."""
    _most_tokens(served, scoring)  # This saves the call below.
    prompt = await openai_api.prompt_ids(control, served, scoring.request)
    most = _most_tokens(served, scoring.with_prompt(prompt))
    reply = scoring.token_ids[: most - len(prompt)]
    ids = prompt + reply
    # A drafter's CUDA graph can overwrite the target's output before it is scored (vllm issue 53488). A longer text
    # runs without graphs, and tokens at its end change no earlier score.
    without_graphs = max(scoring.facts.graph_tokens or 0, _USUAL_GRAPH_TOKENS) + 1
    if scoring.speculates and scoring.facts.cuda_graphs != "off" and without_graphs <= most:
        ids += ids[-1:] * (without_graphs - len(ids))
    body = wire.request_fields(served, _next_token(scoring, ids, "scores")) | {"prompt_logprobs": scoring.candidates}
    rows = (await control.json("/v1/completions", _Scores, body, slow=True)).choices[0].prompt_logprobs
    if len(rows) != len(ids):
        raise Unscorable("the engine's scores do not match the reply's tokens")
    scores = [_score(token, row) for token, row in zip(reply, rows[len(prompt) :], strict=False)]
    if scoring.speculates:
        await _confirm(control, served, scoring, prompt, scores)
    return scores


def _most_tokens(served: Served, scoring: Scoring) -> int:
    most = min(scoring.most_rows, (served.max_seq_len or scoring.most_rows + 1) - 1)
    if scoring.prompt_tokens >= most:
        raise Unscorable("the prompt's logits would not fit in the free memory")
    return most


def _next_token(scoring: Scoring, ids: list[int], purpose: str) -> Request:
    return Request(ids, Sampling(max_tokens=1, ignore_eos=True), {}, 0, f"{scoring.request.cache_salt}-{purpose}")


def _score(token: int, row: dict[int, _Logprob] | None) -> TokenScore:
    if not row or token not in row:
        raise Unscorable("the engine's scores do not match the reply's tokens")
    if all(each.rank != 1 for each in row.values()):  # The V2 model runner's first versions give only the token's own.
        raise Unscorable("the engine's scores lack the first choice")
    ranked = sorted(row.items(), key=lambda each: -each[1].logprob)[:SCORED_CANDIDATES]
    likeliest = [(candidate, each.logprob) for candidate, each in ranked]
    return TokenScore(row[token].logprob, row[token].decoded_token or "", likeliest, ranked[0][1].decoded_token or "")


async def _confirm(
    control: Control, served: Served, scoring: Scoring, prompt: list[int], scores: list[TokenScore]
) -> None:
    """Ask for the worst token's place again, as the first of a reply, whose logprobs no drafter can spoil."""
    gap, place = max((each.likeliest[0][1] - each.logprob, place) for place, each in enumerate(scores))
    if gap <= largest_gap(scoring.request.sampling.temperature):
        return
    request = _next_token(scoring, prompt + scoring.token_ids[:place], "again")
    again = dict(next(iter((await wire.probe(control, served, request, SCORED_CANDIDATES)).candidates or []), []))
    own = again.get(scoring.token_ids[place])
    if scores[place].likeliest[0][0] not in again or (
        own is not None and max(again.values()) - own < gap - _AGREES_WITHIN
    ):
        raise Unscorable("the engine's prompt logprobs contradict its own next-token logprobs")
