"""What the docs of a release showed keeps working. Never take a name from a frozen list: add a list for a release."""

import ast
import json
from collections import Counter

import pytest

from tests.bench import ROOT
from tests.surface import offered


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/results/frozen/public-*.json")), ids=lambda file: file.stem)
def test_every_name_that_the_docs_showed_is_still_there(file):
    promised = json.loads(file.read_text())
    lost = {heading: set(names.split()) - set(offered(heading)) for heading, names in promised.items()}
    assert {heading: names for heading, names in lost.items() if names} == {}


def test_no_two_classes_share_a_name():
    nodes = (node for file in ROOT.glob("specdec_bench/**/*.py") for node in ast.walk(ast.parse(file.read_text())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
