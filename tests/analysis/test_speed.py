"""Fleets that are not in the table: those that could fool the judge, either way."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.analysis.judge.contract.rules import Rules
from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.analysis.judge.speed.crowd import Crowd, edge, medians_by
from hpcbench.analysis.judge.speed.healthy import HEALTHY, SOURCES
from hpcbench.measure.peaks import peak_share
from hpcbench.results.from_records.gathering import gather
from hpcbench.results.from_records.steadiness import stalls
from tests.analysis.fleets import one, sagging, skewed, slow_nodes, stuttering, tight
from tests.analysis.trial import BF16, BURN, COPY, MEMORY, SLOT, WINDOWS, Trial, hardware_row
from tests.simulation import H100, STORAGE, Bench, Fault, Fleet


def named(verdict, level="fail"):
    return [
        (it.kind, it.part, it.nodes[0] if len(it.nodes) == 1 else len(it.nodes), it.device)
        for it in verdict.at(level)
    ]


def judged(base, *faults, **fleet):
    return diagnose(gather(Fleet(faults=faults, **fleet).write(base)))


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(-9, 9)), min_size=1))
def test_medians_by_label_are_numpys(pairs):
    labels, values = map(np.array, zip(*pairs, strict=True))
    medians, _, place = medians_by(labels, values)
    assert medians[place] == pytest.approx([np.median(values[labels == label]) for label in labels])


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=60), st.integers(1, 8), st.floats(-5, 5))
def test_a_crowd_accounts_for_each_figure_in_any_unit(logs, gpus, shift):
    logs = np.round(logs, 2) + np.arange(len(logs)) * 1.37e-4
    nodes = np.arange(len(logs)) // gpus
    crowd = Crowd.of(logs, nodes, 0.001)
    assert crowd.level - crowd.behind - crowd.lags == pytest.approx(logs)
    assert Crowd.of(logs + shift, nodes, 0.001).lags == pytest.approx(crowd.lags, abs=1e-9)


def test_an_exponential_tail_shows_a_gap_as_rarely_as_asked(rng):
    gaps = [edge(rng.exponential(1, 200), 0, 0.05, 0) < np.inf for _ in range(1000)]
    # Each later gap adds a little: 0.05 x (1 + 1/4 + 1/9 ...).
    assert 0.05 < np.mean(gaps) < 0.11


@given(st.lists(st.lists(st.sampled_from([1.0, 1.1, 2.0, 9.0]), max_size=45), max_size=4))
def test_stalls_are_the_windows_far_over_the_median(series):
    seconds, edges = np.array([it for own in series for it in own]), np.cumsum([0, *map(len, series)])
    expected = [
        100 * np.mean(np.array(own) > 1.5 * sorted(own)[len(own) // 2]) if len(own) >= 30 else np.nan
        for own in series
    ]
    found = stalls(np.ones(len(seconds)), seconds, edges[:-1], edges[1:])["stall_pct"]
    assert found == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("flags", [(), ("tiny",), ("tiny", "cpu")])
@pytest.mark.parametrize("noise", [0, 0.005])
def test_steady_rates_on_two_small_nodes(base, flags, noise):
    faults = Fault("gpu01", 1, speed=0.8), Fault("gpu02", 3, speed=0.93)
    verdict = judged(base, *faults, benches=(Bench("own"),), flags=flags, noise=noise)
    assert (named(verdict), named(verdict, "watch")) == (
        [("slow", "gpu", "gpu01", 1)],
        [("slow", "gpu", "gpu02", 3)],
    )


def test_a_rehearsal_that_scatters_is_not_judged(base):
    verdict = judged(base, Fault("gpu01", 1, speed=0.3), flags=("tiny", "cpu"), noise=0.05)
    assert (verdict.at("fail"), verdict.at("watch"), verdict.judged) == ([], [], set())
    assert any("scatter" in it.message for it in verdict.not_judged)


def test_one_of_two_nodes_is_slow(rng):
    verdict = diagnose(Trial(slow_nodes(rng, (2, 8), 0.5, 0.15, 0.02)).results(rng))
    assert named(verdict) == [("slow", "node", "gpu01", None)]


def test_two_of_four_gpus_at_half_speed(base):
    verdict = judged(base, Fault("gpu01", 2, speed=0.5), Fault("gpu01", 3, speed=0.5), nodes=1)
    assert named(verdict) == [("slow", "gpu", "gpu01", 2), ("slow", "gpu", "gpu01", 3)]


def test_one_of_three_at_half_speed_is_doubted(base):
    verdict = judged(base, Fault("gpu01", 1, speed=0.5), nodes=1, gpus=3, benches=(Bench("own"),))
    assert (named(verdict, "watch"), verdict.judged) == ([("slow", "gpu", "gpu01", 1)], set())


def test_a_model_that_waits_for_its_host_accuses_no_gpu(base):
    # The scatter of a real whisper run on eight A100s.
    speeds = (1.04, 0.926, 1.264, 0.918, 0.994, 1.208, 0.929, 1.006)
    faults = [Fault(slot=slot, speed=speed) for slot, speed in enumerate(speeds)]
    assert judged(base, *faults, benches=(Bench("own"),), nodes=1, gpus=8, noise=0).passed


def test_a_slow_gpu_in_a_warm_aisle_is_still_found(rng):
    verdict = diagnose(one(slow_nodes(rng, (32, 8), 0.25, 0.04, 0.005), 0.93).results(rng))
    assert named(verdict) == [("slow", "gpu", "gpu01", SLOT)]


def test_many_faults_do_not_hide_each_other(rng):
    speeds, losses = tight(rng, (64, 8)), np.linspace(0.07, 0.3, 40)
    for row in (BF16, BURN):
        speeds[row.name][:40, SLOT] *= 1 - losses
    verdict = diagnose(Trial(speeds).results(rng))
    assert (verdict.hostlist, {it.device for it in verdict.at("fail")}) == ("gpu[01-40]", {SLOT})


def test_one_fast_node_does_not_condemn_the_rest(rng):
    verdict = diagnose(Trial(slow_nodes(rng, (32, 8), 31 / 32, 0.13), model="Null GPU").results(rng))
    assert (verdict.passed, named(verdict, "watch")) == (True, [("too_fast", "node", "gpu32", None)])


@pytest.mark.parametrize("nodes", [1, 2, 16])
def test_slots_that_share_a_pcie_switch_are_no_fault(rng, nodes):
    speeds = tight(rng, (nodes, 8))
    speeds[COPY.name][:, :4] /= 2
    assert diagnose(Trial(speeds).results(rng)).passed
    if nodes > 1:
        assert named(diagnose(one(speeds, 0.5, (COPY,)).results(rng))) == [("slow", "gpu", "gpu01", SLOT)]


@pytest.mark.parametrize(("tags", "passed"), [(("vision",), True), (("flops",), False)])
def test_another_design_of_server_may_feed_its_gpus_more_slowly(base, tags, passed):
    older = [Fault(f"gpu0{n}", speed=0.7, node_facts={"cpu_model": "Xeon 6148"}) for n in (1, 2, 3)]
    assert judged(base, *older, benches=(Bench("own", tags=tags),), nodes=8).passed == passed


def test_a_slot_that_computes_slowly_on_every_node_is_no_design(rng):
    speeds = tight(rng, (4, 8))
    speeds[BURN.name][:, SLOT] *= 0.85
    assert diagnose(Trial(speeds).results(rng)).hostlist == "gpu[01-04]"


def test_a_slow_job_on_a_node_is_laid_on_its_slow_gpu(base):
    benches = (Bench("alone"), Bench("together", plan="per_node"))
    verdict = judged(base, Fault("gpu02", 1, speed=0.8), benches=benches, nodes=8)
    assert named(verdict) == [("slow", "gpu", "gpu02", 1)]
    assert verdict.at("fail")[0].benchmarks == ("alone", "together")


def test_a_slow_client_is_the_storages_finding(base):
    verdict = judged(base, Fault("gpu02", speed=0.6), benches=(STORAGE,), nodes=8)
    assert (named(verdict), verdict.hostlist) == ([("slow", "storage", "gpu02", None)], "")


@pytest.mark.parametrize(("share", "level"), [(0.74, "fail"), (0.76, "watch"), (0.89, "watch"), (0.91, None)])
def test_a_card_alone_is_held_to_its_models_rate(base, share, level):
    verdict = judged(base, benches=(replace(BF16, rate=270 * share),), nodes=1, gpus=1, noise=0)
    assert [it.level for it in verdict.findings if it.kind == "under_floor"] == [level] * bool(level)
    assert verdict.judged == {BF16.name}


@pytest.mark.parametrize(
    ("bench", "fleet"),
    [
        (BF16, {"flags": ("tiny",)}),
        (BF16, {"flags": ("imported",)}),
        (BF16, {"model": "NVIDIA A100-SXM4-80GB MIG 3g.40gb"}),
        (BF16, {"model": "Null GPU"}),
        (hardware_row("small", 280, "matmul", size=1024, precision="bf16"), {}),
        (hardware_row("small", 1750, "memory_copy", size=2**20, path="device"), {}),
    ],
)
def test_where_no_floor_applies_the_pass_says_so(base, bench, fleet):
    verdict = judged(base, benches=(bench,), speed=0.1, **fleet)
    assert verdict.passed
    assert any(it.benchmarks == (bench.name,) for it in verdict.not_judged)


@pytest.mark.parametrize(("gpus", "rate", "passed"), [(8, 460, True), (8, 200, False), (2, 200, True)])
def test_all_reduce_has_a_floor_among_eight(base, gpus, rate, passed):
    bench = replace(
        hardware_row("all-reduce", rate, "collective", size=2**30, operation="all_reduce"), plan="per_node"
    )
    assert judged(base, benches=(bench,), nodes=1, gpus=gpus, model=H100).passed == passed


def test_a_reference_can_waive_a_floor(rng):
    speeds = tight(rng, (4, 8))
    speeds[MEMORY.name] /= 2
    results = Trial(speeds).results(rng)
    assert [diagnose(results, Rules(waive_floors=it)).passed for it in ("burn", "device-*")] == [False, True]


def test_every_healthy_rate_has_a_source_and_is_under_the_peak():
    for model, rates in HEALTHY.items():
        for test, healthy in rates.items():
            assert healthy.source in SOURCES
            assert 30 < peak_share(model, test, healthy.rate).get("peak_share_pct", 50) < 100


def test_a_fleet_that_trails_across_the_doubtful_line_is_one_doubt(rng):
    speeds = {name: own * 0.9 for name, own in skewed(rng, (32, 8), 0.08).items()}
    verdict = diagnose(Trial(speeds).results(rng))
    assert (verdict.passed, [it.part for it in verdict.at("watch") if it.kind == "under_floor"]) == (
        True,
        ["fleet"],
    )


@pytest.mark.parametrize(
    ("burn", "kinds"),
    [
        (lambda rng: stuttering(rng, 0.03, 2), ["stutter"]),
        (lambda rng: sagging(0.08), ["sag"]),
        (lambda rng: sagging(0.03), []),
        # One window of a second or so, late in the burn.
        (lambda rng: np.where(np.arange(WINDOWS) == 470, 6, 1), []),
    ],
)
def test_the_burn_of_one_node_alone(base, rng, burn, kinds):
    verdict = diagnose(gather(Trial(tight(rng, (1, 4)), burn=burn(rng)).write(base)))
    assert [it.kind for it in verdict.at("fail")] == kinds


@pytest.mark.parametrize(
    ("reasons", "passed"), [("power_cap", True), ("sw_thermal", False), ("hw_power_brake", False)]
)
def test_only_harmful_throttling_fails(base, reasons, passed):
    verdict = judged(base, Fault("gpu02", facts={"throttle_reasons": reasons}))
    assert named(verdict) == [("hot", "node", "gpu02", None)] * (not passed)


@pytest.mark.parametrize(
    ("short", "gpus", "level"),
    [(2, 7, "fail"), (14, 7, "fail"), (2, 6, "fail"), (8, 4, None), (1, 4, "watch")],
)
def test_nodes_with_fewer_gpus(rng, short, gpus, level):
    verdict = diagnose(Trial(tight(rng, (16, 8)), short=short, short_gpus=gpus).results(rng))
    assert [(it.level, len(it.nodes)) for it in verdict.findings if it.level != "note"] == [
        (level, short)
    ] * bool(level)
