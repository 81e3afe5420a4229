"""Compares two rates on a machine whose speed wanders, through many short runs side by side."""

import ctypes
import time
from collections.abc import Callable
from statistics import median

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def steady_this_process() -> None:
    """Takes out two kinds of noise that are larger than 1%, for both sides alike. For one thread on a CPU."""
    # Time during which another process had the core no longer counts.
    time.perf_counter = time.thread_time
    # Whether glibc hands freed tensors back, to fault them in again, depends on the heap's chance layout.
    for setting, size in ((_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_THRESHOLD, 2**25)):
        ctypes.CDLL(None).mallopt(setting, size)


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
