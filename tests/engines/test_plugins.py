import specdec_bench
from tests.bench import ROOT, cli


def test_another_package_adds_an_engine(bench, monkeypatch):
    bench.write("site/small-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1.0\n")
    entry = "[specdec_bench.engines]\nsmall = tests.standins.plugin_engine:Small\n"
    bench.write("site/small-1.0.dist-info/entry_points.txt", entry)
    monkeypatch.setenv("PYTHONPATH", f"{bench.folder}/site:{ROOT}")
    result = cli("run", bench.cell(engine={"name": "small", "command": None}))
    assert result.returncode == 0, result.stdout + result.stderr
    job = specdec_bench.load(bench.out).jobs.loc[1]
    assert (job["engine"], job["acceptance_length"]) == ("small", 2) and job.isna()["parity"]
