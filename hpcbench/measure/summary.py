"""From timed windows to a rate and its spread."""

from collections.abc import Sequence
from itertools import pairwise
from math import fsum, sqrt

from hpcbench.errors import BenchmarkFailed
from hpcbench.records.events import Result

# Neighbouring windows are correlated, so the standard error comes from a few long batches of them.
BATCHES = 5


def summarize(items: Sequence[float], seconds: Sequence[float], warmup: int = 0) -> Result:
    """Total work over total time, leaving out the first `warmup` windows. A mean of rates reads high."""
    items, seconds = items[warmup:], seconds[warmup:]
    if not seconds or min(seconds) <= 0:
        raise BenchmarkFailed("no time was measured after the warm-up.")
    means = batch_means(items, seconds)
    spread = _spread_pct(means)
    return Result(
        perf=fsum(items) / fsum(seconds),
        seconds=fsum(seconds),
        warmup=warmup,
        std_pct=_spread_pct([work / time for work, time in zip(items, seconds, strict=True)]),
        sem_pct=None if spread is None else spread / sqrt(BATCHES),
    )


def batch_means(items: Sequence[float], seconds: Sequence[float]) -> list[float]:
    """The rates of BATCHES consecutive parts, or nothing when there are fewer windows than that."""
    if len(seconds) < BATCHES:
        return []
    edges = [len(seconds) * batch // BATCHES for batch in range(BATCHES + 1)]
    return [fsum(items[start:end]) / fsum(seconds[start:end]) for start, end in pairwise(edges)]


def _spread_pct(rates: Sequence[float]) -> float | None:
    if len(rates) < 2 or not (mean := fsum(rates) / len(rates)):
        return None
    return 100 * sqrt(fsum((rate / mean - 1) ** 2 for rate in rates) / (len(rates) - 1))
