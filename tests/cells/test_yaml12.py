from pathlib import Path

import pytest

from specdec_bench.cells.yaml12 import parse_yaml
from specdec_bench.errors import BadInput


def parse(text):
    mistakes = []
    node = parse_yaml(text, Path("c.yaml"), mistakes)
    if mistakes:
        raise BadInput(*mistakes)
    return node.plain()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12:00:00", "12:00:00"),
        ("no", "no"),
        ("on", "on"),
        ("2026-01-02", "2026-01-02"),
        ("1e-3", 0.001),
        ("010", 10),
        ("0x10", 16),
        (".5", 0.5),
        ("True", True),
        ("~", None),
        ("'3'", "3"),
        ("!!str 3", "3"),
    ],
)
def test_scalars_follow_yaml_1_2(text, value):
    parsed = parse(f"key: {text}")["key"]
    assert parsed == value and type(parsed) is type(value)


def test_anchors_and_merge_keys_work():
    assert parse("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"c.yaml:3: the key 'a' is repeated \(first on line 1\)"),
        ("a: 1\nb: {{ x }}", "c.yaml:2: YAML reads an unquoted {{ as a mapping"),
        ("a: 1\nb: {{ x }}/path", "c.yaml:2: .*Put the whole value in quotes"),
        ("a:\n\tb: 1", "c.yaml:2: .*Use spaces, not tabs"),
        ("a: 1\nb: 'open\nc: 3\n", "c.yaml:2: not valid YAML"),
        ('a: "C:\\models"', "single quotes"),
        ("a: 1\n---\nb: 2", "c.yaml:3: a second YAML document"),
        ("a: !!python/name:os.getcwd x", "tag .* is not supported"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: 1\nb: \x07", "c.yaml:2: the control character"),
        ("a: " + "[" * 5000, "limit of 40 levels"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(BadInput, match=message):
        parse(text)


def test_aliases_cannot_multiply_past_the_limit():
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    with pytest.raises(BadInput, match="limit of 100,000 values"):
        parse("\n".join(lines))


def test_aliases_cannot_nest_past_the_limit():
    lines = ["a0: &a0 [x]"] + [f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 100)]
    with pytest.raises(BadInput, match="limit of 40 levels"):
        parse("\n".join(lines))
