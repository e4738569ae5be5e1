"""What gateways and observability tools export becomes the request that was sent, or is refused for its true cause."""

import json

import pandas as pd
import pytest

from specdec_bench.errors import BadInput
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.reading import read_dataset

AT_S, DATE = 1741942800.5, "2025-03-14T09:00:00.500Z"
SYSTEM, ASK = {"role": "system", "content": "Be brief"}, {"role": "user", "content": "Weather?"}
BODY = {"messages": [SYSTEM, ASK], "max_tokens": 7, "temperature": 0.5}
SAMPLING = {"max_tokens": 7, "temperature": 0.5}
SCHEMA = {"type": "object", "properties": {"days": {"type": ["integer", "null"]}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"days": 2}'}}
ANSWERED = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Rain", "tool_call_id": "c1"},
]
ATTRIBUTES = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.max_tokens": 7,
    "gen_ai.request.temperature": 0.5,
    "gen_ai.input.messages": json.dumps([SYSTEM, ASK]),
}


@pytest.fixture
def read(tmp_path):
    def read(*entries, name="log.jsonl", **reading):
        (tmp_path / name).write_text("\n".join(each if isinstance(each, str) else json.dumps(each) for each in entries))
        return read_dataset([tmp_path / name], ReadOptions(**{"replay": True} | reading))

    return read


def span(attributes):
    return {"span_id": "s", "start_time": DATE, "attributes": attributes}


