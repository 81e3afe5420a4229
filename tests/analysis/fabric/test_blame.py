from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.analysis.judge.fabric import innocent_partners, judge_fabric
from hpcbench.analysis.judge.fabric.graph import medians_by
from hpcbench.analysis.judge.speed.limit import limit_of
from hpcbench.records.run_folder import Base
from tests.analysis.fabric.network import (
    ALL,
    FAULTS,
    PAIRS_ONLY,
    Network,
    leaves_of,
    named,
    recorded_sweep,
    system_of,
    with_fault,
)

FLEET, SMALL = tuple(leaves_of(128)), (8,) * 5


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    @cache
    def record(sizes, topology=True, rails=8, facts=(), **more):
        system, base = (
            system_of(*sizes, topology=topology, rails=rails),
            Base(tmp_path_factory.mktemp("base")),
        )
        return recorded_sweep(base, system, facts={node: dict([fact]) for node, fact in facts}, **more)

    return record


@pytest.fixture
def judge(recorded):
    def findings(network, seed=0, floors=None, **how):
        sizes = tuple(np.bincount(network.leaf).tolist())
        return judge_fabric(network.measure(recorded(sizes, **how), seed), floors=floors).findings

    return findings


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_exactly(judge, fault):
    for seed in range(4):
        network, planted = with_fault(FLEET, fault, seed)
        assert named(judge(network, seed), "fail", "watch") == planted


@pytest.mark.parametrize("sizes", [FLEET, (2, 2, 2), (32, 32), (32, 31, 20, 9, 3, 1), (5,), (2,)])
def test_a_healthy_fabric_has_no_finding(judge, sizes):
    assert not [finding for seed in range(4) for finding in judge(Network.healthy(*sizes), seed)]


@pytest.mark.parametrize(("design", "level"), [(None, "watch"), (2, "note"), (1.5, "fail")])
def test_oversubscription_is_one_finding_with_its_ratio(judge, design, level):
    stated = (f"pairs-across-leaves.options.oversubscription={design}",) if design else ()
    [finding] = judge(Network.healthy(*SMALL).slow_uplinks(ALL, ALL, 0.5), settings=stated)
    assert (finding.level, finding.part, finding.nodes) == (level, "fleet", ())
    assert finding.evidence[0].value == pytest.approx(2, abs=0.1) and "2.0 to 1" in finding.message


def test_faults_are_still_found_where_every_leaf_is_oversubscribed(judge):
    network = Network.healthy(*SMALL).slow_uplinks(ALL, ALL, 0.5).slow(3, 1, 0.7).slow_uplinks(2, ALL, 0.7)
    assert named(judge(network)) == {("nic", "n0003", 1, None), ("leaf", None, None, "leaf2")}


def test_leaves_of_unlike_sizes_that_are_oversubscribed_alike_are_not_blamed(judge):
    assert not named(judge(Network.healthy(32, 31, 20, 9, 3, 1).slow_uplinks(slice(5), ALL, 0.5)))


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        (lambda it: it.slow(9, ALL, 0.7), [("node", "n0009", None, None)]),
        (lambda it: it.slow(9, 2, 0), [("nic", "n0009", 2, None)]),
        (lambda it: it.slow([9, 10], 2, 0.7), [("nic", "n0009", 2, None), ("nic", "n0010", 2, None)]),
        (lambda it: it.slow([9, 11], 2, 0.7), [("nic", "n0009", 2, None), ("nic", "n0011", 2, None)]),
        (lambda it: it.slow(slice(8, 16), ALL, 0.7), [("leaf", None, None, "leaf1")]),
        (lambda it: it.slow(ALL, slice(1, 8), 0.7), [("rail", None, rail, None) for rail in range(1, 8)]),
        (
            lambda it: it.slow(ALL, 2, 0.7).slow(9, 2, 0.5),
            [("rail", None, 2, None), ("nic", "n0009", 2, None)],
        ),
        (lambda it: it.slow(ALL, ALL, 0.7), [("fleet", None, None, None)]),
        (lambda it: it.slow_uplinks(1, 5, 0.7), [("leaf", None, 5, "leaf1")]),
        (lambda it: it.slow_uplinks(ALL, 5, 0.7), [("rail", None, 5, None)]),
        (lambda it: it.slow_uplinks([1, 3], ALL, 0.7), [("leaf", None, None, f"leaf{n}") for n in (1, 3)]),
    ],
)
def test_the_smallest_part_that_explains_it_is_blamed(judge, change, blamed):
    findings = judge(change(Network.healthy(*SMALL)))
    assert named(findings, "fail", "watch") == set(blamed) and len(findings) == len(blamed)


@pytest.mark.parametrize("pair", [(8, 9), (0, 8)])
def test_a_link_is_blamed_where_only_that_pair_is_slow(judge, recorded, pair):
    network = Network.healthy(*SMALL)
    network.links[pair] = 0.7
    [finding] = judge(network)
    assert (finding.level, finding.part, finding.nodes) == ("fail", "link", tuple(f"n{n:04}" for n in pair))


