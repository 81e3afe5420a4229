"""A site with a health check, a strict QoS, a shared partition, cloud nodes and a small controller."""

import json
import signal

import pytest

from tests.cluster.lab import HPCBENCH, eventually, rows_of, running_cluster
from tests.cluster.wrappers import on_call, wrap
from tests.programs import command, write_suite

pytestmark = pytest.mark.slurm

RESERVE = "scontrol create res reservationname=course start=now duration=10-0 nodes=cn02 users=daemon"


@pytest.fixture(scope="module")
def sick(tmp_path_factory):
    """The prolog fails on each node that has a file in this folder."""
    folder = tmp_path_factory.mktemp("sick")
    (folder / "prolog").write_text(f'#!/bin/sh\n[ ! -e "{folder}/$SLURMD_NODENAME" ]\n')
    (folder / "prolog").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def cluster(sick):
    conf = [
        f"Prolog={sick}/prolog",
        "AccountingStorageEnforce=qos,limits",
        "MaxJobCount=40",
        "PartitionName=force Nodes=cn[01-02] OverSubscribe=FORCE:4",
        "PartitionName=all Nodes=cn[01-02],gpu[01-02] DefMemPerCPU=1000",
        "NodeName=cloud1 CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000 State=CLOUD",
        "PartitionName=burst Nodes=cloud1",
        *("SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=600"),
        "SuspendExcNodes=cn[01-02],gpu[01-02]",
    ]
    with running_cluster("hard", conf) as started:
        for change in (
            "add qos capped MaxTRESPerJob=cpu=8",
            "modify user root set qos+=capped",
            "add user daemon account=root",
        ):
            assert started.control("run", "sacctmgr", "-i", *change.split()).returncode == 0
        yield started


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "policy.yaml").write_text("give_up_after: 2s\n")
    return write_suite(tmp_path, one=command())


def test_a_failed_prolog_is_a_failure_of_its_node(lab, sick, suite):
    (sick / "cn02").touch()
    try:
        done = lab.hpcbench("submit", *suite, "-p", "cpu", "--each-node", "--wait", "--json", code=1)
    finally:
        (sick / "cn02").unlink()
        lab.run("scontrol", "update", "NodeName=cn02", "State=RESUME", code=None)
    assert rows_of(done)["one"]["outcomes"] == {"ok": 1, "node_failure": 1}
    [reason] = lab.status()["one"]["reasons"]
    assert "on cn02" in reason and "DRAIN: Prolog error" in reason
    # Nothing ran there, so the run fails for want of that node, and none of its parts is accused.
    verdict = lab.check(code=1)
    assert (verdict["untested"], verdict["hostlist"]) == ("cn02", "")
    assert "Prolog error" in verdict["findings"][0]["message"]


def test_a_job_over_its_qos_is_foreseen_and_given_up(lab, suite):
    done = lab.hpcbench("submit", *suite, "-p", "a100", "--qos", "capped", "--wait", "--json", code=1)
    assert "a job cannot start: QoS capped has MaxTRES cpu=8, and it would count 16" in done.stderr
    [reason] = lab.status()["one"]["reasons"]
    assert "QOSMaxCpuPerJobLimit" in reason and "resources.cpus" in reason
    assert not lab.run("squeue", "-h").stdout
    # The way out that it names is one.
    smaller = ("--no-exclusive", "--set", "one.resources.cpus=8", "--device", "cpu")
    assert (
        "cannot start" not in lab.hpcbench("submit", *suite, "-p", "a100", "--qos", "capped", *smaller).stderr
    )
    lab.hpcbench("status", "--watch")


def test_another_s_reservation_is_left_out_or_given_up_on(lab, tmp_path, suite):
    sweep = ("submit", *suite, "-p", "cpu", "--each-node", "--json")
    reserving = on_call(tmp_path, "sbatch", 1, f'{RESERVE} >/dev/null; exec "$real" "$@"')
    try:
        done = lab.hpcbench(*sweep, "--wait", env=reserving, code=1)
        planned = json.loads(lab.hpcbench(*sweep, "--dry-run").stdout)
    finally:
        lab.run("scontrol", "delete", "reservationname=course")
    assert rows_of(done)["one"]["outcomes"] == {"ok": 1, "lost": 1}
    assert 'never started, since cn02 is in reservation "course"' in done.stderr
    assert 'reservation "course"' in planned["left_out"]["cn02"] and len(planned["submissions"]) == 1


