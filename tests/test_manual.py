"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest
from typer.main import get_command

import specdec_bench
from specdec_bench.cli.main import app
from specdec_bench.importing.nvidia_flags import parser
from tests.bench import ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [code for page in PAGES for code in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


def commands():
    lines = (line for code in examples("sh") for line in code.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("specdec-bench ")]


@pytest.fixture
def example(bench):
    shutil.copytree(ROOT / "results/example", "results/example")


@pytest.mark.parametrize("code", examples("yaml"), ids=lambda code: code[:20])
def test_cells_profiles_and_waivers_plan(bench, code):
    file = bench.write("example.yaml", code)
    if code.startswith("- job:"):
        assert "matches no job" in specdec_bench.plan(bench.cell(), waivers=file).findings[0].message
    elif code.startswith("kind:"):
        engine = specdec_bench.plan(bench.cell(engine={"command": None}), runner=file).launches[0].setup.engine
        assert (engine.container or engine.command[0]) in code
    else:
        bench.prompts(
            *({"messages": [{"role": "user", "content": "Hi"}], "timestamp": f"2025-03-14T09:00:0{n}"} for n in (1, 2)),
            name="log.jsonl",
        )
        report = "\n".join(f"Line {n} of a long report about the weather." for n in range(4000))
        bench.prompts(f"{report}\n\nSummarise it.", name="documents.jsonl")
        assert specdec_bench.plan(file).jobs


@pytest.mark.parametrize("code", examples("python"), ids=lambda code: code[-30:])
def test_python_runs_on_the_example_results(example, code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_commands_run_on_the_example_or_at_least_parse(example, words):
    if "results/example" in words:
        assert cli(*words).returncode == 0
    elif words[0] == "once":
        assert parser("once").parse_args(words[1:]).model_dir
    else:
        assert get_command(app).commands[words[0]].make_context(words[0], words[1:]).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
