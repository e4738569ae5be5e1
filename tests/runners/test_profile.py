import pytest

from specdec_bench import plan

PROFILE = """\
kind: Local
env: {A: site, B: 1}
engines:
  VLLM: {command: [./bin/vllm]}
models:
  acme/tiny: /models/tiny
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_gives_the_sites_command_variables_and_paths(bench, encoding):
    bench.write("runners/site.yaml", PROFILE.replace("\n", "\r\n").encode(encoding))
    planned = plan(bench.cell(engine={"command": None, "env": {"A": "cell"}}), runner="site").to_dict()
    launch = planned["launches"][0]
    assert launch["command"][:3] == [f"{bench.folder}/runners/bin/vllm", "serve", "/models/tiny"]
    assert (launch["env"]["A"], launch["env"]["B"], planned["jobs"][0]["model"]) == ("cell", "1", "acme/tiny")


def test_a_profiles_mistakes_have_their_lines(bench):
    profile = bench.write("site.yaml", "kind: cloud\nengines:\n  vlm: {comand: [x]}\nmodel: {}")
    assert bench.mistakes(bench.cell(), runner=profile) == [
        "site.yaml:1: 'kind' should be 'local' or 'slurm', but is 'cloud'.",
        "site.yaml:3: unknown key 'engines.vlm.comand'. Did you mean 'command'?",
        "site.yaml:3: there is no engine 'vlm'. Did you mean 'vllm'?",
        "site.yaml:4: unknown key 'model'. Did you mean 'models'?",
    ]
