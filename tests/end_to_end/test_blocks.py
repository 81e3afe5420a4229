"""A current Slurm with topology/block, which keeps a job to as few blocks as it needs."""

import json
import re

import pytest

from tests.cluster.lab import CURRENT_WITH_BLOCKS, rows_of, running_cluster
from tests.end_to_end.test_fabric import SWEEP
from tests.programs import command, write_suite

pytestmark = pytest.mark.slurm

PAIRS = {"plan": "multinode", "pairs": True}


@pytest.fixture(scope="module")
def cluster():
    with running_cluster("blocks", **CURRENT_WITH_BLOCKS) as started:
        yield started


def submit(lab, *flags, code=0, **suite):
    words = "-p", "fabric", "--device", "cpu", *write_suite(lab.folder, **suite), "--wait", "--json"
    rows = rows_of(lab.hpcbench("submit", *words, *flags, code=code))
    return {name: row["outcomes"] for name, row in rows.items()}


def described_as(lab, version):
    text = re.sub(r"slurm_version: .*", f"slurm_version: {version}", lab.hpcbench("slurm-system").stdout)
    (lab.folder / "system.yaml").write_text(text)
    return "--system", "system.yaml"


def test_a_fabric_sweep_across_three_blocks_passes(lab):
    rows = rows_of(lab.hpcbench(*SWEEP, "--json"))
    assert [(row["n"], row["fail"]) for row in rows.values()] == [(n, 0) for n in (0, 3, 6, 3, 2, 1)]
    assert lab.check()["passed"]


def test_a_job_that_is_not_pinned_crosses_blocks_only_if_it_must(lab):
    two = command(plan="multinode")
    assert submit(lab, "-w", "f02,f03,f05", two=two) == {"two": {"ok": 1}}
    assert submit(lab, "-w", "f[02-05]", two=two) == {"two": {"ok": 1}}
    assert rows_of(lab.hpcbench("collect", "--json"))["two"]["nodes"] == ["f03", "f04"]


def test_where_segments_and_named_nodes_do_not_go_together_the_others_are_excluded(lab, tmp_path):
    flags = "--each-node", "-w", "f02,f03,f06", *described_as(lab, "24.11.5")
    assert submit(lab, *flags, ring=command(**PAIRS)) == {"ring": {"ok": 3}}
    scripts = [script.read_text() for script in tmp_path.glob("hpcbench-data/runs/*/slurm/*.sh")]
    assert ["--nodelist" in script for script in scripts] == [False] * 3


def test_without_segments_only_the_jobs_across_blocks_are_refused(lab):
    flags = "--each-node", *described_as(lab, "23.11.4")
    assert submit(lab, *flags, code=2, ring=command(**PAIRS)) == {"ring": {"ok": 3, "lost": 3}}
    verdict = lab.check(code=1)
    assert not verdict["hostlist"] and "configuration is not available" in json.dumps(verdict)


def test_nodes_of_two_blocks_are_accepted_and_a_repaired_one_is_tested_again(lab, tmp_path):
    suite = write_suite(tmp_path, one=command(), across=command(**PAIRS, leaves="across"))
    words = "accept", "rack", "-p", "fabric", "-w", "f02,f03", *suite, "--device", "cpu", "--json"
    assert json.loads(lab.hpcbench(*words).stdout)["passed"]
    again = json.loads(
        lab.hpcbench("accept", "rack", "--repaired", "f03", "--note", "a cable", "--json").stdout
    )
    assert again["passed"] and len(again["runs"]) == 2
