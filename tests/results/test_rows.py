import json
import math
from pathlib import Path

import pytest

from hpcbench.measure.summary import summarize
from hpcbench.results import format_1
from hpcbench.results.from_records.gathering import gather
from hpcbench.results.model import RowResult
from hpcbench.storage.spec.job import Job
from hpcbench.storage.spec.options import StorageOptions
from hpcbench.workloads.builtin import storage
from hpcbench.workloads.definition import Place
from tests.in_process import call
from tests.simulation import A100, H100, SCALING, Bench, Fault, Fleet

ONE = (Bench("one", weight=2.0),)


def report(base, code, *faults, benches=ONE, **fleet):
    Fleet(benches=benches, faults=faults, noise=0, **fleet).write(base)
    return call("report", "--json", code=code)


def test_perf_is_for_one_gpu_and_score_for_one_node(base):
    done = report(base, 0, repeats=2)
    row = done.rows["one"]
    assert (row["n"], row["fail"], row["outcomes"], row["nodes"]) == (16, 0, {"ok": 16}, ["gpu01", "gpu02"])
    assert (row["perf"], row["score"], done.json["score"]) == pytest.approx((100, 400, 400))
    assert done.json["complete"] is True


def test_a_failed_process_lowers_the_score_and_leaves_perf_alone(base):
    done = report(base, 1, Fault("gpu02", 1, speed=0.1, outcome="out_of_memory", message="no room"))
    row = done.rows["one"]
    assert (row["n"], row["fail"], row["error"]) == (8, 1, "no room")
    assert (row["perf"], row["score"]) == pytest.approx((100, (400 + 300) / 2 * 7 / 8))
    assert (done.json["complete"], done.json["failure_rate"]) == (False, 1 / 8)
    text = call("report", code=1).stdout
    assert "one: out of memory on gpu02 device 1: no room" in text
    assert "hpcbench logs run" in text


def test_a_job_counts_once_and_fails_with_any_rank(base):
    job = Bench("job", plan="multinode", nodes=2)
    row = report(base, 1, Fault("gpu02", 3, outcome="failed"), benches=(job,)).rows["job"]
    assert (row["n"], row["fail"], row["perf"], row["score"]) == (1, 1, None, None)


def test_skipped_processes_and_rows_are_out_of_n(base):
    benches = (*ONE, Bench("fp8"), Bench("wide", plan="multinode", nodes=9))
    faults = (
        Fault("gpu01", bench="one", outcome="skipped"),
        Fault(bench="fp8", outcome="skipped", message="no fp8"),
    )
    done = report(base, 0, *faults, benches=benches)
    assert [(row["n"], row["skipped"]) for row in done.rows.values()] == [
        (4, None),
        (0, "no fp8"),
        (0, "needs 9 nodes"),
    ]
    assert done.json["score"] == pytest.approx(400)


def test_a_run_that_measured_nothing_is_not_complete(base):
    assert report(base, 1, Fault(outcome="skipped")).json["complete"] is False
    assert "nothing was measured" in call("check", "--json", code=1).json["findings"][0]["message"]


def test_unlike_gpus_are_never_pooled(base):
    faults = (
        Fault("gpu03", 0, outcome="failed", facts={"device": H100}),
        Fault("gpu03", speed=3, facts={"device": H100}),
    )
    rows = list(report(base, 1, *faults, nodes=3).rows.values())
    assert [(row["model"], row["n"], row["fail"], row["flags"]) for row in rows] == [
        (A100, 8, 0, ["split"]),
        (H100, 4, 1, ["split"]),
    ]
    assert [row["perf"] for row in rows] == pytest.approx([100, 300])
    assert sum(row["weight"] for row in rows) == pytest.approx(2)


def test_a_resized_batch_changes_the_fingerprint_and_is_no_peer(base):
    rows = report(base, 0, Fault("gpu01", 2, speed=0.5, resized={"batch_size": 8})).rows
    assert [(name, row["n"]) for name, row in rows.items()] == [("one", 7), ("one@batch_size=8", 1)]
    assert len({row["fingerprint"] for row in rows.values()}) == 2
    assert "resized" in rows["one@batch_size=8"]["flags"]
    assert call("check", "--json").json["watchlist"] == ""


def test_a_batch_resized_to_what_it_was_does_not_split_the_row(base):
    bench = Bench("one", row={"options": {"batch_size": 8}})
    assert list(report(base, 0, Fault("gpu01", resized={"batch_size": 8}), benches=(bench,)).rows) == ["one"]


