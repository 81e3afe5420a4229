"""A nightly sweep of a busy cluster takes the free nodes, and waits for no other."""

import json

import pytest

from tests.cluster.lab import eventually, rows_of
from tests.cluster.wrappers import on_call
from tests.programs import OBSERVE, command, write_suite

pytestmark = pytest.mark.slurm

TAKE_CN02 = "-w cn02 --exclusive -t 60 -o /dev/null --wrap 'sleep 600'"
IDLE = ("submit", "-p", "cpu", "--each-node", "--idle")
PAIRS = {"plan": "multinode", "pairs": True, "num_machines": 2}


@pytest.fixture(autouse=True)
def _all_free(lab):
    eventually(lambda: set(lab.run("sinfo", "-h", "-o", "%t").stdout.split()) == {"idle"})


@pytest.fixture
def taken_meanwhile(tmp_path):
    """Another user's job gets cn02 after the plan is made."""
    started = 'until [ "$(squeue -h -t running -w cn02)" ]; do sleep 0.1; done'
    return on_call(tmp_path, "sbatch", 1, f'"$real" {TAKE_CN02} >/dev/null; {started}; exec "$real" "$@"')


def assert_only_cn01_was_tested(lab):
    assert rows_of(lab.hpcbench("collect", "--json"))["one"]["outcomes"].get("ok") == 1
    verdict = lab.check()
    assert verdict["passed"] and not verdict["hostlist"]
    assert any(
        "cn02" in line for line in lab.hpcbench("check").stdout.lower().splitlines() if "not tested" in line
    )
    assert lab.run("squeue", "-h", "-o", "%j").stdout.split() == ["wrap"]


def test_a_busy_node_is_left_out_and_fails_nothing(lab, tmp_path):
    lab.run("sh", "-c", f"sbatch {TAKE_CN02}")
    eventually(lambda: lab.run("squeue", "-h", "-t", "running").stdout)
    done = lab.hpcbench(*IDLE, *write_suite(tmp_path, one=command()), "--wait")
    assert "leaving out cn02: not free (ALLOCATED)" in done.stderr
    assert_only_cn01_was_tested(lab)
    none_free = lab.hpcbench(*IDLE, "--config", "suite.yaml", "-w", "cn02", "--wait", "--json")
    assert json.loads(none_free.stdout)["run"] is None and "no run was made" in none_free.stderr


def test_a_node_that_is_taken_meanwhile_is_not_waited_for(lab, tmp_path, taken_meanwhile):
    (tmp_path / "policy.yaml").write_text("withdraw_after: 8s\n")
    suite = write_suite(tmp_path, one=command(), pair=command(**PAIRS))
    lab.hpcbench(*IDLE, *suite, "--wait", env=taken_meanwhile)
    status = lab.status()
    assert (status["one"]["outcomes"], status["pair"]["outcomes"]) == (
        {"ok": 1, "skipped": 1},
        {"skipped": 1},
    )
    assert_only_cn01_was_tested(lab)


def test_slurm_withdraws_the_job_when_nobody_waits(lab, tmp_path, taken_meanwhile):
    (tmp_path / "policy.yaml").write_text("withdraw_after: 8s\n")
    lab.hpcbench(*IDLE, *write_suite(tmp_path, one=command()), env=taken_meanwhile)
    eventually(lambda: lab.run("squeue", "-h", "-o", "%j").stdout.split() == ["wrap"])
    assert lab.run("squeue", "-h", "-t", "deadline").stdout
    assert_only_cn01_was_tested(lab)


def test_a_job_behind_the_run_s_own_is_not_withdrawn(lab, tmp_path):
    (tmp_path / "policy.yaml").write_text("withdraw_after: 8s\n")
    suite = write_suite(tmp_path, one=command(f"sleep 10; {OBSERVE}"), pair=command(**PAIRS))
    rows = rows_of(lab.hpcbench(*IDLE, *suite, "--wait", "--json"))
    assert (rows["one"]["outcomes"], rows["pair"]["outcomes"]) == ({"ok": 2}, {"ok": 1})


def test_a_capped_sweep_takes_the_nodes_tested_longest_ago(lab, tmp_path):
    suite = write_suite(tmp_path, one=command())
    nightly = ("submit", "-p", "mixed", "--each-node", "--idle", "--device", "cpu", *suite, "--json")

    def next_up(count):
        planned = json.loads(lab.hpcbench(*nightly, "--max-nodes", count, "--dry-run").stdout)
        return {submission["nodelist"] for submission in planned["submissions"]}

    for node in ("gpu01", "cn01"):
        lab.hpcbench(*nightly, "-w", node)
        lab.hpcbench("status", "--watch")
    eventually(lambda: set(lab.run("sinfo", "-h", "-o", "%t").stdout.split()) == {"idle"})
    assert (next_up(2), next_up(3)) == ({"cn02", "gpu02"}, {"cn02", "gpu02", "gpu01"})
