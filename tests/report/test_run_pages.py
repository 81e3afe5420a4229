"""What the pages of one run, and its report in one file, say."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.records.readings import Curve, Reading
from hpcbench.report.html.links import paged
from hpcbench.report.html.node_tables import Label, NodeTables
from hpcbench.report.html.one_file import run_report
from hpcbench.report.html.run_view import RunView
from hpcbench.report.words import change, share
from tests.analysis.fabric.network import Network, recorded_sweep, system_of
from tests.in_process import call
from tests.inventories import State, write_inventories
from tests.report.sites import exported, night, page, rendered, retest_of, words_of
from tests.simulation import PAIRS, PER_GPU, STORAGE, Bench, Fault, Fleet

MINUS = "\N{MINUS SIGN}"
SLOW = (Fault("gpu01", speed=0.7),)


def report(*words, code=0):
    call("report", *words, "--html", "report.html", code=code)
    return Path("report.html")


def overview(file):
    return words_of(file.read_text().partition('<section class="sheet"')[0])


def sheet(file, node):
    return words_of(re.search(rf'(?s)id="node-{node}">(.*?)</section>', file.read_text())[1])


def test_findings_lead_and_are_those_of_check_with_the_same_references(base):
    faults = (Fault("gpu02", 1, speed=0.8), Fault("gpu05", node_facts={"kernel": "6.1"}))
    Fleet(nodes=16, benches=(*PER_GPU[:2], Bench("wide", plan="multinode", nodes=2)), faults=faults).write(
        base
    )
    Path("contract.yaml").write_text("benchmarks: {fp32: {floor: 100}}")
    verdict = call("check", "--reference", "contract.yaml", "--json", code=1).json
    done = call("report", "--reference", "contract.yaml", "--json", "--html", "report.html", code=1)
    assert done.json["verdict"]["findings"] == verdict["findings"]
    top = overview(Path("report.html")).partition("Results Benchmark")[0]
    at = {
        level: [top.index(it["message"]) for it in verdict["findings"] if it["level"] == level]
        for level in ("fail", "watch", "note")
    }
    assert all(at.values()) and max(at["fail"]) < min(at["watch"]) and max(at["watch"]) < min(at["note"])
    assert "judged against contract.yaml" in top and "Not judged" in top


def test_a_healthy_node_is_read_against_its_peers(base):
    hot = Fault("gpu71", 1, speed=0.98, metrics={"temperature_c": 66.0}, facts={"power_limit_w": 399.5})
    Fleet(nodes=96, gpus=2, benches=(Bench("one"), PAIRS), faults=(hot,), noise=0, windows=3).write(base)
    call("collect")
    in_run, own = page("runs/*/*/nodes-3.html", base.site), page("nodes/*/gpu71.html", base.site)
    for text in (sheet(report(), "gpu71"), sheet(in_run, "gpu71")):
        assert f"one items/s per GPU 100.0 100.0 0.0% 98.0 {MINUS}2.0%" in text
        assert f"each rank 23.00 23.00 0.0% 22.54 {MINUS}2.0%" in text
        assert "66 °C" in text and "GPU-gpu71-1" in text and "AMD EPYC 7543" in text
    assert f'href="../../{in_run.relative_to(base.site)}#node-gpu71"' in own.read_text()


def test_a_nodes_inventory_is_set_against_its_peers(base):
    fleet = Fleet(nodes=5, gpus=2)
    odd = State("gpu02", 1, host={"bios": "<old>"}, gpus={"vbios": "1.0"}, adapters={"port_gbit_s": 100})
    write_inventories(fleet.write(base), fleet, odd)
    own = re.search(r'(?s)id="node-gpu02">(.*?)</section>', report().read_text())[1]
    assert re.findall(r'class="odd">([^<]*)', own) == ["1.0", "100 Gbit/s", "&lt;old&gt;"]
    assert "serial number S-gpu02-0 S-gpu02-1" in words_of(own)


def test_each_rail_is_set_against_its_peers(base):
    network = Network.healthy(4, 4, rails=2)
    network.slow(5, 1, 0.5)
    results = network.measure(recorded_sweep(base, system_of(4, 4, rails=2)), 0)
    Path("report.html").write_bytes(run_report(RunView(results)))
    slow, healthy = (
        sheet(Path("report.html"), it).partition("Rail 0 Rail 1")[2] for it in ("n0005", "n0004")
    )
    halved = rf"{MINUS}(4[5-9]|5[0-5])\.\d%"
    assert re.search(halved, slow) and "best partner" in healthy and not re.search(halved, healthy)
    assert 'id="fabric"' in Path("report.html").read_text()


def test_a_nodes_page_has_its_history_and_leads_to_the_latest_of_every_figure(base, monkeypatch):
    monkeypatch.setattr("hpcbench.report.website.node_pages.RECENT_RUNS", 2)
    two, same = (Bench("one"), Bench("two", 50)), {"nodes": 5, "noise": 0}
    nights = [night(number, benches=two, faults=SLOW * (number == 2), **same) for number in (1, 2, 3, 4)]
    rendered(base, *nights, night(5, benches=two[:1], speed=1.02, **same))
    lead, history = words_of(page("nodes/*/gpu01.html")).split(" History ")
    assert re.findall(r"simulated-(\d) 2026", history) == ["5", "4", "2"] and "in 5 runs" in lead
    assert f"failed on speed {MINUS}30.0%" in history and "+2.0%" in history
    assert re.findall(r"simulated-(\d)", lead) == ["5", "4"]


def test_the_csv_has_every_gpu(base):
    faults = (Fault("gpu01", 1, outcome="failed"), Fault("gpu02", 0, speed=0.5))
    Fleet(gpus=2, benches=(Bench('=a,"b"'), Bench("job", 7, plan="per_node")), faults=faults, noise=0).write(
        base
    )
    call("report", "--gpu-csv", "gpus.csv", code=1)
    call("collect", code=1)
    assert page("runs/*/*/gpus.csv", base.site).read_text() == Path("gpus.csv").read_text()
    columns = ("node", "device", """'=a,"b" (items/s per GPU)""", "job (items/s per node)")
    assert [
        [line[it] for it in columns] for line in csv.DictReader(Path("gpus.csv").read_text().splitlines())
    ] == [
        ["gpu01", "0", "100.0", "failed"],
        ["gpu01", "1", "failed", "failed"],
        ["gpu02", "0", "50.0", "3.5"],
        ["gpu02", "1", "100.0", "3.5"],
    ]


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "of the first release"])
def test_a_retest_is_judged_against_its_sweep(base, recorded):
    sweep = night(1, nodes=6, benches=(Bench("one"),), faults=SLOW).write(base)
    call("export", "--to", "site")
    manifest = retest_of(sweep) if recorded else {}
    rendered(base, night(2, nodes=1, benches=(Bench("one"),), faults=SLOW, manifest=manifest))
    for file in (page("runs/*/simulated-2*/index.html"), *[report()] * recorded):
        text = overview(file)
        assert "✕ Fail" in text and "judged against simulated-1" in text and "retest It covers only" in text
    assert re.search(rf"{MINUS}(29|30|31)\.\d%", sheet(page("runs/*/simulated-2*/nodes-1.html"), "gpu01"))


