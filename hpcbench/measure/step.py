"""What a workload hands to the timing loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Step:
    # One step. It may return its loss, as a tensor left on the device.
    run: Callable[[], Any]
    # The work that one call does on this rank, in the benchmark's unit times seconds.
    items: float
