"""Sick nodes that run at full speed, through the real NVML bindings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hpcbench.suite.loading import load_suite
from tests.cluster.lab import eventually
from tests.null_gpu.nvml import fixture
from tests.programs import command, waiting, write_suite

nvml = fixture.nvml
JOBS = Path(__file__).parents[2] / "jobs"


def doubts(lab, code):
    verdict = lab.check(code=code)
    return verdict, [it for it in verdict["findings"] if it["level"] != "note"]


@pytest.mark.slurm
def test_a_pending_remap_and_another_vbios_are_named_through_to_the_page(null_lab):
    null_lab.nodes.set("gpu01", card=2, remap_pending=True).set("gpu02", vbios="92.00.36.00.02")
    uuid = null_lab.nodes.read("gpu01")["2.uuid"]
    suite = write_suite(null_lab.folder, tool=command(plan="per_gpu"))
    null_lab.hpcbench("submit", "--each-node", "--partition", "a100", "--yes", "--run-name", "sweep", *suite)
    null_lab.hpcbench("status", "--watch")
    null_lab.hpcbench("collect", code=None)
    verdict, (remap, vbios) = doubts(null_lab, 1)
    assert verdict["hostlist"] == "gpu01"
    assert (remap["level"], remap["nodes"], remap["device"]) == ("fail", ["gpu01"], 2)
    assert all(it in remap["action"] for it in (uuid, f"NULL{uuid[4:12]}", "0000:38:00.0"))
    # Of two nodes, neither is the majority.
    assert vbios["level"] == "watch" and "92.00.36.00.02 on gpu02" in vbios["message"]
    pages = [page.read_text() for page in (null_lab.folder / "hpcbench-data/site").rglob("*.html")]
    assert any(remap["message"] in page and uuid in page and vbios["message"] in page for page in pages)


@pytest.mark.slurm
def test_a_cancelled_job_still_reports_the_xid_that_it_heard(null_lab):
    suite = write_suite(null_lab.folder, tool=waiting("xid"))
    null_lab.hpcbench("submit", "--partition", "a100", "--nodelist", "gpu02", "--yes", *suite)
    eventually((null_lab.folder / "started.gpu02").exists)
    null_lab.nodes.set("gpu02", card=1, xids=79)
    eventually(lambda: any("fatal_xids" in it.read_text() for it in null_lab.folder.rglob("inventory.*")))
    null_lab.hpcbench("cancel")
    null_lab.empty_queue()
    assert (["gpu02"], 1) in [
        (it["nodes"], it["device"]) for it in doubts(null_lab, 1)[1] if "Xid" in it["message"]
    ]


def test_health_stays_light_and_writes_only_what_it_is_asked_for(nvml, hpcbench, tmp_path):
    before = set(tmp_path.rglob("*"))
    done = hpcbench("health", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    said, imported = (
        json.loads(done.stdout),
        {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()},
    )
    assert said["passed"] and len(said["readings"]["gpus"]) == 4 and set(tmp_path.rglob("*")) == before
    assert "pynvml" in imported and not imported & {"torch", "xarray", "submitit", "pandas", "jinja2"}

    nvml.set(card=3, every_call="hang")
    done = hpcbench("health", "--timeout", 2, "--prometheus", "node.prom", code=1)
    assert done.stdout.startswith("FAIL") and "fail   GPU 3. GPU state: hung." in done.stdout
    assert 'device="3"' in (tmp_path / "node.prom").read_text()


@pytest.mark.parametrize(
    ("program", "sick", "drains"), [("hpcbench", 0, False), ("hpcbench", 1, True), ("gone", 1, False)]
)
def test_the_hook_drains_only_a_node_that_failed(nvml, tmp_path, program, sick, drains):
    for name in ("scontrol", "logger"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o755)
    nvml.set(card=1, remap_pending=sick)
    env = {
        "PATH": str(tmp_path),
        "HPCBENCH": str(Path(sys.executable).with_name(program)),
        "SLURMD_NODENAME": "n1",
    }
    said = subprocess.check_output([JOBS / "node-health.sh"], env=os.environ | env, text=True)
    assert (
        "scontrol update NodeName=n1 State=DRAIN Reason=hpcbench: GPU 1. Row remap: pending." in said
    ) == drains
    assert ("scontrol" in said, "logger" in said) == (drains, program == "gone")


def test_quick_does_the_same_work_as_hardware_so_that_its_floors_apply():
    hardware = {it.name: (it.entry.workload, it.plan, it.options) for it in load_suite("hardware")}
    assert all(hardware[it.name] == (it.entry.workload, it.plan, it.options) for it in load_suite("quick"))
