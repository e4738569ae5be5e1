"""Uploads to a real S3 server on loopback."""

import contextlib
import os
import socket
import subprocess

import fsspec
import pandas as pd
import pytest

import specdec_bench
from specdec_bench.machine.claims import reserved_port
from specdec_bench.results.storage import upload
from tests.bench import cli_process, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
URL = "s3://results/night one"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """Gives a context in which the server runs."""
    if "SPECDEC_TEST_MINIO" not in os.environ:
        pytest.skip("needs the MinIO that `scripts/test --all` installs")

    def is_up():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    @contextlib.contextmanager
    def running():
        addresses = [f"--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{console}"]
        with subprocess.Popen(
            [os.environ["SPECDEC_TEST_MINIO"], "server", "--quiet", *addresses, tmp_path / "s3"]
        ) as server:
            try:
                wait_for(is_up)
                fsspec.filesystem("s3", skip_instance_cache=True).makedirs("results", exist_ok=True)
                yield
            finally:
                server.terminate()

    with reserved_port() as port, reserved_port() as console:
        variables = dict.fromkeys(("MINIO_ROOT_USER", "AWS_ACCESS_KEY_ID"), "test-user")
        variables |= dict.fromkeys(("MINIO_ROOT_PASSWORD", "AWS_SECRET_ACCESS_KEY"), "test-password")
        variables |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (
            variables | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "AWS_MAX_ATTEMPTS": "1"}
        ).items():
            monkeypatch.setenv(name, value)
        yield running


def test_a_failed_upload_loses_nothing_and_a_repeated_one_can_be_read(bench, s3):
    bench.standin(step_ms=5)
    command = ("run", bench.cell(), "--upload", URL)
    failed = cli_process(*command)
    assert failed.returncode == 1 and "The upload to s3://results/night one failed" in failed.stderr
    with s3():
        assert cli_process(*command).returncode == 0 and len(bench.starts()) == 2
        assert upload(bench.out, URL) > 0  # Its parts are now compared with those that are there.
        remote, local = specdec_bench.load(URL), specdec_bench.load(bench.out)
        pd.testing.assert_frame_equal(remote.jobs, local.jobs)
        pd.testing.assert_frame_equal(remote.requests, local.requests)
        assert f"specdec-bench report '{URL}' --details" in cli_process("report", URL).stdout
        assert cli_process("compare", URL, bench.out).returncode == 0
        assert cli_process("report", "s3://results/nothing").returncode == 2
        other = cli_process(*command, "--out", "other")
        assert other.returncode == 1 and "holds other results" in other.stderr
