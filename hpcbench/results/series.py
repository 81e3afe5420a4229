"""The timed windows of a row's processes, packed so that a fleet's fit in memory."""

from array import array

import numpy as np


class Series:
    def __init__(self) -> None:
        self._items = array("d")
        self._seconds = array("d")
        self._edges = [0]

    def add(self, items: list[float], seconds: list[float]) -> int:
        """The number by which these windows are asked for. Damaged ones are kept as none at all."""
        try:
            packed = array("d", items), array("d", seconds)
        except TypeError:
            packed = array("d"), array("d")
        if len(packed[0]) == len(packed[1]):
            self._items += packed[0]
            self._seconds += packed[1]
        self._edges.append(len(self._items))
        return len(self._edges) - 2

    def rates(self, which: int) -> np.ndarray:
        span = slice(self._edges[which], self._edges[which + 1])
        return np.array(self._items[span]) / np.array(self._seconds[span])

    def seconds_before(self, which: int, window: int) -> float:
        start = self._edges[which]
        return sum(self._seconds[start : min(start + window, self._edges[which + 1])])

    def binned(self, which: list[int], most: int) -> tuple[np.ndarray, np.ndarray]:
        """When each step ended, and its rate, as (process, step). Past `most`, neighbours are joined."""
        edges, chosen = np.array(self._edges), np.array(which, dtype=int)
        start, count = edges[chosen, None], np.diff(edges)[chosen, None]
        steps = np.arange(min(most, count.max(initial=0)) + 1)
        cuts = start + np.where(count > most, steps * count // most, np.minimum(steps, count))
        work, clock = (_running_total(values)[cuts] for values in (self._items, self._seconds))
        took = np.diff(clock)
        took[took <= 0] = np.nan
        return np.where(np.isnan(took), np.nan, clock[:, 1:] - clock[:, :1]), np.diff(work) / took


def _running_total(values: "array[float]") -> np.ndarray:
    total = np.zeros(len(values) + 1)
    np.cumsum(np.frombuffer(values), out=total[1:])
    return total
