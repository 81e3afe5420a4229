from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbench.cluster.system import System
from hpcbench.launch.orders import new_manifest
from hpcbench.launch.slurm.jobs import context_of, executor_for
from hpcbench.operations.dry_run import describe_submissions, node_minutes, node_minutes_text
from hpcbench.plan.planner import make_plan
from hpcbench.plan.request import Request
from hpcbench.suite.loading import load_suite
from tests.analysis.fabric.network import leaves_of, system_of

FABRIC = load_suite("fabric")


def sweep(system, benchmarks=FABRIC, **request):
    return make_plan(benchmarks, system, Request(each_node=True, **request))


def hosts_in(plan, prefix):
    return [task.hosts for task in plan.tasks if task.row.startswith(prefix)]


def rounds(plan, prefix=""):
    return Counter(host for hosts in hosts_in(plan, prefix) for host in hosts)


def changed(system, **by_node):
    nodes = [node.model_copy(update=by_node.get(node.name, {})) for node in system.nodes]
    return system.model_copy(update={"nodes": tuple(nodes)})


@settings(max_examples=60)
@given(st.lists(st.integers(2, 40), min_size=2, max_size=9), st.sampled_from([None, 16]))
def test_every_node_is_covered_in_a_few_rounds_and_no_job_takes_the_fleet(sizes, max_nodes):
    system = System(partitions={"p": {"max_nodes": max_nodes}}, nodes=system_of(*sizes).nodes)
    plan, leaf = sweep(system), {node.name: node.switch for node in system.nodes}
    for row in ("adapters", "pairs-within", "all-reduce-within", "all-reduce-across"):
        assert set(rounds(plan, row)) == set(leaf) and max(rounds(plan, row).values()) <= 3
    assert all(leaf[a] == leaf[b] for a, b in hosts_in(plan, "pairs-within"))
    assert all(leaf[a] != leaf[b] for a, b in hosts_in(plan, "pairs-across"))
    assert {leaf[host] for host in rounds(plan, "pairs-across")} == set(leaf.values())
    nodes_of = {row.name: row.nodes for row in plan.rows}
    assert all(len(set(task.hosts)) == nodes_of[task.row] for task in plan.tasks if task.hosts)
    for submission in (it for it in plan.submissions if it.nodelist):
        assert submission.nodes == len(set(submission.nodelist.split(","))) <= (max_nodes or 99)
        assert submission.nodes < len(leaf) or len(leaf) == 16
    assert sorted(task for it in plan.submissions for job in it.jobs for task in job) == list(
        range(len(plan.tasks))
    )


def test_a_nodes_rounds_do_not_grow_with_the_fleet():
    most = [max(rounds(sweep(system_of(*leaves_of(nodes)))).values()) for nodes in (160, 2048)]
    assert most == [7, 7]


def test_whole_leaves_cross_in_one_job():
    plan = sweep(system_of(*leaves_of(160)))
    waves = [it for it in plan.submissions if it.independent]
    assert [(it.nodes, len(it.jobs[0]), it.minutes) for it in waves] == [(64, 32, 9)] * 5
    for wave in waves:
        assert {(plan.tasks[task].wave, plan.tasks[task].wave_size) for task in wave.jobs[0]} == {
            (wave.jobs[0][0], 32)
        }


def test_a_groups_row_names_the_size_that_it_really_has():
    names = [row.name for sizes in ([32] * 3, [8] * 3, [2] * 3) for row in sweep(system_of(*sizes)).rows[3:5]]
    assert [name.rpartition("-")[2] for name in names] == ["16n", "16n", "8n", "16n", "2n", "3n"]


def test_without_a_topology_partners_are_random_and_the_same_each_time():
    plan, again = (sweep(system_of(64, 64, topology=False)) for _ in range(2))
    pairs = hosts_in(plan, "pairs-within")
    assert plan.tasks == again.tasks and set(rounds(plan, "pairs").values()) == {2}
    assert sum((a < "n0064") != (b < "n0064") for a, b in pairs) > len(pairs) / 3
    assert [row.name for row in plan.rows if "two leaves" in (row.skipped or "")] == [
        "pairs-across-leaves",
        "all-reduce-across-leaves-16n",
    ]


def test_one_node_brings_a_few_usable_partners_that_run_nothing_else():
    plan = sweep(
        changed(system_of(*[32] * 5), n0032={"usable": False}), FABRIC[:3] + FABRIC[5:], nodelist=("n0040",)
    )
    assert hosts_in(plan, "adapters") == [("n0040",)]
    assert sorted(hosts_in(plan, "pairs-within")) == [
        ("n0033", "n0034"),
        ("n0040", "n0033"),
        ("n0040", "n0034"),
    ]
    assert rounds(plan, "pairs-across")["n0040"] == 2 and len(plan.partners) == 4 and not plan.left_out
    assert plan.rows[-1].skipped


def test_only_the_partners_that_are_offered_are_borrowed():
    system = system_of(*[32] * 5)
    healthy = tuple(node.name for node in system.nodes[64:])
    plan = sweep(system, nodelist=tuple(node.name for node in system.nodes[:32]), partners=healthy)
    assert len(plan.partners) == 64 and {node.name for node in plan.partners} <= set(healthy)
    assert [len(it.jobs[0]) for it in plan.submissions if it.independent] == [32] * 3
    assert plan.submissions[-1].nodes == 32


def test_a_node_that_is_alone_in_its_class_or_on_its_leaf_is_still_paired():
    plan = sweep(changed(system_of(4, 4, 1), n0001={"gpus": 7, "cpus": 90}))
    assert rounds(plan, "pairs-within-leaves@h100x7") == {"n0001": 2, "n0000": 2, "n0002": 2}
    assert rounds(plan, "pairs-within-leaves@h100x8")["n0008"] == 2
    assert all(
        it.gpus_per_node <= 7 and it.cpus_per_task <= 90 for it in plan.submissions if "n0001" in it.nodelist
    )


@pytest.mark.parametrize("selected", [(), ("n0001",)])
def test_each_nodes_minutes_are_those_of_its_jobs(selected):
    system, request = system_of(2, 2, 2), Request(each_node=True, nodelist=selected)
    plan = make_plan(FABRIC, system, request)
    minutes = node_minutes(new_manifest("run", plan, system, request, launcher="slurm"))
    assert minutes["n0001"] == sum(
        it.minutes for it in plan.submissions if "n0001" in it.nodelist or not it.nodelist
    )
    assert sum(minutes.values()) * 8 / 60 == pytest.approx(plan.gpu_hours)
    assert len(node_minutes_text(minutes)) == len(set(minutes.values()))


def test_a_dry_run_shows_each_submissions_own_script(tmp_path):
    system, request = changed(system_of(2, 2, 2), n0003={"gpus": 4}), Request(each_node=True)
    manifest = new_manifest("run", make_plan(FABRIC, system, request), system, request, launcher="slurm")
    context = context_of(manifest, tmp_path, request.policy)
    for shown, submission in zip(
        describe_submissions(manifest, context, ()), manifest.submissions, strict=True
    ):
        own = executor_for(manifest, context, submission).script()
        assert shown["script"].partition("# setup")[0] == own.partition("# setup")[0]
