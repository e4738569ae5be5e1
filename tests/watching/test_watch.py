"""`watch` on servers that are served in this process, and on stored readings."""

import json
import re
import tracemalloc

import numpy as np
import pytest
import yaml

import specdec_bench
from specdec_bench.analysis.stats.decay import DecayTest
from specdec_bench.analysis.stats.decide import WATCH_ODDS
from specdec_bench.analysis.watching import WatchedServer
from specdec_bench.engines.registry import get_engine
from specdec_bench.results.readings import Reading
from specdec_bench.results.served import server_logs
from specdec_bench.results.watch_files import ReadingWriter, stored_readings
from tests.bench import CAPTURES, cli
from tests.standins.vllm_server import Behaviour, Server, answer
from tests.watched_days import SHAPES, TRAFFIC, Traffic, outcome, readings


class Scripted(Server):
    """Each call of /metrics gets the next page, and the last one stays. A number is that status."""

    def __init__(self, *pages, key=None):
        super().__init__(Behaviour())
        self.pages, self.key, self.heads = list(pages), key, []

    async def route(self, head, body, reader, writer):
        self.heads.append(head)
        if self.key and f"Bearer {self.key}\r" not in head:
            answer(writer, 401, {"error": f"refused {re.findall('Bearer (.*)', head)}"})
        elif head.split()[1] != "/metrics":
            answer(writer, 404, "")
        else:
            shown = self.pages.pop(0) if self.pages[1:] else self.pages[0]
            answer(writer, *((shown, "") if isinstance(shown, int) else (200, shown)))


def page(steps, *positions, born=100, running=3, model="acme/tiny"):
    """Each request took 10 steps of 20 ms."""
    totals = {
        "generation_tokens_total": steps + sum(positions) + steps // 10,
        "generation_tokens_created": born,
        "time_to_first_token_seconds_count": steps // 10,
        "request_success_total": steps // 10,
        "inter_token_latency_seconds_count": steps,
        "inter_token_latency_seconds_sum": steps * 0.02,
        "num_requests_running": running,
        "spec_decode_num_drafts_total": steps,
        "spec_decode_num_draft_tokens_total": steps * len(positions),
        "spec_decode_num_accepted_tokens_total": sum(positions),
    }
    lines = [f"vllm:{name}{{model_name={json.dumps(model)}}} {value}" for name, value in totals.items()]
    per_position = 'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{}"}} {}'
    return "\n".join([*lines, *(per_position.format(*each) for each in enumerate(positions))])


def watch_all(*servers, **options):
    def stop(_):
        rounds.pop()
        if not rounds:
            raise KeyboardInterrupt

    rounds = [None] * max(len(each.pages) for each in servers)
    return specdec_bench.watch([each.url for each in servers], every_s=0.05, on_readings=stop, **options)


def store(folder, *series):
    ReadingWriter(folder).add([reading for each in series for reading in each])
    return folder


def test_counts_add_up_through_an_outage_a_restart_and_a_second_watch(bench, host):
    before = [page(1000, 900, 800, 0), page(1100, 980, 840, 1), 503, page(1200, 1060, 880, 2)]
    # The new start's counters have passed the old ones, so only its time tells.
    server = host(Scripted(*before, 502, page(2000, 1600, 1400, 20, born=200)))
    [log] = (each.log for each in watch_all(server).servers)
    assert (len(log.uptimes), log.outages) == (2, 2)
    assert (log.total.verify_steps, log.total.accepted_by_position) == (2200, (1760, 1480, 22))
    assert log.total.tokens_per_step == pytest.approx(1 + 3262 / 2200)
    assert log.total.tpot_ms == pytest.approx(20 / log.total.tokens_per_step)

    server.pages = [page(2100, 1700, 1400, 20, born=200)]
    result = cli("watch", f"{server.url}/v1", "--every", 0.05, "--duration", 0.05)
    assert result.returncode == 0 and "1 restart and 2 outages" in result.stdout
    assert "draft token 3 is accepted in under 5%" in result.stdout and "running 3" in result.stderr
    stretches = specdec_bench.load("results/watch").over_time()
    assert list(stretches.groupby("restarts")["steps"].sum()) == [200, 2100]
    assert {tuple(head.split()[:2]) for head in server.heads} == {("GET", "/metrics"), ("GET", "/prometheus/metrics")}

    text = re.search(r"(?ms)^  matrix:.*concurrency.*?$", result.stdout)[0]
    cell = bench.write("next.yaml", text.replace("YOUR_METHOD", "mtp").replace("YOUR_PROMPTS", "prompts"))
    jobs = specdec_bench.plan(cell).jobs
    assert {(job.setup.speculation.draft_length, job.load.concurrency) for job in jobs} == {(k, 3) for k in range(4)}
    assert yaml.safe_load(text)["model"] == "acme/tiny"


