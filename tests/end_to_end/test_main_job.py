import json
import os
import re
import shlex
import signal

import pytest
import xarray
import yaml

from tests.cluster.lab import HPCBENCH, eventually, rows_of
from tests.programs import OBSERVE, command, waiting, write_suite

pytestmark = pytest.mark.slurm


@pytest.fixture
def without_torch(tmp_path):
    """On the login node only: the jobs inherit the variable."""
    folder = tmp_path / "broken"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import socket, sys\nif socket.gethostname() == 'login':\n    sys.modules['torch'] = None\n"
    )
    return {"PYTHONPATH": str(folder)}


def test_the_three_commands_run_smoke_without_torch_on_the_login_node(lab, tmp_path, without_torch):
    assert lab.run(HPCBENCH[0], "-c", "import torch", env=without_torch, code=1)
    (tmp_path / "system.yaml").write_text(lab.hpcbench("slurm-system", env=without_torch).stdout)
    assert "resnet50" in lab.hpcbench("list", env=without_torch).stdout

    done = lab.hpcbench("submit", "--partition", "cpu", "--config", "smoke", "--wait", env=without_torch)
    assert "./system.yaml is used only with --system" in done.stderr
    rows = rows_of(lab.hpcbench("collect", "--json", env=without_torch))

    assert {name: row["outcomes"] for name, row in rows.items()} == {
        name: {"ok": 1} for name in ("fp32", "resnet50", "bert-fp32", "opt-1_3b-multinode")
    }
    assert rows["opt-1_3b-multinode"]["nodes"] == ["cn01", "cn02"]
    job = lab.status()["resnet50"]["job_ids"][0]
    assert re.fullmatch(r"\d+_\d+", job)
    # A short job can end before the accounts have it.
    eventually(lambda: job in lab.run("sacct", "-X", "-n", "-P", "-o", "JobID", "-j", job).stdout)
    ledger = next(tmp_path.glob("hpcbench-data/runs/*/ledger.jsonl")).read_text()
    said = {json.loads(line).get("outcome") for line in ledger.splitlines()}
    assert said - {None, "pending", "running"} == {"ended"}
    with xarray.open_dataset(next(tmp_path.glob("hpcbench-data/runs/*/results.nc"))) as results:
        assert results.perf.sel(benchmark="resnet50").item() == pytest.approx(rows["resnet50"]["perf"])
    assert f"{rows['resnet50']['perf']:.2f}" in done.stdout.replace(",", "")


def test_a_rehearsal_asks_for_the_gpus_and_a_real_run_needs_them(lab):
    submit = ("submit", "--partition", "a100", "--select", "fp32", "--tiny", "--wait")
    row = rows_of(lab.hpcbench(*submit, "--device", "cpu", "--json"))["fp32"]
    assert (row["n"], row["fail"]) == (4, 0)
    assert "cpu" in row["flags"]
    job = lab.status()["fp32"]["job_ids"][0]
    eventually(lambda: "gres/gpu=4" in lab.run("sacct", "-X", "-n", "-P", "-o", "ReqTRES", "-j", job).stdout)

    assert "allotted and none was found" in lab.hpcbench(*submit, "--gpus", "1", code=1).stdout


def test_slurm_system_describes_the_cluster_a_partition_or_the_allocation(lab):
    whole = yaml.safe_load(lab.hpcbench("slurm_system").stdout)["system"]
    assert [node["name"] for node in whole["nodes"]] == ["cn01", "cn02", "gpu01", "gpu02"]
    assert whole["partitions"]["a100"]["max_time_s"] == 86400
    assert (whole["cluster"], whole["arch"], whole["max_array_size"]) == (lab.cluster.name, "cuda", 1001)

    assert (
        yaml.safe_load(lab.hpcbench("slurm-system", "--partition", "cpu").stdout)["system"]["arch"] == "cpu"
    )
    assert "This cluster has: a100, cpu, mixed" in lab.hpcbench("slurm-system", "-p", "a10", code=2).stderr

    salloc = ("salloc", "-Q", "-p", "a100", "-w", "gpu02", "-c", "3", "--gres=gpu:2", "--mem=2000M")
    [node] = yaml.safe_load(lab.run(*salloc, *HPCBENCH, "slurm-system").stdout)["system"]["nodes"]
    expected = {
        "name": "gpu02",
        "main": True,
        "cpus": 3,
        "gpus": 2,
        "memory_mib": 2000,
        "gpu_types": ["a100"],
    }
    assert {key: node[key] for key in expected} == expected


