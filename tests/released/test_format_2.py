"""What the second release stored: a run, and an acceptance with a repair. Never regenerate format-2/."""

import json
import os
import shutil
from pathlib import Path

import pytest

from hpcbench.cluster.system import read_system
from hpcbench.results import netcdf
from hpcbench.results.loading import load
from tests.in_process import call
from tests.released.fingerprints import assert_kept
from tests.released.test_format_1 import DROPPED, assert_holds

STORED = Path(__file__).with_name("format-2")
# Where it was written, which the journal and the manifests name.
ORIGIN = "/tmp/format-2"
PINNED = json.loads((STORED / "fingerprints.json").read_text())
SOURCES = ["records", "runs/sweep/results.nc", "export.nc"]


@pytest.fixture
def stored(base, tmp_path):
    shutil.copytree(STORED, base.path)
    (base.path / "runs/sweep/results.nc").unlink()
    # Runs that are dated to the same second go by their manifests' times, which git does not keep.
    for time, run in enumerate(["rack", "rack-retest", "rack-sweep", "sweep"], 10**9):
        os.utime(base.path / "runs" / run / "manifest.json", (time, time))
    for file in base.path.glob("*.yaml"):
        shutil.move(file, tmp_path)
    for file in (base.path / "acceptances/rack").iterdir():
        file.write_text(file.read_text().replace(ORIGIN, str(tmp_path)))
    return base


def named(source):
    return "sweep" if source == "records" else STORED / source


@pytest.mark.parametrize("size", ["full", "tiny"])
@pytest.mark.parametrize("suite", PINNED)
def test_rows_keep_their_fingerprints(suite, size):
    assert_kept(PINNED[suite][size], suite, size)


@pytest.mark.parametrize("source", SOURCES[:2])
@pytest.mark.parametrize("command", ["report", "check"])
def test_a_stored_run_gives_the_table_and_the_verdict_that_it_gave(stored, command, source):
    now = call(command, named(source), "--json", code=(0, 1)).json
    then = json.loads((STORED / f"{command}.json").read_text())
    if source != "records":
        # Only a run's folder can be tested again.
        then.pop("retest", None)
    assert_holds(now, {key: it for key, it in then.items() if command == "report" or key not in DROPPED})


def test_a_stored_export_keeps_its_figures_and_its_finding():
    then = json.loads((STORED / "report.json").read_text())["benchmarks"]
    rows = call("report", STORED / "export.nc", "--json", code=(0, 1)).rows
    assert {name: row["perf"] for name, row in rows.items()} == {row["name"]: row["perf"] for row in then}
    crash = call("check", STORED / "export.nc", "--json", code=1).json["findings"][0]
    assert (crash["kind"], crash["nodes"], crash["device"]) == ("crash", ["gpu02"], 1)


@pytest.mark.parametrize("source", SOURCES[1:])
def test_every_group_of_a_stored_file_holds_what_the_records_do(stored, source):
    groups = netcdf.read(STORED / source, lambda group: True).groups
    assert {"devices", "hosts", "flows", "curves/epochs"} <= set(groups)
    # An export keeps only the jobs across nodes.
    for group in set(groups) - ({"jobs"} if source == "export.nc" else set()):
        then, now = load(STORED / source, group), load(stored.path / "runs/sweep", group)
        numbers = [name for name, it in then.data_vars.items() if it.dtype.kind == "f"]
        assert [name for name in numbers if not then[name].variable.equals(now[name].variable)] == []


def test_a_stored_acceptance_stands_as_it_stood_under_its_suite_and_contract(stored):
    then = json.loads((stored.path / "acceptances/rack/acceptance.json").read_text())
    assert_holds(call("accept", "rack", "--json").json, then)
    assert then["runs"] == ["rack", "rack-retest", "rack-sweep"] and then["clauses"]


def test_a_stored_acceptance_s_repair_counts_in_its_base(stored):
    cluster = stored.find_run("rack").manifest.cluster
    assert [it["status"] for it in call("nodes", "--cluster", cluster, "--json").json["nodes"]] == [
        "passed"
    ] * 3


def test_a_stored_system_file_is_read():
    nodes = read_system(STORED / "system.yaml").nodes
    assert [(it.name, it.gpus, it.switch) for it in nodes] == [(f"n{n}", 4, "leaf1") for n in (1, 2, 3)]