def test_one_slow_direction_is_found_and_said(judge):
    network = Network.healthy(*SMALL)
    network.sending[9, 2] = 0.7
    [finding] = judge(network)
    assert "Rail 2 (mlx5_2:1) of n0009 is slow in sending" in finding.message and finding.device == 2


def test_a_long_latency_is_blamed_like_a_low_rate(judge):
    network = Network.healthy(*SMALL)
    network.delay_us[9, 2] = 40
    [finding] = judge(network)
    assert named([finding]) == {("nic", "n0009", 2, None)} and finding.evidence[0].reading == "latency_us"


def test_where_two_causes_fit_both_are_said(judge):
    [pair] = judge(Network.healthy(2, rails=1).slow(0, 0, 0.5), rails=1, settings=PAIRS_ONLY)
    assert pair.part == "fleet" and pair.nodes == ("n0000", "n0001") and "ports' rate" in pair.message
    [lone] = judge(Network.healthy(8, 8, 1).slow(16, 0, 0.7))
    assert (
        lone.part == "nic"
        and "that leaf's uplinks would explain it" in lone.message
        and "tells" in lone.message
    )
    [two] = judge(Network.healthy(8, 8).slow_uplinks(0, ALL, 0.5))
    assert "oversubscribed" in two.message and "leaf0 and leaf1 alone" in two.message


def test_a_nodes_own_traffic_tells_which_of_a_lone_pair_is_slow(judge):
    assert named(judge(Network.healthy(2).slow(1, 3, 0.7))) == {("nic", "n0001", 3, None)}


def test_without_a_topology_adapters_are_still_named_and_the_limit_is_said(judge):
    findings = judge(Network.healthy(*SMALL).slow(9, 2, 0.7), topology=False)
    assert named(findings) == {("nic", "n0009", 2, None)}
    assert [it.level for it in findings if "a slow leaf cannot be told" in it.message] == ["note"]


def test_a_slow_group_that_no_pair_explains_is_narrowed_by_the_other_groups(judge):
    network = Network.healthy(*FLEET)
    network.inside[41] = 0.7
    [finding] = judge(network)
    assert finding.level == "fail" and finding.nodes == ("n0040", "n0041", "n0042", "n0043")
    assert finding.benchmarks == ("all-reduce-within-leaves-16n", "all-reduce-across-leaves-16n")


def test_groups_that_are_all_far_under_the_pairs_are_the_fleets_fault(judge):
    network = Network.healthy(*SMALL)
    network.inside[:] = 0.1
    [finding] = judge(network)
    assert (finding.level, finding.part, len(finding.benchmarks)) == ("fail", "fleet", 3)


@pytest.mark.parametrize("row", ["pairs-within-leaves", "pairs-across-leaves", "all-reduce-within-leaves-8n"])
def test_every_job_is_held_to_a_floor(judge, row):
    network = Network.healthy(*SMALL)
    network.noise = 0.001
    assert not judge(network, floors={row: 360})
    assert named(judge(network, floors={row: 370})) == {("fleet", None, None, None)}
    [finding] = [it for it in judge(network.slow(9, ALL, 0.96), floors={row: 360}) if it.level == "fail"]
    assert (finding.level, finding.kind) == ("fail", "under_floor") and "n0009" in finding.nodes


def test_a_dead_node_costs_only_its_own_measurements(recorded):
    results = Network.healthy(*SMALL).slow(11, 2, 0.7).measure(recorded(SMALL, dead=("n0009",)))
    assert named(judge_fabric(results).findings, "fail", "watch") == {("nic", "n0011", 2, None)}
    innocent = innocent_partners(results)
    assert {"n0008", "n0010", "n0001"} <= innocent and "n0009" not in innocent


def test_a_node_that_died_halfway_does_not_get_its_later_partners_blamed(recorded):
    results = recorded(SMALL)
    jobs = results.groups["jobs"]
    late = [
        "n0009" in hosts and row == "pairs-across-leaves"
        for row, hosts in zip(jobs["row"].values, jobs["hosts"].values, strict=True)
    ]
    outcomes = np.where(late, "timeout", jobs["outcome"].values)
    innocent = innocent_partners(
        replace(results, groups=results.groups | {"jobs": jobs.assign(outcome=("job", outcomes))})
    )
    assert len(innocent) == 2 and "n0009" not in innocent


def test_a_disturbed_job_is_no_failure_of_its_nodes(recorded):
    results = recorded(SMALL)
    jobs = results.groups["jobs"]
    outcomes = np.where(["n0009" in hosts for hosts in jobs["hosts"].values], "suspended", "ok")
    groups = results.groups | {"jobs": jobs.assign(outcome=("job", outcomes))}
    assert not innocent_partners(replace(results, groups=groups))


@pytest.mark.parametrize(
    ("share", "topology", "level"),
    [
        (0.95, True, None),
        (0.91, True, "watch"),
        (0.88, True, "fail"),
        (0.88, False, None),
        (0.84, False, "fail"),
    ],
)
def test_an_adapter_is_held_to_the_limit_on_speed(judge, share, topology, level):
    network = Network.healthy(*SMALL).slow(9, 2, share)
    network.noise = 0.001
    assert [it.level for it in judge(network, topology=topology) if it.level != "note"] == [level] * bool(
        level
    )


