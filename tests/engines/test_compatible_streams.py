"""Servers that call themselves OpenAI-compatible differ in their words for an ending and their shape of a delta."""

import json

import pytest

from specdec_bench.engines.openai.engine import OpenAi
from specdec_bench.traffic.reply import Reply

USAGE = {"prompt_tokens": 3, "completion_tokens": 2}


def received(delta, ending="stop", last=None):
    events = [{"choices": [{"delta": delta, "finish_reason": ""}]}]
    events.append(last or {"choices": [{"delta": {}, "finish_reason": ending}], "usage": USAGE})
    reply = Reply("1", 0, "chat", 0)
    for number, event in enumerate(events, start=1):
        reply.add(OpenAi.decode(json.dumps(event).encode()), number)
    reply.end(3, None)
    return reply


@pytest.mark.parametrize(
    ("ending", "stored"),
    [("eos", "stop"), ("eos_token", "stop"), ("STOP", "stop"), ("max_tokens", "length"), ("natural", "natural")],
)
def test_any_good_ending_is_measured(ending, stored):
    reply = received({"content": "Hi"}, ending)
    assert (reply.error, reply.finish_reason, reply.ttft_ms, reply.tokens) == (None, stored, 1000, 2)


@pytest.mark.parametrize("ending", ["abort", "error", "content_filter", "insufficient_system_resource"])
def test_a_reply_that_was_broken_off_fails(ending):
    assert ending in received({"content": "Hi"}, ending).error


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        ({"content": [{"type": "text", "text": "Hi"}]}, (b"Hi", b"", [])),
        ({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]}, (b"", b"Hm", [])),
        ({"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}]}, (b"", b"Hm", [])),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]}, (b"", b"Hm", [])),
        ({"tool_calls": {"index": 0, "function": {"name": "f", "arguments": "{}"}}}, (b"", b"", [("f", "{}")])),
        ({"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}, (b"", b"", [("f", '{"a":1}')])),
    ],
)
def test_any_shape_of_delta_is_timed(delta, expected):
    reply = received(delta)
    assert (reply.text, reply.reasoning, reply.calls) == expected and reply.ttft_ms == 1000


@pytest.mark.parametrize(
    "last",
    [
        {"choices": [{"finish_reason": "stop", "usage": USAGE}]},
        {"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": USAGE}},
    ],
)
def test_the_counts_are_found_where_a_server_puts_them(last):
    reply = received({"content": "Hi"}, last=last)
    assert (reply.error, reply.prompt_tokens, reply.tokens) == (None, 3, 2)
