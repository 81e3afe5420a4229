"""Null GPUs on this machine, and on the test cluster."""

import sys

import pytest

from tests.cluster.lab import Login, cannot, running_cluster
from tests.null_gpu import build
from tests.null_gpu.lab import healthy_cards
from tests.null_gpu.nodes import Nodes


def require_null_gpus():
    try:
        build.cuda_library()
    except build.Unavailable as reason:
        cannot(str(reason))


@pytest.fixture
def null_gpus(tmp_path):
    """This machine with one card. A process sees it when it has `null_gpus.environment()`."""
    require_null_gpus()
    return Nodes(tmp_path / "null-gpus").equip()


@pytest.fixture(scope="session")
def null_cluster(request):
    """Its parameter, if it has one, is further settings of slurm-lab."""
    require_null_gpus()
    settings = {"SLURM_LAB_GPUS": "null", "NULL_GPU_PYTHON": sys.executable} | getattr(request, "param", {})
    with running_cluster("null", **settings) as started:
        yield started


@pytest.fixture
def null_lab(null_cluster, tmp_path):
    """As `lab`, with null GPUs. `null_lab.nodes` changes them, and each test starts with healthy ones."""
    login = Login(null_cluster, tmp_path)
    login.nodes = healthy_cards(null_cluster.state)
    yield login
    login.empty_queue()
