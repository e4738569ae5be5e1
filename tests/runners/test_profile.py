import os
import re
import sys

import msgspec
import pytest

from specdec_bench import plan
from specdec_bench.runners.profile_files import read_profile
from specdec_bench.runners.slurm.commands import Outage, SlurmError, call
from specdec_bench.runners.slurm.sending import Script
from specdec_bench.secrets import Vault
from tests.bench import ROOT, cli, cli_process, is_alive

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


@pytest.mark.parametrize(
    ("written", "minutes"),
    [("90", 90), ("90:30", 91), ("1:30:00", 90), ("1-2", 1560), ("1-0:30", 1470), ("2-00:00:01", 2881), ("0", 0)],
)
def test_times_are_read_as_slurm_reads_them(bench, written, minutes):
    profile = bench.write("site.yaml", f"kind: slurm\ntime: {written}")
    assert read_profile(profile, Vault(), []).time == minutes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: slurm\ntime: 2h", "should be a time as Slurm takes it"),
        ("partition: gpu", "has no effect on a local runner"),
        ("kind: slurm\ngres: none\ngpu_request: gpus", "Remove one of the two keys"),
        ("kind: slurm\nsbatch: {array: 1-2}", "relies on its own value"),
        ('kind: slurm\nsbatch: {comment: "a\\nb"}', "should be one line of text"),
        ("kind: slurm\ncontainer_runtime: docker", "Choose from: pyxis, apptainer"),
    ],
)
def test_settings_that_cannot_work_are_refused(bench, text, words):
    [mistake] = bench.mistakes(bench.cell(), runner=bench.write("site.yaml", text))
    assert words in mistake


@pytest.mark.parametrize("runner", [*sorted((ROOT / "runners").glob("*.yaml")), "local", "slurm"])
def test_the_shipped_profiles_and_built_in_names_plan(bench, monkeypatch, runner):
    monkeypatch.setenv("PATH", "")
    assert len(plan(bench.cell(), runner=runner).launches) == 2


def test_plan_shows_one_sbatch_script_for_each_shape_without_slurm(bench):
    profile = bench.write("site.yaml", "kind: slurm\ntime: 1:30:00\nmax_parallel: 2\nsetup: export MY_TOKEN=hush-hush")
    cell = bench.cell(gpus="{{ n }}", matrix={"n": [1, 2]}, engine={"tensor_parallel": "{{ n }}"})
    shown = cli_process("plan", cell, "--runner", profile, "--scripts", env={"PATH": ""}).stdout
    for line in ("--gres=gpu:1", "--gres=gpu:2", "--array=0-1%2", "--time=90", "--dependency=afterany:ARRAY_0"):
        assert f"#SBATCH {line}\n" in shown
    assert "hush-hush" not in shown


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("gres: gpu:h100", ["--gres=gpu:h100:2", "--gres=gpu:h100:4"]),
        ("gpu_request: gpus", ["--gpus=2", "--gpus=8", "--gpus-per-node=4"]),
        ("gpu_request: gpus_per_node\ngres: gpu:h100", ["--gpus-per-node=h100:2", "--gpus-per-node=h100:4"]),
    ],
)
def test_gpus_are_asked_for_in_the_sites_way(bench, monkeypatch, keys, options):
    monkeypatch.setenv("PATH", "")
    profile = bench.write("site.yaml", f"kind: slurm\ngpus_per_node: 4\n{keys}")
    cell = bench.cell(gpus="{{ n }}", matrix={"n": [2, 8]}, engine={"tensor_parallel": "{{ n }}"})
    shown = cli("plan", cell, "--runner", profile, "--scripts").stdout
    assert re.findall(r"#SBATCH (--g\S+)", shown) == options


@pytest.mark.long
def test_an_sbatch_that_hangs_is_ended_and_taken_for_an_outage(bench):
    for name in ("sbatch", "srun"):
        bench.write(f"bin/{name}", "#!/bin/sh\necho $$ >sbatch.pid\nexec sleep 600\n").chmod(0o755)
    script = msgspec.json.encode(Script("name", str(bench.folder), ["this"], 1, {}, [])).decode()
    impatient = "import sys, submitit, specdec_bench.runners.slurm.sending as s; s.NO_ANSWER_S = 3; s.main(sys.argv[1])"
    with pytest.raises(Outage, match="sbatch timed out"):
        call(sys.executable, "-c", impatient, script, env=os.environ | {"PATH": f"{bench.folder}/bin:/usr/bin:/bin"})
    assert not is_alive(int((bench.folder / "sbatch.pid").read_text()))


@pytest.mark.long
def test_sbatch_may_answer_in_another_encoding(bench):
    def send(lines):
        for name in ("sbatch", "srun"):
            bench.write(f"bin/{name}", f"#!/bin/sh\n{lines}\n").chmod(0o755)
        script = msgspec.json.encode(Script("name", str(bench.folder), ["this"], 1, {}, [])).decode()
        env = os.environ | {"PATH": f"{bench.folder}/bin:/usr/bin:/bin"}
        return call(sys.executable, "-m", "specdec_bench.runners.slurm.sending", script, env=env)

    assert send(r"printf 'Gr\374ezi\n' >&2; echo Submitted batch job 7") == "7\n"
    with pytest.raises(SlurmError, match=r"^Kontingent .berschritten$"):
        send(r"printf 'sbatch: error: Kontingent \374berschritten\n' >&2; exit 1")
