"""Real traffic over the test cluster's rails and leaves."""

import json

import pytest

from tests.cluster.lab import Login, running_cluster

pytestmark = pytest.mark.slurm

SWEEP = "submit --partition fabric --config fabric --each-node --tiny --device cpu --wait".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def fabric_cluster():
    with running_cluster("fabric", accounting=False, SLURM_LAB_FABRIC="1") as started:
        yield started


@pytest.fixture
def lab(fabric_cluster, tmp_path):
    login = Login(fabric_cluster, tmp_path)
    yield login
    fabric_cluster.control("mend").check_returncode()
    login.empty_queue()


def fails(lab, code):
    findings = lab.check(code=code)["findings"]
    return [(it["part"], it["nodes"], it["rail"], it["switch"]) for it in findings if it["level"] == "fail"]


def test_a_healthy_fabric_passes(lab):
    rows = {row["name"]: row for row in json.loads(lab.hpcbench(*SWEEP, "--json").stdout)["benchmarks"]}
    assert fails(lab, 0) == []
    # Two rails of 18 Mbit/s, less the packets' headers.
    assert rows["pairs-across-leaves"]["perf"] == pytest.approx(2 * 18e6 / 8e9 * 0.96, rel=0.15)
    assert [row["n"] for row in rows.values()] == [0, 3, 6, 3, 2, 1]


def test_a_slow_adapter_is_named_with_its_node_and_rail(lab):
    lab.cluster.control("slow", "f03", "1").check_returncode()
    lab.hpcbench(*SWEEP, "--select", "pairs-*,all-reduce-within-leaves")
    assert fails(lab, 1) == [("nic", ["f03"], 1, None)]


def test_a_slow_leaf_is_named(lab):
    lab.cluster.control("slow", "leaf3").check_returncode()
    lab.hpcbench(*SWEEP, "--select", "pairs-*,all-reduce-fleet")
    assert fails(lab, 1) == [("leaf", ["f05", "f06"], None, "leaf3")]
