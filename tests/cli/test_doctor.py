from tests.bench import cli


def test_doctor_lists_the_machine_and_saves_a_raw_stream(bench):
    cell = bench.cell(
        engine=bench.install("sglang", "1.0.1"), matrix={"k": [0, 3, 5]}, speculation={"draft_length": "{{ k }}"}
    )
    result = cli("doctor", cell)
    assert result.returncode == 0, result.stderr
    assert "sglang         1.0.1" in result.stdout and "'trtllm-serve' is not found" in result.stdout
    assert "sglang, mtp: works" in result.stdout and len(bench.starts()) == 1
    [stream] = bench.folder.glob("results/doctor/launches/*/stream.sse")
    assert "spec_verify_ct" in stream.read_text() and stream.read_text().endswith("data: [DONE]\n\n")
    bench.standin(draft_length=1)
    result = cli("doctor", cell)
    assert result.returncode == 1 and "the server runs with" in result.stdout and "engine.log" in result.stdout
