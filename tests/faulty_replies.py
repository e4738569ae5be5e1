"""A made-up model with rounding, and faults planted in its replies. The product's own code judges them."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from specdec_bench.cells.schema import Sampling
from specdec_bench.engines.protocol import SCORED_CANDIDATES, TokenScore
from specdec_bench.measure.timed_replies import Exchange, hashed_replies
from specdec_bench.measure.token_scores import add_scores
from specdec_bench.results.parity.evidence import Output, ParityPass, ScoredReply
from specdec_bench.results.parity.judge import judge_parity
from specdec_bench.traffic.reply import Reply
from specdec_bench.workloads.conversation import Conversation

VOCABULARY, SOME_CONVERSATION = 40, Conversation("", "", ("a prompt",))


@dataclass(frozen=True)
class Fault:
    share: float = 0
    """This share of the tokens is drawn blindly from the vocabulary."""
    after: int = 0
    only_in: str | None = None
    bias: float = 0
    """This share of the tokens is the first choice, as when a sampler takes a greedy draft unverified."""
    runners_up: float = 0
    """This share is the second choice, as when that draft is wrong."""


HEALTHY = Fault()
FAULTS = {
    "after token 70": Fault(0.2, after=70),
    "only in batches": Fault(0.2, only_in="batched"),
    "only on cache hits": Fault(0.2, only_in="cached"),
    "one token in 200": Fault(1 / 200),
    "biased sampler": Fault(bias=0.3),
}


@dataclass(frozen=True)
class Trial:
    temperature: float = 0
    replies: int = 24
    tokens: int = 256
    sent_again: int = 8
    rounding: float = 0.03
    """Each pass over the model adds noise of this deviation to its logits, and rounds them to eighths."""

    def scored(self, seed, fault):
        sides = (
            [self._scored(seed, side, n, own) for n in range(self.replies)] for side, own in enumerate((fault, HEALTHY))
        )
        return judge_parity(*(ParityPass(scored=side) for side in sides))

    def compared(self, seed, fault):
        sides = []
        for side, own in enumerate((fault, HEALTHY)):
            found = [self._exchange(seed, side, number, own) for number in range(self.replies)]
            sides.append(ParityPass(hashed=hashed_replies(found), together=self._again(seed, side + 2, None, own)))
        sides[1].reference = self._again(seed, 4, SCORED_CANDIDATES, HEALTHY)
        return judge_parity(*sides)

    def _logits(self, seed, number):
        """Prompts differ in how sure the model is of their replies, and so do the places in a reply."""
        model = np.random.default_rng([seed, number])
        steps = model.exponential(model.lognormal(1, 0.4), (self.tokens, VOCABULARY)) / np.arange(1, VOCABULARY + 1)
        return -(steps * 1.5).cumsum(axis=1)

    def _rounded(self, logits, luck):
        return np.round((logits + luck.normal(0, self.rounding, logits.shape)) * 8) / 8

    def _reply(self, seed, side, number, fault):
        luck, logits = np.random.default_rng([seed, number, side + 1]), self._logits(seed, number)
        kinds = {"cached": number % 4 == 1, "batched": number % 3 == 0}
        seen = self._rounded(logits, luck)
        ids = (seen + self.temperature * luck.gumbel(size=seen.shape)).argmax(axis=1)
        ids = np.where(luck.random(self.tokens) < fault.bias, seen.argmax(axis=1), ids)
        ids = np.where(luck.random(self.tokens) < fault.runners_up, 1, ids) if fault.runners_up else ids
        is_hit = (luck.random(self.tokens) < fault.share) & (np.arange(self.tokens) >= fault.after)
        blind = luck.integers(1, VOCABULARY, self.tokens)
        return np.where(is_hit & kinds.get(fault.only_in, True), blind, ids), kinds, self._rounded(logits, luck)

    def _scored(self, seed, side, number, fault):
        ids, kinds, logits = self._reply(seed, side, number, fault)
        own, reply = logits[np.arange(self.tokens), ids].tolist(), ScoredReply(prompt_id=str(number), tokens=0, **kinds)
        scores = [TokenScore(value, "", top, "") for value, top in zip(own, _likeliest(logits), strict=True)]
        add_scores(reply, ids.tolist(), scores, Sampling(temperature=self.temperature))
        return reply

    def _exchange(self, seed, side, number, fault):
        ids, kinds, _ = self._reply(seed, side, number, fault)
        reply = Reply(str(number), 0, "", 0, output_tokens=self.tokens, cached_tokens=int(kinds["cached"]))
        reply.text += "".join(f" w{token:02}" for token in ids).encode()
        dialogue = SimpleNamespace(request=lambda *_: SimpleNamespace(sampling=Sampling()))
        return Exchange(dialogue, SOME_CONVERSATION, [], reply, kinds["batched"])

    def _again(self, seed, side, candidates, fault):
        """Only a fault that needs no kind of request is planted here, so the timed replies must show the others."""
        outputs, share = {}, 0 if fault.only_in or fault.after else fault.share
        for number in range(self.sent_again):
            luck = np.random.default_rng([seed, number, side + 1])
            seen = self._rounded(self._logits(seed, number)[:64], luck)
            ids = np.where(luck.random(64) < share, luck.integers(1, VOCABULARY, 64), seen.argmax(axis=1))
            outputs[str(number)] = Output(ids.tolist(), "length", candidates and _likeliest(seen))
        return outputs


def _likeliest(logits):
    best = np.argsort(-logits, axis=1, kind="stable")[:, :SCORED_CANDIDATES]
    values = np.take_along_axis(logits, best, axis=1)
    return [list(zip(*row, strict=True)) for row in zip(best.tolist(), values.tolist(), strict=True)]