def otlp(*spans):
    def typed(value):
        return {{str: "stringValue", int: "intValue", float: "doubleValue"}[type(value)]: value}

    listed = [[{"key": key, "value": typed(value)} for key, value in each.items()] for each in spans]
    made = [{"spanId": "s", "startTimeUnixNano": "1741942800500000000", "attributes": each} for each in listed]
    return {"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}


def requests(dataset):
    return [json.loads(each.request) for each in dataset.conversations]


LANGFUSE = {"traceId": "t", "type": "GENERATION", "startTime": DATE, "input": json.dumps([SYSTEM, ASK])}
EXPORTS = {
    "LiteLLM's payload": {"startTime": AT_S, "call_type": "acompletion", "messages": [SYSTEM, ASK],
                          "model_parameters": SAMPLING | {"stream": True, "extra_body": {}}},
    "LiteLLM's spend log": {"startTime": DATE, "api_key": "k", "messages": "{}",
                            "proxy_server_request": json.dumps(BODY | {"metadata": {"headers": {}}, "api_base": "b"})},
    "Langfuse's API": {"data": [LANGFUSE | {"type": "SPAN"}, LANGFUSE | {"modelParameters": SAMPLING}], "meta": {}},
    "Langfuse's storage": {"trace_id": "t", "type": "GENERATION", "start_time": "2025-03-14 09:00:00.500000",
                           "input": str([SYSTEM, ASK]),
                           "model_parameters": '{"max_tokens": "7", "temperature": "0.5"}'},
    "Langfuse's trace": {"id": "t", "input": "The application's",
                         "observations": [LANGFUSE | {"modelParameters": SAMPLING}]},
    "Langfuse, encoded twice": LANGFUSE | {"input": json.dumps(json.dumps(BODY))},
    "Langfuse's AI SDK": {"observations": [
        LANGFUSE | {"name": "ai.generateText", "input": {"prompt": "Weather?"}},
        LANGFUSE | {"name": "ai.generateText.doGenerate",
                    "modelParameters": {"system": "openai.chat", "maxTokens": 7, "temperature": 0.5}}]},
    "Langfuse's events": {"data": [{"type": f"{kind}-create", "body": {"startTime": DATE, "input": BODY}}
                                   for kind in ("trace", "generation")]},
    "LangSmith": {"data": [{"run_type": kind, "start_time": DATE, "inputs": BODY} for kind in ("chain", "llm")]},
    "Helicone": {"request_created_at": DATE, "request_path": "/v1/chat/completions", "request_body": BODY},
    "spans": {"trace_id": "t", "spans": [span({"http.method": "GET"}), span(ATTRIBUTES)]},
    "OTLP": otlp(ATTRIBUTES | {"gen_ai.operation.name": "invoke_agent"}, ATTRIBUTES),
    "OTLP in snake case": {"resource_spans": [{"scope_spans": [{"spans": [span(ATTRIBUTES)]}]}]},
    "OpenLLMetry": span({"llm.request.type": "chat", "gen_ai.request.max_tokens": 7, "gen_ai.request.temperature": 0.5}
                        | {f"gen_ai.prompt.{n}.{k}": v
                           for n, each in enumerate([SYSTEM, ASK]) for k, v in each.items()}),
    "OpenInference": span({"openinference.span.kind": "LLM", "llm.invocation_parameters": json.dumps(SAMPLING)}
                          | {f"llm.input_messages.{n}.message.{k}": v
                             for n, each in enumerate([SYSTEM, ASK]) for k, v in each.items()}),
    "Responses": {"created": AT_S, "url": "/v1/responses", "body": {
        "model": "m", "instructions": "Be brief", "input": "Weather?", "max_output_tokens": 7, "temperature": 0.5,
        "text": {"format": {"type": "text"}}}},
    "Bedrock": {"timestamp": DATE, "modelId": "m", "input": {"inputBodyJson": {
        "system": [{"text": "Be brief"}], "messages": [ASK], "inferenceConfig": {"maxTokens": 7, "temperature": 0.5}}}},
    "Anthropic": {"ts": AT_S * 1000, "path": "/v1/messages", "request": {
        "system": [{"type": "text", "text": "Be brief"}], "messages": [ASK], **SAMPLING}},
}  # fmt: skip


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_request_and_its_time(read, name):
    dataset = read(EXPORTS[name], timed=True)
    assert requests(dataset) == [BODY] and dataset.conversations[0].time_s == pytest.approx(AT_S)
    [asked] = read(EXPORTS[name], replay=False).conversations
    assert (asked.system, asked.turns) == ("Be brief", ("Weather?",))


@pytest.mark.parametrize("name", ["LiteLLM's spend log", "Langfuse's storage"])
def test_an_export_reads_the_same_as_a_table(read, name):
    assert requests(read(pd.DataFrame([EXPORTS[name]]).to_csv(), name="log.csv", timed=True)) == [BODY]


WITH_TOOLS = {
    "Anthropic": {
        "messages": [
            ASK,
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"days": 2}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Rain"}]},
        ],
        "tools": [{"name": "weather", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
        "tool_choice": {"type": "any"},
    },
    "Responses": {
        "model": "m",
        "input": [
            ASK | {"type": "message"},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc", "call_id": "c1", "name": "weather", "arguments": '{"days": 2}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
        ],
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}, {"type": "mcp", "authorization": "k"}],
        "tool_choice": "required",
    },
    "OpenTelemetry": span({
        "gen_ai.input.messages": [
            ASK,
            {"role": "assistant", "parts": [
                {"type": "reasoning", "content": "Hm"},
                {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"days": 2}}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Rain"}]},
        ],
        "gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "weather", "parameters": SCHEMA}]),
        "gen_ai.request.tool_choice": "required",
    }),
}  # fmt: skip


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_another_apis_tools_and_calls_are_translated(read, name):
    dataset = read(WITH_TOOLS[name])
    assert requests(dataset) == [{"messages": [ASK, *ANSWERED], "tools": TOOLS, "tool_choice": "required"}]
    assert "earlier reasoning" in dataset.tally.unused


@pytest.mark.parametrize(
    ("part", "sent"),
    [
        ({"type": "text", "value": "Hi"}, {"type": "text", "text": "Hi"}),
        ({"type": "input_text", "text": "Hi"}, {"type": "text", "text": "Hi"}),
        (
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
        ),
    ],
)
def test_parts_are_sent_in_openais_form(read, part, sent):
    assert requests(read({"messages": [ASK | {"content": [part]}]})) == [{"messages": [ASK | {"content": [sent]}]}]


def test_a_responses_format_and_effort_are_translated(read):
    form = {"name": "place", "schema": SCHEMA}
    entry = {"input": [ASK], "text": {"format": {"type": "json_schema"} | form}, "reasoning": {"effort": "low"}}
    sent = {
        "messages": [ASK],
        "response_format": {"type": "json_schema", "json_schema": form},
        "reasoning_effort": "low",
    }
    assert requests(read(entry, {"body": {"input": "Weather?"}})) == [sent, {"messages": [ASK]}]


def saying(text):
    return {"messages": [ASK | {"content": text}]}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (saying("Sum up... (litellm_truncated skipped 4000 chars) the end"), "a logger has cut"),
        (saying("redacted-by-litellm"), "a logger has cut"),
        ({"messages": {}, "proxy_server_request": {}}, "store_prompts_in_spend_logs"),
        (saying(None), "have no content"),
        (saying([{"type": "text", "text": ""}]), "have no content"),
        (saying("[REDACTED]"), "a logger has cut"),
        (saying("Sum up this lo...[truncated]"), "a logger has cut"),
        (saying("Sum up this lo… (1203 more characters)"), "a logger has cut"),
        ({"input": "<truncated due to size exceeding limit>"}, "a logger has cut"),
        ({"input": json.dumps([SYSTEM, ASK])[:50]}, "JSON text that a logger has cut"),
        ({"input": '{"args": [], "kwargs": {"question": "Weather?"}}'}, "not a request.*'request_key'"),
        ({"model": "m", "input": "And?", "previous_response_id": "r"}, "Responses API has 'previous_response_id'"),
        ({"request": {"contents": [{"parts": [{"text": "Hi"}]}]}}, "Gemini"),
        ({"call_type": "aembedding", "messages": [ASK]}, "only chats and completions"),
        ({"body": {"model": "text-embedding-3", "input": "Hi"}}, "only chats and completions"),
        (saying([{"type": "document", "source": {}}]), "of the kind 'document'"),
        ({"input": "The application's", "observations": [LANGFUSE | {"input": None}]}, "observation has no 'input'"),
        (span({"gen_ai.operation.name": "chat"}), "holds no messages"),
    ],
)
def test_what_was_not_sent_so_is_refused_unless_it_is_skipped(read, entry, words):
    with pytest.raises(BadInput, match=f"log.jsonl:2: .*{words}"):
        read(BODY, entry)
    dataset = read(BODY, entry, skip_unusable=True)
    assert (requests(dataset), dataset.skipped.count) == ([BODY], 1)


