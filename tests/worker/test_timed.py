import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch

from hpcbench import Step
from hpcbench.measure.device import Device, Position
from hpcbench.measure.network import read_nccl_log
from hpcbench.measure.step_costs import STEP_SHARES, parse_operations
from hpcbench.records.scratch import Scratch
from hpcbench.worker import opening, sizing
from tests.node.test_hangs import events_of
from tests.programs import write_suite
from tests.workloads.support import find, result_of, with_build


def test_processes_start_together_and_one_that_died_holds_up_none(null_gpus, hpcbench, tmp_path):
    shutil.copy(Path(__file__).with_name("staggered.py"), tmp_path)
    (tmp_path / "policy.yaml").write_text("bind: false")
    entry = {"workload": "staggered:definition", "measure": {"observations": 15, "warmup": 0}}
    entry["resources"] = {"memory": "2G"}
    null_gpus.equip(count=3).set(card=0, kernel_us=2000).set(card=1, utilization_pct=30)
    hpcbench("run", *write_suite(tmp_path, each=entry), env=null_gpus.environment(), code=1)
    busy, idle = sorted(events_of(tmp_path, "result"), key=lambda result: result["slot"])
    assert busy["began"] > (tmp_path / "second-is-built").stat().st_mtime
    assert "started_apart" not in busy["flags"] + idle["flags"]
    busy, idle = sorted(events_of(tmp_path, "monitor"), key=lambda seen: seen["slot"])[:2]
    assert "host_bound" not in busy["flags"] and "host_bound" in idle["flags"]
    assert 50 < idle["metrics"]["host_bound_pct"] <= 70
    assert {hello["facts"]["binding"] for hello in events_of(tmp_path, "hello")} == {"off"}


def test_the_wait_for_a_process_that_hangs_is_given_up(tmp_path):
    scratch = Scratch(tmp_path)
    scratch.mark_ready(0)
    assert scratch.wait_until_ready(1, 0) and not scratch.wait_until_ready(2, 0.01)


def test_a_workloads_own_facts_are_kept(tmp_path):
    step = Step(
        lambda: time.sleep(0.001), 1, conclude=lambda timing: replace(timing.result, facts={"mode": "a"})
    )
    assert result_of(with_build(find("resnet50"), lambda *_: step), tmp_path)["facts"] == {"mode": "a"}


def test_a_profile_tells_compute_from_data_and_the_host(tmp_path):
    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(0.05)
                yield torch.ones(400, 400)

    batches = iter(torch.utils.data.DataLoader(Slow(), batch_size=None))

    def run():
        batch = next(batches)
        time.sleep(0.05)
        return batch @ batch

    result = result_of(with_build(find("resnet50"), lambda *_: Step(run, 1)), tmp_path, profile=True)
    compute, communication, data, host = (result["metrics"][name] for name in STEP_SHARES)
    assert round(compute + data + host) == 100 and compute > communication == 0 and min(data, host) > 10
    operations = parse_operations(result["facts"]["costliest_operations"])
    assert ("aten::mm", 1) in [(each.name, each.calls_per_step) for each in operations]


def test_without_torchs_fake_group_only_auto_batch_is_lost(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch.testing._internal.distributed.fake_pg", None)
    options = find("resnet50").options
    assert sizing.fit_here(lambda options: 1 / 0, options, Device("cpu", Position(0, 2)), None) is options
    assert "--auto-batch has no effect" in capsys.readouterr().err


def test_each_worker_has_its_own_miopen_database_unless_the_user_names_one(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"MIOPEN_CUSTOM_CACHE_DIR": "/mine"})
    opening.prepare_miopen(SimpleNamespace(scratch=tmp_path, slot=3))
    assert Path(os.environ["MIOPEN_USER_DB_PATH"]).samefile(tmp_path / "miopen.3")
    assert (os.environ["MIOPEN_CUSTOM_CACHE_DIR"], os.environ["PYTORCH_MIOPEN_SUGGEST_NHWC"]) == (
        "/mine",
        "1",
    )


def test_gpudirect_is_read_from_the_channels():
    def gpudirect(*channels):
        lines = (f"n:1:1 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] {channel}" for channel in channels)
        return read_nccl_log("\n".join(["n:1:1 [0] NCCL INFO Using network IB", *lines])).get("gpudirect")

    assert gpudirect("[receive] via NET/IB/0/GDRDMA", "[send] via NET/IB/0") == "yes"
    assert gpudirect("[receive] via NET/IB/0/GDRDMA", "[receive] via NET/IB/1") == "no"
    assert gpudirect("via P2P/CUMEM") is None
