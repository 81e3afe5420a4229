"""One model of GPU in two node classes, as when a node has lost a GPU."""

from pathlib import Path

import pytest

from hpcbench.report.html.run_view import RunView
from hpcbench.results.from_records.gathering import gather
from tests.in_process import call
from tests.simulation import H100, Bench, Fault, Fleet, in_class, two_classes

ONE = Bench("one")
HALF_SPEED = Fault("gpu03", speed=0.5, facts={"pcie_width": 8})
UNPAIRED = {"left_out": {"gpu03": "no pair test covers it"}}


def mixed(name, *faults, **fleet):
    return Fleet(name, nodes=3, benches=two_classes(ONE), faults=faults, noise=0, **fleet)


def view(base, fleet):
    return RunView(gather(fleet.write(base)))


def test_a_reference_is_all_of_its_like_rows(base):
    mixed("first", HALF_SPEED).write(base)
    mixed("slow", speed=0.6).write(base)
    verdict = call("check", "slow", "--reference", "first", "--json", code=1).json
    assert [(it["rows"], it["standard"]) for it in verdict["limits"]] == [(["one@a100x4", "one@a100x3"], 100)]
    assert verdict["hostlist"] == "gpu[01-03]"


def test_a_node_alone_in_its_class_has_peers(base):
    page = view(base, mixed("run", HALF_SPEED))
    verdict = call("check", "--json", code=1).json
    assert (verdict["hostlist"], verdict["judged"]) == ("gpu03", ["one@a100x4", "one@a100x3"])
    assert [(it["value"], it["limit"]) for it in verdict["findings"][0]["measurements"]] == [(50, 93)] * 3
    assert ["alarm" in benchmark.strip for benchmark in page.benchmarks] == [False, True]


def test_another_model_is_no_peer(base):
    mixed("run", Fault("gpu03", speed=0.5)).write(base)
    for file in base.runs()[0].records.glob("*gpu03*"):
        file.write_text(file.read_text().replace(Fleet.model, H100))
    assert call("check", "--json").json["judged"] == ["one@a100x4"]


def test_a_job_is_set_against_the_twin_of_its_own_class(base):
    wide = Bench("wide", 200, plan="multinode", nodes=2, row={"twin": "job"})
    job = two_classes(Bench("job", plan="per_node"))
    benches = (*reversed(job), in_class(wide, "a100x4", 4, "gpu01", "gpu02"))
    rows = gather(Fleet(nodes=3, benches=benches, noise=0).write(base)).rows
    assert rows[-1].twin_ratio == pytest.approx(1)


def test_a_measured_node_that_no_pair_covers_is_left_out(base):
    page = view(base, mixed("run", manifest=UNPAIRED))
    assert [tile.state for tile in page.tiles] == ["ok", "ok", "failed"]
    for where in ("run", call("export", "--to", "site").stdout.strip()):
        findings = call("check", where, "--json", code=1).json["findings"]
        assert ("left_out", ["gpu03"]) in [
            (it["kind"], it["nodes"]) for it in findings if it["level"] == "fail"
        ]
        call("check", where, "--allow-missing")
    call("report", "--html", "page.html")
    assert "no pair test covers it" in Path("page.html").read_text()


def test_a_node_that_is_left_out_can_be_a_suspect(base):
    assert view(base, mixed("run", HALF_SPEED, manifest=UNPAIRED)).tiles[2].state == "failed"
    verdict = call("check", "--allow-missing", "--json", "--junit", "out.xml", code=1).json
    assert verdict["hostlist"] == "gpu03"
    assert "<skipped" not in Path("out.xml").read_text()
    call("report", "--html", "page.html")