@pytest.mark.parametrize("text", ["Why is my file truncated?", "What does [REDACTED] mean?", "Masked", '{"a": 1}'])
def test_a_prompt_may_speak_of_such_marks(read, text):
    assert requests(read(saying(text))) == [saying(text)]


@pytest.mark.parametrize(
    ("name", "replay", "words"),
    [("vllm.log", True, "hold no requests"), ("vllm.txt", True, "hold no requests"), ("p.yaml", False, "a .yaml file")],
)
def test_lines_that_are_no_prompts_are_refused(read, name, replay, words):
    with pytest.raises(BadInput, match=words):
        read('INFO: "POST /v1/chat/completions HTTP/1.1" 200 OK', "- prompt: Hi", name=name, replay=replay)


@pytest.mark.parametrize("replay", [False, True])
def test_every_field_is_used_harmless_or_named(read, replay):
    entry = {"id": 1, "question": "Hi", "answer": "No", "output_length": 9, "image_files": ["a.png"], "hint": "Try"}
    assert set(read(entry, replay=replay).tally.unused) == {"output_length", "image_files", "hint"}
    sources = [read({"text": "Translate", "source": text}, replay=replay) for text in ("wmt", "A sentence. " * 9)]
    assert [set(each.tally.unused) for each in sources] == [set(), {"source"}]
    assert set(read({"messages": [ASK | {"files": ["a"]}]}, replay=replay).tally.unused) == {"a message's files"}


def test_only_known_fields_are_sent_and_those_that_the_cell_keeps(read):
    entry = {"body": BODY | {"azure_ad_token": "k", "extra_body": {"top_k": 3, "own": 1, "aws_secret_access_key": "k"}}}
    dataset = read(entry, keep_fields=("own",))
    assert requests(dataset) == [BODY | {"top_k": 3, "own": 1}]
    assert set(dataset.tally.unused) == {"azure_ad_token", "aws_secret_access_key"}


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        ({"event": {"calls": [{"args": BODY}]}}, "event.calls[0].args"),
        ({"Event Body": json.dumps(BODY)}, "Event Body"),
        ({"event": json.dumps({"args": BODY})}, "event.args"),
        ({"history": [SYSTEM, ASK], **SAMPLING}, "history"),
        ({"m": [SYSTEM, ASK], "n_out": 7}, "{messages: m, max_tokens: n_out, temperature: `0.5`}"),
    ],
)
def test_a_path_says_where_the_request_lies(read, entry, path):
    dataset = read(entry, request_key=path)
    assert requests(dataset) == [BODY] and not dataset.tally.unused


