"""A few nodes, tested again and judged among the sweep's."""

import pytest

from hpcbench.analysis.judge.contract.rules import Rules
from hpcbench.analysis.judge.diagnose import diagnose
from tests.analysis.fleets import one, tight
from tests.analysis.trial import BF16, BURN, SLOT, Trial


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
        (0.915, 0.915, [("fail", SLOT)]),
        (0.915, 1, []),
        (0.8, 1, [("fail", SLOT)]),
        (0.8, 0.8, [("fail", SLOT)]),
        (1, 0.915, [("watch", SLOT)]),
    ],
)
def test_a_doubt_that_repeats_is_confirmed(rng, shape, first, second, found):
    sweep = one(tight(rng, shape, 0.002), first, (BURN,)).results(rng)
    retest = again(rng, one(tight(rng, shape, 0.002), second, (BURN,)).speeds)
    assert levels(diagnose(retest, sweep=sweep)) == found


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
