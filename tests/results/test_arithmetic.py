import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.results.from_records.series import Series, elapsed
from hpcbench.results.model import RowResult
from hpcbench.results.pooling import pool, student_95, trimmed
from hpcbench.results.score import totals

rates = st.floats(1e-3, 1e6)


def row(score, weight=1.0, n=1, fail=0):
    return RowResult(name="row", score=score, weight=weight, n=n, fail=fail)


@pytest.mark.parametrize(
    ("table", "score", "failures"),
    [("8xA100", "567.57", "4.06%"), ("4xA100", "300.23", "3.96%"), ("4xA100-40G", "295.60", "3.96%")],
)
def test_milabench_tables_give_their_scores(cases, table, score, failures):
    with (cases / "milabench-tables" / f"{table}.csv").open() as file:
        lines = list(csv.DictReader(file))
    total = totals(
        row(float(it["score"]), float(it["weight"]), int(it["n"]), int(it["fail"])) for it in lines
    )
    assert (f"{total.score:.2f}", f"{total.failure_rate:.2%}") == (score, failures)


def test_a_failed_row_keeps_its_weight_and_a_skipped_row_does_not():
    rows = [row(100.0), row(math.nan, n=3, fail=3), row(math.nan, weight=9, n=0), row(5.0, weight=0)]
    total = totals(rows)
    assert total.score == pytest.approx(10)
    assert (total.failure_rate, total.scored_rows, total.weighted_rows) == (0.6, 1, 3)


def test_there_is_no_score_without_a_weighted_number():
    assert math.isnan(totals([row(math.nan, fail=1), row(3.0, weight=0)]).score)
    assert totals([row(0.0), row(3.0)]).score == 0


@given(st.lists(st.tuples(rates, st.floats(0.1, 10)), min_size=1), st.floats(0.1, 10))
def test_the_score_scales_with_its_rows(pairs, factor):
    plain, scaled = (totals(row(score * k, weight) for score, weight in pairs).score for k in (1, factor))
    assert scaled == pytest.approx(plain * factor)


@given(st.lists(st.lists(rates, min_size=2, max_size=9), min_size=1, max_size=6))
def test_pooling_equals_the_statistics_of_all_windows(processes):
    """With windows of one second, a process's perf is the mean of its rates."""
    perf, std = (np.array([measure(windows) for windows in processes]) for measure in (np.mean, np.std))
    pooled = pool(perf, np.array([len(windows) for windows in processes]), 100 * std / perf, perf * np.nan)
    everything = np.concatenate(processes)
    assert pooled.perf == pytest.approx(everything.mean())
    assert pooled.std_pct == pytest.approx(100 * everything.std() / everything.mean(), abs=1e-6)


@pytest.mark.parametrize(("count", "between"), [(1, 0), (4, 0), (4, 3), (16, 3)])
def test_the_interval_holds_the_true_rate_95_times_in_100(count, between):
    random, held = np.random.default_rng(1), 0
    for _ in range(1000):
        batches = random.normal(100, between, (count, 1)) + random.normal(0, 1, (count, 5))
        perf = batches.mean(axis=1)
        pooled = pool(perf, np.ones(count), perf * 0, 100 * batches.std(axis=1, ddof=1) / 5**0.5 / perf)
        held += abs(pooled.perf - 100) <= pooled.perf * pooled.interval_pct / 100
    assert 930 <= held <= 995


@pytest.mark.parametrize(
    ("freedom", "point"), [(4, 2.776), (6, 2.447), (10, 2.228), (30, 2.042), (1000, 1.962)]
)
def test_students_t(freedom, point):
    assert student_95(freedom) == pytest.approx(point, abs=0.002)


def test_trimming_starts_at_five_values():
    assert trimmed(np.array([9, 1, 2, 3])).tolist() == [9, 1, 2, 3]
    assert trimmed(np.array([9, 1, 2, 3, 4])).tolist() == [2, 3, 4]


@given(
    st.lists(st.lists(st.tuples(st.floats(1, 100), st.floats(0.01, 1)), max_size=30), max_size=5),
    st.integers(1, 12),
)
def test_joining_windows_keeps_all_work_and_time(processes, most):
    series = Series()
    numbers = [
        series.add([tuple(np.float64(value).tobytes() for value in window) for window in it])
        for it in processes
    ]
    for windows, took, rate in zip(processes, *series.binned(numbers, most), strict=True):
        known = ~np.isnan(rate)
        assert known.sum() == min(len(windows), most)
        ended, took = elapsed(took[None])[0, known], took[known]
        assert ended == pytest.approx(np.cumsum(took))
        assert took.sum() == pytest.approx(sum(seconds for _, seconds in windows))
        assert took @ rate[known] == pytest.approx(sum(items for items, _ in windows))