def test_paths_find_a_column_and_a_list_of_entries(read):
    table = read("Problem,Text\nOne?,a", name="p.csv", request_key="problem", replay=False)
    assert (table.conversations[0].turns, set(table.tally.unused)) == (("One?",), {"text"})
    assert requests(read({"set": {"rows": [BODY, BODY]}}, entries_key="set.rows")) == [BODY, BODY]
    with pytest.raises(BadInput, match="neither a key of this file nor a JMESPath"):
        read(BODY, request_key="a b[")


@pytest.mark.parametrize("key", ["inputSchema", "input_schema", "parameters", "arguments"])
@pytest.mark.parametrize(
    "reply",
    [
        {"type": "ai", "content": "", "tool_calls": [{"name": "weather", "args": {"days": 2}, "id": "c1"}]},
        {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL], "refusal": None}},
    ],
)
def test_a_schema_and_a_calls_arguments_are_sent_under_any_of_their_names(read, key, reply):
    tool = {"type": "function", "name": "weather", key: SCHEMA}
    dataset = read({"messages": [ASK, reply, ANSWERED[1]], "tools": [tool]})
    assert requests(dataset) == [{"messages": [ASK, ANSWERED[0] | {"content": ""}, ANSWERED[1]], "tools": TOOLS}]
    assert not dataset.tally.unused


def test_what_else_a_tool_or_a_call_has_is_named(read):
    reply = {"role": "assistant", "tool_calls": [{"name": "weather", "kwargs": {"days": 2}}]}
    dataset = read({"messages": [ASK, reply, ANSWERED[1]], "tools": [{"name": "weather", "signature": SCHEMA}]})
    assert set(dataset.tally.unused) == {"a tool's signature", "a tool call's kwargs"}


def test_an_observations_tools_may_lie_in_its_metadata(read):
    noted = {"metadata": json.dumps({"tools": TOOLS}), "modelParameters": {"toolChoice": '{"type": "required"}'}}
    assert requests(read(LANGFUSE | noted)) == [{"messages": [SYSTEM, ASK], "tools": TOOLS, "tool_choice": "required"}]


@pytest.mark.parametrize("whole", [[ASK], {"messages": [[{"lc": 1, "type": "constructor", "kwargs": ASK}]]}])
def test_a_spans_numbered_messages_and_tools_hold_unless_its_input_is_the_request(read, whole):
    listed = {f"llm.input_messages.0.message.{key}": value for key, value in ASK.items()}
    listed["openinference.span.kind"] = "LLM"
    listed |= {"llm.tools.0.tool.json_schema": json.dumps(TOOLS[0]), "input.value": json.dumps(whole)}
    dataset = read(span(listed))
    assert requests(dataset) == [{"messages": [ASK], "tools": TOOLS}] and set(dataset.tally.unused) == {"start_time"}
    assert requests(read(span(listed | {"input.value": json.dumps(BODY)}))) == [BODY | {"tools": TOOLS}]


def test_a_spans_json_is_taken_for_parts_only_if_it_lists_such(read):
    parts, data = [{"type": "text", "text": "Hi"}], '[{"type": "cat"}]'
    spans = [span({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": c}) for c in (json.dumps(parts), data)]
    assert requests(read(*spans)) == [saying(parts), saying(data)]


def test_a_responses_input_may_be_json_text(read):
    record = '{"ticket": 7, "text": "Late"}'
    assert requests(read({"url": "/v1/responses", "body": {"model": "m", "input": record}})) == [saying(record)]


def test_an_entry_without_a_prompt_is_told_its_keys(read):
    with pytest.raises(BadInput, match=r"among 'id, prompt_tokens'\. Name the prompt's key"):
        read({"id": "r", "prompt_tokens": 3})
