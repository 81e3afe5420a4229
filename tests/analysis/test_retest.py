"""A few nodes, tested again and judged among the sweep's."""

import numpy as np
import pytest

from hpcbench.analysis.judge.contract.rules import Rules
from hpcbench.analysis.judge.diagnose import diagnose
from tests.analysis.fleets import heavy_tails, one, skewed, tight
from tests.analysis.trial import BF16, BURN, COMPUTE, SLOT, Trial


def again(rng, speeds, rows=(BURN,), nodes=1, **more):
    """The first nodes' GPUs, at their speeds in `speeds`."""
    own = {
        row.name: speeds[row.name][:nodes] * rng.normal(1, 0.003, (nodes, speeds[row.name].shape[1]))
        for row in rows
    }
    return Trial(own, name="retest", **more).results(rng)


def levels(verdict):
    return [(it.level, it.device) for it in verdict.findings if it.level != "note"]


@pytest.mark.parametrize("shape", [(2, 4), (32, 8)])
@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        (0.93, 0.93, [("fail", SLOT)]),
        (0.93, 1, []),
        (0.8, 1, []),
        (0.8, 0.8, [("fail", SLOT)]),
        (1, 0.93, [("watch", SLOT)]),
    ],
)
def test_a_doubt_that_repeats_is_confirmed(rng, shape, first, second, found):
    sweep = one(tight(rng, shape, 0.002), first, (BURN,)).results(rng)
    retest = again(rng, one(tight(rng, shape, 0.002), second, (BURN,)).speeds)
    assert levels(diagnose(retest, sweep=sweep)) == found


def test_only_the_doubts_given_are_confirmed(rng):
    trial = one(tight(rng, (16, 8)), 0.93, (BURN,))
    sweep, retest = trial.results(rng), again(rng, trial.speeds)
    assert not diagnose(retest, sweep=sweep, doubts=diagnose(sweep).at("watch")).passed
    assert levels(diagnose(retest, sweep=sweep, doubts=())) == [("watch", SLOT)]


def test_a_repeat_is_confirmed_though_others_blipped(rng):
    speeds = heavy_tails(rng, (64, 8), 3, 0.005)
    speeds[BURN.name][0] = [1, 1, 0.92, 1, 1, 1, 1, 1]
    sweep = Trial(speeds).results(rng)
    assert "gpu01" in diagnose(sweep).watched_nodes
    assert levels(diagnose(again(rng, speeds), sweep=sweep)) == [("fail", SLOT)]


@pytest.mark.parametrize("tail", ["bounded", "long"])
def test_the_slowest_of_a_healthy_skewed_fleet_is_never_rejected(rng, tail):
    for _ in range(10):
        speeds = skewed(rng, (32, 8), 0.10, tail)
        order = np.argsort(speeds[BURN.name].min(axis=1))
        speeds = {name: own[order] for name, own in speeds.items()}
        assert diagnose(again(rng, speeds, COMPUTE, nodes=3), sweep=Trial(speeds).results(rng)).passed


def test_a_gpu_that_is_steadily_a_little_slow_stays_a_doubt(rng):
    trial = one(tight(rng, (32, 8), 0.003), 0.96)
    assert levels(diagnose(again(rng, trial.speeds, COMPUTE), sweep=trial.results(rng))) == [("watch", SLOT)]


@pytest.mark.parametrize(("nodes", "slow"), [(2, 1), (16, 1), (16, 12)])
def test_nodes_that_are_still_slow_fail(rng, nodes, slow):
    speeds = tight(rng, (nodes, 8))
    speeds[BURN.name][:slow] *= 0.7
    verdict = diagnose(
        again(rng, speeds, nodes=slow, model="Null GPU"), sweep=Trial(speeds, model="Null GPU").results(rng)
    )
    assert len(verdict.failed_nodes) == slow


def test_nodes_that_have_all_slowed_since_the_sweep_fail(rng):
    speeds = tight(rng, (2, 4))
    retest = again(rng, {BURN.name: speeds[BURN.name] * 0.7}, nodes=2, model="Null GPU")
    assert diagnose(retest, sweep=Trial(speeds, model="Null GPU").results(rng)).hostlist == "gpu[01-02]"


def test_a_node_that_still_lacks_a_gpu_fails(rng):
    sweep = Trial(tight(rng, (8, 8))).results(rng)
    assert diagnose(again(rng, tight(rng, (1, 7))), sweep=sweep).hostlist == "gpu01"


def test_a_contract_is_held_as_far_as_the_retest_goes(rng):
    trial = Trial(tight(rng, (4, 8)), facts={"driver": "535.1"})
    rules = Rules.model_validate(
        {"benchmarks": {BF16.name: "250", BURN.name: "250"}, "readings": {"driver": "identical"}}
    )
    verdict = diagnose(again(rng, trial.speeds, facts=trial.facts), rules, sweep=trial.results(rng))
    assert [(it.benchmark or it.metric, it.held) for it in verdict.clauses] == [
        ("burn", True),
        ("driver", False),
    ]
    assert levels(verdict) == [("fail", SLOT)]
