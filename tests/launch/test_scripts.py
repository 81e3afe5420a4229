"""What `submit --dry-run` writes, where there is no Slurm."""

import json
import os
import subprocess

import pytest

from hpcbench.cluster.policy import Policy
from hpcbench.launch.containers import node_start
from hpcbench.launch.slurm.sbatch_options import sbatch_environment

SYSTEM = """
system:
  cluster: lab
  arch: cuda
  partitions:
    a100: {default: false, max_time_s: 86400, max_nodes: null}
  nodes:
    - {name: gpu01, ip: gpu01, main: true, cpus: 16, memory_mib: 64000, gpus: 4, gpu_types: [a100], usable: true, partitions: [a100]}
    - {name: gpu02, cpus: 16, memory_mib: 64000, gpus: 4, gpu_types: [a100], partitions: [a100]}
"""  # noqa: E501


@pytest.fixture
def submit(hpcbench, tmp_path):
    (tmp_path / "system.yaml").write_text(SYSTEM)

    def call(*flags, policy="", env=None, **more):
        (tmp_path / "site.yaml").write_text(policy)
        flags = ("--system", "system.yaml", "--policy", "site.yaml", "--select", "opt-1_3b-multinode", *flags)
        return hpcbench("submit", *flags, env={"PATH": "/nowhere"} | (env or {}), **more)

    return call


def options_of(done):
    [submission] = json.loads(done.stdout)["submissions"]
    lines = (
        line.removeprefix("#SBATCH --")
        for line in submission["script"].splitlines()
        if line.startswith("#SBATCH")
    )
    return {line.partition("=")[0]: line.partition("=")[2] for line in lines}


def test_no_flag_is_sent_that_the_job_does_not_need(submit, tmp_path):
    done = submit("--dry-run", "--json")
    options = options_of(done)
    assert {name: value for name, value in options.items() if name not in ("job-name", "output")} == {
        "partition": "a100",
        "nodes": "2",
        "ntasks-per-node": "1",
        "cpus-per-task": "16",
        "gres": "gpu:4",
        "mem": "64000M",
        "time": "13",
        "exclusive": "",
        "no-requeue": "",
        "open-mode": "append",
    }
    assert json.loads(done.stdout)["gpu_hours"] == pytest.approx(8 * 13 / 60)
    assert not (tmp_path / "hpcbench-data").exists()


def test_a_policy_adds_replaces_and_removes_and_a_flag_beats_it(submit):
    policy = "account: a\ngpu_flag: gpus\ngpu_typed: true\n"
    policy += "sbatch: {mem-per-cpu: 2G, time: 1:00:00, no-requeue: no, qos: low, wckey: w}"
    options = options_of(
        submit("--dry-run", "--json", "--qos", "high", "--no-exclusive", "--constraint", "a|b", policy=policy)
    )
    expected = {
        "account": "a",
        "gpus": "a100:8",
        "mem-per-cpu": "2G",
        "time": "1:00:00",
        "qos": "high",
        "wckey": "w",
        "constraint": "'a|b'",
    }
    assert options.items() >= expected.items()
    assert not {"mem", "gres", "exclusive", "no-requeue"} & set(options)


def test_a_costly_run_needs_a_yes(submit, tmp_path):
    assert "--yes" in submit("--repeat", "100", code=2).stderr
    assert not (tmp_path / "hpcbench-data").exists()
    assert "sbatch was not found" in submit("--repeat", "100", input="y\n", code=2).stderr


def test_milabench_s_variables_are_honoured_with_a_note(hpcbench, tmp_path):
    (tmp_path / "theirs.yaml").write_text(SYSTEM)
    env = {"BASE": "old", "SYSTEM": "theirs.yaml", "SIZER_AUTO": "True", "SIZER_CAPACITY": "40000Mo"}
    env = {f"MILABENCH_{name}": value for name, value in env.items()}
    done = hpcbench("submit", "--select", "fp32", "--run-name", "r", env=env | {"PATH": "/nowhere"}, code=2)
    assert all(f"note: using {name}" in done.stderr for name in env)
    [row] = json.loads((tmp_path / "old/runs/r/manifest.json").read_text())["rows"]
    assert (row["auto_batch"], row["gpu_memory_mib"]) == (True, 38147)
    assert "MILABENCH_BASE" not in hpcbench("list", env=env | {"HPCBENCH_BASE": "new"}).stderr


def test_the_environment_of_sbatch():
    kept = {"SLURM_CONF": "c", "SBATCH_ACCOUNT": "mine", "NCCL_DEBUG": "INFO"}
    dropped = dict.fromkeys(
        ["SLURM_JOB_ID", "SLURM_CPU_BIND", "SBATCH_PARTITION", "SBATCH_GPUS", "CUDA_VISIBLE_DEVICES"], "1"
    )
    dropped["HPCBENCH_WEBHOOK"] = "a secret"
    assert sbatch_environment(kept | dropped, {"partition": "a100"}) == kept


@pytest.mark.parametrize(
    ("runtime", "gpus", "expected"),
    [
        ("apptainer", "cuda", ["exec", "--nv", "--bind"]),
        ("apptainer", "rocm", ["--rocm"]),
        (
            "docker",
            "cuda",
            [
                "--gpus=all",
                "--ipc=host",
                "--network=host",
                "--env=NCCL_DEBUG",
                "--env=AWS_SECRET_ACCESS_KEY",
                "--env=HPCBENCH_S3_KEYS_0A",
                "--env=SLURM_NODEID",
                "--volume",
            ],
        ),
        ("docker", "rocm", ["--device=/dev/kfd", "--device=/dev/dri", f"--user={os.getuid()}:{os.getgid()}"]),
        ("podman", "cuda", ["--device=nvidia.com/gpu=all", "--security-opt=label=disable"]),
    ],
)
def test_what_a_container_runtime_is_given(tmp_path, runtime, gpus, expected):
    (tmp_path / runtime).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / runtime).chmod(0o755)
    folder = tmp_path / "a $(b) 'c'"
    folder.mkdir()
    setup = ["export NCCL_DEBUG=INFO AWS_SECRET_ACCESS_KEY=s HPCBENCH_S3_KEYS_0A=k"]
    policy = Policy(container={"runtime": runtime, "image": "my image"}, setup=setup)
    start = node_start(policy, gpus, [folder, tmp_path / "absent"])
    script = "\n".join([f"PATH={tmp_path}:$PATH", *start.preamble, f"{start.python} -m x"])
    words = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    assert {*expected, f"{folder}:{folder}"} <= set(words) and not any("absent" in word for word in words)
    assert words[-5:] == ["my image", "python3", "-P", "-m", "x"]


def test_pyxis_is_an_option_of_srun_and_docker_needs_whole_nodes(submit, tmp_path):
    script = json.loads(submit("--dry-run", "--json", "--container", "/i/bench.sqsh").stdout)["submissions"][
        0
    ]["script"]
    assert "--container-image=/i/bench.sqsh" in script and f"{tmp_path}:{tmp_path}" in script
    assert "exclusive" in submit("--container", "bench:1", "--no-exclusive", code=2).stderr
