import pytest

import specdec_bench
from tests.bench import ROOT, cli_process


@pytest.fixture
def register(bench, monkeypatch):
    def register(target="tests.standins.plugin_engine:Small"):
        bench.write("site/small-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1.0\n")
        bench.write("site/small-1.0.dist-info/entry_points.txt", f"[specdec_bench.engines]\nsmall = {target}\n")
        monkeypatch.setenv("PYTHONPATH", f"{bench.folder}/site:{ROOT}")

    return register


@pytest.mark.parametrize(("method", "words"), [("encode", "lacks encode"), ("invocation", "no 'invocation'")])
def test_a_plugin_that_lacks_a_method_is_refused_before_anything_starts(bench, register, method, words):
    source = (ROOT / "tests/standins/plugin_engine.py").read_text()
    bench.write("site/partial.py", source.replace(f"def {method}(", "def other("))
    register("partial:Small")
    result = cli_process("run", bench.cell(engine={"name": "small", "command": None}))
    assert result.returncode == 2 and words in result.stderr and not bench.out.exists()


@pytest.mark.long
def test_another_package_adds_an_engine(bench, register):
    register()
    result = cli_process("run", bench.cell(engine={"name": "small", "command": None}))
    assert result.returncode == 0, result.stdout + result.stderr
    job = specdec_bench.load(bench.out).jobs.loc[1]
    assert (job["engine"], job["acceptance_length"]) == ("small", 2) and job.isna()["parity"]