def test_a_drained_node_costs_a_wave_only_its_own_pair(lab, tmp_path, suite):
    pairs = write_suite(tmp_path, pair=command(plan="multinode", pairs=True))
    refusing = wrap(tmp_path, "sbatch", "exit 1")
    sweep = ("-p", "all", "--each-node", "--gpus", "0", "--run-name", "r")
    lab.hpcbench("submit", *pairs, *sweep, env=refusing, code=2)
    # The planner makes no wave of a whole fleet, and this one has only four nodes.
    file = tmp_path / "hpcbench-data/runs/r/manifest.json"
    plan, hosts = json.loads(file.read_text()), ["cn01", "cn02", "gpu01", "gpu02"]
    plan["tasks"] = [
        {"id": n, "row": "pair", "hosts": hosts[2 * n : 2 * n + 2], "wave": 0, "wave_size": 2} for n in (0, 1)
    ]
    plan["submissions"] = [{"jobs": [[0, 1]], "nodes": 4, "nodelist": ",".join(hosts), "independent": True}]
    file.write_text(json.dumps(plan))
    lab.run("scontrol", "update", "NodeName=gpu02", "State=DRAIN", "Reason=fan")
    try:
        row = rows_of(lab.hpcbench("retry", "--wait", "--json", code=1))["pair"]
    finally:
        lab.run("scontrol", "update", "NodeName=gpu02", "State=RESUME")
    assert row["outcomes"] == {"ok": 1, "node_failure": 1} and "retried" not in row["flags"]


def test_forced_oversubscription_is_flagged(lab, suite):
    done = lab.hpcbench("submit", *suite, "-p", "force", "--wait", "--json")
    assert "OverSubscribe=FORCE:4" in done.stderr and "shared_node" in rows_of(done)["one"]["flags"]


def test_the_cluster_that_gets_the_jobs_is_the_one_that_is_asked(lab, tmp_path, suite):
    (tmp_path / "policy.yaml").write_text("sbatch: {clusters: gpucluster}\n")
    assert "No cluster 'gpucluster'" in lab.hpcbench("submit", *suite, "--dry-run", code=2).stderr

    # Seen from here, the lab is another cluster: only with -M do the commands reach it.
    for name in ("scontrol", "squeue", "sacct"):
        env = wrap(tmp_path, name, 'case "$*" in *-M*) exec "$real" "$@";; esac; echo "ClusterName = near"')
    (tmp_path / "policy.yaml").write_text(f"sbatch: {{clusters: {lab.cluster.name}}}\n")
    lab.hpcbench("submit", *suite, env=env)
    assert f"@{lab.cluster.name}" in lab.hpcbench("status", "--watch", env=env).stdout


def test_hidden_cloud_nodes_are_named_and_a_system_file_reaches_them(lab, tmp_path, suite):
    if "cloud1" in lab.run("scontrol", "-a", "show", "node").stdout:
        pytest.skip("this version of Slurm shows cloud nodes")
    assert (
        "cloud1: Slurm hides it" in lab.hpcbench("submit", *suite, "-p", "burst", "--dry-run", code=2).stderr
    )
    node = "{name: cloud1, cpus: 8, threads_per_core: 2, memory_mib: 8000, gpus: 0, partitions: [burst]}"
    (tmp_path / "s.yaml").write_text(f"system: {{partitions: {{burst: {{}}}}, nodes: [{node}]}}")
    for env in ({}, {"SLURM_HINT": "compute_bound"}, {"SBATCH_THREADS_PER_CORE": "1"}):
        done = lab.hpcbench("submit", *suite, "--system", "s.yaml", "--dry-run", "--json", env=env)
        (tmp_path / "job.sh").write_text(json.loads(done.stdout)["submissions"][0]["script"])
        assert "on nodes cloud1" in lab.run("sbatch", "--test-only", "job.sh", env=env).stderr


def test_a_full_controller_takes_a_shorter_array_and_the_rest_is_held_back(lab, tmp_path, suite):
    """It comes last, since the controller stays full until it forgets these jobs."""
    (tmp_path / "policy.yaml").write_text("sbatch: {hold: true}\n")
    submit = lab.start(*HPCBENCH, "submit", *suite, "--repeat", "45", "--wait")
    said = next(line for line in submit.stderr if "no room for" in line)
    assert "unable to accept job" in said or "queue full" in said
    assert lab.status()["one"]["outcomes"] == {"pending": 45}
    submit.send_signal(signal.SIGTERM)
    eventually(lambda: submit.poll() is not None)
    submit.communicate()
    queued = lab.run("squeue", "-h", "-r", "-o", "%i").stdout.split()
    status = lab.status()["one"]
    assert 0 < len(queued) < 45 and sorted(status["job_ids"]) == sorted(queued)
    assert status["outcomes"] == {"pending": len(queued), "lost": 45 - len(queued)}
