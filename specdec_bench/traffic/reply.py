"""One request's reply as it arrives: when each chunk came, what it carried, and how it ended."""

import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from specdec_bench.engines.protocol import Chunk, Drafts

_BROKEN_OFF = re.compile(
    "abort|cancel|error|fail|time_?out|timed|filter|safety|guardrail|block|prohibit|recitation|sensitive|refusal"
    "|insufficient|malformed|overload|repetition|unload"
)
"""Servers have many words for a good ending. Any other is stored as it came, and the tokens are still counted."""
_THOUGHT, _END_OF_THOUGHT = b"<think>", "</think>"
"""A server without a reasoning parser leaves these in the text."""


@dataclass(slots=True)
class Reply:
    """Typed arrays keep millions of tokens in tens of megabytes."""

    prompt_id: str
    turn: int
    category: str
    seed: int
    lap: int = 0
    due_s: float | None = None
    """At a request rate, a conversation's first turn was due at this time."""
    sent_s: float = 0.0
    ended_s: float = 0.0
    chunk_ms: "array[float]" = field(default_factory=lambda: array("d"))
    chunk_tokens: "array[int]" = field(default_factory=lambda: array("i"))
    token_ids: "array[int]" = field(default_factory=lambda: array("i"))
    text: bytearray = field(default_factory=bytearray)
    reasoning: bytearray = field(default_factory=bytearray)
    reasoning_tokens: int | None = None
    tool_calls: dict[int, tuple[bytearray, bytearray]] | None = None
    """Each call's number maps to its name and its arguments."""
    asked: str | Mapping[str, Any] | None = None
    """These fields of the request say what a valid reply is."""
    correct: bool | None = None
    valid_json: bool | None = None
    valid_tool_call: bool | None = None
    cached_tokens: int | None = None
    traced_tokens: tuple[int, int] | None = None
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    drafts: Drafts | None = None
    error: str | None = None
    timed_out: bool = False
    looping: bool | None = None
    reference_tokens: int | None = None
    steady_tokens: float | None = None
    steady_ms: float | None = None
    _tokens_per_iteration: float | None = None
    _finished_ms: float | None = None

    def add(self, chunk: Chunk, now_s: float) -> None:
        if token_ids := chunk.token_ids:
            self.token_ids.fromlist(token_ids)
            self.chunk_tokens.append(len(token_ids))
            self.chunk_ms.append((now_s - self.sent_s) * 1000)
        elif token_ids is None and not self.token_ids:
            self._add_without_ids(chunk, now_s)
        if chunk.text:
            self.text += chunk.text.encode()
        if chunk.reasoning:
            self.reasoning += chunk.reasoning.encode()
        if chunk.reasoning or _END_OF_THOUGHT in chunk.text:
            self.reasoning_tokens = len(self.token_ids) or chunk.output_tokens
        if chunk.tool_calls:
            self._add_calls(chunk.tool_calls)
        if chunk.cached_tokens is not None:
            self.cached_tokens = chunk.cached_tokens
        if chunk.output_tokens is not None:
            self.output_tokens = chunk.output_tokens
        self.prompt_tokens = chunk.prompt_tokens or self.prompt_tokens
        self.finish_reason = chunk.finish_reason or self.finish_reason
        self.drafts = chunk.drafts or self.drafts
        self._tokens_per_iteration = chunk.tokens_per_iteration or self._tokens_per_iteration
        if chunk.all_token_ids and not self.token_ids:
            self.token_ids.extend(chunk.all_token_ids)

    def _add_calls(self, calls: list[tuple[int, str, str]]) -> None:
        """Some servers repeat the name with each part of the arguments."""
        self.tool_calls = self.tool_calls or {}
        for number, more_name, more_arguments in calls:
            name, arguments = self.tool_calls.setdefault(number, (bytearray(), bytearray()))
            name += b"" if name == more_name.encode() else more_name.encode()
            arguments += more_arguments.encode()

    @property
    def calls(self) -> list[tuple[str, str]]:
        return [(name.decode(), arguments.decode()) for name, arguments in (self.tool_calls or {}).values()]

    def _add_without_ids(self, chunk: Chunk, now_s: float) -> None:
        """Some servers send no ids. A running total gives the chunk's size; text only shows that it has one."""
        if self.finish_reason:
            return
        if chunk.output_tokens is not None:
            size = chunk.output_tokens - (self.output_tokens or 0)
            carries = size > 0
        else:
            # The stop token has no text. Running totals, if there are any, have shown it already.
            stop_token = chunk.finish_reason == "stop" and not self.output_tokens
            size, carries = 0, bool(chunk.text or chunk.reasoning or chunk.tool_calls) or stop_token
        if carries:
            self.chunk_tokens.append(size)
            self.chunk_ms.append((now_s - self.sent_s) * 1000)
        elif chunk.finish_reason:
            self._finished_ms = (now_s - self.sent_s) * 1000

    def end(self, now_s: float, error: str | None) -> None:
        """A reply is good only if the engine finished it."""
        self.ended_s = now_s
        self.output_tokens = self.output_tokens or len(self.token_ids) or None
        if self.reasoning_tokens is None and self.text.startswith(_THOUGHT):
            self.reasoning_tokens = self.output_tokens
        self._add_silent_end()
        self._derive_drafts()
        if error:
            self.error = error
        elif self.finish_reason is None:
            self.error = "the stream ended without a finish reason"
        elif _BROKEN_OFF.search(self.finish_reason):
            self.error = f"the engine ended the reply with '{self.finish_reason}'"
        elif not self.chunk_ms:
            self.error = "the reply has no token"
        elif self.output_tokens is None:
            self.error = "the server gave neither token ids nor a token count"
        elif self.token_ids and len(self.token_ids) > self.output_tokens:
            self.error = f"the server sent {len(self.token_ids)} tokens but counts {self.output_tokens}"

    def _add_silent_end(self) -> None:
        """A last step with no text, such as the stop token's, may show only in the final count."""
        if self._finished_ms and all(self.chunk_tokens) and (unseen := self.tokens - sum(self.chunk_tokens)) > 0:
            self.chunk_tokens.append(unseen)
            self.chunk_ms.append(self._finished_ms)

    def _derive_drafts(self) -> None:
        if self._tokens_per_iteration and self.tokens and not self.drafts:
            iterations = min(self.tokens, max(1, round(self.tokens / self._tokens_per_iteration)))
            self.drafts = Drafts(iterations - 1, None, self.tokens - iterations)

    @property
    def tokens(self) -> int:
        return self.output_tokens or 0

    @property
    def late_ms(self) -> float | None:
        return None if self.due_s is None else max(0.0, self.sent_s - self.due_s) * 1000

    @property
    def ttft_ms(self) -> float | None:
        return None if self.error else self.chunk_ms[0]

    @property
    def e2e_ms(self) -> float | None:
        return None if self.error else self.chunk_ms[-1]

    @property
    def tpot_ms(self) -> float | None:
        if self.error or self.tokens < 2:
            return None
        return (self.chunk_ms[-1] - self.chunk_ms[0]) / (self.tokens - 1)
