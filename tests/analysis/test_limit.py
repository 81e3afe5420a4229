"""The limit on speed, in worked numbers."""

import numpy as np
import pytest

from hpcbench.analysis.judge.speed.limit import limit_of


def test_the_standard_is_the_median_of_the_rates_near_the_third_fastest():
    # The anchor is 101, so 90.9 and more count: 130, 102, 101, 100, 99 and 91.
    limit = limit_of(np.array([99, 130, 70, 101, 91, 90, 102, 100.0]))
    assert (limit.standard, limit.allowance) == (100.5, 0.07)
    assert (limit.limit, limit.gross) == pytest.approx((93.465, 89.9475))


def test_a_slow_majority_does_not_set_the_standard():
    assert limit_of(np.array([100.0] * 4 + [85.0] * 28)).standard == 100


@pytest.mark.parametrize(("step", "allowance"), [(1, 0.07), (2, 0.10), (4, 0.15)])
def test_a_noisy_row_is_allowed_five_spreads_up_to_15_percent(step, allowance):
    rates = np.repeat([100.0 - step, 100, 100 + step], 6)
    assert limit_of(rates).allowance == pytest.approx(allowance)
    assert limit_of(rates[::2]).allowance == 0.07, "nine rates have no spread"
    assert limit_of(rates, 0.05).limit == 95


def test_a_slow_group_does_not_widen_the_allowance():
    assert limit_of(np.array([100.0] * 20 + [94.0] * 12)).allowance == 0.07


def test_three_rates_set_no_limit():
    assert limit_of(np.array([100, 100, 50, np.nan, 0])) is None
