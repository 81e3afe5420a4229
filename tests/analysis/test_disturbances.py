"""A disturbed measurement accuses no part and clears none. h100/ holds what commit 8c866ac recorded on real cards."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.records.ledger import ExitCode, JobState, failed_job, note_state
from hpcbench.records.outcomes import Outcome
from hpcbench.records.readings.reading import Reading, UnlikePeers
from hpcbench.results.from_records.gathering import gather
from tests.in_process import call
from tests.report.sites import night
from tests.simulation import PER_GPU, Bench, Fault, Fleet

TENANT = {"foreign_gpu_processes": 1}
ONE = PER_GPU[:1]
JOB = (Bench("job", plan="multinode", nodes=2),)
HUNG = "it hung. 7 of 8 ranks waited in all_reduce; rank 4 on gpu02 never arrived"
FULL = "OSError: [Errno 28] No space left on device: '/scratch/x'"


def named(run, *flags):
    findings = call("check", getattr(run, "name", run), "--json", *flags, code=(0, 1)).json["findings"]
    return [(it["kind"], it["part"], it["nodes"], it["device"]) for it in findings if it["level"] != "note"]


def untested(*nodes):
    return [("interrupted", "fleet", list(nodes), None)]


def amend_exits(run, node, slots=range(4), **fields):
    for record in run.records.glob(f"[0-9]*.{node}.jsonl"):
        lines = map(json.loads, record.read_text().splitlines())
        amended = (it | fields if it["event"] == "exit" and it["slot"] in slots else it for it in lines)
        record.write_text("".join(json.dumps(it) + "\n" for it in amended))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("tenant", untested("vm")), ("hang", [("crash", "node", ["gpu02"], None)]), ("two", [])],
)
def test_real_cards_are_judged_alike_from_records_results_and_an_export(base, name, expected):
    shutil.copytree(Path(__file__).with_name("h100") / name, run := Path("hpcbench-data/runs", name))
    assert named(name) == expected
    call("collect", name, code=(0, 1))
    export = call("export", name, "--to", "site").stdout.strip()
    assert named(str(run / "results.nc")) == named(export) == expected
    if name == "tenant":
        assert all(
            "another process used the GPU" in call("check", it, code=1).stdout for it in (name, export)
        )


@pytest.mark.parametrize("speed", [0.5, 1])
def test_a_tenant_voids_only_its_own_gpus_rate(base, speed):
    faults = Fault("gpu02", 1, speed=speed, metrics=TENANT), Fault("gpu02", 2, speed=0.5)
    run = Fleet(nodes=6, benches=ONE, faults=faults).write(base)
    assert sorted(named(run)) == [*untested("gpu02"), ("slow", "gpu", ["gpu02"], 2)]
    results = gather(run)
    assert results.rows[0].outcomes == {"ok": 23, "shared_gpu": 1}
    for name in ("perf", "tflops", "sm_clock_mhz"):
        assert np.argwhere(np.isnan(results.array("devices", name))).tolist() == [[0, 1, 1]]


def test_a_contract_does_not_accuse_a_disturbed_gpu(base):
    rules = [{"metric": it, "floor": 15} for it in ("perf", "tflops", "utilization_pct")]
    Path("contract.yaml").write_text(json.dumps({"benchmarks": {"fp32": rules}}))
    faults = (Fault("gpu02", 1, speed=0.5, metrics=TENANT | {"utilization_pct": 5}),)
    found = named(Fleet(nodes=4, benches=ONE, faults=faults).write(base), "--reference", "contract.yaml")
    assert {part for _, part, _, _ in found} == {"fleet"}


def test_a_tenant_on_one_rank_voids_the_job_and_is_placed(base):
    run = Fleet(benches=JOB, faults=(Fault("gpu02", 3, speed=0.5, metrics=TENANT),)).write(base)
    (finding,) = diagnose(results := gather(run)).at("fail")
    assert sorted(finding.nodes) == ["gpu01", "gpu02"] and "used the GPU on gpu02" in finding.message
    assert not results.rows[0].measured


@pytest.mark.parametrize("repeats", [1, 3])
def test_heat_and_a_wrong_hash_stand_beside_a_tenant_and_after_a_retry(base, repeats):
    reading = Reading("step_hash", "hash", type="text", rules=(UnlikePeers(action="Replace it."),))
    hashed = Bench("hashed", row={"readings": (reading,)}, result={"facts": {"step_hash": "aa"}})
    faults = (
        Fault("gpu01", 0, metrics=TENANT, facts={"throttle_reasons": "hw_thermal"}),
        Fault("gpu02", 3, metrics=TENANT, facts={"step_hash": "bb"}),
    )
    run = Fleet(benches=(hashed,), faults=faults, repeats=repeats).write(base)
    expected = [
        ("hot", "gpu", ["gpu01"], 0),
        *untested("gpu01", "gpu02"),
        ("wrong_answer", "gpu", ["gpu02"], 3),
    ]
    assert sorted(named(run)) == expected
    assert sorted(named(call("export", run.name, "--to", "site").stdout.strip())) == expected

    Fleet(benches=(hashed,), repeats=repeats).write_again(run)
    assert sorted(named(run)) == [expected[0], expected[2]]
    Fleet(benches=(hashed,), repeats=repeats, driver="570").write_again(run, attempt=3)
    assert named(run) == expected[:1]


@pytest.mark.parametrize(
    ("cause", "outcome", "message", "kind"),
    [
        ("tenant", "timeout", "still running after its max_duration", "interrupted"),
        ("tenant", "out_of_memory", "A batch of 8 does not fit. (CUDA out of memory)", "interrupted"),
        ("tenant", "out_of_memory", "killed by the kernel at the job's memory limit", "crash"),
        ("tenant", "failed", "CUDA error: the launch timed out", "crash"),
        ("tenant", "failed", "wrong answer: 3 entries", "wrong_answer"),
        ("pause", "ok", "", "interrupted"),
        ("pause", "timeout", "still running after its max_duration", "interrupted"),
        ("pause", "failed", "Watchdog caught collective operation timeout", "interrupted"),
        ("pause", "failed", "uncorrectable ECC error", "crash"),
        ("pause", "failed", "wrong answer: a timeout's worth of entries", "wrong_answer"),
        ("", "failed", FULL, "interrupted"),
        ("", "failed", f"wrong answer: 3 entries, and {FULL}", "wrong_answer"),
    ],
)
def test_a_disturbance_voids_only_what_it_can_explain(base, cause, outcome, message, kind):
    fault = Fault("gpu02", 1, outcome=outcome, message=message, metrics=TENANT if cause == "tenant" else {})
    run = Fleet(benches=ONE, faults=(fault,)).write(base)
    amend_exits(run, "gpu02", [1], suspended=cause == "pause")
    assert [it[0] for it in named(run)] == [kind]


@pytest.mark.parametrize(("lines_after", "kind"), [(1, "interrupted"), (20, "crash")])
def test_a_full_folder_explains_a_failure_only_as_its_last_words(base, lines_after, kind):
    fault = Fault("gpu02", 1, outcome="failed", message="exit code 1", log=FULL + "\nmore" * lines_after)
    assert [it[0] for it in named(Fleet(benches=ONE, faults=(fault,)).write(base))] == [kind]


@pytest.mark.parametrize(
    ("tenant", "expected"),
    [(("gpu01", 0), [("crash", "node", ["gpu02"], None)]), (("gpu02", 0), untested("gpu02", "gpu01"))],
)
def test_only_its_own_tenant_excuses_a_rank_that_never_arrived(base, tenant, expected):
    hung = {"outcome": "timeout", "message": HUNG}
    run = Fleet(benches=JOB, faults=(Fault(*tenant, metrics=TENANT, **hung), Fault(**hung))).write(base)
    amend_exits(run, "gpu01", stopped=True)
    amend_exits(run, "gpu02", [1, 2, 3], stopped=True)
    assert named(run) == expected


@pytest.mark.parametrize(
    ("state", "ending", "outcome"),
    [
        (JobState(Outcome.TIMEOUT), "stopped", "out_of_time"),
        # The node hung, and took its supervisor along.
        (JobState(Outcome.TIMEOUT), "silent", "timeout"),
        (failed_job(ExitCode.UNRECORDED, "", ()), "silent", "out_of_space"),
        (failed_job(ExitCode.FAILED, "", ()), "cut", "out_of_space"),
        (failed_job(ExitCode.FAILED, "", ()), "silent", "failed"),
        (failed_job(ExitCode.FAILED_UNRECORDED, "", ()), "cut", "failed"),
    ],
)
def test_the_end_of_a_job_is_its_nodes_fault_only_where_nothing_else_explains_it(
    base, state, ending, outcome
):
    fault = Fault(outcome="cancelled" if ending == "stopped" else "running")
    run = Fleet(nodes=1, benches=ONE, faults=(fault,)).write(base)
    amend_exits(run, "gpu01", stopped=True)
    with next(run.records.iterdir()).open("a") as record:
        record.write('{"event": "wind' * (ending == "cut"))
    note_state(run, "1000", state)
    assert gather(run).rows[0].outcomes == {outcome: 4}
    assert [it[0] for it in named(run)] == ["interrupted" if Outcome(outcome).disturbed else "crash"]


@pytest.mark.parametrize(
    ("accounts", "ending", "found"),
    [
        ((Outcome.NODE_FAILURE,), "cancelled", True),
        ((Outcome.PREEMPTED,), "running", False),
        ((), "running", True),
        ((), "cancelled", False),
    ],
)
def test_a_requeue_does_not_hide_a_nodes_death(base, accounts, ending, found):
    run = Fleet(nodes=1, benches=ONE, faults=(Fault(outcome=ending),)).write(base)
    amend_exits(run, "gpu01", stopped=True)
    Fleet(nodes=1, benches=ONE).write_again(run, attempt=1, restart=1)
    note_state(run, "1", JobState(Outcome.LOST, ended_well=True, ends_of_runs=accounts))
    assert named(run) == [("crash", "node", ["gpu01"], None)] * found


def test_printed_rates_count_alike_however_long_their_programs_ran(base):
    printed = Bench("x", plan="per_node", row={"external": True, "options": {"rate_pattern": "(.*)"}})
    faults = (Fault("gpu01", result={"perf": 100, "seconds": 5}), Fault(result={"perf": 50, "seconds": 0.01}))
    assert gather(Fleet(nodes=4, benches=(printed,), faults=faults).write(base)).rows[0].perf == 62.5


@pytest.mark.parametrize(("metrics", "hostlist"), [(TENANT, "gpu02"), ({}, "")])
@pytest.mark.parametrize("fault", [{"speed": 0.5}, {"outcome": "failed"}])
def test_disturbed_runs_clear_no_finding(base, fault, metrics, hostlist):
    for number, what in enumerate([fault, *[{"metrics": metrics}] * 3]):
        night(number, nodes=4, benches=ONE, faults=(Fault("gpu02", 1, **what),)).write(base)
    assert call("nodes", "--json", code=(0, 1)).json["hostlist"] == hostlist
