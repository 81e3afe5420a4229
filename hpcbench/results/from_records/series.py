"""The timed windows of a row's processes, packed so that a fleet's fit in memory."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_BLOCK = 2**14


class Series:
    """Add every process first. Then `items` and `seconds` hold process w's at edges[w]:edges[w + 1]."""

    def __init__(self) -> None:
        self._items = self._seconds = memoryview(b"")
        self._ends = [0]

    def emptied(self) -> "Series":
        """A new one that takes over this one's memory, which saves the kernel clearing as much again."""
        series = Series()
        series._items, series._seconds = self._items, self._seconds
        return series

    def add(self, packed: Sequence[tuple[bytes, bytes]]) -> int:
        """Takes doubles, of items and of seconds, and gives the number by which they are asked for."""
        end = self._ends[-1]
        for items, seconds in packed:
            start, end = end, end + len(items)
            if end >= len(self._items):
                self._items, self._seconds = (_grown(it[:start], end) for it in (self._items, self._seconds))
            self._items[start:end], self._seconds[start:end] = items, seconds
        self._ends.append(end)
        return len(self._ends) - 2

    @cached_property
    def items(self) -> np.ndarray:
        return np.frombuffer(self._items[: self._ends[-1]])

    @cached_property
    def seconds(self) -> np.ndarray:
        return np.frombuffer(self._seconds[: self._ends[-1]])

    @cached_property
    def edges(self) -> np.ndarray:
        return np.array(self._ends) // self.items.itemsize

    def rates(self, which: int) -> np.ndarray:
        span = slice(self.edges[which], self.edges[which + 1])
        return np.asarray(self.items[span] / self.seconds[span])

    def seconds_before(self, which: int, window: int) -> float:
        start = self.edges[which]
        return float(self.seconds[start : min(start + window, self.edges[which + 1])].sum())

    def binned(self, which: Sequence[int], most: int) -> tuple[np.ndarray, np.ndarray]:
        """How long each step took, and its rate, as (process, step). Past `most`, neighbours are joined."""
        chosen = np.array(which, int)
        starts, counts = self.edges[chosen], np.diff(self.edges)[chosen]
        took, rate = np.empty((2, len(chosen), width := min(most, counts.max(initial=0))), np.float32)
        took[counts < width] = rate[counts < width] = np.nan
        for count in np.unique(counts[counts > 0]).tolist():
            alike, steps = np.flatnonzero(counts == count), min(count, most)
            cuts = np.arange(steps) * count // steps
            views = [sliding_window_view(values, count) for values in (self.items, self.seconds)]
            # In blocks that stay in the processor's cache.
            for block in np.array_split(alike, 1 + len(alike) * count // _BLOCK):
                work, clock = (view[starts[block]] for view in views)
                if steps < count:
                    work, clock = np.add.reduceat(work, cuts, axis=1), np.add.reduceat(clock, cuts, axis=1)
                clock[clock <= 0] = np.nan
                took[block, :steps], rate[block, :steps] = clock, work / clock
        return took, rate


def _grown(filled: memoryview, least: int) -> memoryview:
    """numpy asks for huge pages, where a bytearray faults at every 4 KiB. Room that stays unused costs nothing."""
    room = np.empty(4 * least, np.uint8).data
    room[: len(filled)] = filled
    return room


def elapsed(took: np.ndarray) -> np.ndarray:
    """When each step ended."""
    return np.where(np.isnan(took), np.nan, np.nancumsum(took, axis=1, dtype=float)).astype(np.float32)
