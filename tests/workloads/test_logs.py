"""Logs in their usual wrappers, and the shapes of published agent and function-calling sets."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest

from specdec_bench.errors import BadInput
from specdec_bench.workloads.options import ReadOptions
from specdec_bench.workloads.reading import read_dataset

ASK = {"role": "user", "content": "Weather?"}
BODY = {"messages": [ASK], "max_tokens": 7, "stop": ["x"]}
FUNCTION = {"name": "weather", "parameters": {"type": "object", "properties": {"days": {"type": "integer"}}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "call00100", "type": "function", "function": {"name": "weather", "arguments": '{"days": 2}'}}
AFTER_CALL = [
    ASK,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Rain", "tool_call_id": "call00100"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.jsonl", **reading):
        text = content if isinstance(content, str | bytes) else "".join(json.dumps(each) + "\n" for each in content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(read_dataset([tmp_path / name], ReadOptions(**reading)).conversations)

    return read


@pytest.mark.parametrize(
    "entry",
    [
        BODY | {"model": "m", "stream": True, "latency": 3},
        {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": BODY},
        {"request": BODY, "response": {"usage": {}}},
        {"request": {"headers": {"Authorization": "Bearer x"}, "body": json.dumps(BODY)}},
        {"messages": [ASK], "model_parameters": {"max_tokens": 7, "stop": ["x"]}},
        {"input": {"messages": [ASK], "max_tokens": 7, "extra_body": {"stop": ["x"]}}},
    ],
)
def test_wrappers(read, entry):
    assert json.loads(read([entry], replay=True)[0].request) == BODY
    assert read([entry])[0].turns == ("Weather?",)


@pytest.mark.parametrize(
    ("entry", "messages"),
    [
        (
            {
                "query": "Weather?",
                "tools": json.dumps([{"name": "weather", "parameters": {"days": {"type": "int, optional"}}}]),
            },
            [ASK],
        ),
        (
            {"question": [[ASK]], "function": [FUNCTION | {"parameters": FUNCTION["parameters"] | {"type": "dict"}}]},
            [ASK],
        ),
        (
            {
                "conversations": [
                    {"from": "human", "value": "Weather?"},
                    {"from": "function_call", "value": '{"name": "weather", "arguments": {"days": 2}}'},
                    {"from": "observation", "value": "Rain"},
                    {"from": "gpt", "value": "It rains."},
                ],
                "tools": json.dumps([FUNCTION]),
            },
            AFTER_CALL,
        ),
        ({"chat": "USER: Weather?\n\n\nASSISTANT: It rains. <|endoftext|>", "tools": TOOLS}, [ASK]),
        (
            {"messages": json.dumps([*AFTER_CALL, {"role": "assistant", "content": "It rains."}]), "tools": TOOLS},
            AFTER_CALL,
        ),
    ],
    ids=["xLAM", "BFCL", "LLaMA-Factory", "Glaive", "a trajectory"],
)
def test_published_shapes(read, entry, messages):
    assert json.loads(read([entry], replay=True)[0].request) == {"messages": messages, "tools": TOOLS}
    assert read([entry])[0].turns == ("Weather?",)


def test_parquet_fills_in_nulls_that_are_not_sent(read):
    table = pd.DataFrame([{"messages": AFTER_CALL, "max_tokens": 7.0}]).to_parquet()
    assert json.loads(read(table, "log.parquet", replay=True)[0].request) == {"messages": AFTER_CALL, "max_tokens": 7}


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_or_named_as_cut(read, suffix, compress):
    packed = compress(json.dumps(BODY).encode())
    assert read(packed, f"log.jsonl.{suffix}")[0].turns == ("Weather?",)
    with pytest.raises(BadInput, match="cannot be unpacked"):
        read(packed[:-9], f"log.jsonl.{suffix}")


@pytest.mark.parametrize(
    "time", [1741942800.5, 1741942800500, 1741942800500000000, "1741942800.5", "2025-03-14T11:00:00.5+02:00"]
)
def test_times_in_any_unit(read, time):
    assert read([BODY | {"created_at": time}], timed=True)[0].time_s == pytest.approx(1741942800.5, abs=1e-3)


@pytest.mark.parametrize("time", ["03/04/2025 10:00", "1,234", "nan", True])
def test_an_ambiguous_time_is_refused(read, time):
    with pytest.raises(BadInput, match="jsonl:1: 'time' is"):
        read([BODY | {"time": time}], timed=True)


def test_a_context_is_sent_with_its_instruction(read):
    assert read([{"instruction": "Summarise the text.", "context": "It rains."}])[0].turns == (
        "Summarise the text.\n\nIt rains.",
    )


@pytest.mark.parametrize("name", ["p.txt", "p"])
def test_a_question_is_no_header(read, name):
    lines = ["Question, how do I sort?", "First, then second"]
    assert [each.turns[0] for each in read("\n".join(lines), name)] == lines


def test_categories_differ_in_more_than_case(read):
    assert {each.category for each in read([{"prompt": "a", "category": name} for name in ("Code", "code")])} == {
        "Code"
    }
