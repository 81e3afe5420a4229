"""Crashes, wrong answers, the vote, and what is no node's fault."""

from dataclasses import replace

import pytest

from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.records.readings.reading import Reading, UnlikePeers
from hpcbench.results.from_records.gathering import gather
from tests.in_process import call
from tests.simulation import PAIRS, Bench, Fault, Fleet

HASH = Reading("step_hash", "hash", type="text", rules=(UnlikePeers(action="Replace it."),))
HASHED = Bench("hashed", row={"readings": (HASH,)}, result={"facts": {"step_hash": "aa"}})


def results(base, *faults, **fleet):
    return gather(Fleet(faults=faults, **fleet).write(base))


def named(verdict):
    return [
        (it.level, it.kind, it.part, it.nodes, it.device) for it in verdict.findings if it.level != "note"
    ]


def hashes(text, node=None, slot=None, **more):
    return Fault(node, slot, result={"facts": {"step_hash": text}}, **more)


def test_every_failed_gpu_is_named_and_its_node_listed(base):
    places = [(f"gpu{node:02}", node % 4) for node in range(1, 51)]
    Fleet(nodes=52, faults=[Fault(*place, outcome="failed", message="Xid 79") for place in places]).write(
        base
    )
    assert call("check", "--json", code=1).json["hostlist"] == "gpu[01-50]"
    text = call("check", code=1).stdout
    assert all(f"{node} device {slot}:" in text for node, slot in places)


def test_nodes_that_fail_alike_are_one_finding(base):
    verdict = diagnose(results(base, Fault("gpu04"), Fault(outcome="failed", message="no driver"), nodes=4))
    assert named(verdict) == [("fail", "crash", "node", ("gpu01", "gpu02", "gpu03"), None)]


@pytest.mark.parametrize(
    ("outcome", "kind"),
    [("cancelled", "interrupted"), ("preempted", "interrupted"), ("pending", "unfinished")],
)
def test_what_befalls_a_job_is_not_laid_on_its_node(base, outcome, kind):
    verdict = diagnose(results(base, Fault("gpu02", outcome=outcome)))
    assert named(verdict) == [("fail", kind, "fleet", ("gpu02",), None)]
    assert (verdict.hostlist, list(verdict.untested), verdict.findings[0].nature) == (
        "",
        ["gpu02"],
        "circumstance",
    )


def test_a_job_across_nodes_leaves_all_of_them_untested(base):
    verdict = diagnose(results(base, Fault("gpu03", outcome="preempted"), benches=(PAIRS,), nodes=6))
    assert sorted(verdict.untested) == ["gpu02", "gpu03", "gpu04"]


def test_a_job_that_never_began_did_not_crash(base):
    found = results(base, Fault("gpu02", outcome="node_failure"))
    assert diagnose(found).hostlist == "gpu02"
    found.problems = [replace(problem, began=False) for problem in found.problems]
    assert named(diagnose(found)) == [("fail", "interrupted", "fleet", ("gpu02",), None)]


def test_a_run_on_idle_nodes_does_not_fail_the_others(base):
    manifest = {"idle": True, "left_out": {"gpu09": "busy (ALLOCATED)"}}
    found = results(base, Fault("gpu02", outcome="skipped", message="withdrawn"), manifest=manifest)
    found.problems = [replace(problem, began=False) for problem in found.problems]
    verdict = diagnose(found, strict=True)
    assert (verdict.passed, sorted(verdict.untested)) == (True, ["gpu02", "gpu09"])


@pytest.mark.parametrize(
    ("message", "outcome", "found"),
    [
        ("wrong answer: 3 entries.", "failed", [("fail", "wrong_answer", "gpu", ("gpu02",), 1)]),
        ("launch failure", "failed", [("fail", "crash", "gpu", ("gpu02",), 1)]),
        ("", "preempted", []),
    ],
)
def test_a_retry_does_not_undo_a_failure(base, message, outcome, found):
    run = Fleet(faults=(Fault("gpu02", 1, outcome=outcome, message=message),)).write(base)
    assert named(diagnose(gather(Fleet().write_again(run)))) == found


def test_the_gpu_that_disagrees_is_outvoted(base):
    verdict = diagnose(results(base, hashes("ab", "gpu02", 3), benches=(HASHED,), flags=("tiny",)))
    assert named(verdict) == [("fail", "wrong_answer", "gpu", ("gpu02",), 3)]
    assert "Replace it." in verdict.findings[0].action


def test_another_driver_may_give_other_bits(base):
    other = hashes("bb", "gpu02", facts={"driver": "570.1"})
    assert diagnose(results(base, other, benches=(HASHED,), nodes=3)).passed


def test_a_tie_passes_no_one_and_blames_no_one(base):
    verdict = diagnose(results(base, hashes("bb", "gpu02"), benches=(HASHED,)))
    assert (verdict.passed, verdict.hostlist, verdict.findings[0].nodes) == (False, "", ("gpu01", "gpu02"))


def test_a_step_that_never_repeats_is_a_doubt(base):
    faults = [hashes(str(slot), "gpu01", slot) for slot in range(4)]
    assert named(diagnose(results(base, *faults, benches=(HASHED,), nodes=1)))[0][:2] == (
        "watch",
        "not_measured",
    )


def test_a_gpu_alone_is_judged_by_the_sweeps_votes(base):
    alone = results(base, hashes("ab"), benches=(HASHED,), nodes=1, gpus=1)
    assert any("no like GPU" in it.message for it in diagnose(alone).not_judged)
    sweep = results(base, name="sweep", benches=(HASHED,), nodes=4, gpus=1)
    assert named(diagnose(alone, sweep=sweep)) == [("fail", "wrong_answer", "gpu", ("gpu01",), 0)]
