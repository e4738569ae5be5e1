"""Whole runs in a real Podman, on an image that holds the vLLM stand-in. No test reaches a registry."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import psutil
import pytest

import specdec_bench
from tests.bench import COMMAND, STANDIN, cli, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.light]
IMAGE = "localhost/vllm-standin:1"
LOGIN = "saved-login-of-this-test"


def podman(*arguments):
    return subprocess.run(["podman", *map(str, arguments)], check=True, capture_output=True, text=True).stdout.strip()


def installed(variable):
    if variable not in os.environ:
        pytest.skip("needs what `scripts/test --all` installs")
    return Path(os.environ[variable])


def import_image(archive, *changes):
    policy = installed("SPECDEC_TEST_PODMAN") / "etc/containers/policy.json"
    changes = ['ENTRYPOINT ["vllm","serve"]', "ENV PATH=/usr/local/bin:/usr/bin", *changes]
    podman("import", "-q", f"--signature-policy={policy}", *(f"--change={each}" for each in changes), archive, IMAGE)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Podman keeps its images and containers here, apart from the machine's own."""
    home, folder = installed("SPECDEC_TEST_PODMAN"), tmp_path_factory.mktemp("podman")
    roots = f'graphroot="{folder}/store"\nrunroot="{folder}/run"'
    (folder / "storage.conf").write_text(f'[storage]\ndriver="overlay"\n{roots}\n')
    (folder / "containers.conf").write_text(f'[engine]\nruntime="{home}/bin/runc"\ntmp_dir="{folder}/tmp"\n')
    files = {
        "usr/local/bin/vllm": b"#!/usr/bin/python3\n" + Path(STANDIN[1]).read_bytes(),
        "usr/lib/python3/dist-packages/vllm-0.32.0.dist-info/METADATA": b"Name: vllm\nVersion: 0.32.0\n",
    }
    with tarfile.open(shutil.copy(home / "root.tar", folder), "a") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return folder


@pytest.fixture
def cell(bench, store, monkeypatch):
    variables = {
        "PATH": f"{installed('SPECDEC_TEST_PODMAN')}/bin:{os.environ['PATH']}",
        "PODMAN_IGNORE_CGROUPSV1_WARNING": 1,
        "CONTAINERS_STORAGE_CONF": store / "storage.conf",
        "CONTAINERS_CONF": store / "containers.conf",
        "HF_HOME": bench.folder / "hf",
        "XDG_CACHE_HOME": bench.folder / "cache",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "SPECDEC_COMPILE_CACHE"):
        monkeypatch.delenv(name, raising=False)
    if not podman("images", "-q", IMAGE):
        import_image(store / "root.tar")
    bench.write("box/gate", "")
    bench.write("site.yaml", "container_runtime: podman\ncontainer_args: --pull=never\nmounts: ./box")
    behaviour = json.dumps({"journal": f"{bench.folder}/box/journal", "gate": f"{bench.folder}/box/gate"})
    usual = {"parity": False, "engine": {"container": IMAGE, "env": {"STANDIN": behaviour}}}
    usual["engine"]["command"] = None
    yield lambda **changes: bench.cell(**usual | changes | {"engine": usual["engine"] | changes.get("engine", {})})
    podman("rm", "--all", "--force", "--time=0")


def run(file):
    return specdec_bench.run(file, runner="site.yaml", out="out").jobs


def starts(bench):
    return [json.loads(line) for line in (bench.folder / "box/journal").read_text().splitlines()]


def test_launches_get_the_login_their_own_path_and_one_compile_cache(bench, cell):
    bench.write("hf/token", f"{LOGIN}\n")
    compiling = 'mkdir -p "$VLLM_CACHE_ROOT" && echo kernel >>"$VLLM_CACHE_ROOT/graph" && echo "as $HF_TOKEN"'
    bench.write("box/start", f'#!/bin/sh\n{compiling} && exec vllm "$@"\n').chmod(0o755)
    env = {
        "PATH": f"{bench.folder}/box:/usr/local/bin:/usr/bin",
        "STANDIN": f'{{"journal": "{bench.folder}/box/journal"}}',
    }
    jobs = run(cell(engine={"command": ["start"], "env": env}))
    assert list(jobs["status"]) == ["done", "done"], list(jobs["error"])
    assert jobs["acceptance_source"].dropna().item() == "request"
    first, second = (start["env"] for start in starts(bench))
    assert first == second and (first["HF_TOKEN"], first["PATH"]) == (LOGIN, env["PATH"])
    [graph] = bench.folder.glob("cache/specdec-bench/compiled/*/vllm/graph")
    assert graph.read_text() == "kernel\nkernel\n"
    for log in bench.folder.glob("out/launches/*/engine.log"):
        assert "as <secret>" in log.read_text() and "level=error" not in log.read_text()
    stored = [file.read_bytes() for file in bench.folder.glob("out/**/*") if file.is_file()]
    assert not any(LOGIN.encode() in content for content in stored) and LOGIN not in jobs.to_json()
    assert not podman("ps", "--all", "--quiet")


