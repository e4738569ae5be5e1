"""Which time an entry has, which stretch of a log is sent, and what the plan says of both."""

import json
import random
import weakref

import pytest

import specdec_bench
from specdec_bench.planning.identity import sweep_key
from specdec_bench.traffic.queue import Queue
from specdec_bench.workloads import traces
from specdec_bench.workloads.formats.entry import BadEntry, BadFile
from specdec_bench.workloads.stretches import busiest_stretches
from specdec_bench.workloads.times import Clock
from tests.bench import cli

NINE_O_CLOCK_S = 1741942800


def chat(text, **more):
    return {"messages": [{"role": "user", "content": str(text)}], "temperature": 0, **more}


def planned(bench, **workload):
    plan = specdec_bench.plan(bench.cell(workload={"replay": True, "arrivals": "recorded"} | workload))
    return plan.jobs[0], plan.launches[0].prompts[plan.jobs[0].prompts_hash]


def kinds(job):
    return {str(kind): text for kind, text in zip(job.warning_kinds, job.warnings, strict=True)}


@pytest.mark.parametrize(
    ("entry", "clock", "expected_s"),
    [
        ({"timestamp_s": 1500}, {}, 1500),
        ({"time_ms": "1,500.5"}, {}, 1.5005),
        ({"time_s": "5.5E+00"}, {}, 5.5),
        ({"timestamp": 1.5e9}, {"unit": "ns"}, 1.5),
        ({"offset_(ms)": "1 500"}, {"key": "Offset (ms)"}, 1.5),
        ({"meta": {"at": "12,5"}}, {"key": "meta.at", "unit": "s"}, 12.5),
        ({"time": "3/14/2025 9:00:00 AM"}, {}, NINE_O_CLOCK_S),
        ({"time": "14/03/2025 09:00"}, {}, NINE_O_CLOCK_S),
        ({"time": "04.03.2025 09:00"}, {}, NINE_O_CLOCK_S - 10 * 86_400),
        ({"time": "2025/03/04 09:00:00"}, {}, NINE_O_CLOCK_S - 10 * 86_400),
        ({"time": "14/Mar/2025:10:00:00 +0100"}, {}, NINE_O_CLOCK_S),
        ({"time": "Fri, 14 Mar 2025 09:00:00 GMT"}, {}, NINE_O_CLOCK_S),
    ],
)
def test_a_time_that_is_stated_or_certain_is_read(entry, clock, expected_s):
    assert Clock(**clock).seconds(entry, entry) == pytest.approx(expected_s, abs=1e-6)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"timestamp": 12.5}, "Add 'time_unit'"),
        ({"timestamp": 20250314090000}, "Add 'time_unit'"),
        ({"time": "1.74194E+12"}, "a spreadsheet has rounded"),
        ({"time": "26:53.5"}, "Give a number"),
        ({"time": "09:26:53"}, "Give a number"),
        ({"time": "03/04/2025 10:00"}, "either way"),
        ({"logged_at": 5}, "'time_key', such as 'logged_at'"),
    ],
)
def test_any_other_is_asked_for(entry, words):
    with pytest.raises((BadEntry, BadFile), match=words):
        Clock().seconds(entry, entry)


@pytest.mark.parametrize(("unit", "rate"), [("s", 0.5), ("ms", 500)])
def test_a_trace_with_mooncakes_keys_needs_its_unit(bench, unit, rate):
    rows = ({"timestamp": 2.0 * n, "input_length": 3, "output_length": 3} for n in range(4))
    workload = {"arrivals": str(bench.prompts(*rows, name="trace.jsonl")), "replay": False}
    [mistake] = bench.mistakes(bench.cell(workload=workload))
    assert "trace.jsonl:1" in mistake and "'time_unit'" in mistake
    assert planned(bench, **workload, time_unit=unit)[0].load.request_rate == pytest.approx(rate)


