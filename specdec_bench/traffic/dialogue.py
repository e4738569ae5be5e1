"""Turn a conversation into requests, each with the model's own earlier replies as its history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from specdec_bench.cells.schema import Sampling
from specdec_bench.digests import seed_from
from specdec_bench.engines.protocol import Message, Request
from specdec_bench.planning.model import Job
from specdec_bench.workloads.conversation import Conversation

# Some templates open the block themselves, so the closing tag alone must do.
_REASONING = re.compile(
    r"\A.*?(</think>|\[/THINK\]|<\|channel\|>final<\|message\|>)|\A\s*(<think>|\[THINK\]).*", re.DOTALL
)


def without_reasoning(text: str) -> str:
    """A server with no reasoning parser sends the reasoning as part of the text."""
    answer, found = _REASONING.subn("", text, count=1)
    return answer.lstrip() if found else text


@dataclass(frozen=True)
class Dialogue:
    job: Job
    sampling: Sampling
    cache_salt: str

    def request(self, conversation: Conversation, replies: Sequence[str]) -> Request:
        job = self.job
        # No setting of the engine enters the seed, so a job and its baseline share it.
        seed = seed_from(job.seed, job.repeat, *conversation.identity, len(replies))
        prompt = self._prompt(conversation, replies)
        salt = f"{self.cache_salt}-{conversation.lap}" if conversation.lap else self.cache_salt
        return Request(prompt, self.sampling, job.workload.chat_template_args, seed, salt)

    def _prompt(self, conversation: Conversation, replies: Sequence[str]) -> list[Message] | str | list[int]:
        if conversation.random_tokens:
            return conversation.random_ids(self.job.seed)
        workload = self.job.workload
        system = conversation.system if workload.system_prompt is None else workload.system_prompt
        history, turn = list(zip(conversation.turns, replies, strict=False)), conversation.turns[len(replies)]
        if not workload.chat_template:
            return "\n\n".join([*([system] if system else []), *(asked + answer for asked, answer in history), turn])
        messages = [Message("system", system)] if system else []
        for asked, answer in history:
            messages += [Message("user", asked), Message("assistant", without_reasoning(answer))]
        return [*messages, Message("user", turn)]
