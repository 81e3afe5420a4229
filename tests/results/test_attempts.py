"""Failures are not lost to a retry, a requeue or a record that contradicts itself."""

from dataclasses import replace

import orjson
import pytest

from hpcbench.records import events
from hpcbench.results import netcdf
from hpcbench.results.from_records.gathering import gather
from tests.simulation import PER_GPU, Bench, Fault, Fleet

FLEET = Fleet(benches=PER_GPU[:1])
WRONG = "BenchmarkFailed: wrong answer: 3 of the product's entries."
FAILURE = events.encode(events.Failure(outcome="failed", message=WRONG, time=1), 2)
FAILED = events.encode(events.Exit(outcome="failed", message=WRONG, time=1), 2)


def stored(run):
    return netcdf.from_bytes(netcdf.to_bytes(gather(run)), "file", lambda group: True)


def edit(record, change):
    lines = change(list(events.read_lines(record)))
    record.write_bytes(b"".join(orjson.dumps(line) + b"\n" for line in lines))


@pytest.mark.parametrize(("attempt", "restart"), [(2, 0), (1, 1)])
def test_failures_before_a_retry_or_a_requeue_are_kept_apart(base, attempt, restart):
    faults = (
        Fault("gpu01", 3, outcome="failed", message=WRONG),
        Fault("gpu02", 1, outcome="failed", message="Xid"),
    )
    results = stored(FLEET.write_again(replace(FLEET, faults=faults).write(base), attempt, restart))
    assert (results.problems, results.rows[0].fail, results.rows[0].flags) == ([], 0, ("retried",))
    assert sorted(
        (it.host, it.devices, it.attempt, it.wrong_answer, it.stopped) for it in results.earlier
    ) == [
        ("gpu01", "3", 1, True, False),
        ("gpu02", "1", 1, False, False),
    ]


def test_a_wrong_answer_stands_though_its_supervisor_died(base):
    run = replace(FLEET, faults=(Fault("gpu01", outcome="running"),)).write(base)
    edit(run.record_file(0, 1, 0, "gpu01"), lambda lines: [*lines, FAILURE])
    earlier = stored(FLEET.write_again(run, 1, 1)).earlier
    assert [(it.devices, it.outcome, it.stopped, it.wrong_answer) for it in earlier] == [
        ("2", "failed", False, True),
        ("0,1,3", "node_failure", True, False),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [lines[0], FAILED, *lines[1:]],
        lambda lines: [*lines, FAILED],
        lambda lines: [lines[0], FAILURE, *lines[1:]],
        lambda lines: [*lines, FAILURE],
        lambda lines: [lines[0], FAILED, *lines],
    ],
    ids=["failed first", "failed last", "failure first", "failure last", "started twice"],
)
def test_a_record_that_says_both_failed_and_ok_does_not_pass(base, change):
    run = FLEET.write(base)
    edit(run.record_file(0, 1, 0, "gpu01"), change)
    results = gather(run)
    assert [(it.host, it.devices, it.wrong_answer) for it in results.problems] == [("gpu01", "2", True)]
    assert results.rows[0].outcomes == {"ok": 7, "failed": 1}


@pytest.mark.parametrize("line", [b"7", b"[]", b"{}", b'"slot"', b'{"slot": 9, "event": "exit"}', b"{", b""])
def test_a_stray_line_harms_no_process(base, line):
    run = FLEET.write(base)
    record = run.record_file(0, 1, 0, "gpu01")
    record.write_bytes(record.read_bytes().replace(b"\n", b"\n" + line + b"\n", 1))
    assert gather(run).rows[0].outcomes == {"ok": 8}


def test_a_gpu_that_fails_everything_keeps_its_number_and_uuid(base):
    faults = [Fault(slot=0, facts={"index": 4}), Fault(slot=1, outcome="failed", facts={"index": 6})]
    results = stored(Fleet(nodes=1, gpus=2, faults=faults).write(base))
    assert [problem.devices for problem in results.problems] == ["6", "6"]
    gpus = results.groups["devices"].to_xarray().sel(node="gpu01")
    assert gpus.uuid.sel(device=6).item() == "GPU-gpu01-1"
    assert gpus.fail.values.tolist() == [[0, 1], [0, 1]]


def test_a_process_that_died_at_once_has_the_gpu_that_its_job_had_before(base):
    faults = [Fault(slot=0, facts={"index": 1}), Fault(slot=1, facts={"index": 6})]
    run = Fleet(nodes=1, gpus=2, faults=faults).write(base)
    died = FAILED | {"slot": 1}
    edit(
        run.record_file(1, 1, 0, "gpu01"), lambda lines: [*(it for it in lines if it.get("slot") != 1), died]
    )
    results = gather(run)
    assert (results.problems[0].devices, results.labels("devices", "device")) == ("6", [1, 6])


def test_a_wrong_answer_speaks_for_its_job_whichever_rank_failed_first(base):
    faults = (
        Fault(slot=0, outcome="failed", message="timed out"),
        Fault(slot=2, outcome="failed", message=WRONG),
    )
    (problem,) = gather(
        Fleet(nodes=1, benches=(Bench("job", plan="per_node"),), faults=faults).write(base)
    ).problems
    assert (problem.wrong_answer, problem.first_device, problem.devices) == (True, 2, "")
