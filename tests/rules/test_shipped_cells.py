"""The shipped cells under the shipped pyxis profile, on a machine that has the profile's files but no cluster."""

import re

import pytest

from specdec_bench import plan
from tests.bench import ROOT

CELLS = sorted((ROOT / "cells").glob("*.yaml"))


@pytest.fixture
def under_pyxis(bench, monkeypatch):
    profile = (ROOT / "runners/slurm-pyxis.yaml").read_text()
    for path in re.findall(r"/(lustre/\w+/[\w.-]+)", profile):
        bench.write(f"{path}/config.json" if "models" in path else path, "{}").chmod(0o755)
    # The files lie as SPEED-Bench's preparation leaves them.
    for name in ("qualitative", "throughput_16k", "throughput_32k"):
        texts = (f"Prompt {number}\n\n{f'Its text, {number}. ' * 50}\n\nWhy?" for number in range(880))
        bench.prompts(*texts, name=f"speed/{name}.jsonl")
    monkeypatch.setenv("SPEED_BENCH", str(bench.folder / "speed"))

    def planned(cell, gpu):
        text = profile.replace("/lustre", f"{bench.folder}/lustre").replace("gpu: H100", f"gpu: {gpu}")
        return plan(cell, runner=bench.write("site.yaml", text))

    return planned


@pytest.mark.parametrize("cell", CELLS, ids=lambda path: path.stem)
def test_every_cell_plans_cleanly_for_its_gpu(under_pyxis, cell):
    heading = cell.read_text().splitlines()[0]
    planned = under_pyxis(cell, "B200" if re.search("B200|Blackwell", heading) else "H100")
    remarks = [each.message for each in planned.findings if each.level != "adjust"]
    assert [text for text in remarks if not text.startswith(("needs Slurm", "what-if:"))] == []
    assert len(planned.launches) > 1
    for launch in planned.launches:
        command = launch.preview()[0].command
        if launch.setup.engine.name in ("vllm", "trtllm", "sglang"):
            assert command[0] == "srun" and "--container-writable" in command
        if launch.setup.engine.name == "trtllm":
            assert command[command.index("trtllm-serve") - 1] == "trtllm-llmapi-launch"
            assert {"--mpi=pmix", f"--ntasks={launch.setup.gpus}"} <= set(command)


@pytest.mark.parametrize("cell", CELLS, ids=lambda path: path.stem)
@pytest.mark.long
def test_no_cell_is_refused_on_the_other_gpu(under_pyxis, cell):
    for gpu in ("H100", "B200"):
        assert not [each for each in under_pyxis(cell, gpu).findings if "changes nothing" in each.message]


def test_a_profiles_image_yields_to_the_cell_and_is_part_of_the_fingerprint(bench):
    def launch(image, **engine):
        profile = bench.write("site.yaml", f"container_runtime: podman\nengines: {{vllm: {{container: {image}}}}}")
        return plan(bench.cell(engine=engine), runner=profile).launches[0]

    old, new = launch("old", command=None), launch("new", command=None)
    assert old.launch_id == new.launch_id and old.planned_fingerprint != new.planned_fingerprint
    assert new.setup.engine.container == "new" and launch("new").setup.engine.container is None
    assert launch("new", command=None, container="own").setup.engine.container == "own"
    both = bench.write("site.yaml", "engines: {vllm: {container: image, command: vllm}}")
    assert "Keep one" in bench.mistakes(bench.cell(), runner=both)[0]
