import contextlib
import copy
import functools
import operator

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specdec_bench import BadInput, plan


def test_every_mistake_comes_at_once_each_with_its_line_and_only_once(bench):
    cell = bench.write(
        "bad.yaml",
        """
        name: "x_{{ tempreature }}"
        matrix:
          temperature: [0, 1, 2]
        model: acme/tiny
        engine:
          name: vllm
          tensor_parallel: two
        speculation:
          method: mpt
          draft_len: 3
        sampling:
          temperature: "{{ temperature }}"
          top_p: 1.5
        max_tokens: 5
        workloads:
          - dataset: prompt.jsonl
            concurrency: [4, 0]
        repeats: 1
        repeats: 2
        """,
    )
    assert bench.mistakes(cell) == [
        "bad.yaml:1: cannot render this value: 'tempreature' is undefined. Did you mean 'temperature'?",
        "bad.yaml:7: 'engine.tensor_parallel' should be a whole number, but is 'two'.",
        "bad.yaml:9: vLLM has no method 'mpt'. Did you mean 'mtp'?",
        "bad.yaml:10: unknown key 'speculation.draft_len'. Did you mean 'draft_length'?",
        "bad.yaml:13: 'sampling.top_p' should be less than or equal to 1, but is 1.5.",
        "bad.yaml:14: unknown key 'max_tokens'. It belongs under 'sampling'.",
        f"bad.yaml:16: the prompt file {bench.folder}/prompt.jsonl does not exist. Did you mean 'prompts.jsonl'?",
        "bad.yaml:17: 'workloads.0.concurrency' should be greater than or equal to 1, but is 0.",
        "bad.yaml:19: the key 'repeats' is repeated (first on line 18). Keep one.",
    ]


def test_mistakes_of_several_files_and_options_come_together(bench):
    bench.cell("parent.yaml", seed=-1)
    child = bench.write("child.yaml", "extends: parent.yaml")
    found = bench.mistakes(child, "absent.yaml", overrides=["workloads.3.requests=1", "oops"], runner="locl")
    assert [mistake.split(": ")[0].split(":")[0] for mistake in found] == [
        "--runner locl",
        "--set oops",
        "--set workloads.3.requests",
        "absent.yaml",
        "parent.yaml",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "the key 'model' is missing"),
        ({"model": None, "modle": "acme/tiny"}, "Did you mean 'model'?"),
        ({"model": "--help"}, "would take it for a flag"),
        ({"name": "two\nlines"}, "should be one line"),
        ({"workloads": []}, "at least one item"),
        ({"workloads": ["prompts.jsonl"]}, "should be a mapping"),
        ({"workloads": {"dataset": "prompts.jsonl"}}, "should be a list"),
        ({"engine": {"name": "vlm"}}, "Did you mean 'vllm'?"),
        ({"engine": {"dtype": "half"}}, "go under 'engine.args'"),
        ({"engine": {"version": 0.3}}, "should be in quotes"),
        ({"engine": {"url": "localhost:8000"}}, "such as http://"),
        ({"engine": {"url": "http://127.0.0.1:8000"}}, "'engine.command' cannot reach the server"),
        ({"engine": {"command": "uv run vllm"}}, "list of arguments"),
        ({"engine": {"max_seq_len": 9}}, "leaves no room for a prompt"),
        ({"engine": {"tensor_parallel": 4}, "gpus": 2}, "need 4 GPUs"),
        ({"speculation": {"draft_length": True}}, "should be a number"),
        ({"speculation": {"draft_length": 2.5}}, "should be a whole number"),
        ({"speculation": {"draft_length": None}}, "'speculation.draft_length' is missing"),
        ({"speculation": {"method": None}}, "'speculation.method' is missing"),
        ({"sampling": {"temperature": float("nan")}}, "finite"),
        ({"workload": {"concurrency": 2, "request_rate": 2}}, "'concurrency' or 'request_rate'"),
        ({"workload": {"dataset": "random"}}, "need a length"),
        ({"workload": {"dataset": "builtin:mix"}}, "Did you mean 'mixed'?"),
        ({"workload": {"dataset": "builtin:mixed", "categories": ["math"]}}, "Did you mean 'maths'?"),
        ({"workload": {"chat_template": False, "system_prompt": "Hi"}}, "has no effect"),
        ({"vars": {"a": "{{ b }}", "b": "{{ a }}"}, "seed": "{{ a }}"}, "in a circle"),
        ({"seed": "{{ env.SURELY_NOT_SET }}"}, "SURELY_NOT_SET is not set"),
        ({"extends": "cell.yaml"}, "in a circle"),
        ({"extends": "nowhere.yaml"}, "not a file"),
        ({"repeats": 10**9}, "the limit is 100,000"),
        ({"matrix": {"k": "{{ range(60000) | list }}"}, "repeats": 2}, "120,000 jobs"),
    ],
)
def test_one_fault_gives_one_mistake(bench, changes, message):
    [mistake] = bench.mistakes(bench.cell(**changes))
    assert mistake.startswith("cell.yaml:") and message in mistake


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("- a\n- b", "not a YAML mapping"),
        (b"PK\x03\x04\x14\0\0\0", "unpack an archive"),
        ("#" * 2**20 + "\n", "limit of 1 MiB"),
    ],
    ids=range(4),
)
def test_a_file_that_is_no_cell_is_refused(bench, content, message):
    assert message in bench.mistakes(bench.write("cell.yaml", content))[0]


FULL = {
    "name": "n{{ k }}",
    "matrix": {"k": [0, 2], "exclude": [{"k": 5}], "include": [{"k": 3}]},
    "vars": {"v": 1},
    "model": "acme/tiny",
    "engine": {"name": "vllm", "args": {"a": 1}, "env": {"A": "b"}, "command": ["vllm"], "version": "0.32"},
    "speculation": {"method": "eagle", "draft_length": "{{ k }}", "draft_model": "acme/head", "args": {"b": 1}},
    "sampling": {"temperature": "{{ v }}", "top_k": 1},
    "workloads": [{"name": "w", "dataset": "builtin:mixed", "concurrency": [1, 2], "categories": ["chat"]}],
}
TEXTS = st.sampled_from(["", " ", "x", "{{ k }}", "{{ no }}", "{{", "{{ [k] }}", "~x/y", "../", "a" * 300, "random"])
ODD = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from([0.5, float("inf"), 10**30]) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS | st.just("name"), inner, max_size=2),
    max_leaves=3,
)


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths(child, (*path, key))]]


@pytest.mark.long
@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(paths(FULL)), ODD), min_size=1, max_size=3))
def test_any_value_anywhere_gives_a_plan_or_mistakes_and_never_a_crash(bench, damage):
    cell = copy.deepcopy(FULL)
    for path, value in damage:
        with contextlib.suppress(LookupError, TypeError):
            functools.reduce(operator.getitem, path[:-1], cell)[path[-1]] = value
    try:
        assert plan(bench.write("cell.yaml", yaml.safe_dump(cell))).to_dict()["jobs"]
    except BadInput as error:
        assert error.mistakes and "\0" not in str(error) and "unreadable" not in str(error)
