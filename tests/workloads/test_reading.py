import codecs
import json
from collections import Counter

import pandas as pd
import pytest

from specdec_bench.errors import BadInput
from specdec_bench.workloads.conversation import Conversation, warmup_conversations
from specdec_bench.workloads.reading import read_dataset
from specdec_bench.workloads.sampling import draw
from specdec_bench.workloads.sources import NoSuchDataset, builtin_file, files_at
from tests.bench import ROOT

SPEC_BENCH = ROOT.parent / "shared/data/spec-bench/question.jsonl"
TWO_TURNS = [Conversation("81", "writing", ("Héllo, you", "More"))]
TABLE = [Conversation("1", "a", ('Say "hi", twice;\nthen stop',)), Conversation("2", "b", ("NA",))]
CSV = 'id,category,prompt\n1,a,"Say ""hi"", twice;\nthen stop"\n2,b,NA\n'
LINE = json.dumps({"question_id": 81, "category": "writing", "turns": ["Héllo, you", "More"]}, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(content, name="prompts"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset([tmp_path / name]).conversations

    return read


def chat(role_key, text_key, *pairs):
    return [{role_key: role, text_key: text} for role, text in pairs]


@pytest.mark.parametrize(
    "row",
    [
        {"question_id": 81, "turns": ["Héllo, you", "More"], "reference": [[1], "x"]},
        {"prompt_id": 81, "prompt": ["Héllo, you", "More"]},
        {
            "id": "81",
            "conversations": chat(
                "from", "value", ("gpt", "Hi"), ("human", "Héllo, you"), ("gpt", "Old"), ("human", "More")
            ),
        },
        {
            "id": 81.0,
            "messages": chat(
                "role",
                "content",
                ("user", [{"type": "text", "text": "Héllo, you"}]),
                ("assistant", None),
                ("user", "More"),
            ),
        },
        {"Question ID": 81, "Turns": ["Héllo, you", "More"]},
    ],
    ids=["FastChat", "HuggingFaceH4", "ShareGPT", "OpenAI", "other case"],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_each_data_sets_keys_are_recognised_by_content(read, row, as_array):
    row = row | {"category": "writing"}
    assert read(json.dumps([row], indent=2) if as_array else json.dumps(row)) == TWO_TURNS


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + LINE.encode(),
        f"\r\n{LINE}\r\n\r\n".encode("utf-16"),
        f"{LINE}\n".encode("utf-16-be"),
        f"  {LINE},\n",
        f"# exported today\n{LINE}",
        json.dumps(json.loads(LINE), indent=4),
    ],
)
def test_json_lines_saved_another_way_read_the_same(read, saved):
    assert read(saved, "prompts.jsonl") == TWO_TURNS


def test_a_line_separator_inside_a_prompt_is_not_a_line_end(read):
    assert read('{"turns": ["a\u2028b"]}')[0].turns == ("a\u2028b",)


def test_a_system_message_is_kept_and_user_messages_in_a_row_are_one_turn(read):
    messages = chat("role", "content", ("system", "Be brief"), ("user", "a"), ("user", "b"))
    [conversation] = read(json.dumps({"messages": messages}))
    assert (conversation.system, conversation.turns) == ("Be brief", ("a\n\nb",))


def test_sharegpt_chats_without_a_user_are_counted_out(tmp_path):
    chats = [[], chat("from", "value", ("gpt", "Hi")), chat("from", "value", ("human", "Hi"))]
    (tmp_path / "s.json").write_text(json.dumps([{"id": f"c{n}", "conversations": c} for n, c in enumerate(chats)]))
    dataset = read_dataset([tmp_path / "s.json"])
    assert ([c.prompt_id for c in dataset.conversations], dataset.without_user) == (["c2"], 2)


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        'ID;Category;Prompt\n1;a;"Say ""hi"", twice;\nthen stop"\n;;\n2;b;NA\n',
        'id\tcategory\tprompt\n1\ta\t"Say ""hi"", twice;\nthen stop"\n2\tb\tNA\n'.encode("utf-16"),
        f"My prompts,,\n,,\n{CSV}",
        f"Prompts\n\n{CSV}",
        f"sep=,\n{CSV}\n\n",
    ],
)
def test_a_table_saved_another_way_reads_the_same(read, saved):
    assert read(saved, "prompts.csv") == TABLE


def test_a_table_needs_no_suffix_and_one_column_needs_no_quotes(read):
    assert read(CSV) == TABLE
    assert [c.turns for c in read('prompt\nOne, two; three\n"Four, five"\n')] == [("One, two; three",), ("Four, five",)]