def test_a_decay_of_one_replica_exits_with_1_until_it_has_restarted(bench, host):
    def replica(falls):
        accepted = [80 - 30 * (falls and number > 16) + number % 3 for number in range(19)]
        return host(Scripted(*(page(100 * n, sum(accepted[:n])) for n in range(20))))

    steady, falling = replica(False), replica(True)
    found = watch_all(steady, falling)
    assert [bool(each.decayed()) for each in found.servers] == [False, True] and found.decayed
    again = ["watch", steady.url, falling.url, "--duration", 0.05]
    result = cli(*again)
    assert result.returncode == 1 and "cannot tell decay from a change in traffic" in result.stdout
    falling.pages = [page(100, 80, born=200)]
    result = cli(*again)
    assert result.returncode == 0 and "After the restart, it gave 1.80" in " ".join(result.stdout.split())


@pytest.mark.parametrize("births", [(100, 200), (0, 0)], ids=["by their starts", "by their counters"])
def test_replicas_behind_one_address_give_no_figures(bench, host, births):
    pages = [
        page(base + 10 * n, base, born=born) for n in range(4) for base, born in zip((900, 50), births, strict=True)
    ]
    server = host(Scripted(*pages))
    assert not watch_all(server).has_readings
    result = cli("watch", server.url, "--duration", 0.05)
    assert result.returncode == 3 and "several servers share this address" in result.stdout
    assert cli("report", "results/watch", "--format", "acceptance").returncode == 2


def test_keys_and_headers_are_sent_but_never_stored_or_shown(bench, host, monkeypatch):
    server = host(Scripted(page(10, 5), page(20, 10), key="right-key-1"))
    result = cli("watch", server.url, "--api-key", "wrong-key-1")
    assert result.returncode == 2 and "--api-key" in result.stderr and "wrong-key-1" not in result.stderr
    monkeypatch.setenv("SPECDEC_API_KEY", "right-key-1")
    assert cli("watch", server.url, "--header", "x-pass: hidden-value", "--duration", 0.05).returncode == 0
    assert "x-pass: hidden-value" in server.heads[-1]
    server.key = "another-key"
    result = cli("watch", server.url.replace("//", "//me:my-password@"), "--duration", 0.05)
    assert cli("watch", server.url, "--duration", 0.05).returncode == result.returncode == 3
    stored = repr(list(stored_readings(bench.folder / "results/watch"))) + result.stdout + result.stderr
    assert "answers 401" in stored and not re.search("right-key|hidden-value|my-password", stored)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--every", "0"], "--every 0: this should be at least"),
        (["--duration", "nan"], "--duration nan"),
        (["--header", "blue"], "no colon"),
        (["--engine", "vlm"], "Did you mean 'vllm'"),
        (["--engine", "sglang"], "--enable-metrics"),
        (["localhost"], "URL: this should be a server's address"),
    ],
)
def test_mistakes_are_named_before_anything_is_stored(bench, host, options, named):
    result = cli("watch", host(Scripted(page(10, 5))).url, *options)
    assert result.returncode == 2 and named in result.stderr
    assert not list(stored_readings(bench.folder / "results/watch"))


SGLANG = "sglang:generation_tokens_total 33\nsglang:num_requests_total 3\n"
LLAMACPP = "llamacpp:tokens_predicted_total 90\nllamacpp:n_decode_total 20\nllamacpp:n_busy_slots_per_decode 1.5"
TRTLLM = 'trtllm_spec_decode_{}_tokens_total{{token_position="0"}} {}\n'


@pytest.mark.parametrize(
    ("engine", "text", "pace"),
    [
        ("sglang", f"{SGLANG}sglang:spec_verify_calls_total 12", 2.5),
        ("sglang", SGLANG, None),
        ("llamacpp", f"{LLAMACPP}\nllamacpp:predicted_tokens_seconds inf", 3),
        ("trtllm", TRTLLM.format("drafted", 10) + TRTLLM.format("accepted", 7), 1.7),
        ("vllm", (CAPTURES / "metrics-after.txt").read_text(), 1 + 11 / 4),
    ],
    ids=lambda value: str(value)[:8],
)
def test_each_engines_page_gives_its_tokens_per_step(engine, text, pace):
    found = {name: get_engine(name).reading(text) for name in ("vllm", "sglang", "llamacpp", "trtllm")}
    assert [name for name, reading in found.items() if reading] == [engine]
    assert server_logs([Reading(), found[engine]])[0].total.tokens_per_step == pace


@pytest.mark.long
def test_a_report_draws_a_watch_and_a_what_if_takes_its_rates(bench):
    first = list(readings(Traffic(50), "at noon", 0, days=0.1, url="http://<b>:1"))
    folder = store(bench.folder / "seen", first, readings(Traffic(50), "steady", 1, 0.1, 1.8e9 + 9000, "http://<b>:1"))
    html = cli("report", folder, "--format", "html").stdout
    assert html.count("<svg") == 4 and "acceptance has decayed" in html and "<b>" not in html
    assert json.loads(cli("report", folder, "--format", "json").stdout)["over_time"][0]["url"] == "http://<b>:1"
    assert "tokens_per_step" in cli("report", folder, "--format", "csv").stdout
    job = specdec_bench.plan(bench.cell(speculation={"assume_acceptance": "seen"}, baseline=False)).jobs[0]
    # Three quarters of the time it accepted 2 drafts a step, and a quarter 1.7.
    assert job.setup.speculation.assume_acceptance == pytest.approx([1.925 * s for s in (0.44, 0.32, 0.23)], rel=0.03)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_steady_days_raise_hardly_any_alarm():
    assert sum(outcome(Traffic(1, 0.01), "steady", seed)[0] for seed in range(5000, 5200)) <= 2


