"""The main job on the test cluster's null GPUs."""

import re

import pytest

from tests.cluster.lab import CURRENT_WITH_BLOCKS
from tests.null_gpu.lab import HOSTS

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(900)]
BRIEFLY = "--set", "*.measure.observations=2", "--set", "*.measure.warmup=0"


def submit(lab, *args, code=0):
    lab.hpcbench("submit", "--partition", "a100", *args)
    return lab.finish(code)


def page_text(folder, name):
    (page,) = folder.glob(f"hpcbench-data/site/runs/*/*/{name}")
    return " ".join(re.sub(r"(?s)<(style|script|svg).*?</\1>|<[^>]+>", " ", page.read_text()).split())


@pytest.mark.parametrize("null_cluster", [CURRENT_WITH_BLOCKS, {}], ids=["blocks", "plain"], indirect=True)
def test_a_row_of_each_plan_runs_at_full_size_and_the_pages_show_the_gpus(null_lab, tmp_path):
    (tmp_path / "system.yaml").write_text(null_lab.hpcbench("slurm-system").stdout)
    for host in HOSTS:
        null_lab.nodes.set(host, power_mw=377_000)
    # Long enough for the monitors to take a sample.
    longer = "--set", "resnet50.measure.window=1s"
    names = "resnet50,dlrm,opt-1_3b-multinode"
    rows = submit(null_lab, "--system", "system.yaml", "--gpus", 2, "--select", names, *BRIEFLY, *longer)
    assert {name: (row["plan"], row["outcomes"]) for name, row in rows.items()} == {
        "resnet50": ("per_gpu", {"ok": 2}),
        "dlrm": ("per_node", {"ok": 1}),
        "opt-1_3b-multinode": ("multinode", {"ok": 1}),
    }
    assert not {"tiny", "cpu"} & {flag for row in rows.values() for flag in row["flags"]}
    across = rows["opt-1_3b-multinode"]
    assert (across["nodes"], across["transport"]) == (list(HOSTS), "IB") and across[
        "peak_memory_mib"
    ] > 24_000
    page = page_text(tmp_path, "bench-resnet50.html")
    assert "NVIDIA Null A100" in page and "377 W" in page


@pytest.mark.parametrize(("name", "gib", "enough"), [("convnext_large-fp32", 40, 48), ("stargan", 24, 40)])
def test_submit_warns_of_a_card_that_runs_out_and_auto_batch_rescues_it(null_lab, name, gib, enough):
    for size in (gib, enough):
        dry_run = "--dry-run", "--partition", "a100", "--select", name, "--gpu-memory", f"{size}GiB"
        assert (f"{name} takes" in null_lab.hpcbench("submit", *dry_run).stderr) == (size == gib)
    for host in HOSTS:
        null_lab.nodes.equip(host, count=4, memory_mib=gib << 10)
    row = "--gpus", 1, "--select", name, *BRIEFLY
    assert submit(null_lab, *row, code=1)[name]["outcomes"] == {"out_of_memory": 1}
    rescued = submit(null_lab, *row, "--auto-batch")[name]
    assert "resized" in rescued["flags"] and gib / 2 < rescued["peak_memory_mib"] / 1024 <= gib


def test_one_flipped_bit_is_named_by_the_vote(null_lab, tmp_path):
    for host in HOSTS:
        null_lab.nodes.set(host, computes=True)
    # In every step, so the GPU agrees with itself.
    null_lab.nodes.set("gpu02", card=1, flips_bit_in="bmm")
    rows = submit(null_lab, "--each-node", "--gpus", 2, "--select", "step-hash", "--tiny")
    assert rows["step-hash"]["outcomes"] == {"ok": 4}
    verdict = null_lab.check(code=1)
    (wrong,) = (finding for finding in verdict["findings"] if finding["kind"] == "wrong_answer")
    assert (wrong["level"], wrong["part"], wrong["nodes"], wrong["device"]) == ("fail", "gpu", ["gpu02"], 1)
    assert "3 of 4 like GPUs" in wrong["message"] and "gpu02" in verdict["hostlist"]
    assert null_lab.nodes.read("gpu02")["1.uuid"] in wrong["action"]
    assert "3 of 4 like GPUs" in page_text(tmp_path, "index.html")
