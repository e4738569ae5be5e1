import pytest

import specdec_bench
from tests.bench import cli

WAIVER = "- {job: 'd3', reason: It crashes, bug: 'https://example.org/1'%s}\n"
SWEEP = {"name": "d{{ k }}", "matrix": {"k": [1, 3]}, "speculation": {"draft_length": "{{ k }}"}}


@pytest.mark.long
def test_a_waived_job_is_stored_and_rechecked(bench):
    command = ("run", bench.cell(name="d3"), "--waivers", bench.write("waivers.yaml", WAIVER % ""))
    result = cli(*command)
    assert result.returncode == 0 and "It crashes (https://example.org/1)" in result.stdout and not bench.starts()
    bench.standin(start_fault="exit")
    result = cli(*command, "--recheck-waived")
    assert result.returncode == 0 and "no longer needed" not in result.stderr and len(bench.starts()) == 2
    assert list(specdec_bench.load(bench.out).jobs["status"]) == ["waived"] * 2
    bench.standin()
    assert "no longer needed, because all its jobs passed: 'd3'" in cli(*command, "--recheck-waived").stderr


@pytest.mark.parametrize(
    ("more", "gpu", "waived", "words"),
    [
        ("", "H100", ["d3"], "1 job(s)"),
        (", gpu: B200", "NVIDIA B200", ["d3"], "1 job(s)"),
        (", gpu: sm100", "NVIDIA GB200", ["d3"], "1 job(s)"),
        (", gpu: B200", "NVIDIA GB200", [], ""),
        (", gpu: B200", "null", [], "type is unknown"),
        (", expires: 2020-01-01", "H100", [], "expired on 2020-01-01"),
        (", expires: 2999-01-01", "H100", ["d3"], "1 job(s)"),
    ],
)
def test_a_waiver_holds_for_its_gpu_until_it_expires(bench, more, gpu, waived, words):
    files = {"runner": bench.write("site.yaml", f"gpu: {gpu}"), "waivers": bench.write("w.yaml", WAIVER % more)}
    planned = specdec_bench.plan(bench.cell(**SWEEP), **files)
    assert [job.name for job in planned.jobs if job.job_id in planned.waivers] == waived
    assert words in " ".join(finding.message for finding in planned.findings)


def test_a_waiver_that_matches_nothing_or_is_malformed_is_reported(bench):
    [finding] = specdec_bench.plan(bench.cell(), waivers=bench.write("w.yaml", WAIVER % "")).findings
    assert (finding.place, "matches no job" in finding.message) == ("w.yaml:1", True)
    mistakes = bench.mistakes(
        bench.cell(), waivers=bench.write("w.yaml", "- job: a\n  reason: b\n  expires: soon\n- c")
    )
    assert [mistake.partition(" ")[0] for mistake in mistakes] == ["w.yaml:1:", "w.yaml:3:", "w.yaml:4:"]