def test_a_table_from_pandas_keeps_its_lists_of_turns(read):
    assert read(pd.DataFrame([json.loads(LINE)]).to_csv()) == TWO_TURNS


def test_plain_text_has_one_prompt_on_each_line(read):
    lines = ["[Note] Say, in a word; what?", "{x} is unknown"]
    assert [(c.prompt_id, c.turns) for c in read("\r\n\r\n".join(lines))] == [("1", (lines[0],)), ("2", (lines[1],))]


def test_a_known_suffix_decides_the_format(read):
    lines = ["Question, how do I sort?", "One, two"]
    assert [c.turns for c in read("\n".join(lines), "prompts.TXT")] == [(line,) for line in lines]
    assert [c.turns for c in read("\n".join(lines), "prompts.csv")] == [("One",)]


def test_speed_bench_is_read_from_its_folder(tmp_path):
    row = {"question_id": "81", "category": "writing", "difficulty": None, "turns": ["Héllo, you", "More"]}
    (tmp_path / "qualitative").mkdir()
    pd.DataFrame([row]).to_parquet(tmp_path / "qualitative/test.parquet")
    pd.DataFrame([row]).to_parquet(tmp_path / "qualitative/train.parquet")
    assert read_dataset(files_at(tmp_path / "qualitative")).conversations == TWO_TURNS
    with pytest.raises(NoSuchDataset, match="Name one of its folders: qualitative"):
        files_at(tmp_path)


def test_repeated_ids_are_told_apart(read):
    rows = "".join(json.dumps({"id": name, "turns": ["x"]}) for name in ("a", "a", "a#2"))
    assert [c.prompt_id for c in read(rows)] == ["a", "a#3", "a#2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.jsonl", "", "holds no prompts"),
        ("p.jsonl", f'{LINE}\n\n{{"turns": ["cut', "p.jsonl:3: not valid JSON"),
        ("p", "{'turns': ['x']}", "p:1: not valid JSON"),
        ("p.txt", "prompt\tcategory\nHello\ta", "Name it .tsv"),
        ("p.txt", LINE, "p.txt:1: this is JSON"),
        ("p.txt", "{\\rtf1 Hello}", "rich text"),
        ("p.txt", "<!DOCTYPE html>", "fetch the file again"),
        ("p.jsonl", "prompt\nHello", "p.jsonl:1: not valid JSON"),
        ("p.json", f"[{LINE},", "cut short"),
        ("p.jsonl", '{"turn": ["x"]}', "Rename 'turn'"),
        (
            "p.jsonl",
            '{"turns": []}\n{"turns": [7]}',
            r"(?s)p.jsonl:1: 'turns' is empty.*p.jsonl:2: 'turns' should be text",
        ),
        ("p.jsonl", '{"turns": ["\\ud83d"]}', "surrogate"),
        ("p.jsonl", '{"messages": [{"role": "judge", "content": "x"}]}', "role 'judge'"),
        ("p.jsonl", '{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "not text"),
        ("p.jsonl", '{"turns": ' + "[" * 100_000, "nested too deeply"),
        ("p.csv", "a,b\n1,2\n", "no header names a column of prompts"),
        ("p.csv", "id,prompt\n1,fine\n2,one, two\n", "p.csv:3: this row has 3 cells"),
        ("p.csv", 'id,prompt\n1,"open\n2,more\n', "p.csv:2: the quotes"),
        ("p.csv", b"PK\x03\x04\x14\0\0\0", "Office document"),
        ("p.parquet", b"PAR1cut", "damaged or cut short"),
        ("p.parquet", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("p.txt", "ok\ncafé".encode("cp1252"), "p.txt:2: byte 0xe9"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_file_is_refused_with_its_place_and_cause(read, name, content, message):
    with pytest.raises(BadInput, match=message):
        read(content, name)


def test_the_built_in_set_has_six_categories_and_no_warm_up_prompt():
    conversations = read_dataset([builtin_file("mixed")]).conversations
    assert len(conversations) == 50
    assert {c.category for c in conversations} == {"code_edit", "summary", "extraction", "maths", "translation", "chat"}
    assert not {c.turns for c in conversations} & {c.turns for c in warmup_conversations(100)}


@pytest.mark.skipif(not SPEC_BENCH.exists(), reason="needs a copy of Spec-Bench")
def test_all_of_spec_bench_loads():
    conversations = read_dataset([SPEC_BENCH]).conversations
    assert (len(conversations), sum(len(c.turns) for c in conversations)) == (480, 560)
    assert list(Counter(c.category for c in draw(conversations, 26, seed=0)).values()) == [2] * 13
