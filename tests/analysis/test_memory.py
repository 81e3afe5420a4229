"""What earlier runs add to a verdict."""

import pytest

from hpcbench.analysis.history.memory import Summary, summary_of
from hpcbench.analysis.judge.diagnose import diagnose
from tests.analysis.fleets import one, skewed, tight
from tests.analysis.trial import BURN, SLOT, Trial

SHAPE = (8, 8)


def remembered(results):
    return Summary.model_validate_json(summary_of(results, diagnose(results)).model_dump_json())


def nights(rng, silicon, count=4, noise=0.003):
    trials = (
        Trial({name: own * rng.normal(1, noise, SHAPE) for name, own in silicon.items()}, name=f"night-{n}")
        for n in range(count)
    )
    return [remembered(trial.results(rng)) for trial in trials]


def test_a_repeat_offender_is_known_on_another_node(rng):
    first = one(tight(rng, SHAPE), 0.8)
    first.name = "monday"
    speeds = tight(rng, SHAPE)
    speeds[BURN.name][4, 0] = 0.8
    moved = Trial(speeds).results(rng)
    uuids = moved.array("devices", "uuid")
    uuids[4, 0], uuids[0, SLOT] = uuids[0, SLOT], "a new card"
    verdict = diagnose(moved, earlier=[remembered(first.results(rng))])
    (finding,) = [it for it in verdict.findings if "repeat offender" in it.message]
    assert (finding.level, finding.nodes, finding.device) == ("fail", ("gpu05",), 0)
    assert "slow in monday as gpu01 device 2" in finding.message


def test_an_offender_that_is_sound_now_is_only_noted(rng):
    earlier = nights(rng, one(tight(rng, SHAPE), 0.8).speeds, 2)
    verdict = diagnose(Trial(tight(rng, SHAPE)).results(rng), earlier=earlier, strict=True)
    assert verdict.passed
    assert any(note.startswith("gpu01 device 2: It is a repeat offender") for note in verdict.notes)


@pytest.mark.parametrize(
    ("nodes", "speed", "found"), [(1, 0.96, [("node", 1)]), (1, 0.99, []), (8, 0.95, [("fleet", 8)])]
)
def test_a_slide_hides_among_peers_and_not_from_history(rng, nodes, speed, found):
    silicon = skewed(rng, SHAPE, 0.08)
    earlier = nights(rng, silicon)
    silicon[BURN.name][:nodes] *= speed
    verdict = diagnose(Trial(silicon).results(rng), earlier=earlier)
    assert verdict.passed
    assert [(it.part, len(it.nodes)) for it in verdict.at("watch") if it.kind == "slid"] == found


def test_rates_that_always_wander_have_not_slid(rng):
    silicon = tight(rng, SHAPE)
    earlier = nights(rng, silicon, noise=0.05)
    now = Trial({name: own * rng.normal(1, 0.05, SHAPE) for name, own in silicon.items()})
    assert not [it for it in diagnose(now.results(rng), earlier=earlier).findings if it.kind == "slid"]
