"""A real Slurm cluster on this machine, and a user's session on its login node."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

SCRIPT = str(Path(__file__).with_name("slurm-lab"))
HPCBENCH = [sys.executable, "-P", "-m", "hpcbench"]
# Read now, since each test starts without SLURM_ variables.
RELEASE = os.environ.get("SLURM_LAB_RELEASE", "system")
CURRENT_WITH_BLOCKS = {"SLURM_LAB_RELEASE": "current", "SLURM_LAB_FABRIC": "1", "SLURM_LAB_TOPOLOGY": "block"}


def cannot(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def eventually(condition, seconds=120, what="the condition"):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"{what} did not hold within {seconds} s"
        time.sleep(0.25)
    return value


def processes_with(marker):
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if p.info["status"] != "zombie" and marker in " ".join(p.info["cmdline"] or ())]


class Cluster:
    def __init__(self, name, conf, accounting, settings):
        self.name = name
        self.state = Path(f"/tmp/slurm-{name}")
        self.env = {
            "SLURM_LAB_NAME": name,
            "SLURM_LAB_RELEASE": RELEASE,
            "SLURM_LAB_CONF": "\n".join(conf),
            "SLURM_LAB_ACCOUNTING": str(int(accounting)),
        } | settings

    def control(self, *args):
        return subprocess.run([SCRIPT, *args], env=os.environ | self.env, capture_output=True, text=True)

    def pid_of(self, daemon):
        return int((self.state / f"{daemon}.pid").read_text())

    def processes_on(self, host):
        listed = subprocess.check_output(["ip", "netns", "pids", f"{self.name}-{host}"], text=True)
        return [int(pid) for pid in listed.split()]


@contextmanager
def running_cluster(label, conf=(), accounting=True, **settings):
    """`settings` are further variables of slurm-lab, such as SLURM_LAB_GPUS."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        cannot("the test cluster needs root on Debian")
    cluster = Cluster(f"{label}{os.getpid()}", conf, accounting, settings)
    try:
        if (done := cluster.control("up")).returncode:
            cannot(f"the test cluster did not start: {done.stdout}{done.stderr}")
        yield cluster
    finally:
        cluster.control("down")


class Login:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder

    def start(self, *argv, host="login", env=None):
        return subprocess.Popen(
            [SCRIPT, "on", host, *map(str, argv)],
            cwd=self.folder,
            env=os.environ | self.cluster.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *argv, code=0, **where):
        process = self.start(*argv, **where)
        stdout, stderr = process.communicate()
        assert code is None or process.returncode == code, stdout + stderr
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def hpcbench(self, *args, **more):
        return self.run(*HPCBENCH, *args, **more)

    def status(self):
        listed = json.loads(self.hpcbench("status", "--json", code=None).stdout)["benchmarks"]
        return {row["name"]: row for row in listed}

    def check(self, *args, code=0):
        return json.loads(self.hpcbench("check", "--json", *args, code=code).stdout)

    def finish(self, code):
        """Waits for the latest run, and gives its rows."""
        self.hpcbench("status", "--watch", code=code)
        return rows_of(self.hpcbench("collect", "--json", code=code))

    def empty_queue(self):
        self.run("scancel", "--user=root", code=None)
        eventually(lambda: not self.run("squeue", "-h", code=None).stdout.strip(), what="an empty queue")
        # Slurm would not try a node again for minutes, after a test has cut its cable.
        for host in set(self._silent_nodes()):
            self.cluster.control("start", host).check_returncode()
        eventually(lambda: not self._silent_nodes(), what="an answer from every node")

    def _silent_nodes(self):
        return self.run("sinfo", "--dead", "-hN", "-o", "%N", code=None).stdout.split()


def rows_of(done):
    return {row["name"]: row for row in json.loads(done.stdout)["benchmarks"]}
