import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure.settings import Measure
from hpcbench.measure.stopping import StoppingRule
from hpcbench.measure.summary import summarize

WINDOWS = st.lists(st.tuples(st.floats(1e-3, 1e9), st.floats(1e-4, 1e3)), min_size=1, max_size=40)


def test_perf_is_total_work_over_total_time():
    result = summarize([99, 10, 10], [50, 1, 4], warmup=1)
    assert (result.perf, result.seconds, result.warmup) == (4, 5, 1)
    assert result.std_pct == pytest.approx(100 * 7.5 / math.sqrt(2) / 6.25) and result.sem_pct is None


def test_sem_is_over_five_batch_means():
    result = summarize([8, 8, 9, 9, 10, 10, 11, 11, 12, 12], [1] * 10)
    assert result.sem_pct == pytest.approx(100 * math.sqrt(2.5 / 5) / 10)


def test_what_is_unknown_is_none():
    assert summarize([1], [1]).std_pct is None and summarize([0] * 5, [1] * 5).sem_pct is None
    with pytest.raises(BenchmarkFailed):
        summarize([1], [1], warmup=1)


@given(WINDOWS, st.floats(1e-3, 1e3))
def test_a_summary_lies_among_its_rates_and_has_no_unit(windows, scale):
    items, seconds = zip(*windows, strict=True)
    result, scaled = summarize(items, seconds), summarize([scale * work for work in items], seconds)
    rates = [work / time for work, time in windows]
    assert min(rates) * (1 - 1e-9) <= result.perf <= max(rates) * (1 + 1e-9)
    assert scaled.perf == pytest.approx(scale * result.perf)
    assert (scaled.std_pct, scaled.sem_pct) == pytest.approx((result.std_pct, result.sem_pct), abs=1e-6)


def follow(window_at, **settings):
    rule, elapsed = StoppingRule(Measure(**settings)), 0.0
    while not rule.is_done_after(seconds := window_at(elapsed)):
        elapsed += seconds
    return rule


def test_a_steady_rate_stops_at_the_first_look_and_loses_its_first_third():
    rule = follow(lambda now: 0.2 if now < 3 else 0.1)
    assert sum(rule.seconds) == pytest.approx(30, abs=0.2) and not rule.flags()
    assert set(rule.seconds[rule.warmup :]) == {0.1}


def test_a_drifting_rate_runs_to_the_cap_and_says_so():
    rule = follow(lambda now: 0.1 * (1.05 - 0.05 * math.exp(-now / 60)))
    assert sum(rule.seconds) == pytest.approx(60, abs=0.2) and rule.flags() == ["unconverged", "drifting"]


@pytest.mark.parametrize("step", [0.1, 4])
def test_a_row_planned_to_be_short_runs_to_its_end_and_is_not_called_unconverged(step):
    rule = follow(lambda now: step, duration=12)
    assert sum(rule.seconds) == pytest.approx(12, abs=0.2) and rule.flags() == []


def test_a_short_row_with_a_wide_interval_is_unconverged():
    assert follow(lambda now: 0.12 if 6 < now < 7 else 0.1, duration=10).flags() == ["unconverged"]


def test_a_step_longer_than_the_cap_gives_one_window():
    rule = follow(lambda now: 100)
    assert (rule.seconds, rule.warmup, rule.flags()) == ([100], 0, ["unconverged"])


@given(st.integers(1, 50), st.none() | st.integers(0, 9))
def test_a_fixed_number_of_observations(observations, warmup):
    rule = follow(lambda now: 7, observations=observations, warmup=warmup)
    assert len(rule.seconds) - rule.warmup == observations and warmup in (None, rule.warmup)


@pytest.mark.parametrize(("memory", "least_converged"), [(0, 180), (0.8, 40)])
def test_a_converged_rate_is_seldom_more_than_one_percent_off(memory, least_converged):
    noise, converged, wrong = random.Random(0), 0, 0
    for _ in range(200):
        state = [0.0]

        def window_at(now, state=state):
            state[0] = memory * state[0] + noise.gauss(0, 0.03 * math.sqrt(1 - memory**2))
            return 0.1 * (1 + state[0])

        rule = follow(window_at)
        counted = rule.seconds[rule.warmup :]
        converged += not rule.flags()
        wrong += not rule.flags() and abs(sum(counted) / len(counted) / 0.1 - 1) > 0.01
    assert converged >= least_converged and wrong <= 10