def test_scaling_has_an_efficiency_and_a_flag(base):
    benches = (Bench("opt", 58, "sequences/s", plan="per_node"), *SCALING)
    rows = report(base, 0, Fault(bench="opt-multinode-4n", speed=0.5), benches=benches, nodes=4).rows
    curve = [rows[bench.name] for bench in SCALING]
    assert [row["efficiency"] for row in curve] == pytest.approx([1, 108 / 116, 98.5 / 232])
    assert [row["flags"] for row in curve] == [[], [], ["poor_scaling"]]
    assert "42% of what opt predicts, over IB on mlx5_0" in call("report").stdout


def test_bus_bandwidth_is_expected_to_stay_level(base):
    shared = {"plan": "multinode", "metrics": {"busbw_gb_s": 100}, "row": {"benchmark": "all-reduce"}}
    rows = report(base, 0, benches=[Bench(f"{n}n", nodes=n, **shared) for n in (2, 4)], nodes=4).rows
    assert rows["4n"]["efficiency"] == pytest.approx(1)


@pytest.mark.parametrize(("indexes", "devices"), [((6, 7), [6, 7]), ((3, 3), [0, 1]), ((None, None), [0, 1])])
def test_a_device_is_its_index_where_that_tells_it_apart(base, indexes, devices):
    faults = [Fault(slot=slot, facts={"index": index}) for slot, index in enumerate(indexes)]
    assert gather(Fleet(gpus=2, faults=faults).write(base)).labels("devices", "device") == devices


@pytest.mark.parametrize("damage", [b'"perf":null,"was":', b'"perf":"fast","was":', b'"perf":-1,"was":'])
def test_a_result_without_a_rate_is_lost(base, damage):
    record = Fleet(benches=ONE).write(base).record_file(0, 1, 0, "gpu01")
    record.write_bytes(record.read_bytes().replace(b'"perf":', damage, 1))
    assert call("collect", "--json", code=1).rows["one"]["outcomes"] == {"lost": 1, "ok": 7}


def test_a_record_cut_anywhere_gives_a_result_or_a_loss(base):
    run = Fleet(nodes=1, gpus=2, benches=ONE, noise=0).write(base)
    record = run.record_file(0, 1, 0, "gpu01")
    whole = record.read_bytes()
    for length in range(0, len(whole), 97):
        record.write_bytes(whole[:length])
        (row,) = gather(run).rows
        ended = sum(b'"exit"' in line and line.endswith(b"}") for line in whole[:length].splitlines())
        assert (row.n, row.fail, row.measured) == (2, 2 - ended, ended > 0)


@pytest.mark.parametrize(("batches", "student"), [(2, 12.706), (3, 4.303), (None, 2.776)])
def test_the_interval_goes_by_the_means_behind_the_error(base, batches, student):
    bench = Bench("io", plan="per_node", result={"batches": batches})
    (row,) = gather(Fleet(nodes=1, benches=(bench,)).write(base)).rows
    assert row.interval_pct == pytest.approx(student * row.sem_pct)


@pytest.mark.parametrize("windows", [1, 2, 3, 4])
def test_under_five_windows_give_no_interval(base, windows):
    result = summarize([1.0] * (windows + 3), [1 + at / 100 for at in range(windows + 3)], warmup=3)
    run = Fleet(nodes=1, gpus=1, benches=ONE).write(base)
    (file,) = run.records.glob("*.jsonl")
    events = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text(
        "".join(json.dumps(e | vars(result) if e["event"] == "result" else e) + "\n" for e in events)
    )
    (row,) = gather(run).rows
    assert row.perf == result.perf and math.isnan(row.interval_pct)


@pytest.mark.parametrize(("options", "efficiency"), [({"ranks": None}, 1), ({"ranks": 8}, 2)])
def test_storage_scales_with_the_ranks_that_it_emulates(base, options, efficiency):
    row = {"benchmark": "io", "options": options}
    benches = [
        Bench(f"io-{n}n", 100 * n, plan="multinode", nodes=n, workload="storage", row=row) for n in (1, 2)
    ]
    assert report(base, 0, benches=benches).rows["io-2n"]["efficiency"] == pytest.approx(efficiency)


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize("mode", ["default", "subset"])
@pytest.mark.parametrize("parallelism", [{}, {"tensor": 2, "pipeline": 2}, {"tensor": 2, "data": 3}])
def test_emulated_ranks_are_counted_as_the_storage_job_counts_them(nodes, mode, parallelism):
    options = StorageOptions(model={"parallelism": parallelism}, checkpoint={"mode": mode})
    row = RowResult(name="io", workload="storage", node_count=nodes, options=options.model_dump_json())
    format_1.infer(row)
    assert row.load == Job(options, Path("data"), Path("checkpoints"), nodes).ranks
    stated = storage.definition.scaling(options, Place("io", Path("data"), Path(), nodes))
    assert (stated.law, stated.load) == (row.scaling, row.load)
