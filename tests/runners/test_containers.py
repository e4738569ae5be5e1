"""The exact commands of each container runtime, recorded by a stand-in."""

import json

import pytest

import specdec_bench
from specdec_bench.engines.protocol import Start
from specdec_bench.machine.containers import Container
from specdec_bench.machine.gpus import Gpu
from specdec_bench.machine.hub import hub_cache, is_offline
from specdec_bench.machine.mounts import mounts_to_read
from specdec_bench.machine.placement import allocation_of, place
from tests.bench import STANDIN
from tests.standins import container_runtime

VARIABLES = "VLLM_HOST_IP GLOO_SOCKET_IFNAME VLLM_NO_USAGE_STATS DO_NOT_TRACK PYTHONUNBUFFERED HF_TOKEN"
CACHES = ["VLLM_CACHE_ROOT", "SGLANG_CACHE_DIR", "SGLANG_DG_CACHE_DIR", "TRTLLM_DG_CACHE_DIR", "TRITON_CACHE_DIR"]
CACHES += ["TORCHINDUCTOR_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE", "CUDA_CACHE_PATH"]


def mounts(bench):
    cache, [launch] = bench.folder / "hub cache", bench.folder.glob("results/site/launches/*")
    [compiled] = bench.folder.glob("compiled/vllm-1-*")
    return [f"{cache}:{cache}", f"{compiled}:{compiled}", f"{launch}:{launch}:ro", "/usr/share:/data:ro"]


@pytest.fixture
def run_in(bench, monkeypatch):
    def run(runtime, **env):
        monkeypatch.setenv("PATH", container_runtime.install(bench.folder, runtime))
        monkeypatch.setenv("HF_HUB_CACHE", str(bench.folder / "hub cache"))
        monkeypatch.setenv("SPECDEC_COMPILE_CACHE", str(bench.folder / "compiled"))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
        profile = bench.write("site.yaml", f"container_runtime: {runtime}\nmounts: [/usr/share:/data:ro]")
        engine = {"container": "acme/vllm:1", "tensor_parallel": 2, "env": {"HF_TOKEN": "not-on-a-command-line", **env}}
        jobs = specdec_bench.run(bench.cell(gpus=2, baseline=False, engine=engine), runner=profile).jobs
        assert list(jobs["status"]) == ["done"], jobs["error"][0]
        calls = container_runtime.calls(bench.folder)
        assert "not-on-a-command-line" not in str(calls) and not bench.survivors()
        assert bench.starts()[-1]["env"]["HF_TOKEN"] == "not-on-a-command-line"
        return calls, json.loads(jobs["provenance"][0])

    return run


