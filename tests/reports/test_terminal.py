from tests.bench import cli


def test_names_and_messages_stay_text(bench, serve):
    bench.prompts(*({"category": name, "turns": ["Hello"]} for name in ("[red]a[/red]", "b\x1b[2J")))
    bench.measure(serve(draft_length=3, per_request=True), workload={"name": "[bold]w :smile:"})
    output = cli("report", bench.out, "--details").stdout
    assert "[red]a[/red]" in output and "[bold]w :smile:" in output and r"b\x1b[2J" in output
    assert "\x1b" not in output
