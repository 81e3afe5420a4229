"""A cluster's trends, where its runs have only some of its nodes, or other options."""

from dataclasses import dataclass, replace

import pytest

from tests.report.sites import cluster, night
from tests.simulation import Bench, Fault, Fleet

JOB = Bench("job", plan="per_node")


@dataclass
class Some(Fleet):
    first: int = 1

    @property
    def hosts(self):
        return [f"gpu{number:02}" for number in range(self.first, self.first + self.nodes)]


def turn(number, first, **fleet):
    return Some(**vars(night(number, **{"benches": (JOB,), "noise": 0.001} | fleet)), first=first)


def still_open(base, *fleets):
    regressions = cluster(base, *fleets).history.regressions
    return [(round(it.ratio, 2), it.run.info.name[-1], it.nodes) for it in regressions]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        pytest.param({"nodes": 2, "speed": 0.9, "noise": 0.02}, [(0.9, "3", 8)], id="two are still slow"),
        pytest.param({"nodes": 2}, [(0.925, "3", 8)], id="two are mended"),
        pytest.param({"nodes": 8}, [], id="all are mended"),
    ],
)
def test_a_small_run_closes_no_regression_of_the_others(base, later, expected):
    nights = (turn(n, 1, nodes=8, speed=0.9 if n == 3 else 1) for n in range(4))
    found = still_open(base, *nights, turn(4, 1, **later))
    assert found == [(pytest.approx(ratio, abs=0.011), *rest) for ratio, *rest in expected]


@pytest.mark.parametrize(("nights", "nodes"), [(6, 2), (7, 4), (12, 10)])
def test_a_regression_keeps_its_date_and_size_when_the_nodes_rotate(base, nights, nodes):
    turns = (turn(n, 1 + 2 * n % 10, speed=0.86 if n >= 5 else 1) for n in range(nights))
    assert still_open(base, *turns) == [(0.86, "5", nodes)]


def test_nodes_that_were_always_slower_are_no_regression_when_their_turn_comes(base):
    slower = (Fault("gpu03", speed=0.85), Fault("gpu04", speed=0.85))
    turns = (turn(n, 1 + 2 * (n % 2), faults=slower) for n in range(1, 4))
    assert still_open(base, turn(0, 1, nodes=4, faults=slower), *turns) == []


@pytest.mark.parametrize(("nodes", "listed", "regressions"), [(2, 1, 0), (1, 2, 1)])
def test_other_options_on_every_node_replace_a_benchmark_and_its_regression(base, nodes, listed, regressions):
    other = replace(JOB, row={"identity": {"workload": "matmul", "options": {"batch_size": 64}, "flags": ()}})
    nights = (turn(n, 1, speed=0.9 if n == 3 else 1) for n in range(4))
    history = cluster(base, *nights, turn(4, 1, nodes=nodes, benches=(other,))).history
    assert (len(history.tracks), len(history.current_tracks), len(history.regressions)) == (
        2,
        listed,
        regressions,
    )


def test_a_version_has_changed_only_where_a_nodes_own_has(base):
    newer = tuple(Fault(node, facts={"driver": "570"}) for node in ("gpu03", "gpu04"))
    same = {"driver": "550", "faults": newer}
    turns = turn(0, 1, **same), turn(1, 3, **same), turn(2, 1, nodes=4, **same), turn(3, 1, **same)
    entries = cluster(base, *turns, turn(4, 1, nodes=4, driver="570")).history.entries
    assert [it.settings for it in entries] == [[], [], [], [], [("driver", "550", "570")]]
