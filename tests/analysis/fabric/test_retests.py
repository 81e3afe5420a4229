"""A retest has other rows than its sweep, and a few borrowed nodes. Slow paths must not pass for slow adapters."""

import json
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpcbench.analysis.judge.fabric import judge_fabric
from hpcbench.analysis.judge.health.gpu_counts import short_of_gpus
from hpcbench.operations import starting
from hpcbench.records.run_folder import Base
from tests.analysis.fabric.network import (
    PAIRS_ONLY,
    Network,
    drawn_from,
    named,
    recorded_sweep,
    system_of,
    write_records,
)
from tests.in_process import call

REAL = Path(__file__).resolve().parents[4] / "shared/cases/real-fleets"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    base, numbers = Base(tmp_path_factory.mktemp("base")), count()

    @cache
    def record(sizes, subjects=(), turn=0, topology=False, rails=1, settings=PAIRS_ONLY):
        system = system_of(*sizes, rails=rails, topology=topology)
        partners = tuple(node.name for node in system.nodes if subjects and node.name not in subjects)
        request = {"nodelist": subjects, "partners": partners, "turn": turn}
        return recorded_sweep(base, system, name=str(next(numbers)), settings=settings, **request)

    return record


def in_doubt(verdict):
    return tuple(sorted({node for it in verdict.findings if it.level != "note" for node in it.nodes}))


def accused(verdict):
    return {it.nodes[0] for it in verdict.findings if it.part in ("nic", "node") and it.kind == "slow"}


def partners_of(results, host):
    jobs = (hosts.split(",") for hosts in results.labels("jobs", "hosts"))
    return {other for hosts in jobs if host in hosts for other in hosts} - {host}


def slow_with(nodes, host, partners):
    table, others = np.ones((nodes, nodes)), [int(it[1:]) for it in partners]
    table[int(host[1:]), others] = table[others, int(host[1:])] = 0.4
    return table


def test_a_row_with_one_process_a_node_does_not_mean_one_gpu(recorded):
    sweep, retest = (recorded((32, 32), it, topology=True, rails=8) for it in ((), ("n0001",)))
    sweep = replace(sweep, rows=[replace(row, plan="per_gpu", slots=8) for row in sweep.rows])
    assert {row.slots for row in retest.rows} == {1} and not list(short_of_gpus(retest, sweep, set()))


@pytest.mark.parametrize("is_the_node", [False, True])
def test_two_slow_paths_blame_no_node_until_other_partners_do(recorded, is_the_node):
    first = partners_of(recorded((16,)), "n0003")
    table = slow_with(16, "n0003", recorded((16,)).hosts if is_the_node else first)
    verdict = judge_fabric(sweep := drawn_from(table, recorded((16,))))
    assert named(verdict.findings) == {("link", None, 0, None)} and not accused(verdict)
    assert named(verdict.findings, "watch") == {("nic", "n0003", 0, None)}
    assert set(in_doubt(verdict)) == {"n0003", *first}
    retest = recorded((16,), in_doubt(verdict), 1)
    assert partners_of(retest, "n0003") > first
    again = judge_fabric(drawn_from(table, retest), sweep)
    assert accused(again) == ({"n0003"} if is_the_node else set())
    assert [it.part for it in again.findings if it.level != "note"] == (
        ["nic"] if is_the_node else ["link"] * 2
    )


def test_each_retest_borrows_other_partners(recorded):
    met = [partners_of(recorded((40,), ("n0003",), turn), "n0003") for turn in (1, 2)]
    assert [len(it) for it in met] == [4, 4] and met[0] != met[1]


def test_among_scattered_slow_pairs_it_takes_the_nodes_own_traffic_to_name_an_adapter(recorded):
    def verdict(**how):
        network = Network.healthy(16, rails=4).slow(3, 1, 0.5)
        network.links = {
            (9, int(it[1:])): 0.5 for it in [min(partners_of(recorded((16,)), "n0009") - {"n0003"})]
        }
        return judge_fabric(network.measure(recorded((16,), rails=4, **how)))

    assert not accused(verdict()) and ("nic", "n0003", 1, None) in named(verdict().findings, "watch")
    [adapter] = [it for it in verdict(settings=PAIRS_ONLY[1:]).findings if it.part == "nic"]
    assert (adapter.level, adapter.nodes, adapter.benchmarks[-1]) == ("fail", ("n0003",), "adapters")


