import pytest

pytest.register_assert_rewrite("tests.bench", "tests.sweep")
