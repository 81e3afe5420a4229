"""A workload's own metrics, texts and curves are kept, whatever they are called."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.records.readings import Curve, Reading
from hpcbench.results import format_1, netcdf
from hpcbench.results.from_records.gathering import gather
from hpcbench.results.naming import free_name
from tests.in_process import call
from tests.simulation import Bench, Fault, Fleet

LATENCY = Reading("latency", "time to answer", "ms", worse="higher")


def own(name="own", row=None, **result):
    return Bench(name, workload="mine:definition", row=row or {}, result=result)


def stored(base, *benches, **fleet):
    """As read back from results.nc, which plain xarray must open too."""
    run = Fleet(benches=benches, **fleet).write(base)
    run.results_file.write_bytes(netcdf.to_bytes(gather(run)))
    xr.open_datatree(run.results_file).close()
    return netcdf.read(run.results_file, lambda group: True)


def test_declared_and_undeclared_readings_reach_the_table_and_each_gpu(base):
    result = {
        "metrics": {"latency": 2.5, "hits": 7},
        "facts": {"solver": "cg", "shape": [2, 3], "warm": True},
    }
    faults = (Fault("gpu02", 1, result={"metrics": {"latency": 10.5}, "facts": {"solver": "lu"}}),)
    results = stored(base, own(row={"readings": (LATENCY,)}, **result), faults=faults)
    (row,) = results.rows
    assert [row.metrics[name] for name in ("latency", "hits", "warm")] == [3.5, 7, 1]
    assert (row.texts, row.notes) == ({"shape": "[2, 3]", "solver": "cg, lu"}, "")
    gpu = results.groups["devices"].to_xarray().sel(benchmark="own", node="gpu02", device=1)
    assert (gpu.latency.item(), gpu.solver.item(), np.isnan(gpu.hits.item())) == (10.5, "lu", True)
    assert results.reading("latency") == LATENCY
    assert results.reading("hits") == Reading("hits", "hits", shared=False)
    with xr.open_datatree(base.find_run(None).results_file) as tree:
        assert tree.latency.units == tree["devices"].latency.units == "ms"
        assert "units" not in tree.hits.attrs


ODD = [
    "p99 (ms)",
    "p99_ms",
    "p99/ms",
    "2nd",
    "",
    "\u901f\u5ea6",
    "x" * 300,
    "perf",
    "step",
    "steps",
    "node",
    "fail",
]
ODD += [
    "score",
    "metric_score",
    "load",
    "hosts",
    "unit",
    "string12",
    "kernel",
    "index",
    "power_w",
    "own_perf",
]


def test_no_name_is_lost_or_overwrites_another(base):
    metrics = {name: 1000.0 + at for at, name in enumerate(ODD)}
    results = stored(base, own(metrics=metrics), noise=0)
    (row,) = results.rows
    assert sorted(value for value in row.metrics.values() if 1000 <= value < 1100) == list(metrics.values())
    by_label = {reading.label: reading.name for reading in results.declared["own"].readings}
    for name in filter(None, ODD):
        assert (results.groups["devices"][by_label[name]].values == metrics[name]).all()
    assert (row.perf, row.fail, row.load) == (pytest.approx(100), 0, 1)
    assert row.metrics["power_w"] == pytest.approx(371, abs=20)
    assert [row.metrics[name] for name in ("p99_ms", "score")] == [metrics["p99_ms"], metrics["score"]]
    assert row.metrics[results.reading("p99 (ms)").name] == metrics["p99 (ms)"]
    assert results.reading("perf").label == "rate"
    assert '"power_w" is stored as own_power_w.' in row.notes


@given(st.lists(st.text(max_size=70) | st.sampled_from(ODD), unique=True, max_size=12))
def test_stored_names_are_safe_and_distinct(reported):
    taken = set()
    for name in reported:
        free = free_name(name, taken.__contains__)
        assert re.fullmatch(r"[A-Za-z]\w{0,63}", free, re.ASCII)
        assert free not in taken
        taken.add(free)


def test_two_workloads_may_mean_different_things_by_one_name(base):
    in_seconds = Reading("latency", "latency", "s")
    results = stored(
        base,
        own("a", {"readings": (LATENCY,)}, metrics={"latency": 2.0}, curves={"c": {"x": [1], "y": [2]}}),
        own("b", {"readings": (in_seconds,)}, metrics={"latency": 3.0}, curves={"c": {"z": [3], "y": [4]}}),
        own(
            "c",
            {"readings": (Reading("tflops", unit="PFLOP/s"),)},
            metrics={"tflops": 1},
            facts={"latency": "low"},
        ),
    )
    assert [results.reading("latency", row).unit for row in "ab"] == ["ms", "s"]
    assert results.rows[2].texts == {results.reading("latency", "c").name: "low"}
    assert "tflops" not in results.rows[2].metrics
    assert results.reading("own_tflops").unit == "PFLOP/s"
    assert [results.curves_of(at) for at in (0, 1)] == [
        {"c": {"x": [1], "y": [2]}},
        {"own_c": {"z": [3], "y": [4]}},
    ]


def test_what_cannot_be_kept_is_said(base):
    metrics = {f"m{number:02}": 1.0 for number in range(70)} | {
        "zz": 5.0,
        "a_nan": float("nan"),
        "a_huge": 1e200,
    }
    curves = {f"c{number}": {"x": [1], "y": [1]} for number in range(17)}
    row = {"readings": (Reading("zz"), Reading("log", type="text"))}
    (row,) = stored(base, own(row=row, metrics=metrics, facts={"log": "x" * 5000}, curves=curves)).rows
    assert (row.metrics["zz"], len(row.texts["log"])) == (5, 2000)
    for words in (
        '"m62", "m63"',
        '"a_nan" was reported',
        '"a_huge": values over',
        '"log" is cut',
        '"c16": past',
    ):
        assert words in row.notes


def test_curves_are_kept_in_any_shape(base):
    declared = Curve("load", "by load", (Reading("users", "users"), LATENCY))
    curves = {
        "load": {"latency": [0.1, 0.2, 0.4], "users": [1, 2, 4], "errors": [0, None]},
        "rate": {"run": [1, 2], "p/99": [5, 6], "note": ["a", "b"]},
        "loss": [3, 2],
        "long": {"t": list(range(3000)), "y": list(range(3000))},
    }
    faults = (Fault("gpu01", 0, result={"curves": {"load": {"users": [1, 8], "latency": [9.0, 0.8]}}}),)
    results = stored(base, own(row={"curves": (declared,)}, curves=curves), faults=faults)
    kept = results.curves_of(0)
    np.testing.assert_equal(
        kept["load"], {"users": [1, 2, 4, 8], "latency": [0.1, 0.2, 0.4, 0.8], "errors": [0, *[np.nan] * 3]}
    )
    assert results.curve("load").columns[:2] == declared.columns
    assert kept["own_rate"] == {"own_run": [1, 2], "p_99": [5, 6]}
    assert kept["loss"] == {"point": [1, 2], "loss": [3, 2]}
    assert kept["long"]["t"] == kept["long"]["y"] == list(range(1, 3000, 3))
    assert "fastest" in results.groups["curves/rate"]
    assert "3,000 points" in results.rows[0].notes and '"note"' in results.rows[0].notes


def test_a_stored_curve_has_the_median_of_the_processes_that_reached_each_point(base):
    by_gpu = (
        {"x": [1, 2, 3, 4], "y": [40, 7, None, None]},
        {"x": [1, 2, 3, 5], "y": [10, 90, 6, -2]},
        {"x": [2, 1], "y": [5, 1000]},
        {"x": [1, 2], "y": [20, None]},
    )
    faults = tuple(Fault(slot=slot, result={"curves": {"c": it}}) for slot, it in enumerate(by_gpu))
    results = stored(base, own(), nodes=1, faults=faults)
    np.testing.assert_array_equal(results.groups["curves/c"]["y"].values, [[30, 7, 6, np.nan, -2]])


def test_a_repeat_does_not_hide_what_another_saw(base):
    run = Fleet(benches=(own(facts={"hash": "aa"}),), repeats=2).write(base)
    first = run.record_file(0, 1, 0, "gpu01")
    text = first.read_text().replace('"aa"', '"bb"', 1)
    first.write_text(text.replace('"throttle_reasons":""', '"throttle_reasons":"hw_thermal"', 1))
    node = gather(run).groups["devices"].to_xarray().sel(benchmark="own", node="gpu01")
    assert node.hash.values.tolist() == ["aa,bb", "aa", "aa", "aa"]
    assert node.throttle_reasons.values.tolist() == ["hw_thermal", "none", "none", "none"]


@pytest.mark.parametrize("outcome", ["ok", "failed"])
def test_a_row_without_a_rate_passes_by_ending_well(base, outcome):
    bench = own(row={"rated": False}, perf=0.0, metrics={"errors": 0})
    Fleet(benches=(bench,), faults=(Fault("gpu02", 0, outcome=outcome),)).write(base)
    done = call("collect", "--json", code=int(outcome != "ok"))
    row = done.rows["own"]
    assert (row["perf"], row["n"], row["fail"], row["metrics"]["errors"]) == (None, 8, outcome != "ok", 0)
    assert done.json["score"] is None


def test_a_metric_of_format_1_is_not_taken_for_a_later_field(base):
    Fleet().write(base)
    call("collect")
    table = xr.load_dataset(base.find_run(None).results_file).drop_vars(
        format_1.LATER_FIELDS, errors="ignore"
    )
    table["load"], table["idle"] = table.perf * 0 + 0.5, table.perf * 0 + 2
    table.assign_attrs(hpcbench_format=1).to_netcdf("old.nc")
    results = netcdf.read(Path("old.nc"))
    assert [results.rows[0].metrics[name] for name in ("load", "idle")] == [0.5, 2]
    assert (results.rows[0].load, results.info.idle) == (1, False)