def test_a_retest_without_its_sweep_is_no_pass(base):
    (file,) = exported(
        base, night(2, nodes=1, benches=(Bench("one"),), faults=SLOW, manifest={"retests": "gone"})
    )
    call("site", "site")
    for text in map(overview, (page("runs/*/*/index.html"), page("index.html"), report(file))):
        assert "Unjudged" in text and "Pass" not in text


def test_every_failed_gpu_is_named(base):
    own = [
        Fault(f"gpu{1 + n // 4:02}", n % 4, "own", outcome="failed", message=f"error {n}.") for n in range(28)
    ]
    alike = [
        Fault(node, slot, "alike", outcome="failed", message="one error")
        for node, slot in (("gpu01", 3), ("gpu02", 0))
    ]
    Fleet(nodes=8, benches=(Bench("own"), Bench("alike")), faults=(*own, *alike)).write(base)
    table = call("collect", code=1).stdout
    assert (
        "gpu01 device 3; gpu02 device 0: one error" in table
        and "gpu[01-03] devices 1-3; gpu[04-07] devices 0-3" in table
    )
    assert 'href="errors-1.html">and 13 more errors' in page("runs/*/*/index.html", base.site).read_text()
    for text in (overview(report(code=1)), words_of(page("runs/*/*/errors-1.html", base.site))):
        assert [it for it in own if f"on {it.node} device {it.slot} {it.message}" not in text] == []
        assert "on gpu01 device 3; gpu02 device 0 one error" in text and "--json" not in text


def test_a_gpu_that_fails_everything_is_shown_as_failed(base):
    Fleet(faults=(Fault("gpu02", 3, outcome="failed", message="gone"),)).write(base)
    file = report(code=1)
    assert (
        "8 \N{MULTIPLICATION SIGN} NVIDIA" in overview(file) and 'title="device 3: fail"' in file.read_text()
    )
    assert sheet(file, "gpu02").count("% failed ") == 2


def test_a_node_under_a_floor_is_on_the_benchmarks_page(base):
    starved = Fault("gpu03", result={"metrics": STORAGE.metrics | {"au_pct": 71.0}})
    rendered(base, Fleet(nodes=4, benches=(STORAGE,), faults=(starved,)))
    text = words_of(page("runs/*/*/bench-*.html"))
    assert "Lowest accelerator utilisation 71% floor 90%" in text
    assert re.search(r"Under the floor for accelerator utilisation gpu03 71% (?!gpu)", text)


