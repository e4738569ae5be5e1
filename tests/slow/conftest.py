import os
import subprocess
from pathlib import Path

import pytest

from tests.bench import ROOT


@pytest.fixture(scope="session")
def vllm():
    if "SPECDEC_TEST_VLLM" not in os.environ:
        pytest.skip("needs the vLLM that `scripts/test --all` installs")
    return Path(os.environ["SPECDEC_TEST_VLLM"], "bin/vllm")


@pytest.fixture
def one_engine_process(monkeypatch):
    """vLLM on the CPU then starts no separate worker, which would import everything a third time."""
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")


@pytest.fixture(scope="session")
def tiny_checkpoint(vllm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-qwen")
    subprocess.run([vllm.with_name("python"), ROOT / "scripts/make-tiny-mtp.py", folder], check=True)
    return folder
