"""The one timing loop: windows of equal work, with the device synchronised only at their edges."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import torch

from hpcbench.errors import BenchmarkFailed
from hpcbench.measure.device import Device
from hpcbench.measure.settings import Measure
from hpcbench.measure.step import Step, Timing
from hpcbench.measure.stopping import StoppingRule
from hpcbench.measure.summary import summarize

_TOO_LONG_TO_REPEAT = 5.0


@dataclass(frozen=True)
class Window:
    # The slowest rank's.
    seconds: float
    own_seconds: float
    # Unix time.
    began: float
    metrics: Mapping[str, float]


def time_window(step: Step, device: Device, steps: int) -> Window:
    run, loss = step.run, None
    device.synchronize()
    began, start = time.time(), time.perf_counter()
    for _ in repeat(None, steps):
        loss = run()
    device.synchronize()
    seconds = time.perf_counter() - start
    _require_finite(loss)
    metrics = step.after_window(seconds) or {}
    # This comes last because it is also the barrier from which all ranks start the next window.
    return Window(device.over_ranks("max", seconds), seconds, began, metrics)


def warm_up(step: Step, device: Device, window: float) -> int:
    """Runs the steps that autotune, compile and allocate. Returns how many steps fill a window."""
    time_window(step, device, 1)
    device.reset_peak_memory()
    steps, long_enough = 1, 0
    # Twice, since the second step can be slow too: DDP rebuilds its buckets in it.
    while long_enough < 2:
        seconds = time_window(step, device, steps).seconds
        long_enough = long_enough + 1 if seconds >= window / 2 else 0
        steps = max(1, round(steps * min(window / seconds, 10)))
        if seconds > _TOO_LONG_TO_REPEAT and steps == 1:
            break
    return steps


def measure(
    step: Step,
    device: Device,
    settings: Measure,
    on_window: Callable[[float, float], None] = lambda items, seconds: None,
) -> Timing:
    """`on_window` hears, off the clock, of each window's work over all ranks and of its seconds."""
    if not (math.isfinite(step.items) and step.items > 0):
        raise BenchmarkFailed(f"a step's items must be a positive number, not {step.items}.")
    steps = warm_up(step, device, settings.window)
    items = device.over_ranks("sum", steps * step.items)
    rule, windows, done = StoppingRule(settings), [], False
    while not done:
        windows.append(window := time_window(step, device, steps))
        on_window(items, window.seconds)
        done = rule.is_done_after(window.seconds)
    counted = windows[rule.warmup :]
    result = replace(
        summarize([items] * len(windows), rule.seconds, rule.warmup),
        began=counted[0].began,
        ended=window.began + window.own_seconds,
        flags=rule.flags(),
        metrics=_mean_metrics(counted),
    )
    return Timing(result, rule.seconds[rule.warmup :], [each.own_seconds for each in counted], steps)


def _require_finite(loss: Any) -> None:
    if isinstance(loss, torch.Tensor) and loss.numel() == 1 and loss.is_floating_point():
        loss = loss.item()
    if isinstance(loss, float) and not math.isfinite(loss):
        raise BenchmarkFailed(f"the loss is {loss}, so the steps did no real work.")


def _mean_metrics(windows: list[Window]) -> dict[str, float]:
    """Weighted by time, so that a share of each window averages to that share of the whole."""
    means = {}
    for name in {name: None for window in windows for name in window.metrics}:
        having = [window for window in windows if name in window.metrics]
        total = sum(window.metrics[name] * window.own_seconds for window in having)
        means[name] = total / sum(window.own_seconds for window in having)
    return means