def test_a_shared_failure_says_that_its_reason_was_removed(base):
    rendered(base, Fleet(faults=(Fault("gpu01", 0, outcome="failed", message="private"),)))
    assert "were removed when the run was exported" in words_of(page("runs/*/*/index.html"))
    assert "were removed" not in words_of(report(code=1))


def test_one_tiny_row_is_marked_and_the_others_are_ranked(base):
    rendered(base, Fleet(benches=(Bench("small", row={"flags": ("tiny",)}), Bench("full"))))
    text = words_of(page("runs/*/*/index.html"))
    assert "small tiny" in text and "full tiny" not in text and "never ranked" not in text
    assert ["tiny" in words_of(page(f"runs/*/*/bench-{it}.html")) for it in ("small", "full")] == [
        True,
        False,
    ]
    cards = words_of(page("index.html")).partition("By benchmark")[2]
    assert "full" in cards and "small" not in cards


def test_a_workloads_own_readings_and_curves_are_shown_declared_or_not(base):
    latency = Reading("latency_ms", "latency", "ms", worse="higher")
    declared = {
        "readings": (latency,),
        "curves": (Curve("load", "by users", (Reading("users", "users"), latency)),),
    }
    curves = {
        "load": {"users": [1, 2, 4], "latency_ms": [5, 6, 9]},
        "loss": {"at": [1, 2], "value": [-2.0, -3.0]},
    }
    own = Bench("own", metrics={"latency_ms": 12.5, "hits": 3}, row=declared)
    Fleet(benches=(replace(own, result={"curves": curves}),), faults=(Fault(facts={"mode": "eager"}),)).write(
        base
    )
    file, row = report(), call("report", "--json").rows["own"]
    for text in (call("report").stdout, words_of(file)):
        assert [it for it in ("latency 12.5 ms", "hits 3", "mode eager", "loss") if it not in text] == []
    assert "Latency by users" in words_of(file) and "latency 12.5 ms 12.5 ms" in sheet(file, "gpu01")
    assert (row["units"]["latency_ms"], row["curves"]["load"]["latency_ms"]) == ("ms", [5, 6, 9])


def test_a_metric_named_like_a_column_does_not_replace_it(base):
    Fleet(benches=(Bench("one", metrics={"score": 7.0}),), noise=0).write(base)
    (line,) = csv.DictReader(call("report", "--csv").stdout.splitlines())
    assert [float(line[name]) for name in ("score", "metric_score")] == pytest.approx([400, 7])


def test_a_profile_is_shown(base):
    shares = {
        "step_compute_pct": 70.0,
        "step_communication_pct": 0.0,
        "step_data_pct": 5.0,
        "step_host_pct": 25.0,
    }
    operations = Fault(facts={"costliest_operations": "41.2% 96x aten::mm\n3.0% 2x <copy>"})
    Fleet(benches=(Bench("one", metrics=shares),), faults=(operations,)).write(base)
    for text in (call("report").stdout, words_of(report())):
        assert [
            it for it in ("compute 70.0%", "host 25.0%", "41.2%", "<copy>", "artifacts/") if it not in text
        ] == []


def test_small_shares_are_not_zero():
    assert [share(1, 22_400), share(0, 22_400), share(1, 8)] == ["<0.01%", "0.00%", "12.50%"]
    assert change(0.9999) == "0.0%"


@given(st.lists(st.floats(0.01, 100) | st.just(np.nan), min_size=2, max_size=40), st.floats(1e-3, 1e7))
def test_each_cell_shows_its_own_figure_though_like_ones_are_formatted_once(shares, median):
    values = median * np.array(shares)[:, None]
    tables = NodeTables("", "", ["one"], np.zeros(len(values), int))
    tables.rates(Label("rate"), values, median, np.zeros(values.shape, int))
    for value, lines in zip(values[:, 0].tolist(), tables.lines, strict=True):
        if np.isnan(value):
            assert lines == []
            continue
        ((_, _, [(figure, _, gap)]),) = lines
        assert float(figure.replace(",", "")) == pytest.approx(value, abs=5.1e-4 * median)
        assert float(gap[:-1].replace(MINUS, "-")) == pytest.approx(100 * (value / median - 1), abs=0.051)


@given(st.lists(st.text(min_size=1, max_size=8)))
def test_paging_loses_nothing_and_keeps_to_its_size(pieces):
    pages = paged(pieces, 40)
    assert [piece for own in pages for piece in own] == pieces
    assert all(0 < len("".join(own).encode()) <= 40 for own in pages)