def test_only_a_new_image_under_the_tag_runs_again(bench, cell, store):
    file = cell(baseline=False)
    provenance = json.loads(run(file)["provenance"][0])
    assert provenance["image_state"] == podman("image", "inspect", "--format={{.Id}}", IMAGE)
    run(file)
    assert len(starts(bench)) == 1
    import_image(store / "root.tar", "ENV REVISION=2")
    run(file)
    assert [start["env"].get("REVISION") for start in starts(bench)] == [None, "2"]


def test_a_real_engine_reads_its_models_through_links(bench, cell):
    llama = installed("SPECDEC_TEST_LLAMACPP")
    for name in ("target", "drafter"):
        bench.write(f"other-hub/blobs/{name}", (llama / f"models/{name}.gguf").read_bytes())
    snapshot = bench.folder / "other-hub/snapshots/one"
    snapshot.mkdir(parents=True)
    (snapshot / "target.gguf").symlink_to("../../blobs/target")
    (bench.folder / "box/drafter.gguf").symlink_to(bench.folder / "other-hub/blobs/drafter")
    bench.write("site.yaml", f"container_runtime: podman\ncontainer_args: --pull=never\nmounts: [./box, '{llama}:ro']")
    engine = {"name": "llamacpp", "command": [f"{llama}/bin/llama-server"], "args": {"threads": 1}, "env": {}}
    speculation = {"method": "draft_model", "draft_model": "./box/drafter.gguf"}
    jobs = run(cell(model=f"{snapshot}/target.gguf", engine=engine, speculation=speculation, baseline=False))
    assert jobs["status"][0] == "done", jobs["error"][0]
    assert jobs["accepted_tokens"][0] and json.loads(jobs["provenance"][0])["fingerprint"]["engine_version"]


def test_links_that_leave_a_models_folder_can_be_read_but_not_written(bench, cell):
    bench.write("other-hub/blobs/1", "weights")
    bench.write("elsewhere/config.json", "{}")
    snapshot = bench.folder / "other-hub/snapshots/one"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to("../../blobs/1")
    (snapshot / "config.json").symlink_to(bench.folder / "elsewhere/config.json")
    (bench.folder / "a/b/c").mkdir(parents=True)
    (bench.folder / "a/b/c/model").symlink_to(snapshot)
    check = 'for file in "$2"/*; do test -s "$file" -a ! -w "$file" || exit 9; done; exec vllm "$@"'
    jobs = run(cell(model="./a/b/c/model", baseline=False, engine={"command": ["sh", "-c", check, "sh"]}))
    assert jobs["status"][0] == "done", jobs["error"][0]


def down_to_the_container(process):
    """Yields the command, its worker, the guard and `podman run`. The container is below conmon."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.name() != "conmon":
            yield process
            for child in process.children():
                yield from down_to_the_container(child)


def test_a_later_run_removes_a_container_that_was_left_but_not_one_in_use(bench, cell):
    gated = cell(file="gated.yaml", baseline=False, workload={"dataset": str(bench.prompts("GATE", name="g.jsonl"))})
    command = [COMMAND, "run", gated, "--runner", "site.yaml", "--out", "killed"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        try:
            wait_for(lambda: (bench.folder / "box/gate").read_text())
            name = podman("ps", "--format={{.Names}}")
            run(cell(baseline=False))
            assert podman("ps", "--format={{.Names}}") == name
        finally:
            ours = list(down_to_the_container(psutil.Process(first.pid)))
            for signal in ("suspend", "kill"):
                for process in ours:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        getattr(process, signal)()
    psutil.wait_procs(ours, timeout=3)
    assert podman("ps", "--format={{.Names}}") == name
    result = cli("run", cell(baseline=False), "--runner", "site.yaml", "--out", "out", "--rerun")
    assert result.returncode == 0 and f"Removed the container {name}" in result.stderr
    assert not podman("ps", "--all", "--quiet")


def test_a_missing_image_is_unavailable(cell):
    result = cli("run", cell(engine={"container": "localhost/absent:1"}), "--runner", "site.yaml")
    assert result.returncode == 3 and "podman cannot get" in " ".join((result.stdout + result.stderr).split())


def test_a_missing_init_has_a_remedy(bench, cell):
    bench.write("site.yaml", "container_runtime: podman\ncontainer_args: [--pull=never, --init-path=/no/catatonit]")
    assert "Install catatonit" in run(cell(baseline=False))["error"][0]


def test_an_image_without_the_program_has_a_remedy(cell):
    assert "set 'engine.command'" in run(cell(baseline=False, engine={"command": ["/absent"]}))["error"][0]


def test_doctor_asks_inside_the_image_and_goes_on_if_that_cannot_answer(bench, cell):
    (bench.folder / "box/gate").unlink()
    result = cli("doctor", cell(), "--runner", "site.yaml")
    assert result.returncode == 0 and "No module named 'vllm'" in " ".join(result.stdout.split()), result.stdout
    assert "vllm, mtp: works" in result.stdout and not podman("ps", "--all", "--quiet")
