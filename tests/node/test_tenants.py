"""Who else is on a GPU. NVML is the null one, and the processes are real."""

import json
import os
import shutil
import subprocess
import time

import psutil
import pytest

from hpcbench.node.monitor import Monitors
from hpcbench.node.telemetry.tenants import Tenants
from hpcbench.records.events import Result
from tests.null_gpu.nvml import fixture

nvml = fixture.nvml
# Above the kernel's highest id.
HIDDEN = 2**22 + 1


@pytest.fixture
def stranger(tmp_path):
    """Starts a process of this name, which does not descend from ours."""
    started = []

    def start(name):
        program = shutil.copy(shutil.which("sleep"), tmp_path / name)
        pid = subprocess.check_output(["sh", "-c", '"$0" 60 >/dev/null & echo $!', program])
        started.append(process := psutil.Process(int(pid)))
        while process.name() == "sh":
            time.sleep(0.01)
        return process.pid

    yield start
    for process in started:
        process.kill()


def test_our_own_processes_our_caller_and_the_mps_server_are_no_tenants(stranger):
    tenants = Tenants(delegates=False)
    listed = {os.getpid(), os.getppid(), stranger("nvidia-cuda-mps-server")}
    assert tenants.among(listed) == []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as just_started:
        assert tenants.among(listed | {just_started.pid}) == []
    assert tenants.among(listed | {just_started.pid}) == tenants.among(listed | {just_started.pid}) == []


def test_ids_from_outside_a_container_tell_nothing():
    tenants = Tenants(delegates=False)
    assert [tenants.among({HIDDEN, HIDDEN + 1}) for _ in range(3)] == [None] * 3


def test_a_process_that_proc_hides_counts_once_it_is_seen_again():
    tenants = Tenants(delegates=False)
    assert [tenants.among({os.getpid(), HIDDEN}) for _ in range(2)] == [[], [f"pid {HIDDEN}"]]


def test_a_stranger_alone_on_the_gpu_may_be_a_commands_server(stranger):
    pid = stranger("trainer")
    assert Tenants(delegates=True).among({pid}) is None
    (name,) = Tenants(delegates=False).among({pid})
    assert name.startswith(f"trainer (pid {pid}, of ")


@pytest.mark.parametrize(("counted", "expected"), [(True, 1), (False, 0)])
def test_a_tenant_counts_if_it_was_there_for_any_of_the_counted_time(
    nvml, stranger, tmp_path, counted, expected
):
    def listing(*others):
        nvml.set(card=0, uuid="GPU-aa00", pids=",".join(map(str, (os.getpid(), *others))))
        time.sleep(0.3)
        return time.time()

    listing()
    with Monitors(0.02, tmp_path) as monitors:
        monitors.watch(0, os.getpid(), "GPU-aa00")
        before, _, after, end = listing(), listing(stranger("trainer")), listing(), listing()
        seen = monitors.summary(0, Result(perf=1, seconds=1, began=before if counted else after, ended=end))
    assert seen.metrics["foreign_gpu_processes"] == len(seen.tenants) == expected


def test_a_run_beside_a_tenant_names_it_and_passes_once_it_has_gone(null_gpus, stranger, hpcbench):
    null_gpus.set(card=0, pids=(pid := stranger("trainer")))
    # A tiny row can end before the first sample.
    row = "--config", "hardware", "--select", "matmul-bf16", "--set", "matmul-bf16.measure.duration=3s"
    hpcbench("run", *row, env=null_gpus.environment(), code=1)
    verdict = json.loads(hpcbench("check", "--json", code=1).stdout)
    assert verdict["hostlist"] == "" and f"trainer (pid {pid}, " in verdict["findings"][0]["message"]
    null_gpus.set(card=0, pids=None)
    hpcbench("retry", env=null_gpus.environment())