def test_a_listed_limit_follows_from_the_flows(recorded):
    results = Network.healthy(*SMALL).slow(9, 2, 0.7).measure(recorded(SMALL))
    verdict, flows = diagnose(results), results.groups["flows"].variables
    flows = pd.DataFrame({name: flows[name].values for name in ("source", "target", "rail", "rate")})
    ways = [
        flows[flows.source != flows.target].groupby([end, "rail"]).rate.max() for end in ("source", "target")
    ]
    expected, listed = limit_of(np.minimum(*(it.to_numpy(float) for it in ways))), verdict.limits[0]
    assert (listed.count, listed.standard, listed.limit) == (320, expected.standard, expected.limit)
    assert (listed.slowest.node, listed.slowest.device) == ("n0009", 2)
    assert verdict.findings[0].measurements[0].limit == pytest.approx(listed.limit, rel=1e-3)
    assert [it.benchmark for it in verdict.limits[1:]] == [row.name for row in results.rows if not row.pairs][
        :3
    ]


def test_a_rail_that_a_node_lacks_does_not_pass(judge):
    findings = judge(Network.healthy(*SMALL), lacking=(("n0009", 2),))
    assert [(it.kind, it.nodes, it.rail) for it in findings] == [("health", ("n0009",), 2)]


@pytest.mark.parametrize("fact", [("transport", "Socket"), ("gpudirect", "no")])
def test_a_slower_path_is_the_one_finding_of_the_node_that_took_it(judge, fact):
    [finding] = judge(Network.healthy(*SMALL).slow(9, ALL, 0.3), facts=(("n0009", fact),))
    assert (finding.level, finding.kind, finding.part, finding.nodes) == (
        "fail",
        "transport",
        "node",
        ("n0009",),
    )


def test_gpudirect_that_every_node_lacks_is_one_doubt(judge):
    [finding] = judge(Network.healthy(4), facts=tuple((f"n{n:04}", ("gpudirect", "no")) for n in range(4)))
    assert (finding.level, finding.part) == ("watch", "fleet")


@pytest.mark.parametrize(
    ("change", "doubtful", "blamed"),
    [
        (lambda it: it.slow(9, 2, 0.7), [9], ("nic", "n0009", 2, None)),
        (lambda it: it.slow(slice(8, 16), 2, 0.7), range(8, 16), ("rail", None, 2, "leaf1")),
        (lambda it: it.slow_uplinks(1, ALL, 0.7), range(8, 16), ("leaf", None, None, "leaf1")),
    ],
)
@pytest.mark.parametrize("uplinks", [1, 0.5])
def test_a_retest_repeats_a_fault_until_it_is_mended(recorded, change, doubtful, blamed, uplinks):
    def built():
        return Network.healthy(*SMALL).slow_uplinks(ALL, ALL, uplinks)

    sweep, nodelist = change(built()).measure(recorded(SMALL)), tuple(f"n{n:04}" for n in doubtful)
    again = recorded(SMALL, nodelist=nodelist, partners=tuple(sorted(set(sweep.hosts) - set(nodelist))))
    for network, expected in ((change(built()), {blamed}), (built(), set())):
        # Oversubscription names no node.
        findings = [it for it in judge_fabric(network.measure(again, 1), sweep).findings if it.nodes]
        assert named(findings, "fail", "watch") == expected
    assert judge_fabric(again, sweep).vouched.keys() >= {row.name for row in again.rows if row.pairs}


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.floats(0, 100)), min_size=1))
def test_medians_by_key_are_numpys(entries):
    keys, medians = medians_by(np.array([it[:2] for it in entries]).T, np.array([it[2] for it in entries]))
    expected = {it[:2]: np.median([other[2] for other in entries if other[:2] == it[:2]]) for it in entries}
    assert dict(zip(map(tuple, keys.T.tolist()), medians, strict=True)) == expected


def test_uplinks_that_were_never_filled_are_said_to_be(judge):
    [finding] = judge(Network.healthy(16, 2, 2))
    assert finding.level == "note" and "uplinks of leaf0 were not filled" in finding.message


@settings(max_examples=60)
@given(
    st.sampled_from([(2,), (3,), (1, 1), (2, 2), (2, 2, 2), (3, 1, 2, 4)]),
    st.booleans(),
    st.lists(
        st.tuples(
            st.booleans(), st.integers(0, 9), st.sampled_from([0, 1, ALL]), st.sampled_from([0, 0.3, 0.6])
        )
    ),
    st.sampled_from([0, 50, 100]),
)
def test_no_mix_of_faults_passes(recorded, sizes, topology, faults, floor):
    network = Network.healthy(*sizes, rails=2)
    for of_a_leaf, at, rails, share in faults:
        network.slow(network.leaf == at % len(sizes) if of_a_leaf else at % sum(sizes), rails, share)
    results = network.measure(recorded(sizes, topology, 2))
    findings = judge_fabric(results, floors={row.name: floor for row in results.rows}).findings
    assert bool(named(findings)) == bool(faults or floor == 100)
    assert all(it.message and it.action for it in findings)
