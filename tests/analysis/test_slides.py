"""A node against its own earlier rates."""

import pytest

from hpcbench.analysis.history.fold import Fold
from hpcbench.analysis.judge.diagnose import judge
from tests.analysis.fleets import skewed, tight
from tests.analysis.trial import BURN, Trial

SHAPE = (8, 8)


def nights(rng, silicon, count=4, noise=0.003):
    fold = Fold()
    for number in range(count):
        speeds = {name: own * rng.normal(1, noise, SHAPE) for name, own in silicon.items()}
        fold.take(judge(Trial(speeds, name=f"night-{number}").results(rng)).observed)
    return fold


def tonight(fold, results):
    observed, alone = judge(results)
    fold.take(observed)
    return fold.verdict(alone)


@pytest.mark.parametrize(
    ("nodes", "speed", "found"), [(1, 0.96, [("node", 1)]), (1, 0.99, []), (8, 0.95, [("fleet", 8)])]
)
def test_a_slide_hides_among_peers_and_not_from_history(rng, nodes, speed, found):
    silicon = skewed(rng, SHAPE, 0.03)
    earlier = nights(rng, silicon)
    silicon[BURN.name][:nodes] *= speed
    verdict = tonight(earlier, Trial(silicon).results(rng))
    assert verdict.passed
    assert [(it.part, len(it.nodes)) for it in verdict.at("watch") if it.kind == "slid"] == found


def test_rates_that_always_wander_have_not_slid(rng):
    silicon = tight(rng, SHAPE)
    earlier = nights(rng, silicon, noise=0.05)
    now = Trial({name: own * rng.normal(1, 0.05, SHAPE) for name, own in silicon.items()})
    assert not [it for it in tonight(earlier, now.results(rng)).findings if it.kind == "slid"]