@pytest.mark.parametrize("sizes", [(2,), (1, 1), (2, 2), (5, 1, 9), (1,) * 5])
def test_a_retest_repeats_an_adapter_and_vouches_for_it_only_once_it_is_mended(recorded, sizes):
    how = {"topology": True, "rails": 4, "settings": PAIRS_ONLY[1:]}
    broken, retest = Network.healthy(*sizes, rails=4).slow(1, 2, 0.5), recorded(sizes, ("n0001",), 1, **how)
    sweep = broken.measure(recorded(sizes, **how))
    [finding], again = judge_fabric(sweep).findings[:1], judge_fabric(broken.measure(retest, 1), sweep)
    assert named([finding]) == named(again.findings, "fail", "watch") == {("nic", "n0001", 2, None)}
    mended = judge_fabric(Network.healthy(*sizes, rails=4).measure(retest, 1), sweep)
    for row in finding.benchmarks:
        assert "n0001" in mended.vouched[row] - again.vouched[row]


def test_a_retest_in_which_every_pair_has_the_slow_node_does_not_fail_the_fleet(recorded):
    network = Network.healthy(2, 2, rails=1).slow(1, 0, 0.5)
    sweep, retest = (network.measure(recorded((2, 2), it, topology=True)) for it in ((), ("n0001",)))
    assert named(judge_fabric(retest, sweep).findings, "fail", "watch") == {("nic", "n0001", 0, None)}


def test_a_retest_whose_pairs_are_all_slow_vouches_for_none(recorded):
    sweep = drawn_from(np.ones((16, 16)), recorded((16,)))
    verdict = judge_fabric(drawn_from(np.full((16, 16), 0.6), recorded((16,), ("n0003",), 1)), sweep)
    assert named(verdict.findings) and verdict.vouched == {"pairs-within-leaves": set()}


@pytest.mark.parametrize(
    ("sizes", "rails", "topology"),
    [((2,), 8, True), ((2, 2), 1, True), ((12,), 1, False), ((16,) * 10, 8, True)],
)
def test_an_acceptance_settles_one_slow_adapter_in_two_runs(base, monkeypatch, sizes, rails, topology):
    halved, system = [("n0001", 0)], system_of(*sizes, rails=rails, topology=topology)

    def resume(base, run, policy, *, wait):
        if not run.ledger_file.exists():
            write_records(run, halved=halved)
        return starting.Queued([], all_queued=True, ended=wait)

    monkeypatch.setattr(starting, "resume", resume)
    monkeypatch.setenv("PATH", "")
    Path("s.yaml").write_text(json.dumps({"system": system.model_dump(mode="json", exclude_defaults=True)}))
    words = ["accept", "hall", "-p", "p", "--system", "s.yaml", "--config", "fabric", "--no-doctor", "--yes"]
    words += ["--json", *["--exclude", "adapters"] * (rails == 1)]
    result = call(*words, code=1).json
    found = [(it["part"], it["nodes"], it["state"]) for it in result["findings"] if it["level"] != "note"]
    assert found == [("nic", ["n0001"], "confirmed")] and len(result["runs"]) == 2
    halved.clear()
    assert call(*words, "--repaired", "n0001").json["passed"]


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the tables of real pairs")
@pytest.mark.parametrize("cluster", ["h100-17", "h100-10", "h100-8"])
def test_a_sweep_of_real_pairs_blames_no_node(recorded, cluster):
    for _, pairs in pd.read_csv(REAL / f"pairs-{cluster}.csv").groupby("benchmark"):
        both = pd.concat([pairs, pairs.rename(columns={"node_a": "node_b", "node_b": "node_a"})])
        table = both.pivot(index="node_a", columns="node_b", values="busbw").to_numpy() / pairs.busbw.max()
        for seed in range(25):
            order = np.random.default_rng(seed).permutation(len(table))
            verdict = judge_fabric(drawn_from(table[np.ix_(order, order)], recorded((len(table),))))
            assert not accused(verdict) and not (cluster == "h100-10" and in_doubt(verdict))
