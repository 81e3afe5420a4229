import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.cluster.lab import Login, running_cluster
from tests.null_gpu.fixtures import null_cluster, null_gpus, null_lab  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
# Hypothesis also draws literals from whichever modules are loaded, so examples would depend on the tests' order.
providers._get_local_constants = lambda: providers._local_constants
# A background command ignores SIGINT, and one under nohup SIGHUP. Each child would inherit that, but not a handler.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

ROOT = Path(__file__).resolve().parent.parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "null_lab"} & set(item.fixturenames):
            item.add_marker("slurm")


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HPCBENCH_", "MILABENCH_", "SLURM_", "SBATCH_", "AWS_")):
            monkeypatch.delenv(name)


@pytest.fixture
def cases():
    """Other projects' files, which lie beside some checkouts."""
    folder = ROOT.parent / "shared" / "cases"
    if not folder.is_dir():
        pytest.skip("the reference cases are not beside this checkout")
    return folder


@pytest.fixture
def hpcbench(tmp_path):
    """Runs the command as a user does, in tmp_path, and checks its exit code."""

    def call(*args, code=0, env=None, input=None):
        argv = [sys.executable, "-P", "-m", "hpcbench", *map(str, args)]
        done = subprocess.run(
            argv,
            cwd=tmp_path,
            env=os.environ | (env or {}),
            input=input or "",
            capture_output=True,
            text=True,
        )
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    return call


@pytest.fixture(scope="session")
def cluster():
    """Beside cpu and a100, it has the partition `mixed`, of all four nodes."""
    conf = ["PartitionName=mixed Nodes=ALL DefMemPerCPU=1000", "AccountingStorageEnforce=limits"]
    with running_cluster("main", conf) as started:
        yield started


@pytest.fixture
def lab(cluster, tmp_path):
    login = Login(cluster, tmp_path)
    yield login
    login.empty_queue()
