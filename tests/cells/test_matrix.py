import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specdec_bench.cells.matrix import expand
from specdec_bench.errors import BadInput, Place


def points(matrix):
    mistakes = []
    found = expand(matrix, lambda path: Place("matrix"), mistakes)
    if mistakes:
        raise BadInput(*mistakes)
    return found


def test_include_extends_the_points_it_fits_and_adds_the_rest():
    includes = [{"kv": "auto"}, {"kv": "fp8", "t": 1}, {"k": 3, "eager": True}, {"k": 9}, {"k": 9, "t": 1}]
    assert points({"k": [3, 7], "t": [0, 1], "include": includes}) == [
        {"k": 3, "t": 0, "kv": "auto", "eager": True},
        {"k": 3, "t": 1, "kv": "fp8", "eager": True},
        {"k": 7, "t": 0, "kv": "auto"},
        {"k": 7, "t": 1, "kv": "fp8"},
        {"k": 9},
        {"k": 9, "t": 1},
    ]


def test_include_alone_lists_the_points():
    assert points({"include": [{"k": 1}, {"k": 2}]}) == [{"k": 1}, {"k": 2}]


def test_include_can_bring_back_an_excluded_point():
    assert points({"k": [1, 2], "exclude": [{"k": 1}], "include": [{"k": 1}]}) == [{"k": 2}, {"k": 1}]


def test_exclude_matches_part_of_a_mapping_and_a_number_in_quotes():
    axis = [{"method": "mtp", "k": 3}, {"method": "ngram", "k": 3}]
    matrix = {"spec": axis, "t": [0, 1], "exclude": [{"spec": {"method": "mtp"}}, {"t": "1"}]}
    assert points(matrix) == [{"spec": axis[1], "t": 0}]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ({"k": []}, "has no values"),
        ({"draft-length": [1]}, "cannot use 'draft-length'"),
        ({"length": [1], "exclude": [{"lenght": 1}]}, "Did you mean 'length'"),
        ({"k": [1], "exclude": [{"k": 1}]}, "removes every point"),
        ({"k": [1], "include": [3]}, "Write mappings"),
        ([1, 2], "maps each axis"),
        ({name: list(range(100)) for name in "abcdef"}, "1,000,000,000,000 points"),
    ],
)
def test_a_faulty_matrix_is_refused(matrix, message):
    with pytest.raises(BadInput, match=message):
        points(matrix)


AXES = st.dictionaries(st.sampled_from("abcd"), st.lists(st.integers(0, 3), min_size=1, unique=True), min_size=1)


def entries(axes):
    return st.dictionaries(st.sampled_from(list(axes)), st.integers(0, 4), min_size=1)


@given(AXES)
def test_every_combination_comes_once(axes):
    found = points(axes)
    assert len({tuple(point.items()) for point in found}) == len(found) == math.prod(map(len, axes.values()))
    assert all(point[axis] in values for point in found for axis, values in axes.items())


@given(AXES, st.data())
def test_exclude_removes_exactly_the_points_that_match(axes, data):
    excludes = data.draw(st.lists(entries(axes), max_size=3))
    every = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    left = [point for point in every if not any(entry.items() <= point.items() for entry in excludes)]
    if left:
        assert points(axes | {"exclude": excludes}) == left
    else:
        with pytest.raises(BadInput):
            points(axes | {"exclude": excludes})


@given(AXES, st.data())
def test_include_never_changes_an_original_value_and_always_lands(axes, data):
    includes = [entry | {f"extra{n}": n} for n, entry in enumerate(data.draw(st.lists(entries(axes), max_size=3)))]
    original, found = points(axes), points(axes | {"include": includes})
    assert all(old.items() <= new.items() for old, new in zip(original, found, strict=False))
    assert all(any(entry.items() <= point.items() for point in found) for entry in includes)
