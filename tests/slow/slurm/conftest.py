"""Each test gets a real Slurm cluster of its own, so that tests can run side by side and break theirs."""

import shutil
import subprocess
import tempfile

import pytest

from tests.bench import ROOT, wait_for

SANDBOX = str(ROOT / "scripts/slurm-sandbox")


class Cluster:
    def __init__(self, folder):
        self.folder, self.prefix = folder, [SANDBOX, "run", folder]

    def sandbox(self, verb, *arguments):
        subprocess.run([SANDBOX, verb, self.folder, *arguments], check=True)

    def __call__(self, *command):
        return subprocess.check_output([*self.prefix, *command], text=True).strip()

    def running_job(self):
        return self("squeue", "--noheader", "--states=RUNNING", "--format=%i")

    def wait_until_empty(self):
        wait_for(lambda: not self("squeue", "--noheader"), 180)


@pytest.fixture
def cluster():
    cluster = Cluster(tempfile.mkdtemp(prefix="slurm-"))  # pytest's own paths are too long for the sockets.
    try:
        cluster.sandbox("up")
        yield cluster
    finally:
        cluster.sandbox("down")
        shutil.rmtree(cluster.folder)


@pytest.fixture
def on_slurm(cluster, gated):
    def make(profile="", **behaviour):
        return gated(cluster.prefix, f"kind: slurm\nnodes_online: true\n{profile}", **behaviour)

    return make
