"""What Slurm, a clock or a full folder does to a healthy job is not laid on its node."""

import sys
from contextlib import suppress

import psutil
import pytest

from tests.cluster.lab import HPCBENCH, eventually
from tests.programs import OBSERVE, command, waiting, write_suite

pytestmark = pytest.mark.slurm

SLOW_CLOCK = """
import socket, time
if socket.gethostname() == "cn01":
    time.time = lambda real=time.time: real() - 60
"""
# The second node aborts, and the first exits a moment later, as a rank of MPI or NCCL does.
PAIR = """
import os, socket, sys, time
if os.environ["NODE_RANK"] == "0":
    listener = socket.create_server(("", int(os.environ["MASTER_PORT"])))
    open("listening", "w").close()
    listener.accept()[0].recv(1)
    time.sleep(0.1)
    sys.exit("the other node went away")
while not os.path.exists("listening"):
    time.sleep(0.05)
peer = socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
os._exit(3)
"""


def start(lab, *flags, **benchmarks):
    lab.hpcbench("submit", *write_suite(lab.folder, **benchmarks), "-p", "cpu", "--run-name", "r", *flags)
    eventually(lambda: list(lab.folder.glob("started.*")))
    return lab.status()[next(iter(benchmarks))]["job_ids"][0]


def found(lab):
    findings = lab.check("--strict", code=1)["findings"]
    return [(it["kind"], it["nodes"], it["message"]) for it in findings if it["level"] != "note"]


def test_a_suspension_voids_the_benchmark_that_it_paused_and_no_other(lab, tmp_path):
    job = start(lab, "--nodelist", "cn01", "--each-node", paused=waiting("x"), later=command())
    lab.run("scontrol", "suspend", job)
    assert lab.status()["paused"]["reasons"] == ["suspended"]
    # Slurm stops a job two seconds after it was told to.
    eventually(lambda: any(map(_is_stopped, lab.cluster.processes_on("cn01"))))
    (tmp_path / "go").touch()
    lab.run("scontrol", "resume", job)
    rows = lab.finish(code=1)
    assert [(it["outcomes"], it["perf"]) for it in rows.values()] == [
        ({"suspended": 1}, None),
        ({"ok": 1}, 160),
    ]
    assert found(lab) == [("interrupted", ["cn01"], "paused: its job was suspended.")]


def _is_stopped(pid):
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_STOPPED and "started." in " ".join(process.cmdline())
    return False


def test_a_node_that_went_down_under_a_requeued_job_is_named(lab, tmp_path):
    (tmp_path / "policy.yaml").write_text("requeue: true\n")
    job = start(lab, "--nodelist", "cn02", "--each-node", victim=waiting("x"))
    lab.run("scontrol", "update", "NodeName=cn02", "State=down", "Reason=test")
    try:
        eventually(lambda: lab.run("squeue", "-h", "-j", job, "-o", "%T").stdout.strip() == "PENDING")
        eventually(lambda: '"end"' in next(tmp_path.glob("hpcbench-data/runs/r/records/0.1.0.*")).read_text())
    finally:
        # It may have come back by itself.
        lab.run("scontrol", "update", "NodeName=cn02", "State=resume", code=None)
    # Slurm would not run it again for two minutes.
    eventually(lambda: "NODE_FAIL" in lab.run("sacct", "-D", "-X", "-j", job).stdout)
    lab.hpcbench("cancel")
    eventually(lambda: not lab.run("squeue", "-h").stdout.strip())
    (tmp_path / "go").touch()
    lab.hpcbench("retry", "--wait")
    assert [it[:2] for it in found(lab)] == [("crash", ["cn02"])]


def test_the_node_whose_clock_is_behind_is_not_the_first_to_fail(lab, tmp_path):
    (tmp_path / "clock").mkdir()
    (tmp_path / "clock/sitecustomize.py").write_text(SLOW_CLOCK)
    (tmp_path / "pair.py").write_text(PAIR)
    options = {"argv": [sys.executable, "pair.py"], "exit_code_only": True}
    suite = write_suite(tmp_path, pair={"workload": "command", "plan": "multinode", "options": options})
    lab.hpcbench("submit", *suite, "-p", "cpu", "--wait", code=1, env={"PYTHONPATH": str(tmp_path / "clock")})
    assert lab.check(code=1)["hostlist"] == "cn02"


@pytest.mark.parametrize(("ending", "kind"), [(OBSERVE, "interrupted"), ("exit 3", "crash")])
def test_a_results_folder_that_fills_under_a_job_hides_no_failure_and_makes_none(lab, tmp_path, ending, kind):
    (tmp_path / "policy.yaml").write_text(f"env: {{TMPDIR: {tmp_path}}}\n")
    script = f"touch started.here; until [ -e go ]; do sleep 0.1; done; {ending}"
    start(lab, "--nodelist", "cn01", "--each-node", victim=command(script))
    records = tmp_path / "hpcbench-data/runs/r/records"
    on_node = ("nsenter", "--mount", "--target", lab.cluster.pid_of("slurmd-cn01"))
    lab.run(*on_node, "mount", "-t", "tmpfs", "-o", "size=4k", "none", records)
    try:
        lab.run(*on_node, "dd", "if=/dev/zero", f"of={records}/filler", code=1)
        (tmp_path / "go").touch()
        lab.hpcbench("status", "--watch", code=1)
    finally:
        lab.run(*on_node, "umount", "--lazy", records)
    ((found_kind, nodes, message),) = found(lab)
    assert (found_kind, nodes) == (kind, ["cn01"]) and "folder is full" in message


@pytest.mark.parametrize(("ending", "kind"), [("", "interrupted"), ("echo WRONG", "wrong_answer")])
def test_a_full_tmpdir_is_named_and_hides_no_wrong_answer(lab, tmp_path, ending, kind):
    (small := tmp_path / "small").mkdir()
    victim = command(
        f"cat /dev/zero > {small}/filler 2> /dev/null; for _ in $(seq 999); do {OBSERVE}; done; {ending}"
    )
    victim["options"]["wrong_answer_pattern"] = "WRONG"
    script = f'mount -t tmpfs -o size=64k none {small} && TMPDIR={small} "$@"'
    lab.run(
        "unshare",
        "-m",
        "sh",
        "-c",
        script,
        "-",
        *HPCBENCH,
        "run",
        *write_suite(tmp_path, victim=victim),
        # The results cannot be collected either.
        code=2,
    )
    ((found_kind, _, message),) = found(lab)
    assert found_kind == kind and (str(small) in message or ending)