def test_run_covers_the_allocation(lab, tmp_path):
    suite = write_suite(
        tmp_path,
        each=command(f'touch "saw.$(hostname).$CUDA_VISIBLE_DEVICES"; {OBSERVE}', plan="per_gpu"),
        both=command(plan="multinode"),
    )
    salloc = ("salloc", "-Q", "-p", "a100", "-N", "2", "-c", "2", "--gres=gpu:2")
    rows = rows_of(lab.run(*salloc, *HPCBENCH, "run", *suite, "--device", "cpu", "--json"))
    assert (rows["each"]["n"], rows["each"]["perf"], rows["each"]["score"]) == (
        4,
        pytest.approx(160),
        pytest.approx(320),
    )
    assert (rows["both"]["perf"], rows["both"]["nodes"]) == (pytest.approx(320), ["gpu01", "gpu02"])
    assert "shared_node" in rows["each"]["flags"]
    assert sorted(p.name for p in tmp_path.glob("saw.*")) == [
        f"saw.gpu0{n}.{g}" for n in (1, 2) for g in (0, 1)
    ]


def test_run_in_a_batch_job_honours_narrowed_gpus(lab, tmp_path):
    suite = write_suite(
        tmp_path, each=command(f'touch "saw.$CUDA_VISIBLE_DEVICES"; {OBSERVE}', plan="per_gpu")
    )
    narrowed = ("srun", "-p", "a100", "--gres=gpu:4", "env", "CUDA_VISIBLE_DEVICES=1,3")
    assert (
        rows_of(lab.run(*narrowed, *HPCBENCH, "run", *suite, "--device", "cpu", "--json"))["each"]["n"] == 2
    )
    assert sorted(path.name for path in tmp_path.glob("saw.*")) == ["saw.1", "saw.3"]


def test_a_mixed_partition_is_reported_by_class(lab, tmp_path):
    suite = write_suite(tmp_path, each=command(plan="per_gpu"))
    rows = rows_of(lab.hpcbench("submit", "-p", "mixed", *suite, "--device", "cpu", "--wait", "--json"))
    assert {name: (row["n"], row["nodes"][0][:2]) for name, row in rows.items()} == {
        "each@cpu": (1, "cn"),
        "each@a100": (4, "gp"),
    }


def test_doctor(lab, tmp_path):
    def failed(*args, code):
        checks = json.loads(lab.hpcbench("doctor", "--json", *args, code=code).stdout)["checks"]
        return {check["check"]: check["detail"] for check in checks if check["passed"] is False}

    assert failed(code=0) == {}
    assert "Invalid account" in failed("--account", "nobody", code=1)["request"]
    assert "does not exist" in failed("--partition", "a10", code=1)["partition"]
    assert failed("--partition", "a100", code=1) == {
        "GPUs": "4 were allotted, and torch sees none; the driver shows 0"
    }
    assert not list((tmp_path / "hpcbench-data").iterdir())


def test_run_in_an_allocation_with_uneven_gpus(lab, tmp_path):
    salloc = ("salloc", "-Q", "-p", "a100", "-N", "2", "--gpus=5", "--ntasks-per-node=1", "--mem=8G")
    suite = write_suite(tmp_path, each=command(plan="per_gpu"))
    rows = rows_of(lab.run(*salloc, *HPCBENCH, "run", *suite, "--device", "cpu", "--json"))
    assert sum(row["outcomes"]["ok"] for row in rows.values()) == 5


def test_a_run_that_is_killed_with_its_job_ends_as_seen_from_the_login_node(lab, tmp_path):
    suite = write_suite(tmp_path, first=waiting("killed-with-its-job"), second=command())
    lab.run("sbatch", "--mem=4G", "--wrap", shlex.join(["exec", *HPCBENCH, "run", *suite]))
    eventually(lambda: list(tmp_path.glob("started.*")))
    assert lab.status()["second"]["outcomes"] == {"pending": 1}
    os.kill(
        json.loads(next(tmp_path.glob("hpcbench-data/runs/*/launchers/*")).read_text())["pid"], signal.SIGKILL
    )
    assert lab.finish(code=1)["second"]["outcomes"] == {"lost": 1}
