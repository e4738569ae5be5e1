"""What the charts of the HTML report say."""

import json
import re

import specdec_bench
from specdec_bench.reports.render.html import drawing
from specdec_bench.reports.render.html.page import page
from tests.bench import H200_WHAT_IF, cli
from tests.simulation import experiment, joined, stored, with_acceptance


def test_the_answers_chart_comes_after_the_table_and_before_the_caveats():
    html = cli("report", H200_WHAT_IF, "--format", "html").stdout
    assert html.index("<table") < html.index("<svg") < html.index("Needs attention") < html.index("More charts")
    assert "tokens/s per GPU" in html


def test_on_a_cpu_no_rate_is_per_gpu_and_each_name_has_one_colour(tmp_path, monkeypatch):
    loads = (experiment({1: 1.5, 3: 2}, concurrency=n, method=method) for n in (1, 2) for method in ("mtp", "ngram"))
    jobs, requests = with_acceptance(joined(*loads), 0.7)
    on_cpu = [json.dumps(json.loads(text) | {"gpus": 0}) for text in jobs["settings"]]
    stored(tmp_path, (jobs.assign(settings=on_cpu), requests))
    colours, save = {}, drawing.Figure.savefig

    def recording(figure, *arguments, **options):
        for line, name in zip(*figure.axes[0].get_legend_handles_labels(), strict=True):
            colours.setdefault(name.partition(" (")[0], set()).add(getattr(line, "lines", [line])[0].get_color())
        save(figure, *arguments, **options)

    monkeypatch.setattr(drawing.Figure, "savefig", recording)
    html = page(specdec_bench.load(tmp_path).report())
    assert "output tokens/s" in html and not re.search(r"(a|per)\s+GPU", html)
    choices = [colours[name] for name in ("off", "mtp 1", "mtp 3", "ngram 1", "ngram 3")]
    assert {len(each) for each in colours.values()} == {1} and len(set.union(*choices)) == 5
    assert not (colours["concurrency 1"] | colours["concurrency 2"]) & set.union(*choices)