@pytest.mark.parametrize(
    ("runtime", "devices"),
    [("docker", ['--gpus="device=2,3"']), ("podman", ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=3"])],
)
@pytest.mark.long
def test_docker_and_podman(bench, run_in, runtime, devices):
    (*_, serve, remove), provenance = run_in(runtime)
    name = serve[serve.index("--served-model-name") + 1]
    assert [word for word in serve[: serve.index("serve")] if not word.startswith(("--env=", "--label="))] == [
        *[runtime, "run", "--rm", "--init", f"--name={name}", "--network=host", "--ipc=host", *devices],
        *[f"--volume={mount}" for mount in mounts(bench)],
        *[f"--entrypoint={STANDIN[0]}", "acme/vllm:1", STANDIN[1]],
    ]
    passed = {word.removeprefix("--env=") for word in serve if word.startswith("--env=")}
    assert passed == {*VARIABLES.split(), *CACHES, "HF_HUB_CACHE", "HF_HUB_OFFLINE"}
    assert remove == [runtime, "rm", "--force", name]
    assert (provenance["image_state"], provenance["engine_version"]) == ("sha256:1", "0.32.0")


def test_a_moved_tag_runs_again(bench, run_in, monkeypatch):
    for image, starts in [("sha256:1", 1), ("sha256:1", 1), ("sha256:2", 2)]:
        monkeypatch.setenv("IMAGE_ID", image)
        run_in("docker")
        assert len(bench.starts()) == starts


def test_apptainer(bench, run_in):
    (*_, serve), _ = run_in("apptainer", PATH="/only/inside")
    cache, env = bench.folder / "hub cache", bench.starts()[0]["env"]
    binds = [f"--bind={mount}" for mount in mounts(bench)]
    assert serve[: serve.index("serve")] == ["apptainer", "exec", "--nv", *binds, "docker://acme/vllm:1", *STANDIN]
    assert (env["APPTAINERENV_CUDA_VISIBLE_DEVICES"], env["APPTAINERENV_HF_HUB_CACHE"]) == ("2,3", str(cache))
    assert env["APPTAINERENV_PATH"] == "/only/inside" != env["PATH"]
    assert all(env[f"APPTAINERENV_{name}"].startswith(f"{bench.folder}/compiled/") for name in CACHES)


def test_an_image_that_cannot_be_pulled_is_unavailable(bench, monkeypatch):
    monkeypatch.setenv("PATH", container_runtime.install(bench.folder, "podman"))
    monkeypatch.setenv("IMAGE_ID", "")
    profile = bench.write("site.yaml", "container_runtime: podman")
    jobs = specdec_bench.run(bench.cell(engine={"container": "acme/vllm:1"}), runner=profile).jobs
    assert set(jobs["status"]) == {"unavailable"} and "(Error: manifest unknown). Correct" in jobs["error"][0]
    assert [call[1] for call in container_runtime.calls(bench.folder) if call[1] in ("pull", "run")] == ["pull"]


def test_only_what_a_models_links_lead_to_is_mounted(bench):
    for name in ("hub/blobs/a", "hub/blobs/b", "home/config.json", "home/private", "big-00002-of-00002.gguf"):
        bench.write(name, "content")
    here, snapshot = bench.folder, bench.folder / "hub/snapshots/one"
    snapshot.mkdir(parents=True)
    targets = {"a": "../../blobs/a", "b": "../../blobs/b", "c": here / "home/config.json", "d": "a", "e": "/gone/e"}
    for name, target in targets.items():
        (snapshot / name).symlink_to(target)
    (here / "x/y").mkdir(parents=True)
    (here / "x/y/model").symlink_to(snapshot)
    found = mounts_to_read([f"{here}/x/y/model", f"{here}/big-00001-of-00002.gguf"], [])
    assert [str(mount).replace(f"{here}/", "") for mount in found] == [
        *["x/y/model:x/y/model:ro", "hub/blobs:x/blobs:ro", "home/config.json:home/config.json:ro"],
        *[f"big-0000{part}-of-00002.gguf:big-0000{part}-of-00002.gguf:ro" for part in (1, 2)],
    ]


def test_an_image_without_a_runtime_is_a_finding(bench):
    [finding] = specdec_bench.plan(bench.cell(engine={"container": "acme/vllm:1"})).findings
    assert finding.level == "unavailable" and "Set 'container_runtime' in a profile" in finding.message


@pytest.mark.parametrize("runtime", ["docker", "apptainer"])
@pytest.mark.long
def test_trtllm_starts_through_a_shell_which_finds_its_libraries(bench, monkeypatch, runtime):
    engine = bench.install("trtllm", "1.2.1") | {"container": "acme/trtllm:1"}
    engine["env"] = {"BASH_ENV": str(bench.folder / "engines/shinit")}
    monkeypatch.setenv("PATH", container_runtime.install(bench.folder, runtime))
    monkeypatch.setenv("HF_HUB_CACHE", str(bench.folder / "hub"))
    monkeypatch.setenv("SPECDEC_COMPILE_CACHE", str(bench.folder / "compiled"))
    bench.write("engines/bin/python3", "#!/bin/sh\necho 1.2.1\n")
    profile = bench.write("site.yaml", f"container_runtime: {runtime}")
    job = specdec_bench.run(bench.cell(engine=engine, baseline=False), runner=profile).jobs.loc[0]
    assert job["status"] == "done", job["error"]


def test_each_set_of_gpus_keeps_its_own_tuning_results(bench):
    profile = bench.write("site.yaml", "container_runtime: podman")
    cell = bench.cell(gpus=1, engine={"name": "trtllm", "command": None, "container": "acme/trtllm:1"})
    launch = specdec_bench.plan(cell, runner=profile).launches[0]

    def file(uuid):
        [placed] = place(launch.setup, launch.site, Start.fresh(1, None), allocation_of(1, [Gpu("0", uuid=uuid)]))
        return placed.env["TLLM_AUTOTUNER_CACHE_PATH"]

    assert file("GPU-a") == file("GPU-a") != file("GPU-b")
    assert file("GPU-a").startswith(Container(launch.setup, launch.site).compile_cache)


def test_the_hubs_older_variables_count(monkeypatch):
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    old = {"HUGGINGFACE_HUB_CACHE": "/old", "TRANSFORMERS_OFFLINE": "1"}
    assert (hub_cache(old), is_offline(old)) == ("/old", True)
    both = old | {"HF_HUB_CACHE": "/new", "HF_HUB_OFFLINE": "0"}
    assert (hub_cache(both), is_offline(both)) == ("/new", False)
