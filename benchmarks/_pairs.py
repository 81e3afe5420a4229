"""Compares two rates on a machine whose speed wanders, through many short runs side by side."""

import time
from collections.abc import Callable
from statistics import median


def ratio_of(rate: Callable[[], float], baseline: Callable[[], float], pairs: int) -> float:
    """The median of rate / baseline. Each goes first in half of the pairs."""
    ratios = []
    for pair in range(pairs):
        order = (rate, baseline) if pair % 2 else (baseline, rate)
        rates = {side: side() for side in order}
        ratios.append(rates[rate] / rates[baseline])
    return median(ratios)


def bare_rate(run: Callable[[], object], steps: int, wait: Callable[[], None] = lambda: None) -> float:
    """Steps a second in the plainest loop. `wait` waits for a GPU."""
    wait()
    start = time.perf_counter()
    for _ in range(steps):
        run()
    wait()
    return steps / (time.perf_counter() - start)