@pytest.mark.long
def test_a_decay_of_a_tenth_is_found():
    shapes = [shape for shape in SHAPES if shape != "steady"]
    assert sum(outcome(Traffic(1, 0.01), shapes[seed % 3], seed)[1] for seed in range(6000, 6060)) >= 57


@pytest.mark.long
def test_a_quiet_server_and_a_wandering_mix_are_judged_too():
    assert sum(outcome(TRAFFIC["1 request in 10 s"], "early", seed)[1] for seed in range(7000, 7020)) >= 16
    assert sum(outcome(Traffic(1, 0.03), "steady", seed)[0] for seed in range(7000, 7040)) <= 3


def judged(*levels):
    """Each level is its hours and its tokens a step. Return the test after a reading every minute."""
    test, random = DecayTest(WATCH_ODDS), np.random.default_rng(0)
    for hours, pace in levels:
        for luck in random.normal(1, 0.02, round(60 * hours)):
            test.add(6000 * pace * luck, 6000, 60, 5, 60)
    return test


@pytest.mark.parametrize(
    ("levels", "has_decayed", "recoveries"),
    [
        ([(2, 3), (166, 2.7)], True, 0),
        ([(167, 3), (1, 2)], True, 0),
        ([(8, 3), (6, 2.5), (10, 3)], False, 1),
        ([(4, 2.5), (16, 3), (4, 2)], True, 0),
        ([(12, 3), (12, 2.9)], False, 0),
        ([(12, 2.5), (12, 3)], False, 0),
    ],
    ids=["in a week's first hours", "in its last", "and back", "after a rise", "by 3%", "only a rise"],
)
def test_a_fall_is_judged_wherever_it_lies(levels, has_decayed, recoveries):
    test = judged(*levels)
    assert (test.has_decayed, test.recoveries) == (has_decayed, recoveries)


def test_easy_requests_in_a_servers_first_minute_are_no_decay():
    assert not judged((1 / 60, 4), (24, 3)).has_decayed


def test_a_fall_that_is_not_proven_is_no_good_news_even_after_a_restart(bench):
    before = list(readings(Traffic(0.1), "at noon", 1, days=0.15))
    store(bench.folder / "seen", before, readings(Traffic(1), "steady", 0, 0.01, 1.8e9 + 20_000))
    said = " ".join(cli("report", "seen").stdout.split())
    assert "no decay is proven" in said and "before a restart. Chance or a change of traffic" in said


def test_restarts_between_short_watches_are_no_load_balancer():
    def watched(day, steps):
        return Reading(time_s=day * 86400 + steps, started_s=day * 86400 - 600, steps=steps, step_tokens=2 * steps)

    [log] = server_logs(watched(day, steps) for day in range(1, 6) for steps in (10, 20))
    assert len(log.uptimes) == 5 and log.total.tokens_per_step == 2


def test_an_engine_that_counts_no_requests_is_asked_for_readings(bench, host):
    server = host(Scripted(LLAMACPP, LLAMACPP.replace("90", "180").replace("20", "40")))
    said = " ".join(cli("watch", server.url, "--duration", 0.05).stdout.split())
    assert "takes 160 readings with new tokens" in said and "does not speculate" not in said


@pytest.mark.long
def test_memory_stays_flat_for_a_week():
    server, week = WatchedServer("", WATCH_ODDS), readings(Traffic(1), "steady", 0, days=7)
    server.add(next(week))
    for number, reading in enumerate(week):
        server.add(reading)
        if number == 50_000:  # Tracing is slow, so only what the last 10,000 readings leave behind is counted.
            tracemalloc.start()
    sizes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sizes[0] < 300_000 and len(server.periods) <= 201
    assert sum(each.activity.steps for each in server.periods) == server.log.total.steps


def test_an_idle_server_is_called_idle_and_has_a_page(bench, host):
    result = cli("watch", host(Scripted(page(0, 0, 0, running=0))).url, "--duration", 0.05)
    assert "it generated no tokens" in result.stdout and ": idle, " in result.stderr
    assert cli("report", "results/watch", "--format", "html").stdout.count("<svg") == 1  # Only the load is known.


def test_requests_between_two_readings_give_a_cell_and_old_figures_are_not_shown_as_current(bench, host):
    server = host(Scripted(page(0, 0, running=0), page(200, 100, running=0)))
    result = cli("watch", server.url, "--every", 0.05, "--duration", 0.5)
    _, busy, *_, idle = result.stderr.splitlines()
    assert re.search(r"in the last [\d.]+ s, .*tokens per step 1.50", busy) and "tokens" not in idle
    assert "concurrency: [1]" in result.stdout