@pytest.mark.parametrize("tick_s", [1, 60])
def test_coarse_times_are_spread_within_their_tick(bench, tick_s):
    bench.prompts(*(chat(f"n{n}", timestamp=NINE_O_CLOCK_S + n // 20 * tick_s) for n in range(100)))
    job, sent = planned(bench)
    assert [(each.time_s - NINE_O_CLOCK_S) // tick_s for each in sent] == [n // 20 for n in range(100)]
    assert len({each.time_s for each in sent}) == 100 and "coarse times" in kinds(job)


class Item:
    pass


@pytest.mark.parametrize(("order", "passes"), [("rising", 1), ("falling", 1), ("by their ends", 1), ("none", 2)])
def test_the_busiest_stretches_are_found_in_one_pass_with_little_held(order, passes):
    generator, alive, most = random.Random(1), weakref.WeakSet(), []
    times_s = [generator.uniform(0, 20_000) for _ in range(20_000)] + [7000 + n / 8 for n in range(80)]
    keys = {"rising": float, "falling": float.__neg__, "by their ends": lambda t: t + generator.uniform(0, 300)}
    times_s = sorted(times_s, key=keys[order]) if order in keys else times_s

    def read():
        most.append(0)
        for time_s in times_s:
            alive.add(item := Item())
            most[-1] = max(most[-1], len(alive))
            yield time_s, item

    found = busiest_stretches(read, [10, 50])
    near = sorted(t for t in times_s if 6900 < t < 7100)
    best = [max(([t for t in near if start <= t < start + length] for start in near), key=len) for length in (10, 50)]
    assert [time_s for time_s, _ in found.items] == sorted({*best[0], *best[1]})
    assert len(most) == passes and max(most) < 4000


def test_only_what_is_sent_is_checked_and_kept(bench, serve):
    times_s = (0, 100, 200.1, 200.2, 200.3, 200.9, 300)
    entries = [chat(f"n{n}", timestamp_s=time_s, max_tokens=2) for n, time_s in enumerate(times_s)]
    bench.prompts(entries[0] | {"n": 2}, entries[1] | {"max_tokens": 10**6}, *entries[2:])
    workload = {"replay": True, "arrivals": "recorded", "duration_s": 0.5, "speed": [1, 2], "warmup": 0}
    results = bench.measure(serve(), workload=workload)
    assert results.requests.groupby("job_id", sort=False)["prompt_id"].sum().sort_values().tolist() == ["345", "3456"]
    assert sorted(results.jobs["request_rate"]) == [6, 8]
    assert len({sweep_key(job.settings) for job in results.records}) == 1


def test_a_long_trace_is_refused_before_it_is_read_unless_a_stretch_is_taken(bench, monkeypatch):
    monkeypatch.setattr(traces, "MAX_ROWS", 10)
    rows = "".join(f"{time_s},a,3,3\n" for time_s in (*range(0, 2000, 100), 950, 951, 952))
    workload = {"replay": False, "dataset": "builtin:mixed", "arrivals": "t.csv"}
    bench.write("t.csv", f"Timestamp,Model,Request tokens,Response tokens\nfaulty,,,\n{rows}")
    assert "Set 'duration_s'" in bench.mistakes(bench.cell(workload=workload))[0]
    bench.write("t.csv", f"Timestamp,Model,Request tokens,Response tokens\n{rows}")
    assert Queue(*planned(bench, **workload, duration_s=10)).arrival_times_s() == [0, 1, 2]


def test_several_models_are_named_and_one_can_be_picked(bench):
    bench.prompts(*({"timestamp_s": n, "body": chat(f"n{n}", model="ab"[n % 2])} for n in range(4)))
    assert "2 models" in kinds(planned(bench)[0])["several models"]
    job, sent = planned(bench, where="model == 'b'")
    assert [each.turns[0] for each in sent] == ["n1", "n3"] and "several models" not in kinds(job)
    assert "holds for none" in bench.mistakes(bench.cell(workload={"where": "model == b"}))[0]


def test_the_plan_shows_what_it_understood(bench):
    bench.prompts(*(chat("word " * 8, model="m", timestamp=NINE_O_CLOCK_S + n * 60.5) for n in range(11)))
    shown = " ".join(cli("plan", bench.cell(workload={"replay": True, "arrivals": "recorded"})).stdout.split())
    assert "log has 11 requests over 10.1 min, 0.0165 per second. Its times are read from 'timestamp', in s" in shown
    assert json.dumps({"role": "user", "content": "word " * 8}) in shown and "Models: m (11)" in shown
    assert "have about 28 tokens each" in shown and "only 1 of 11 prompts differ" in shown


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (lambda n: chat(f"n{n}", timestamp_s=n / 5000), "5,000 requests a second"),
        (lambda n: chat(f"n{n}", timestamp_s=n * 3000), "a request every 3,000 s"),
        (lambda n: chat(n, timestamp_s=n), "no letters"),
        (lambda n: chat(f"{n} {'a' * 50 * n}"[:256], timestamp_s=n), "exactly 256 characters"),
        (lambda n: chat(f"n{n}", timestamp_s=n), None),
    ],
)
def test_the_plan_remarks_on_what_no_traffic_looks_like(bench, entry, words):
    bench.prompts(*map(entry, range(12)))
    found = kinds(planned(bench)[0])
    assert words in found["unusual traffic"] if words else "unusual traffic" not in found


def test_prompts_that_have_their_chat_template_are_not_wrapped_again(bench):
    bench.prompts("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n")
    assert "'chat_template: false'" in bench.mistakes(bench.cell())[0]
    assert not specdec_bench.plan(bench.cell(workload={"chat_template": False})).findings
